/** The table of alarms, on the alarms page and on an entity's page. */

import type { ReactNode } from "react";

import type { Alarm } from "@/gen/portent/alarm/v1/alarm_pb";
import { replaceParams } from "@/route";
import { fieldsText, formatTime } from "@/text";
import { EntityLink } from "@/ui/layout";
import { Level } from "@/ui/Level";
import { Empty } from "@/ui/states";
import { Table } from "@/ui/Table";

import { Acknowledge } from "./actions";
import { isCancelled, useMarks } from "./alarm";
import { State } from "./State";

export function AlarmTable({ alarms, empty }: { alarms: Alarm[]; empty: string }): ReactNode {
  const marks = useMarks();
  const state = (alarm: Alarm): ReactNode => (
    <>
      <State alarm={alarm} />
      {marks?.has(alarm.id) && `, marked ${marks.get(alarm.id)}`}
    </>
  );
  // Keep one row for each alarm. Sort by the time of raising, so that a row stays in place when
  // somebody acts on its alarm.
  const unique = new Map(alarms.toReversed().map((alarm) => [alarm.id, alarm]));
  const rows = [...unique.values()].sort(
    (a, b) => Number(b.timeMs - a.timeMs) || a.id.localeCompare(b.id),
  );
  return (
    <Table
      label="Alarms"
      rows={rows}
      keyOf={(alarm) => alarm.id}
      empty={<Empty title={empty} />}
      columns={[
        ["Level", (alarm) => <Level level={alarm.level} />],
        ["Raised", (alarm) => formatTime(alarm.timeMs), "wrap"],
        ["Entity", (alarm) => <EntityLink name={alarm.entity} />],
        ["Rule", (alarm) => alarm.rule],
        ["State", state, "wrap"],
        [
          "Values",
          (alarm) => (isCancelled(alarm) ? <s>{values(alarm)}</s> : values(alarm)),
          "code",
        ],
        ["Actions", (alarm) => !alarm.warning && <RowButtons alarm={alarm} />],
      ]}
    />
  );
}

/** The alarm's fields as text, without the fields that other columns show. */
function values({ fields, entity }: Alarm): string {
  return fieldsText(
    fields.filter(
      ({ name, value }) => name !== "level" && name !== "quantity" && value?.kind.value !== entity,
    ),
  );
}

function RowButtons({ alarm }: { alarm: Alarm }): ReactNode {
  return (
    <div className="buttons">
      <button onClick={() => replaceParams({ alarm: alarm.id })}>Details</button>
      <Acknowledge alarm={alarm} />
    </div>
  );
}
