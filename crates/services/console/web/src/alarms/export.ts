/** Exports alarms as CSV. */

import type { Alarm } from "@/gen/portent/alarm/v1/alarm_pb";
import { fieldsText, number } from "@/text";
import { csvTime, downloadCsv } from "@/ui/files";

import { alarmList, type Filter, readMarks, stateName } from "./alarm";

const MAX_ROWS = 100_000;

/** Downloads every alarm that passes the filter, including those that the page has not loaded. */
export async function exportAlarms(filter: Filter): Promise<void> {
  const [items, marks] = await Promise.all([readAll(filter), readMarks()]);
  const columns: Record<string, (alarm: Alarm) => string | number> = {
    raised: (alarm) => csvTime(alarm.timeMs),
    ended: (alarm) => csvTime(alarm.endMs),
    level: (alarm) => alarm.level,
    entity: (alarm) => alarm.entity,
    sensor: (alarm) => alarm.sensor,
    quantity: (alarm) => alarm.quantity,
    rule_set: (alarm) => alarm.ruleSet,
    rule: (alarm) => alarm.rule,
    state: stateName,
    late: (alarm) => String(alarm.late),
    mark: (alarm) => marks.get(alarm.id) ?? "",
    values: (alarm) => fieldsText(alarm.fields, String),
    id: (alarm) => alarm.id,
    stale: (alarm) => String(alarm.stale),
  };
  const rows = items.map((alarm) => Object.values(columns).map((cell) => cell(alarm)));
  downloadCsv("alarms.csv", Object.keys(columns), rows);
}

async function readAll(filter: Filter): Promise<Alarm[]> {
  const alarms: Alarm[] = [];
  let token = "";
  do {
    const part = await alarmList(filter)({ size: 1000, token });
    alarms.push(...part.items);
    token = part.nextPageToken;
    if (alarms.length > MAX_ROWS) {
      throw new Error(`an export may have ${number(MAX_ROWS)} alarms; narrow the filter`);
    }
  } while (token !== "");
  return alarms;
}
