/** One rule's scorecard, which shows how well it is forecast: figures, steps and calibration. */

import type { ReactNode } from "react";

import type { Scorecard } from "@/gen/portent/forecast/v1/scorecard_pb";
import { Chart } from "@/plot/Chart";
import { axis, type ChartOptions, line } from "@/plot/useChart";
import { duration, number, percent } from "@/text";
import { colour } from "@/ui/hooks";
import { Facts } from "@/ui/layout";
import { Empty } from "@/ui/states";

import { StepGraph } from "./StepGraph";

/** Formats an axis's ticks, which are fractions, as percentages. */
const percents = (_: unknown, ticks: number[]): string[] => ticks.map(percent);

const CALIBRATION_CHART: ChartOptions = {
  height: 280,
  legend: { show: false },
  cursor: { show: false },
  scales: { x: { time: false, range: [0, 1] }, y: { range: [0, 1] } },
  axes: [axis({ label: "Forecast", values: percents }), axis({ label: "Fired", values: percents })],
  series: [
    {},
    { stroke: () => colour("muted"), dash: [4, 4], points: { show: false } },
    line({ points: { show: true, size: 8 } }),
  ],
};

export function ScorecardView({ card }: { card: Scorecard }): ReactNode {
  return (
    <>
      <div className="figures">
        <Facts
          facts={[
            ["Attempts", number(card.attempts)],
            ["Fired", number(card.fired)],
            ["Failed", number(card.failed)],
            ["Threshold", percent(card.threshold)],
            ["Precision", percent(card.precision)],
            ["Recall", percent(card.recall)],
            [
              "Anticipation",
              card.anticipationMs === undefined ? "–" : duration(card.anticipationMs),
            ],
            ["Brier score", card.brierScore?.toFixed(3) ?? "–"],
            ["Calibration error", card.calibrationError?.toFixed(3) ?? "–"],
            ["Interval coverage", percent(card.coverage)],
          ]}
        />
      </div>
      <div className="two-columns">
        <div>
          <h3>Steps</h3>
          <StepGraph rule={card.rule} edges={card.edges} />
        </div>
        <div>
          <h3>Calibration</h3>
          <Calibration card={card} />
        </div>
      </div>
    </>
  );
}

/** Plots how often the rule fired against the probability that was forecast. */
function Calibration({ card }: { card: Scorecard }): ReactNode {
  const bins = card.calibration.filter((bin) => bin.forecasts > 0);
  if (bins.length === 0) return <Empty title="No forecast has had its outcome yet" />;
  const predicted = bins.map((bin) => bin.expected / Number(bin.forecasts));
  const observed = bins.map((bin) => Number(bin.fired) / Number(bin.forecasts));
  const descriptions = predicted.map(
    (it, index) => `${percent(observed[index])} fired at ${percent(it)}`,
  );
  const diagonal = [0, ...predicted, 1];
  return (
    <>
      <Chart
        label={`Calibration plot: ${descriptions.join(", ")}`}
        options={CALIBRATION_CHART}
        data={[diagonal, diagonal, [null, ...observed, null]]}
      />
      <p className="muted">On the dashed line, a forecast of 70% comes true 70% of the time.</p>
    </>
  );
}
