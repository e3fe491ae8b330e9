/** Streams an entity's events from the console into tracks: one time series for each field. */

import { useEffect, useRef, useState } from "react";

import { monitor } from "@/api/clients";
import { isTransient } from "@/api/errors";
import type { Latest, ReadSeriesResponse } from "@/gen/portent/console/v1/monitor_pb";
import { compareNames, SECOND, valueText } from "@/text";
import { useIsVisible } from "@/ui/hooks";

import { sensorKey, Track, trackKey } from "./Track";

/** One entity's events as loaded so far, with a track for each numeric field. */
export interface Recording {
  tracks: Track[];
  /** The latest event of each type and sensor, by `sensorKey`. */
  latest: Map<string, Latest>;
  isCaughtUp: boolean;
  cursor: bigint;
  /** Set only for a data set: `entity` is the one shown, and `entities` lists them all. */
  entity: string;
  entities: string[];
}

/** The most points to keep, about 200 MB. Beyond this, the older half of each track is dropped. */
const MAX_POINTS = 8_000_000;

/** A live stream that is silent for this long has lost its connection. */
const STREAM_TIMEOUT = 10 * SECOND;

const EMPTY_RECORDING: Recording = {
  tracks: [],
  latest: new Map(),
  isCaughtUp: false,
  cursor: 0n,
  entity: "",
  entities: [],
};

/** The result of `useSeries`: what has been loaded so far, and the stream's error, if any. */
interface SeriesQuery {
  data: Recording | undefined;
  error: unknown;
}

/**
 * Streams an entity's live events, or reads them from a data set. To switch to another entity,
 * remount the calling component with a new React key.
 */
export function useSeries(entity: string | undefined, dataset?: string): SeriesQuery {
  const [series, setSeries] = useState<SeriesQuery>({ data: undefined, error: null });
  // Close a live stream while the tab is hidden: a browser allows only six connections to a host,
  // across all its tabs.
  const isWanted = useIsVisible() || dataset !== undefined;
  const read = useRef(EMPTY_RECORDING);
  useEffect(() => {
    if (!isWanted) return;
    const done = new AbortController();
    void follow({ entity, dataset }, read, done.signal, setSeries);
    return () => done.abort();
  }, [entity, dataset, isWanted]);
  return series;
}

/** Streams responses into `read`, reconnecting after errors, until `done` or the stream's end. */
async function follow(
  request: { entity?: string; dataset?: string },
  read: { current: Recording },
  done: AbortSignal,
  update: (change: (series: SeriesQuery) => SeriesQuery) => void,
): Promise<void> {
  while (!done.aborted) {
    const silence = new AbortController();
    const options = { signal: AbortSignal.any([done, silence.signal]), timeoutMs: 0 };
    const { cursor } = read.current;
    if (cursor === 0n) read.current = EMPTY_RECORDING;
    let timer: ReturnType<typeof setTimeout> | undefined;
    try {
      for await (const response of monitor.readSeries({ ...request, cursor }, options)) {
        if (done.aborted) return;
        const data = (read.current = extend(read.current, response));
        // After a reconnection, keep showing the old data until the new stream has caught up.
        const isFresh = data.isCaughtUp || cursor > 0n;
        update((old) => (isFresh || !old.data?.isCaughtUp ? { data, error: null } : old));
        clearTimeout(timer);
        timer = setTimeout(() => silence.abort("the readings have stopped coming"), STREAM_TIMEOUT);
      }
      return;
    } catch (error) {
      if (done.aborted) return;
      // Start over: the console may now serve a new installation, in which the cursor is invalid.
      read.current = EMPTY_RECORDING;
      update(({ data }) => ({ data, error }));
      if (request.dataset !== undefined && !isTransient(error)) return;
      await new Promise((resolve) => setTimeout(resolve, SECOND));
    } finally {
      clearTimeout(timer);
    }
  }
}

/** Applies a response's points, latest events and voided events, and enforces `MAX_POINTS`. */
function extend(old: Recording, response: ReadSeriesResponse): Recording {
  const tracks = new Map(old.tracks.map((track) => [track.key, track]));
  const latest = new Map(old.latest);
  for (const event of response.voided) {
    const key = sensorKey(event);
    for (const track of old.tracks) {
      if (sensorKey(track) === key) track.remove(Number(event.timeMs));
      if (track.length === 0) tracks.delete(track.key);
    }
    if (latest.get(key)?.timeMs === event.timeMs) latest.delete(key);
  }
  for (const series of response.series) {
    const track = tracks.get(trackKey(series)) ?? new Track(series);
    tracks.set(track.key, track);
    track.add(series);
  }
  const all = [...tracks.values()].sort((a, b) => compareNames(a.key, b.key));
  if (all.reduce((sum, track) => sum + track.length, 0) > MAX_POINTS) {
    all.forEach((track) => track.dropOlderHalf());
  }
  for (const event of response.latest) {
    const known = latest.get(sensorKey(event));
    if (!known || known.timeMs <= event.timeMs) latest.set(sensorKey(event), event);
  }
  return {
    tracks: all,
    latest,
    isCaughtUp: response.caughtUp,
    cursor: response.cursor,
    entity: response.entity || old.entity,
    entities: response.entities.length > 0 ? response.entities : old.entities,
  };
}

/** A field of an event as text, unless it is missing or null. */
export function fieldOf(
  latest: Pick<Latest, "fields"> | undefined,
  name: string,
): string | undefined {
  const value = latest?.fields.find((field) => field.name === name)?.value;
  return value?.kind.case === undefined ? undefined : valueText(value);
}

/** A title such as `fuel · value (l)`, with the catalog's name for the sensor if it has one. */
export function trackTitle(track: Track, { latest }: Recording): string {
  const event = latest.get(sensorKey(track));
  const name = fieldOf(event, "sensor") ?? (track.sensor || track.type);
  const unit = track.field === "value" ? fieldOf(event, "unit") : undefined;
  return [name, track.field].filter(Boolean).join(" · ") + (unit ? ` (${unit})` : "");
}
