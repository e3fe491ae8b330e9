/** Creates uPlot charts in the page's theme. */

import { type RefObject, useEffect, useRef, useState } from "react";
import uPlot from "uplot";

import { colour } from "@/ui/hooks";

export type ChartOptions = Omit<uPlot.Options, "width">;

/** A chart as wide as its element. It is created again when `options` changes. */
export function useChart(options: ChartOptions): [RefObject<HTMLDivElement | null>, uPlot?] {
  const element = useRef<HTMLDivElement>(null);
  const [chart, setChart] = useState<uPlot>();
  useEffect(() => {
    const parent = element.current!;
    const size = (): { width: number; height: number } => ({
      width: Math.max(parent.clientWidth, 200),
      height: options.height,
    });
    const plot = new uPlot({ ...options, ...size() }, undefined, parent);
    const resizes = new ResizeObserver(() => plot.setSize(size()));
    resizes.observe(parent);
    const scheme = matchMedia("(prefers-color-scheme: dark)");
    const repaint = (): void => plot.redraw();
    scheme.addEventListener("change", repaint);
    setChart(plot);
    return () => {
      scheme.removeEventListener("change", repaint);
      resizes.disconnect();
      plot.destroy();
    };
  }, [options]);
  return [element, chart];
}

/** The options for an axis in the page's theme. */
export function axis(overrides: uPlot.Axis = {}): uPlot.Axis {
  return {
    font: "11px system-ui, sans-serif",
    labelFont: "12px system-ui, sans-serif",
    stroke: () => colour("muted"),
    grid: { stroke: () => colour("line"), width: 1 },
    ticks: { show: false },
    ...overrides,
  };
}

/** The options for a line series in the page's theme. */
export function line(overrides: uPlot.Series = {}): uPlot.Series {
  const accent = (): string => colour("accent");
  return {
    stroke: accent,
    width: 1.5,
    ...overrides,
    points: { fill: accent, ...overrides.points },
  };
}
