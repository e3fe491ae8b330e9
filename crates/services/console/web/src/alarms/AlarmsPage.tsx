import { type ReactNode, useMemo } from "react";

import { useAlarmChanges } from "@/api/overview";
import { usePaged } from "@/api/queries";
import { AlarmView } from "@/gen/portent/console/v1/history_pb";
import { amend, useRoute } from "@/route";
import { fromLocalInput } from "@/text";
import { Action, Input, Select } from "@/ui/forms";
import { useSettled } from "@/ui/hooks";
import { Heading } from "@/ui/layout";
import { Loaded, More } from "@/ui/states";

import { alarmList, type Filter } from "./alarm";
import { AlarmTable } from "./AlarmTable";
import { ChosenAlarm } from "./ChosenAlarm";
import { exportAlarms } from "./export";

const FILTERS = ["show", "entity", "rule", "level", "since", "until"];

export function AlarmsPage(): ReactNode {
  const { params } = useRoute();
  const settled = useSettled(JSON.stringify(FILTERS.map((name) => params[name] ?? "")));
  const filter = useMemo(() => filterOf(JSON.parse(settled) as string[]), [settled]);
  const list = usePaged(["alarms", settled], alarmList(filter));
  useAlarmChanges(list);

  const bound = (name: string): object => ({
    value: params[name] ?? "",
    onChange: ({ target }: { target: { value: string } }) =>
      amend({ [name]: target.value || undefined }),
  });
  const known = (field: "entity" | "rule"): string[] => [
    ...new Set(list.data?.map((alarm) => alarm[field])),
  ];
  const isFiltered = FILTERS.slice(1).some((name) => params[name]);
  const unfiltered = params.show ? "There have been no alarms" : "No alarm is open";
  const nothing = isFiltered ? "No alarm fits the filter" : unfiltered;
  return (
    <div className="page">
      <Heading title="Alarms">
        <div className="tools">
          <Action run={() => exportAlarms(filter)}>Export as CSV</Action>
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
            {...bound("show")}
          />
          <Select
            label="Least level"
            options={[["", "Any"], "1", "2", "3", "4", "5", "6"]}
            {...bound("level")}
          />
          <Input label="Entity" type="search" suggestions={known("entity")} {...bound("entity")} />
          <Input label="Rule" type="search" suggestions={known("rule")} {...bound("rule")} />
          <Input label="From" type="datetime-local" {...bound("since")} />
          <Input label="To" type="datetime-local" {...bound("until")} />
        </div>
        <Loaded query={list}>
          {(alarms) => (
            <AlarmTable
              alarms={alarms}
              empty={list.hasNextPage ? "No recent alarm fits the filter" : nothing}
            />
          )}
        </Loaded>
        <More list={list} />
      </div>
      <ChosenAlarm />
    </div>
  );
}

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
