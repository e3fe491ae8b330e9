/** Real processes for the page to talk to: nats-server and the `portent` binary. */

import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

import { expect } from "@playwright/test";

const PORTENT_BINARY =
  process.env.PORTENT ?? join(import.meta.dirname, "../../../../../target/debug/portent");

/** A child process whose standard output and error are collected in `output`. */
export class Process {
  output = "";
  private readonly child: ChildProcess;
  private readonly exit: Promise<unknown>;

  constructor(program: string, args: string[]) {
    this.child = spawn(program, args);
    this.exit = once(this.child, "close").catch((error) => (this.output += error));
    for (const stream of [this.child.stdout, this.child.stderr]) {
      stream!.on("data", (text) => (this.output += text));
    }
  }

  async waitForOutput(pattern: RegExp): Promise<RegExpExecArray> {
    await expect.poll(() => this.output, { intervals: [50] }).toMatch(pattern);
    return pattern.exec(this.output)!;
  }

  async kill(): Promise<void> {
    this.child.kill("SIGKILL");
    await this.exit;
  }
}

/** Starts `portent demo`, and returns its process and the console's URL. */
export async function startDemo(...flags: string[]): Promise<[Process, string]> {
  const demo = new Process(PORTENT_BINARY, ["demo", "--listen", "127.0.0.1:0", ...flags]);
  return [demo, (await demo.waitForOutput(/The console is at (\S+)\n/))[1]];
}

async function freePorts(count: number): Promise<number[]> {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}

/** A nats-server, and one process with all the services. Both keep their ports over a restart. */
export class Installation {
  nats?: Process;
  services?: Process;
  token = "";
  private readonly folder = mkdtempSync(join(tmpdir(), "portent-page-"));
  private ports: number[] = [];
  private flags: string[] = [];

  get url(): string {
    return `http://127.0.0.1:${this.ports[1]}`;
  }

  get ingest(): string {
    return `http://127.0.0.1:${this.ports[2]}/v1/events`;
  }

  async start(...flags: string[]): Promise<void> {
    [this.ports, this.flags] = [await freePorts(3), flags];
    await this.startNats();
    await this.startServices();
  }

  async startNats(): Promise<void> {
    const options = ["-a", "127.0.0.1", "-p", String(this.ports[0]), "-sd", this.folder];
    this.nats = new Process("nats-server", ["-js", ...options]);
    await this.nats.waitForOutput(/Server is ready/);
  }

  async startServices(...flags: string[]): Promise<void> {
    const [nats, api, http] = this.ports.map((port) => `127.0.0.1:${port}`);
    this.services = new Process(PORTENT_BINARY, [
      ...["serve", "all", "--nats", `nats://${nats}`, "--api-listen", api, "--http-listen", http],
      ...["--key-field", "vehicle", "--partitions", "2", "--stream-size", "256MiB"],
      ...this.flags,
      ...flags,
    ]);
    await expect(async () => {
      await Promise.all([this.command("rules", "list"), fetch(`http://${http}`)]);
    }).toPass({ intervals: [100], timeout: 30_000 });
  }

  /** Runs `portent` against this installation, and returns its standard output. */
  async command(...args: string[]): Promise<string> {
    const env = { ...process.env, PORTENT_SERVER: this.url, PORTENT_TOKEN: this.token };
    return (await promisify(execFile)(PORTENT_BINARY, args, { env, maxBuffer: Infinity })).stdout;
  }

  /** Writes a temporary file, and returns its path. */
  file(name: string, content: string | Buffer): string {
    writeFileSync(join(this.folder, name), content);
    return join(this.folder, name);
  }

  async apply(rules: string): Promise<void> {
    await this.command("rules", "apply", this.file("plant.epl", rules));
  }

  async post(body: string): Promise<Response> {
    const headers = {
      "content-type": "application/x-ndjson",
      authorization: `Bearer ${this.token}`,
    };
    return fetch(this.ingest, { method: "POST", headers, body });
  }

  async send(events: object[]): Promise<void> {
    const answer = await this.post(events.map((event) => JSON.stringify(event)).join("\n"));
    expect(await answer.json()).toMatchObject({ accepted: events.length });
  }

  async stop(): Promise<void> {
    await Promise.all([this.services?.kill(), this.nats?.kill()]);
    rmSync(this.folder, { recursive: true });
  }
}
