/** An alarm's state as text, with tags such as "late". */

import type { ReactNode } from "react";

import { type Alarm, AlarmState } from "@/gen/portent/alarm/v1/alarm_pb";
import { formatTime } from "@/text";
import { Tags } from "@/ui/Tags";

import { isCancelled, stateName } from "./alarm";

export function State({ alarm }: { alarm: Alarm }): ReactNode {
  if (isCancelled(alarm)) return <Tags tags={[stateName(alarm)]} />;
  const { state, shelvedUntilMs, late, stale, chattering, flood } = alarm;
  const isShelved = state === AlarmState.SHELVED && shelvedUntilMs !== undefined;
  const tags = [late && "late", stale && "stale", chattering && "chattering"];
  return (
    <>
      {stateName(alarm)}
      {isShelved && ` until ${formatTime(shelvedUntilMs)}`}
      <Tags tags={tags.filter((tag) => tag !== false)} />
      {flood && ", in a flood"}
    </>
  );
}
