/**
 * Predictions: forecasts that reached their rule's threshold. They stay listed after their
 * attempts end.
 */

import { useQuery, type UseQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { monitor } from "@/api/clients";
import { useNow } from "@/api/overview";
import type { ListForecastsResponse } from "@/gen/portent/console/v1/monitor_pb";
import type { Report } from "@/gen/portent/forecast/v1/forecast_pb";
import { href } from "@/route";
import { ago, entityName, percent, SECOND } from "@/text";
import { EntityLink } from "@/ui/layout";
import { Empty } from "@/ui/states";
import { Table } from "@/ui/Table";

export function useForecasts(): UseQueryResult<ListForecastsResponse> {
  return useQuery({
    queryKey: ["forecasts"],
    queryFn: ({ signal }) => monitor.listForecasts({}, { signal }),
    refetchInterval: SECOND,
  });
}

function probabilityText({ kind }: Report): string {
  return percent(kind.case === "forecast" ? kind.value.probability : undefined);
}

export function PredictionTable({ reports }: { reports: Report[] }): ReactNode {
  const now = useNow();
  return (
    <Table
      label="Predictions"
      rows={reports}
      keyOf={(report) => `${report.attempt} ${report.timeMs} ${report.ruleSet} ${report.rule}`}
      empty={<Empty title="Nothing has been predicted" />}
      columns={[
        ["Chance", probabilityText, "number"],
        ["Rule", (report) => report.rule],
        ["Entity", (report) => <EntityLink name={report.entity} />],
        ["Made", (report) => ago(report.timeMs, now)],
      ]}
    />
  );
}

export function LatestPrediction(): ReactNode {
  const { data } = useForecasts();
  const now = useNow();
  const report = data?.loading ? undefined : data?.predictions[0];
  if (!report) return null;
  return (
    <a className="prediction" href={href("forecasts")}>
      Forecast: {report.rule} at {entityName(report.entity)}, {probabilityText(report)},{" "}
      {ago(report.timeMs, now)}
    </a>
  );
}
