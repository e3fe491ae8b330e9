/** The plot of one track (a field's time series). */

import { type ReactNode, useEffect, useEffectEvent, useMemo, useRef } from "react";
import uPlot from "uplot";

import { pluralize, formatTime, number } from "@/text";

import { CAPTION_MARGIN, type Annotation, paintAnnotations, type Span } from "./annotations";
import type { Track } from "./Track";
import { axis, type ChartOptions, line, useChart } from "./useChart";

interface TimePlotProps {
  title: string;
  track: Track;
  span: Span;
  annotations: Annotation[];
  onDrag: (span: Span) => void;
  onRemove: () => void;
}

/** The uPlot template for a date. */
const DATE = "{YYYY}-{MM}-{DD}";

// The time axis's labels, in uPlot's format. Each row has the least milliseconds between ticks at
// which it applies, the label's template, and what is appended at a new year, month or day.
const TICKS = [
  [864e5, DATE, null, null, null, null, null, null, 1],
  [6e4, "{HH}:{mm}", `\n${DATE}`, null, `\n${DATE}`, null, null, null, 1],
  [1e3, "{HH}:{mm}:{ss}", `\n${DATE}`, null, `\n${DATE}`, null, null, null, 1],
  [1, "{mm}:{ss}.{fff}", `\n${DATE} {HH}h`, null, `\n${DATE} {HH}h`, null, null, null, 1],
];

/** A drag over fewer pixels than this counts as a click. */
const MIN_DRAG_PX = 4;

export function TimePlot(props: TimePlotProps): ReactNode {
  const { title, track, span, annotations, onDrag, onRemove } = props;
  const readout = useRef<HTMLSpanElement>(null);
  const isOccurrence = track.field === "";
  const options = useMemo(() => optionsFor(isOccurrence), [isOccurrence]);
  const [element, chart] = useChart(options);

  const dragged = useEffectEvent(onDrag);
  const paint = useEffectEvent((plot: uPlot) => paintAnnotations(plot, annotations));
  useEffect(() => {
    if (!chart) return;
    listenForDrags(chart, dragged);
    installHooks(chart, paint, (text) => readout.current?.replaceChildren(text));
  }, [chart]);

  const annotationsKey = annotations
    .map((annotation) => annotation.text + annotation.from + annotation.to)
    .join();
  useEffect(() => {
    chart?.batch(() => {
      chart.setData(track.points(), false);
      chart.setScale("x", { min: span.from, max: span.to });
    });
  }, [chart, track, track.length, span.from, span.to, annotationsKey]);

  const texts = [...new Set(annotations.map((annotation) => annotation.text))].slice(0, 20);
  const label = [`Plot of ${title}`, pluralize(track.length, "point"), ...texts].join(", ");
  return (
    <figure className="plot">
      <figcaption>
        <strong>{title}</strong>
        <span className="muted" ref={readout} />
        <button className="plain" aria-label={`Remove the plot of ${title}`} onClick={onRemove}>
          ✕
        </button>
      </figcaption>
      <div className="chart" ref={element} role="img" aria-label={label} />
    </figure>
  );
}

/** The chart's options. With `isOccurrence`, the events have no value, and are drawn as dots. */
function optionsFor(isOccurrence: boolean): ChartOptions {
  const dots: uPlot.Series = { paths: () => null, points: { show: true, size: 6 } };
  const values = (_: uPlot, ticks: number[]): string[] =>
    ticks.map((tick) => (isOccurrence ? "" : number(tick)));
  return {
    height: isOccurrence ? 110 : 190,
    ms: 1,
    padding: [CAPTION_MARGIN, 28, 0, 0],
    legend: { show: false },
    cursor: { y: false, bind: { mousedown: () => null, dblclick: () => null } },
    axes: [axis({ values: TICKS, space: 90, size: 38 }), axis({ values, size: 58, space: 26 })],
    series: [{}, line(isOccurrence ? dots : {})],
  };
}

/** Has the chart call `paint` on each redraw, and `showReadout` with the point under the cursor. */
function installHooks(
  chart: uPlot,
  paint: (chart: uPlot) => void,
  showReadout: (text: string) => void,
): void {
  chart.hooks.drawAxes = [paint];
  chart.hooks.setCursor = [
    ({ cursor: { idx }, data }) => {
      const [time, value] = data.map((column) => column[idx ?? -1]);
      showReadout(time == null || value == null ? "" : `${number(value)} at ${formatTime(time)}`);
    },
  ];
}

/** Handles dragging with pointer events, since uPlot's own dragging does not work by touch. */
function listenForDrags(chart: uPlot, onDrag: (span: Span) => void): void {
  const { over } = chart;
  let start: number | undefined;
  const timeAt = ({ clientX }: PointerEvent): number => {
    const { left, width } = over.getBoundingClientRect();
    return chart.posToVal(Math.min(Math.max(clientX - left, 0), width), "x");
  };
  const spanTo = (end: number): Span => ({
    from: Math.floor(Math.min(start ?? end, end)),
    to: Math.ceil(Math.max(start ?? end, end)),
  });
  const select = ({ from, to }: Span): void => {
    const [left, right] = [chart.valToPos(from, "x"), chart.valToPos(to, "x")];
    chart.setSelect({ left, width: right - left, top: 0, height: over.clientHeight }, false);
  };
  over.onpointerdown = (event) => {
    if (event.button !== 0) return;
    over.setPointerCapture(event.pointerId);
    start = timeAt(event);
  };
  over.onpointermove = (event) => start !== undefined && select(spanTo(timeAt(event)));
  over.onpointerup = (event) => {
    if (start !== undefined && chart.select.width >= MIN_DRAG_PX) onDrag(spanTo(timeAt(event)));
  };
  over.onlostpointercapture = () => {
    start = undefined;
    chart.setSelect({ left: 0, width: 0, top: 0, height: 0 }, false);
  };
}
