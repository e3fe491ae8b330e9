/** An alarm's evidence: the rule's conditions, and the readings behind them. */

import type { ReactNode } from "react";

import { Clause, type Evidence } from "@/gen/portent/evidence/v1/evidence_pb";
import { pluralize, fieldsText, formatTime } from "@/text";
import { Empty } from "@/ui/states";
import { Table } from "@/ui/Table";

export function EvidenceView({ evidence }: { evidence: Evidence | undefined }): ReactNode {
  if (!evidence) return <Empty title="No evidence was kept" />;
  const { conditions, readings, omittedConditions, omittedReadings } = evidence;
  return (
    <>
      <Table
        label="Conditions"
        rows={conditions}
        columns={[
          ["Clause", (condition) => Clause[condition.clause].toLowerCase()],
          ["Condition", (condition) => condition.text, "code"],
          ["Holds", (condition) => (condition.holds ? "yes" : "no")],
          ["Values", (condition) => fieldsText(condition.values), "code"],
        ]}
      />
      {omittedConditions > 0 && (
        <p className="muted">Left out: {pluralize(omittedConditions, "more condition")}.</p>
      )}
      <div className="limited-height">
        <Table
          label="Readings"
          rows={readings.toReversed()}
          columns={[
            ["Reading", (reading) => reading.source],
            ["Time", ({ timeMs }) => timeMs !== undefined && formatTime(timeMs)],
            ["Values", (reading) => fieldsText(reading.values), "code"],
          ]}
        />
      </div>
      {omittedReadings > 0 && (
        <p className="muted">Left out: {pluralize(omittedReadings, "earlier reading")}.</p>
      )}
    </>
  );
}
