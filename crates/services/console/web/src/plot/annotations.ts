/** Annotations: the alarms, predictions and labels painted as bands behind a plot's line. */

import uPlot from "uplot";

import { colour } from "@/ui/hooks";

/** A time interval, in epoch milliseconds. */
export interface Span {
  from: number;
  to: number;
}

export interface Annotation extends Span {
  /** The caption. It must convey all that the colour does, for colour-blind users. */
  text: string;
  /** The name of a colour in theme.css. */
  colour: string;
  isDashed?: boolean;
  /** If set, only this sensor's plots show the annotation. */
  sensor?: string;
}

const CAPTION_ROWS = 2;
/** The height of a row of captions, in pixels. */
const ROW_HEIGHT = 13;

/** The margin above a plot, in pixels, for its annotations' captions. */
export const CAPTION_MARGIN = CAPTION_ROWS * ROW_HEIGHT + 2;

export function paintAnnotations(chart: uPlot, annotations: Annotation[]): void {
  const { ctx } = chart;
  const { left, top, width, height } = chart.bbox;
  const ratio = uPlot.pxRatio;
  const { min = 0, max = 0 } = chart.scales.x!;
  const x = (ms: number): number => chart.valToPos(Math.min(Math.max(ms, min), max), "x", true);
  const visible = annotations.filter(({ from, to }) => to >= min && from <= max);
  const rowEnds = Array<number>(CAPTION_ROWS).fill(-Infinity);
  const textColour = colour("text");
  const tints = new Map([...new Set(visible.map((it) => it.colour))].map((it) => [it, colour(it)]));

  ctx.save();
  ctx.font = `${11 * ratio}px system-ui, sans-serif`;
  [ctx.textAlign, ctx.textBaseline, ctx.lineWidth] = ["left", "bottom", ratio];
  for (const annotation of visible.sort((a, b) => a.from - b.from)) {
    const [from, to] = [x(annotation.from), x(annotation.to)];
    ctx.fillStyle = ctx.strokeStyle = tints.get(annotation.colour)!;
    ctx.globalAlpha = annotation.isDashed ? 0.08 : 0.16;
    ctx.fillRect(from, top, to - from, height);
    ctx.globalAlpha = 1;
    ctx.setLineDash(annotation.isDashed ? [4 * ratio, 3 * ratio] : []);
    ctx.strokeRect(from, top, to - from, height);

    const textWidth = ctx.measureText(annotation.text).width;
    const start = Math.min(from, left + width - textWidth);
    const row = rowEnds.findIndex((end) => end < start);
    if (row < 0) continue;
    rowEnds[row] = start + textWidth + 6 * ratio;
    ctx.fillStyle = textColour;
    ctx.fillText(annotation.text, start, top - (row * ROW_HEIGHT + 1) * ratio);
  }
  ctx.restore();
}
