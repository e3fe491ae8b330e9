/** The form that starts a tuning job. */

import { type ReactNode, useState } from "react";

import { tuning } from "@/api/clients";
import type { Dataset } from "@/gen/portent/tuning/v1/tuning_pb";
import { ruleNames, type RuleSet, useValidation, useRuleSet, useRuleSets } from "@/rules/ruleSets";
import { SECOND } from "@/text";
import { type FormValues, Form, Input, Select } from "@/ui/forms";
import { Empty, Loaded } from "@/ui/states";

import { useDatasets } from "./datasets";
import { kindsOf } from "./Labels";

interface StartJobProps {
  dataset: Dataset;
  onStarted: (job: bigint) => void;
}

/** The scores that tuning can maximize, each with its name in the API and its caption. */
const OBJECTIVES: [string, string][] = [
  ["f1", "Balance (F1)"],
  ["f0.5", "Fewer false alarms (F0.5)"],
  ["f2", "Fewer misses (F2)"],
  ["precision@0.9", "Precision, at 90% recall"],
];

/** Whether scores count labelled periods or single events: the API's name, and the caption. */
const UNITS: [string, string][] = [
  ["episode", "Episodes"],
  ["sample", "Samples"],
];

export function StartJob(props: StartJobProps): ReactNode {
  const [picked, setPicked] = useState<string>();
  return (
    <Loaded query={useRuleSets()}>
      {(sets) => {
        const name = picked ?? sets[0]?.name;
        if (name === undefined) return <Empty title="No rules are deployed" />;
        return (
          <>
            <Select
              label="Rule set"
              value={name}
              options={sets.map((set) => set.name)}
              onChange={({ target }) => setPicked(target.value)}
            />
            <JobFormLoader key={name} name={name} {...props} />
          </>
        );
      }}
    </Loaded>
  );
}

function JobFormLoader({ name, ...props }: StartJobProps & { name: string }): ReactNode {
  return <Loaded query={useRuleSet(name)}>{(set) => <JobForm set={set} {...props} />}</Loaded>;
}

function JobForm({ set, dataset, onStarted }: StartJobProps & { set: RuleSet }): ReactNode {
  const others = useDatasets().data?.filter((it) => it.name !== dataset.name) ?? [];
  const kinds = kindsOf(dataset);
  const start = async (formValues: FormValues): Promise<bigint> => {
    const spec = {
      ruleSet: set.name,
      dataset: dataset.name,
      testDataset: formValues.text("test"),
      rule: formValues.text("rule"),
      kind: formValues.text("kind"),
      objective: formValues.text("objective"),
      unit: formValues.text("unit"),
      toleranceMs: Math.round(Number(formValues.text("tolerance")) * SECOND),
      evaluations: Number(formValues.text("evaluations")),
    };
    return (await tuning.startJob({ spec })).job!.number;
  };
  return (
    <Loaded query={useValidation(set)}>
      {({ words }) => {
        const rules = ruleNames(words);
        const labelled = rules.find((rule) => kinds.includes(rule));
        return (
          <Form action="Start tuning" run={start} onDone={onStarted}>
            <Select label="Rule" name="rule" options={rules} defaultValue={labelled} />
            <Select
              label="Labels"
              name="kind"
              options={[["", "Named like the rule, or all"], ...kinds]}
            />
            <Select label="Aim" name="objective" options={OBJECTIVES} />
            <Select label="Count" name="unit" options={UNITS} />
            <Select
              label="Test on"
              name="test"
              options={[["", "Its latest part"], ...others.map((it) => it.name)]}
            />
            <Input
              label="Tolerance in seconds"
              name="tolerance"
              type="number"
              min={0}
              max={4e6}
              step="any"
              defaultValue={0}
            />
            <Input
              label="Evaluations"
              name="evaluations"
              type="number"
              min={1}
              max={1e6}
              defaultValue={300}
            />
          </Form>
        );
      }}
    </Loaded>
  );
}
