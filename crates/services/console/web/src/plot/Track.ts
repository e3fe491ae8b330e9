/** The time series behind a plot. */

import type { Series } from "@/gen/portent/console/v1/monitor_pb";

/** A map key for an event type and sensor. The tracks of all their fields share this key. */
export function sensorKey({ type, sensor }: { type: string; sensor: string }): string {
  return JSON.stringify([type, sensor]);
}

export function trackKey(series: { type: string; sensor: string; field: string }): string {
  return sensorKey(series) + series.field;
}

/** One field's time series. Appending is amortized O(1); the points are sorted when read. */
export class Track {
  readonly key: string;
  readonly type: string;
  readonly sensor: string;
  readonly field: string;
  length = 0;
  private times = new Float64Array();
  private values = new Float64Array();
  /** The length of the prefix of the points that is known to be sorted by time. */
  private ordered = 0;

  constructor(series: Pick<Series, "type" | "sensor" | "field">) {
    this.key = trackKey(series);
    [this.type, this.sensor, this.field] = [series.type, series.sensor, series.field];
  }

  add({ timesMs, values }: Pick<Series, "timesMs" | "values">): void {
    const length = this.length + timesMs.length;
    if (length > this.times.length) this.reallocate(0, Math.ceil(length * 1.5));
    this.times.set(timesMs, this.length);
    this.values.set(values, this.length);
    this.length = length;
  }

  /** The points' times and their values, as parallel arrays sorted by time. */
  points(): [Float64Array, Float64Array] {
    this.sort();
    return [this.times.subarray(0, this.length), this.values.subarray(0, this.length)];
  }

  /** Removes all points at exactly this time. */
  remove(timeMs: number): void {
    const [times] = this.points();
    const [start, end] = [times.indexOf(timeMs), times.lastIndexOf(timeMs) + 1];
    if (start < 0) return;
    for (const array of [this.times, this.values]) array.copyWithin(start, end, this.length);
    this.ordered = this.length -= end - start;
  }

  dropOlderHalf(): void {
    this.sort();
    this.reallocate(this.length >> 1, this.length - (this.length >> 1));
  }

  /** Moves the points to new arrays, dropping those before the index `from`. */
  private reallocate(from: number, capacity: number): void {
    const copy = (old: Float64Array): Float64Array<ArrayBuffer> => {
      const array = new Float64Array(capacity);
      array.set(old.subarray(from, this.length));
      return array;
    };
    [this.times, this.values] = [copy(this.times), copy(this.values)];
    [this.length, this.ordered] = [this.length - from, this.ordered - from];
  }

  /** Sorts late points into place. Only the tail from the earliest late point on is moved. */
  private sort(): void {
    const { times, values, length } = this;
    let start = Math.max(this.ordered, 1);
    while (start < length && times[start - 1]! <= times[start]!) start++;
    this.ordered = length;
    if (start >= length) return;

    const earliest = times.subarray(start, length).reduce((a, b) => Math.min(a, b));
    while (start > 0 && times[start - 1]! > earliest) start--;
    const order = Array.from({ length: length - start }, (_, index) => start + index);
    order.sort((a, b) => times[a]! - times[b]!);
    for (const array of [values, times]) {
      array.set(
        order.map((index) => array[index]!),
        start,
      );
    }
  }
}
