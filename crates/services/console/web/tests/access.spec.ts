/** Tests sign-in, roles, read-only rule sets and cross-origin requests. */

import { createHash, generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { dirname, join } from "node:path";

import Provider from "oidc-provider";

import { button, expect, minutesWithPeaks, open, reading, rows, RULES, test } from "./fixtures";

const ROLES = ["viewer", "admin"];
/** An access file with the token `ROLE-token` for each role. */
const TOKENS = `version = 1\n${ROLES.map((role) => {
  const digest = createHash("sha256").update(`${role}-token`).digest("hex");
  return `tokens.the-${role} = { role = "${role}", sha256 = "${digest}" }\n`;
}).join("")}`;

test("a token signs in, and its role decides what it may do", async ({ page, portent }) => {
  portent.token = "admin-token";
  await portent.start("--access", portent.file("access.toml", TOKENS));
  await portent.apply(RULES);
  await portent.send([reading("M1", 99)]);
  const signIn = async (token: string) => {
    await page.getByLabel("Token").fill(token);
    await button(page, "Use the token").click();
  };

  await page.goto(`${portent.url}/#/alarms`);
  await signIn("wrong");
  await expect(page.getByRole("alert")).toHaveText("The token is not known.");
  await page.screenshot({ path: "test-results/screens/sign-in.png" });
  await signIn("viewer-token");
  await expect(page.getByText("the-viewer (viewer)")).toBeVisible();
  await button(page, "Acknowledge").click();
  await expect(page.getByRole("alert")).toContainText("takes the role operator");

  await button(page, "Sign out").click();
  await signIn("admin-token");
  await button(page, "Acknowledge").click();
  await button(page, "Details").click();
  await expect(rows(page, "Audit trail").first()).toContainText("acknowledgedthe-admin");
});

test("the access token is sent if it alone has the roles", async ({ page, portent }) => {
  const { publicKey, privateKey } = generateKeyPairSync("ed25519");
  const server = createServer((_, answer) => {
    const keys = [publicKey.export({ format: "jwk" })];
    answer.end(JSON.stringify({ issuer, jwks_uri: issuer, token_endpoint: issuer, keys }));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const issuer = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const oidc = `[oidc]\nissuer = "${issuer}"\nclient_id = "portent"
    roles_claim = "realm_access.roles"\nroles = { operator = ["shift"], viewer = ["*"] }`;
  portent.token = "admin-token";
  await portent.start("--access", portent.file("access.toml", TOKENS + oidc));

  const profile = {
    iss: issuer,
    sub: "ann",
    azp: "portent",
    exp: Math.floor(Date.now() / 1000) + 600,
  };
  const jwt = (claims: object) => {
    const parts = [{ alg: "EdDSA" }, { ...profile, ...claims }].map((part) => JSON.stringify(part));
    const signed = parts.map((part) => Buffer.from(part).toString("base64url")).join(".");
    return `${signed}.${sign(null, Buffer.from(signed), privateKey).toString("base64url")}`;
  };
  const user = JSON.stringify({
    profile,
    id_token: jwt({ typ: "ID", aud: "portent" }),
    access_token: jwt({ typ: "Bearer", aud: "account", realm_access: { roles: ["shift"] } }),
  });
  await page.addInitScript(`sessionStorage.setItem("oidc.user:${issuer}:portent", '${user}')`);
  await page.goto(`${portent.url}/#/alarms`);
  await expect(page.getByText("ann (operator)")).toBeVisible();
  server.close();
});

test("an OpenID Connect provider signs in, and renews the token", async ({ page, portent }) => {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const issuer = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const oidc = `[oidc]\nissuer = "${issuer}"\nclient_id = "portent"\nroles.operator = ["shift"]\n`;
  portent.token = "admin-token";
  await portent.start("--access", portent.file("access.toml", TOKENS + oidc));
  const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
  const provider = new Provider(issuer, {
    clients: [
      {
        client_id: "portent",
        token_endpoint_auth_method: "none",
        redirect_uris: [`${portent.url}/`],
        grant_types: ["authorization_code", "refresh_token"],
      },
    ],
    jwks: { keys: [key.export({ format: "jwk" })] },
    claims: { email: ["email"], profile: ["groups"] },
    conformIdTokenClaims: false,
    clientBasedCORS: () => true,
    issueRefreshToken: () => true,
    ttl: { IdToken: 34 },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, email: `${sub}@plant.example`, groups: [sub] }),
    }),
  });
  let grants = 0;
  provider.on("grant.success", () => grants++);
  const answer = provider.callback();
  server.on("request", (request, response) => void answer(request, response));
  // The provider's own pages ask for a web font, which the test must not fetch.
  await page.route(/^https:/, (route) => route.abort());
  const signIn = async (login: string) => {
    await page.context().clearCookies();
    await button(page, "Sign in with your account").click();
    await page.locator("[name=login]").fill(login);
    await page.locator("[name=password]").fill("any");
    await button(page, "Sign-in").click();
    await button(page, "Continue").click();
  };

  await page.goto(`${portent.url}/#/system`);
  await signIn("visitor");
  await expect(page.getByRole("alert")).toContainText("No role goes with the `groups` of visitor");
  await signIn("shift");
  await expect(page.getByText("shift@plant.example (operator)")).toBeVisible();
  await expect(page).toHaveURL(`${portent.url}/#/system`);
  const before = grants;
  await expect.poll(() => grants).toBeGreaterThan(before);
  await page.reload();
  await expect(rows(page, "Components")).toHaveCount(7);
  server.close();
});

