/** The panel on each component's replicas, health and lag. */

import type { ReactNode } from "react";

import { useReplicas } from "@/api/replicas";
import type { Replica, Stage } from "@/gen/portent/status/v1/status_pb";
import { duration, formatTime, number, SECOND } from "@/text";
import { Panel } from "@/ui/layout";
import { Loaded } from "@/ui/states";
import { Table } from "@/ui/Table";

/** The components, in the order in which a reading passes through them. */
const COMPONENTS = [
  "ingest",
  "semantic",
  "matcher",
  "predictor",
  "alarm-sink",
  "optimizer",
  "console",
];

interface Component {
  name: string;
  replicas: Replica[];
  /** Each stage's figures summed over the replicas, except `lagMs`, which is their maximum. */
  stages: Omit<Stage, "$typeName" | "laggingPartitions">[];
}

export function Replicas(): ReactNode {
  const query = useReplicas(2 * SECOND);
  const lines = (text: (stage: Component["stages"][number]) => ReactNode) => (it: Component) =>
    it.stages.map((stage) => <div key={stage.name}>{text(stage)}</div>);
  return (
    <Panel title="Components">
      <Loaded query={query}>
        {({ replicas, diagnoses }) => (
          <>
            {diagnoses.map(({ component, text }, index) => (
              <p key={index} className="notice">
                <strong>{component}</strong> {text}.
              </p>
            ))}
            <Table
              label="Components"
              rows={COMPONENTS.map((name) => component(name, replicas))}
              columns={[
                ["Component", (it) => it.name],
                ["State", (it) => <Health replicas={it.replicas} />, "wrap"],
                ["Replicas", (it) => it.replicas.length, "number"],
                ["Stage", lines((stage) => stage.name)],
                ["Partitions", lines((stage) => stage.partitions || "–"), "number"],
                ["Per second", lines((stage) => number(Math.round(stage.rate))), "number"],
                ["Waiting", lines((stage) => number(stage.lagMessages)), "number"],
                ["Lag", lines((stage) => duration(stage.lagMs)), "number"],
              ]}
            />
            <details>
              <summary>Each replica</summary>
              <Table
                label="Replicas"
                rows={replicas}
                columns={[
                  ["Component", (it) => it.component],
                  ["Name", (it) => it.name],
                  ["Host", (it) => it.host],
                  ["Release", (it) => it.release],
                  ["Started", (it) => formatTime(it.startedMs)],
                  ["Work", (it) => it.stages.map(stageLoadText).join("; "), "wrap"],
                ]}
              />
            </details>
          </>
        )}
      </Loaded>
    </Panel>
  );
}

function stageLoadText({ name, partitions, rate }: Stage): string {
  return `${name}: ${number(Math.round(rate))}/s${partitions > 0 ? ` on ${partitions} partitions` : ""}`;
}

function Health({ replicas }: { replicas: Replica[] }): ReactNode {
  const failures = new Set(replicas.flatMap((replica) => replica.failures));
  if (replicas.length === 0) return <strong className="error">✕ not running</strong>;
  if (failures.size === 0) return <span className="ok">✓ ready</span>;
  return <strong className="warning">! {[...failures].join("; ")}</strong>;
}

/** Collects the replicas of the component `name`, and sums their stages' figures. */
function component(name: string, all: Replica[]): Component {
  const replicas = all.filter((replica) => replica.component === name);
  const stages = new Map<string, Component["stages"][number]>();
  for (const stage of replicas.flatMap((replica) => replica.stages)) {
    const { partitions = 0, rate = 0, lagMessages = 0n, lagMs = 0n } = stages.get(stage.name) ?? {};
    stages.set(stage.name, {
      name: stage.name,
      partitions: partitions + stage.partitions,
      rate: rate + stage.rate,
      lagMessages: lagMessages + stage.lagMessages,
      lagMs: lagMs > stage.lagMs ? lagMs : stage.lagMs,
    });
  }
  return { name, replicas, stages: [...stages.values()] };
}
