/** The table of open attempts and their forecasts. */

import type { ReactNode } from "react";

import { useNow } from "@/api/overview";
import type { Forecast, Report } from "@/gen/portent/forecast/v1/forecast_pb";
import { duration, percent } from "@/text";
import { EntityLink } from "@/ui/layout";
import { Empty } from "@/ui/states";
import { Table } from "@/ui/Table";

export function ForecastTable({ reports }: { reports: Report[] }): ReactNode {
  const now = useNow();
  const rows = reports.flatMap((report) =>
    report.kind.case === "forecast" ? { report, forecast: report.kind.value } : [],
  );
  return (
    <Table
      label="Forecasts"
      rows={rows}
      keyOf={({ report }) => `${report.attempt} ${report.ruleSet} ${report.rule}`}
      empty={<Empty title="No rule is on its way to firing" />}
      columns={[
        ["Chance", ({ forecast }) => <ProbabilityMeter probability={forecast.probability} />],
        ["Rule", ({ report }) => report.rule],
        ["Entity", ({ report }) => <EntityLink name={report.entity} />],
        ["When", ({ forecast }) => expectedTimeText(forecast, now)],
        ["Still needs", ({ forecast }) => forecast.missing.join(", "), "wrap"],
        ["Because of", ({ forecast }) => reasons(forecast), "wrap"],
      ]}
    />
  );
}

function ProbabilityMeter({ probability }: { probability: number }): ReactNode {
  return (
    <span className="chance">
      <meter value={probability} aria-hidden /> {percent(probability)}
    </span>
  );
}

function expectedTimeText({ earliestMs, latestMs }: Forecast, now: number): string {
  const [earliest, latest] = [Number(earliestMs) - now, Number(latestMs) - now];
  if (Number.isNaN(now)) return "";
  if (latest <= 0) return "overdue";
  return earliest > 0
    ? `in ${duration(earliest)} to ${duration(latest)}`
    : `within ${duration(latest)}`;
}

/** What raises or lowers the forecast's probability, each as text such as `speed (+12%)`. */
function reasons(forecast: Forecast): string {
  const texts = forecast.reasons.map(
    ({ name, effect }) => `${name} (${effect < 0 ? "−" : "+"}${percent(Math.abs(effect))})`,
  );
  return texts.join(", ");
}