test("a set that follows a file is read-only, and promoting saves one", async ({
  page,
  portent,
}) => {
  const folder = join(dirname(portent.file("empty", "")), "rules");
  mkdirSync(folder);
  portent.file("rules/plant.epl", RULES);
  await portent.start("--clock", "replay", "--rules-dir", folder);
  await page.goto(`${portent.url}/#/rules`);
  await expect(page.getByText("This set is read-only")).toBeVisible();
  await expect(rows(page, "Versions")).toContainText(["a file"]);
  await expect(page.getByRole("button", { name: /Deploy|Remove|Roll back/ })).toHaveCount(0);

  const events = minutesWithPeaks("M1", [90, 60]);
  const lines = events.map((event) => JSON.stringify(event)).join("\n");
  const labels = `start,end\n${events[20].time},${events[39].time}\n`;
  await portent.command("datasets", "upload", "day", portent.file("day.jsonl", lines));
  await portent.command("datasets", "label", "day", portent.file("labels.csv", labels));
  await portent.command("jobs", "start", "--rule-set", "plant", "--dataset", "day");
  await open(page, "Label and tune");
  await page.getByRole("link", { name: /Job 1/ }).click();
  const [saved] = await Promise.all([
    page.waitForEvent("download"),
    button(page, "Promote to a file").click(),
  ]);
  expect(saved.suggestedFilename()).toBe("plant.epl");
  const tuned = readFileSync(await saved.path(), "utf8");
  expect(tuned).toBe(await portent.command("jobs", "promote", "1"));
  expect(await portent.command("rules", "show", "plant")).toBe(RULES);

  portent.file("rules/plant.epl", tuned);
  await expect(page.getByText("These values are deployed.")).toBeVisible();
});

test("a page of another origin drives neither the console nor ingest", async ({
  page,
  portent,
}) => {
  await portent.start();
  await portent.apply(RULES);
  const site = createServer((_, response) => response.end("<p>")).listen(0, "127.0.0.1");
  await once(site, "listening");
  await page.goto(`http://127.0.0.1:${(site.address() as AddressInfo).port}`);
  const removal = [0, 0, 0, 0, 7, 10, 5, ...Buffer.from("plant")];
  await page.evaluate(
    async ({ api, ingest, removal, event }) => {
      const headers = { "content-type": "application/grpc-web+proto" };
      const call = `${api}/portent.console.v1.ConsoleService/RemoveRuleSet`;
      await Promise.allSettled([
        fetch(call, { method: "POST", headers, body: new Uint8Array(removal) }),
        fetch(call, { method: "POST", mode: "no-cors", body: new Uint8Array(removal) }),
        fetch(ingest, { method: "POST", mode: "no-cors", body: JSON.stringify(event) }),
      ]);
    },
    { api: portent.url, ingest: portent.ingest, removal, event: reading("Stranger", 99) },
  );
  site.close();
  await portent.send([reading("M1", 99)]);
  await expect.poll(() => portent.command("alarms")).toContain("M1");
  expect(await portent.command("alarms")).not.toContain("Stranger");
});
