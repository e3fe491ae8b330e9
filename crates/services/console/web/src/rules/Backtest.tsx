/** Backtests a draft and the deployed rules on a data set, side by side. */

import { type ReactNode, useEffect, useRef } from "react";

import { LONG_TIMEOUT, tuning } from "@/api/clients";
import type { BacktestResponse } from "@/gen/portent/console/v1/tuning_pb";
import { href } from "@/route";
import { number } from "@/text";
import { useDatasets } from "@/tune/datasets";
import { type Scores, ScoreTable } from "@/tune/ScoreTable";
import { type FormValues, Form, Select } from "@/ui/forms";
import { Empty, Loaded, Warnings } from "@/ui/states";
import { type Column, Table } from "@/ui/Table";

import type { Rules } from "./ruleSets";

interface BacktestProps {
  draft: Rules;
  present: Rules;
  /** The names of the draft's rules. */
  rules: string[];
}

/** The result of each backtest, with its column title: "Present" or "Draft". */
type Runs = [title: string, result: BacktestResponse][];

export function Backtest({ draft, present, rules }: BacktestProps): ReactNode {
  // Abort the call when the dialog closes, which makes the console stop the backtest.
  const call = useRef<AbortController>(undefined);
  useEffect(() => () => call.current?.abort(), []);
  const run = async (formValues: FormValues): Promise<Runs> => {
    call.current = new AbortController();
    const options = { ...LONG_TIMEOUT, signal: call.current.signal };
    const request = { dataset: formValues.text("dataset"), rule: formValues.text("rule") };
    const runs: Runs = [];
    for (const [title, { source, variables }] of Object.entries({
      Present: present,
      Draft: draft,
    })) {
      if (source === "") continue;
      runs.push([
        title,
        await tuning.backtest({ ...request, draft: { source, variables } }, options),
      ]);
    }
    return runs;
  };
  return (
    <Loaded query={useDatasets()}>
      {(datasets) => {
        if (datasets.length === 0) {
          return (
            <Empty title="There is no data set to test on">
              <a href={href("tune")}>Capture or upload one.</a> The draft is kept.
            </Empty>
          );
        }
        return (
          <Form action="Run" run={run} outcome={(runs) => <Results runs={runs} />}>
            <Select label="Data set" name="dataset" options={datasets.map((it) => it.name)} />
            <Select
              label="Rule to score"
              name="rule"
              options={[["", "The labelled one"], ...rules]}
            />
          </Form>
        );
      }}
    </Loaded>
  );
}

function Results({ runs }: { runs: Runs }): ReactNode {
  const rules = [...new Set(runs.flatMap(([, result]) => Object.keys(result.matches)))].sort();
  const scored = runs.flatMap(([title, { json }]): [string, Scores][] =>
    json ? [[title, JSON.parse(json) as Scores]] : [],
  );
  const unscored = runs.at(-1)?.[1].unscored;
  return (
    <>
      {unscored && <p className="notice">There are no scores: {unscored}</p>}
      <Warnings warnings={scored.at(-1)?.[1].warnings} />
      {scored.length > 0 && <ScoreTable label="Scores" columns={scored} />}
      <Table
        label="Matches"
        rows={rules}
        columns={[
          ["Matches of", (rule) => rule],
          ...runs.map(([title, { matches }]): Column<string> => {
            const count = (rule: string): string =>
              Object.hasOwn(matches, rule) ? number(matches[rule]!) : "–";
            return [title, count, "number"];
          }),
        ]}
      />
    </>
  );
}
