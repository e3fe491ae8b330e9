/** The alarms page: a filter, the table and the CSV export. */

import { type ReactNode, useMemo } from "react";

import { useRefetchOnAlarmChange } from "@/api/overview";
import { usePaged } from "@/api/queries";
import { AlarmView } from "@/gen/portent/console/v1/history_pb";
import { replaceParams, useRoute } from "@/route";
import { fromLocalInput } from "@/text";
import { ActionButton, Input, Select } from "@/ui/forms";
import { useDebounced } from "@/ui/hooks";
import { Heading } from "@/ui/layout";
import { Loaded, ShowOlderButton } from "@/ui/states";

import { alarmList, type Filter } from "./alarm";
import { AlarmTable } from "./AlarmTable";
import { AlarmDialog } from "./AlarmDialog";
import { exportAlarms } from "./export";

/** The names of the URL parameters that filter the list. */
const FILTERS = ["show", "entity", "rule", "level", "since", "until"];

export function AlarmsPage(): ReactNode {
  const { params } = useRoute();
  const debounced = useDebounced(JSON.stringify(FILTERS.map((name) => params[name] ?? "")));
  const filter = useMemo(() => filterOf(JSON.parse(debounced) as string[]), [debounced]);
  const list = usePaged(["alarms", debounced], alarmList(filter));
  useRefetchOnAlarmChange(list);

  const bindToParam = (name: string): object => ({
    value: params[name] ?? "",
    onChange: ({ target }: { target: { value: string } }) =>
      replaceParams({ [name]: target.value || undefined }),
  });
  const known = (field: "entity" | "rule"): string[] => [
    ...new Set(list.data?.map((alarm) => alarm[field])),
  ];
  const isFiltered = FILTERS.slice(1).some((name) => params[name]);
  const unfiltered = params.show ? "There have been no alarms" : "No alarm is open";
  const emptyTitle = isFiltered ? "No alarm fits the filter" : unfiltered;
  return (
    <div className="page">
      <Heading title="Alarms">
        <div className="tools">
          <ActionButton run={() => exportAlarms(filter)}>Export as CSV</ActionButton>
        </div>
      </Heading>
      <div className="panel">
        <div className="fields" role="search">
          <Select
            label="Show"
            options={[
              ["", "Open"],
              ["all", "All"],
            ]}
            {...bindToParam("show")}
          />
          <Select
            label="Least level"
            options={[["", "Any"], "1", "2", "3", "4", "5", "6"]}
            {...bindToParam("level")}
          />
          <Input
            label="Entity"
            type="search"
            suggestions={known("entity")}
            {...bindToParam("entity")}
          />
          <Input label="Rule" type="search" suggestions={known("rule")} {...bindToParam("rule")} />
          <Input label="From" type="datetime-local" {...bindToParam("since")} />
          <Input label="To" type="datetime-local" {...bindToParam("until")} />
        </div>
        <Loaded query={list}>
          {(alarms) => (
            <AlarmTable
              alarms={alarms}
              empty={list.hasNextPage ? "No recent alarm fits the filter" : emptyTitle}
            />
          )}
        </Loaded>
        <ShowOlderButton list={list} />
      </div>
      <AlarmDialog />
    </div>
  );
}

/** Builds the API's filter from the URL parameters' values, given in the order of `FILTERS`. */
function filterOf([show, entity, rule, level, since, until]: string[]): Filter {
  return {
    view: show ? AlarmView.UNSPECIFIED : AlarmView.OPEN,
    entity,
    rule: rule?.trim(),
    minLevel: /^\d$/.test(level ?? "") ? Number(level) : 0,
    sinceMs: fromLocalInput(since),
    untilMs: fromLocalInput(until),
  };
}
