/**
 * A stack of time plots, one for each chosen track (a field's time series), with the controls that
 * choose, pan and zoom them.
 */

import { type ReactNode, useState } from "react";

import { HOUR, MINUTE, SECOND } from "@/text";
import { Select } from "@/ui/forms";
import { Empty } from "@/ui/states";

import type { Annotation, Span } from "./annotations";
import { TimePlot } from "./TimePlot";
import { type Recording, trackTitle } from "./useSeries";

interface PlotsProps {
  recording: Recording;
  /** The keys of the tracks that are plotted. */
  chosen: string[];
  onChoose: (keys: string[]) => void;
  annotations: Annotation[];
  /** The current time, at a live plot's right edge. Without it, the plots start zoomed out. */
  now?: number;
  /** The time span that a live plot shows initially, instead of following the present. */
  start?: Span;
  /** If this is given, dragging selects a span. Otherwise dragging zooms. */
  onSelect?: (span: Span) => void;
}

/** The visible time range: a fixed span, or a width in milliseconds ending at the latest time. */
type View = Span | number;

/** The buttons that choose how much time a live plot shows: their text, and milliseconds. */
const WIDTHS: [string, number][] = [
  ["1 min", MINUTE],
  ["10 min", 10 * MINUTE],
  ["1 h", HOUR],
];

/** Plots that share one time axis. */
export function Plots(props: PlotsProps): ReactNode {
  const { recording, chosen, onChoose, annotations, now, start, onSelect } = props;
  const [view, setView] = useState<View>(start ?? (now === undefined ? Infinity : 10 * MINUTE));
  const plotted = chosen.flatMap((key) => recording.tracks.find((it) => it.key === key) ?? []);
  const others = recording.tracks.filter((track) => !plotted.includes(track));

  const whole = extent(recording, now);
  const span = typeof view === "number" ? lastOf(whole, view) : view;
  const [middle, width] = [(span.from + span.to) / 2, span.to - span.from];
  const moveButton = (label: string, sign: string, shift: number, zoom: number): ReactNode => {
    const [centre, half] = [middle + shift * width, Math.max((width * zoom) / 2, 5)];
    const next = { from: centre - half, to: centre + half };
    const isUseful = zoom > 1 ? width < whole.to - whole.from : overlap(next, whole);
    return (
      <button aria-label={label} title={label} onClick={() => isUseful && setView(next)}>
        {sign}
      </button>
    );
  };
  return (
    <>
      <div className="fields">
        <Select
          label="Add a plot"
          value=""
          options={[
            ["", "…"],
            ...others.map((it): [string, string] => [it.key, trackTitle(it, recording)]),
          ]}
          onChange={({ target }) => onChoose([...chosen, target.value])}
        />
        <div className="button-group" role="group" aria-label="Time span">
          {[...(now === undefined ? [] : WIDTHS), ["All", Infinity] as const].map(([text, ms]) => (
            <button key={text} aria-pressed={view === ms} onClick={() => setView(ms)}>
              {text}
            </button>
          ))}
        </div>
        <div className="button-group" role="group" aria-label="Move in time">
          {moveButton("Earlier", "←", -0.5, 1)}
          {moveButton("Zoom out", "−", 0, 2)}
          {moveButton("Zoom in", "+", 0, 0.5)}
          {moveButton("Later", "→", 0.5, 1)}
        </div>
        {now !== undefined && (
          <span className="muted">
            {typeof view === "number" ? "Live. Drag to zoom." : "Paused. Pick a span to go live."}
          </span>
        )}
      </div>
      {plotted.length === 0 && <Empty title="No plot is chosen" />}
      {plotted.map((track) => (
        <TimePlot
          key={track.key}
          title={trackTitle(track, recording)}
          track={track}
          span={span}
          annotations={annotations.filter(({ sensor }) => !sensor || sensor === track.sensor)}
          onDrag={onSelect ?? setView}
          onRemove={() => onChoose(chosen.filter((key) => key !== track.key))}
        />
      ))}
    </>
  );
}

/** The time span from the earliest point to the latest, or to `now` if that is later. */
function extent({ tracks }: Recording, now: number | undefined): Span {
  const times = tracks.map((track) => track.points()[0]);
  const to = Math.max(...times.map((it) => it.at(-1)!), now || -Infinity);
  return { from: Math.min(...times.map((it) => it[0]!), to - SECOND), to };
}

/** The last `width` milliseconds of `whole`. */
function lastOf(whole: Span, width: number): Span {
  return { from: Math.max(whole.from, whole.to - width), to: whole.to };
}

function overlap(a: Span, b: Span): boolean {
  return a.from < b.to && b.from < a.to;
}

/** The keys of up to three tracks to plot by default, preferring those of `sensors`. */
export function defaultTrackKeys({ tracks }: Recording, sensors: string[] = []): string[] {
  const minorFields = ["", "battery", "thermistor", "latitude", "longitude"];
  const measured = tracks.filter(({ field }) => !minorFields.includes(field));
  const hasValue = (sensor: string): boolean =>
    measured.some((track) => track.sensor === sensor && track.field === "value");
  // Leave out a sensor's raw `sensorValue` if the catalog has converted it to a `value`.
  const main = measured.filter((it) => it.field !== "sensorValue" || !hasValue(it.sensor));
  const wanted = main.filter((track) => track.sensor !== "" && sensors.includes(track.sensor));
  const choice = [wanted, main, tracks].find((it) => it.length > 0) ?? [];
  return choice.slice(0, 3).map((track) => track.key);
}
