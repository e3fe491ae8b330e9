/** Alarms, forecasts and labels, painted behind a plot's line. */

import uPlot from "uplot";

import { colour } from "@/ui/hooks";

export interface Span {
  from: number;
  to: number;
}

export interface Mark extends Span {
  /** It says all that the colour does. */
  text: string;
  /** One of the theme's. */
  colour: string;
  isDashed?: boolean;
  /** It is left off the plots of other sensors. */
  sensor?: string;
}

const ROWS = 2;
const ROW_HEIGHT = 13;

/** The room above a plot for its marks' texts. */
export const MARGIN = ROWS * ROW_HEIGHT + 2;

export function paintMarks(chart: uPlot, marks: Mark[]): void {
  const [pen, { left, top, width, height }, ratio] = [chart.ctx, chart.bbox, uPlot.pxRatio];
  const { min = 0, max = 0 } = chart.scales.x!;
  const x = (ms: number): number => chart.valToPos(Math.min(Math.max(ms, min), max), "x", true);
  const visible = marks.filter(({ from, to }) => to >= min && from <= max);
  const [rowEnds, textColour] = [Array<number>(ROWS).fill(-Infinity), colour("text")];
  const tints = new Map([...new Set(visible.map((it) => it.colour))].map((it) => [it, colour(it)]));

  pen.save();
  pen.font = `${11 * ratio}px system-ui, sans-serif`;
  [pen.textAlign, pen.textBaseline, pen.lineWidth] = ["left", "bottom", ratio];
  for (const mark of visible.sort((a, b) => a.from - b.from)) {
    const [from, to] = [x(mark.from), x(mark.to)];
    pen.fillStyle = pen.strokeStyle = tints.get(mark.colour)!;
    pen.globalAlpha = mark.isDashed ? 0.08 : 0.16;
    pen.fillRect(from, top, to - from, height);
    pen.globalAlpha = 1;
    pen.setLineDash(mark.isDashed ? [4 * ratio, 3 * ratio] : []);
    pen.strokeRect(from, top, to - from, height);

    const textWidth = pen.measureText(mark.text).width;
    const start = Math.min(from, left + width - textWidth);
    const row = rowEnds.findIndex((end) => end < start);
    if (row < 0) continue;
    rowEnds[row] = start + textWidth + 6 * ratio;
    pen.fillStyle = textColour;
    pen.fillText(mark.text, start, top - (row * ROW_HEIGHT + 1) * ratio);
  }
  pen.restore();
}
