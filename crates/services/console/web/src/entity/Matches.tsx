/** The table of an entity's recent matches. */

import type { ReactNode } from "react";

import { api } from "@/api/clients";
import { useRefetchOnAlarmChange } from "@/api/overview";
import { usePaged } from "@/api/queries";
import { fieldsText, formatTime } from "@/text";
import { Panel } from "@/ui/layout";
import { Empty, Loaded, ShowOlderButton } from "@/ui/states";
import { Table } from "@/ui/Table";
import { Tags } from "@/ui/Tags";

import { type MatchRow, matchRows } from "./matchRows";

export function Matches({ entity }: { entity: string }): ReactNode {
  const list = usePaged(["matches", entity], async (page, signal) => {
    const { matches, nextPageToken } = await api.listMatches({ entity, page }, { signal });
    return { items: matches, nextPageToken };
  });
  useRefetchOnAlarmChange(list);
  return (
    <Panel title="Matches">
      <Loaded query={list}>
        {(listed) => (
          <Table
            label="Matches"
            rows={matchRows(listed)}
            keyOf={({ match }) => match.id}
            empty={<Empty title="It has had no recent matches" />}
            columns={[
              ["Time", ({ match }) => formatTime(match.timeMs)],
              ["Rule", ruleCell, "wrap"],
              ["Rule set", ({ match }) => match.ruleSet],
              ["Values", valuesCell, "code"],
            ]}
          />
        )}
      </Loaded>
      <ShowOlderButton list={list} />
    </Panel>
  );
}

function ruleCell({ match, tags }: MatchRow): ReactNode {
  return (
    <>
      {match.rule}
      <Tags tags={tags} />
    </>
  );
}

function valuesCell({ match, tags }: MatchRow): ReactNode {
  const text = fieldsText(match.fields.filter(({ value }) => value?.kind.value !== match.entity));
  return tags.includes("cancelled") ? <s>{text}</s> : text;
}
