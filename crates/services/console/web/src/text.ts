/** Formats times, numbers and values. */

import type { Field, Value } from "@/gen/portent/event/v1/value_pb";

type Millis = number | bigint;

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export const timeZone = new Intl.DateTimeFormat().resolvedOptions().timeZone;

// Use the Swedish locale, because it writes dates as ISO 8601 does.
const DATE_TIME = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium" });
const SMALL_NUMBER_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 5 });
const LARGE_NUMBER_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export const compareNames = new Intl.Collator("en", { numeric: true }).compare;

/** A date and time, in the browser's time zone. */
export function formatTime(ms: Millis): string {
  const date = new Date(Number(ms));
  return Number.isNaN(date.valueOf()) ? `${ms} ms` : DATE_TIME.format(date);
}

/** Formats a duration, rounded to a single unit, such as "3 min". */
export function duration(ms: Millis): string {
  const size = Math.abs(Number(ms));
  const write = (unit: number, name: string): string => `${Math.round(Number(ms) / unit)} ${name}`;
  if (size >= 2 * DAY) return write(DAY, "days");
  if (size >= 2 * HOUR) return write(HOUR, "h");
  if (size >= 2 * MINUTE) return write(MINUTE, "min");
  return size >= SECOND || size === 0 ? write(SECOND, "s") : write(1, "ms");
}

/** Formats how long before `nowMs` a time was, such as "3 min ago". */
export function ago(ms: Millis, nowMs: Millis): string {
  const age = Number(nowMs) - Number(ms);
  return age < 2 * SECOND ? "now" : `${duration(age)} ago`;
}

/** Formats a number to five significant digits, or from 10,000 up as a whole number. */
export function number(value: number | bigint): string {
  return (Math.abs(Number(value)) >= 1e4 ? LARGE_NUMBER_FORMAT : SMALL_NUMBER_FORMAT).format(value);
}

/** Formats a fraction as a whole percentage, or a missing one as a dash. */
export function percent(fraction: number | undefined): string {
  return fraction === undefined ? "–" : `${Math.round(fraction * 100)}%`;
}

export function pluralize(count: number | bigint, one: string, many = `${one}s`): string {
  return `${number(count)} ${Number(count) === 1 ? one : many}`;
}

export function valueText(
  value: Value | undefined,
  write: (it: number) => string = number,
): string {
  const kind = value?.kind ?? { case: undefined };
  switch (kind.case) {
    case undefined:
      return "null";
    case "list":
      return `[${kind.value.items.map((item) => valueText(item, write)).join(", ")}]`;
    case "number":
      return write(kind.value);
    default:
      return String(kind.value);
  }
}

/** Formats fields as `name=value` pairs. `write` formats their floating-point numbers. */
export function fieldsText(fields: Field[], write?: (it: number) => string): string {
  return fields.map(({ name, value }) => `${name}=${valueText(value, write)}`).join("  ");
}

/** An entity's name for display. Without a key field there is one entity, whose name is empty. */
export function entityName(name: string): string {
  return name === "" ? "(no entity)" : name;
}

/** Formats a time as the value of a `datetime-local` input. */
export function toLocalInput(ms: number): string {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * MINUTE);
  return Number.isNaN(local.valueOf()) ? "" : local.toISOString().slice(0, -1);
}

/** Parses the value of a `datetime-local` input to epoch milliseconds. `undefined` if invalid. */
export function fromLocalInput(text: string | undefined): bigint | undefined {
  const ms = Date.parse(text ?? "");
  return Number.isNaN(ms) ? undefined : BigInt(ms);
}
