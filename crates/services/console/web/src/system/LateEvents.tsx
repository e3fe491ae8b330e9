/** The panel on how late events arrive, and on their corrections. */

import type { ReactNode } from "react";

import { useReplicas } from "@/api/replicas";
import { type Timeliness, UntimelyCause } from "@/gen/portent/control/v1/control_pb";
import { duration, formatTime, number, percent, SECOND } from "@/text";
import { EntityLink, Facts, Panel } from "@/ui/layout";
import { Empty, Loaded } from "@/ui/states";
import { type Column, Table } from "@/ui/Table";

/** The titles of the histogram buckets in `eventsByDelay`. */
const DELAYS = ["Up to 1 s", "10 s", "1 min", "10 min", "1 h", "More"];

const CAUSE_TEXTS: Record<UntimelyCause, string> = {
  [UntimelyCause.UNSPECIFIED]: "",
  [UntimelyCause.BEYOND_HORIZON]: "too late to count",
  [UntimelyCause.DATED_LONG_AGO]: "dated over a year back",
  [UntimelyCause.DATED_AHEAD]: "dated ahead of the rest",
  [UntimelyCause.SET_BACK]: "dated by a clock that was set back",
};

export function LateEvents(): ReactNode {
  const query = useReplicas(2 * SECOND);
  return (
    <Panel title="Late events" tools={<span className="muted">The last 10 to 20 minutes</span>}>
      <Loaded query={query}>
        {({ timeliness, notes }) => (
          <>
            {notes.map(({ component, text }) => (
              <p key={text} className="notice">
                <strong>{component}</strong> {text}.
              </p>
            ))}
            {timeliness ? <DelayStats all={timeliness} /> : <Empty title="No delay is measured" />}
          </>
        )}
      </Loaded>
    </Panel>
  );
}

function DelayStats({ all }: { all: Timeliness }): ReactNode {
  const total = all.eventsByDelay.reduce((sum, count) => sum + Number(count), 0);
  const countText = (count = 0n): string =>
    count > 0n ? `${number(count)} (${percent(Number(count) / total)})` : "0";
  const longestWait = (
    <>
      {duration(all.longestWaitMs)} {all.slowestEntity && <EntityLink name={all.slowestEntity} />}
    </>
  );
  const { shrunkHorizonMs: horizon, shrunkGapHorizonMs: gapHorizon } = all;
  return (
    <>
      <Table
        label="Events by delay"
        rows={[all.eventsByDelay]}
        columns={DELAYS.map((title, at): Column<bigint[]> => [
          title,
          (counts) => countText(counts[at]),
          "number",
        ])}
      />
      <Facts
        facts={[
          ["Corrected for", number(all.correctedEvents)],
          ["Matches cancelled", number(all.cancellations)],
          ["Longest wait of timers", longestWait],
          ["Wait of rules across entities", duration(all.watermarkDelayMs)],
          ["Horizon, shrunk to", horizon === undefined ? undefined : duration(horizon)],
          ["That for gaps", gapHorizon === undefined ? undefined : duration(gapHorizon)],
        ]}
      />
      <Table
        label="Untimely events"
        rows={all.untimely}
        keyOf={(it) => `${it.cause} ${it.entity}`}
        columns={[
          ["Entity", (it) => <EntityLink name={it.entity} />],
          ["Cause", (it) => CAUSE_TEXTS[it.cause]],
          ["Events", (it) => number(it.events), "number"],
          ["Last dated", (it) => formatTime(it.timeMs)],
          ["Arrived", (it) => formatTime(it.arrivalMs)],
        ]}
      />
    </>
  );
}
