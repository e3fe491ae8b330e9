import type { ReactNode } from "react";

import { api } from "@/api/clients";
import { useAlarmChanges } from "@/api/overview";
import { usePaged } from "@/api/queries";
import { fieldsText, moment } from "@/text";
import { Panel } from "@/ui/layout";
import { Empty, Loaded, More } from "@/ui/states";
import { Table } from "@/ui/Table";
import { Tags } from "@/ui/Tags";

import { type Standing, standings } from "./standings";

export function Matches({ entity }: { entity: string }): ReactNode {
  const list = usePaged(["matches", entity], async (page, signal) => {
    const { matches, nextPageToken } = await api.listMatches({ entity, page }, { signal });
    return { items: matches, nextPageToken };
  });
  useAlarmChanges(list);
  return (
    <Panel title="Matches">
      <Loaded query={list}>
        {(listed) => (
          <Table
            label="Matches"
            rows={standings(listed)}
            keyOf={({ match }) => match.id}
            empty={<Empty title="It has had no recent matches" />}
            columns={[
              ["Time", ({ match }) => moment(match.timeMs)],
              ["Rule", rule, "wrap"],
              ["Rule set", ({ match }) => match.ruleSet],
              ["Values", values, "code"],
            ]}
          />
        )}
      </Loaded>
      <More list={list} />
    </Panel>
  );
}

function rule({ match, tags }: Standing): ReactNode {
  return (
    <>
      {match.rule}
      <Tags tags={tags} />
    </>
  );
}

function values({ match, tags }: Standing): ReactNode {
  const text = fieldsText(match.fields.filter(({ value }) => value?.kind.value !== match.entity));
  return tags.includes("cancelled") ? <s>{text}</s> : text;
}
