/** A uPlot chart of fixed data. */

import { type ReactNode, useEffect } from "react";
import type uPlot from "uplot";

import { type ChartOptions, useChart } from "./useChart";

interface ChartProps {
  /** A description of the chart, for screen readers. */
  label: string;
  options: ChartOptions;
  data: uPlot.AlignedData;
}

export function Chart({ label, options, data }: ChartProps): ReactNode {
  const [element, chart] = useChart(options);
  useEffect(() => void chart?.setData(data), [chart, data]);
  return <div className="chart" ref={element} role="img" aria-label={label} />;
}
