import type { ReactNode } from "react";

import { Clause, type Evidence } from "@/gen/portent/evidence/v1/evidence_pb";
import { counted, fieldsText, moment } from "@/text";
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
        <p className="quiet">Left out: {counted(omittedConditions, "more condition")}.</p>
      )}
      <div className="short">
        <Table
          label="Readings"
          rows={readings.toReversed()}
          columns={[
            ["Reading", (reading) => reading.source],
            ["Time", ({ timeMs }) => timeMs !== undefined && moment(timeMs)],
            ["Values", (reading) => fieldsText(reading.values), "code"],
          ]}
        />
      </div>
      {omittedReadings > 0 && (
        <p className="quiet">Left out: {counted(omittedReadings, "earlier reading")}.</p>
      )}
    </>
  );
}
