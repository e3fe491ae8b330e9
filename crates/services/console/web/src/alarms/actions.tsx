/** The buttons with which an operator acknowledges, shelves, clears and marks an alarm. */

import { type ReactNode, useState } from "react";

import { api, monitor, tuning } from "@/api/clients";
import { useOverview } from "@/api/overview";
import { ActionKind, type Alarm, AlarmState } from "@/gen/portent/alarm/v1/alarm_pb";
import { Mark } from "@/gen/portent/console/v1/tuning_pb";
import { DAY, HOUR, MINUTE } from "@/text";
import { ActionButton, Form, Input, Select } from "@/ui/forms";
import { readStored, useStored } from "@/ui/hooks";

import { useMarks } from "./alarm";

const SHELVE_DURATIONS: [number, string][] = [
  [15 * MINUTE, "15 min"],
  [HOUR, "1 hour"],
  [8 * HOUR, "8 hours"],
  [DAY, "1 day"],
  [7 * DAY, "1 week"],
];

/** Sends an operator's action on an alarm. `untilMs` is when shelving ends. */
function act(alarm: Alarm, kind: ActionKind, note = "", untilMs?: bigint): Promise<unknown> {
  return api.actOnAlarm({ id: alarm.id, kind, note, untilMs, operator: readStored("operator") });
}

export function Acknowledge({ alarm, note }: { alarm: Alarm; note?: string }): ReactNode {
  if (alarm.state !== AlarmState.RAISED && alarm.state !== AlarmState.CLEARED) return null;
  return (
    <ActionButton run={() => act(alarm, ActionKind.ACKNOWLEDGE, note)}>Acknowledge</ActionButton>
  );
}

export function AlarmActions({ alarm }: { alarm: Alarm }): ReactNode {
  const [operator, setOperator] = useStored<string>("operator");
  const [note, setNote] = useState("");
  const isSignedIn = useOverview((it) => it.caller !== "");
  if (alarm.state === AlarmState.CLOSED) return null;
  const shelve = async (ms: string): Promise<unknown> => {
    const { nowMs } = await monitor.getOverview({});
    return act(alarm, ActionKind.SHELVE, note, nowMs + BigInt(ms));
  };
  return (
    <>
      <div className="fields">
        {!isSignedIn && (
          <Input
            label="Your name"
            value={operator ?? ""}
            onChange={(it) => setOperator(it.target.value)}
          />
        )}
        <Input label="Note" size={32} value={note} onChange={(it) => setNote(it.target.value)} />
        <Acknowledge alarm={alarm} note={note} />
        {alarm.state === AlarmState.SHELVED && (
          <ActionButton run={() => act(alarm, ActionKind.UNSHELVE, note)}>Unshelve</ActionButton>
        )}
        <ActionButton run={() => act(alarm, ActionKind.CLEAR, note)}>Clear</ActionButton>
      </div>
      <Form action="Shelve" run={(entries) => shelve(entries.text("ms"))}>
        <Select label="Shelve for" name="ms" options={SHELVE_DURATIONS} defaultValue={HOUR} />
      </Form>
    </>
  );
}

/** The buttons that mark an alarm as true or false. Pressing the active one removes the mark. */
export function MarkButtons({ alarm: { id } }: { alarm: Alarm }): ReactNode {
  const present = useMarks()?.get(id);
  const button = (name: "true" | "false", mark: Mark): ReactNode => (
    <ActionButton
      aria-pressed={present === name}
      run={() => tuning.markAlarm({ id, mark: present === name ? Mark.UNSPECIFIED : mark })}
    >
      Mark as {name}
    </ActionButton>
  );
  return (
    <div className="fields">
      {button("true", Mark.TRUE)}
      {button("false", Mark.FALSE)}
      <span className="muted">A mark is a label in every captured data set that covers it.</span>
    </div>
  );
}
