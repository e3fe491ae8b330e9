/** Fetches alarms and operators' marks, and describes an alarm's state. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import { useQuery } from "@tanstack/react-query";

import { api, tuning } from "@/api/clients";
import type { ReadPage } from "@/api/queries";
import { type Alarm, AlarmState, Change, WarningState } from "@/gen/portent/alarm/v1/alarm_pb";
import type { ListAlarmsRequestSchema } from "@/gen/portent/console/v1/history_pb";
import { fieldOf } from "@/plot/useSeries";
import { SECOND } from "@/text";

/** The fields of a `ListAlarms` request, which select the alarms. */
export type Filter = Omit<MessageInitShape<typeof ListAlarmsRequestSchema>, "$typeName">;
/** By alarm id, whether an operator has marked the alarm as a true or a false one. */
export type Marks = Map<string, "true" | "false">;

/** Returns a function that fetches one page of the alarms that pass `filter`. */
export function alarmList(filter: Filter): ReadPage<Alarm> {
  return async (page, signal) => {
    const { alarms, nextPageToken } = await api.listAlarms({ ...filter, page }, { signal });
    return { items: alarms, nextPageToken };
  };
}

export async function readMarks(): Promise<Marks> {
  const { labels } = await tuning.listMarks({});
  return new Map(labels.map((label) => [label.alarmId, label.isFalse ? "false" : "true"]));
}

/** Polls which alarms operators have marked as true or false. */
export function useMarks(): Marks | undefined {
  return useQuery({ queryKey: ["marks"], queryFn: readMarks, refetchInterval: 30 * SECOND }).data;
}

/**
 * The sensor that raised the alarm. The alarm's field `mac` (a sensor's address) is preferred to
 * `alarm.sensor`, since one alarm may cover several sensors.
 */
export function sensorOf(alarm: Alarm): string {
  return fieldOf(alarm, "mac") ?? alarm.sensor;
}

/** Whether late events have shown that the alarm should not have been raised. */
export function isCancelled(alarm: Alarm): boolean {
  return alarm.update?.change === Change.CANCELLED;
}

export function stateName(alarm: Alarm): string {
  const { warning, state } = alarm;
  if (isCancelled(alarm)) return "cancelled";
  const name = warning ? `early warning ${WarningState[warning.state]}` : AlarmState[state];
  return name.toLowerCase();
}
