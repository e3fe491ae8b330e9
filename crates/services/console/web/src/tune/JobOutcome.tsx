/** A finished tuning job's values and scores, and the form that promotes (deploys) its rules. */

import { type ReactNode, useMemo } from "react";

import { LONG_TIMEOUT, tuning } from "@/api/clients";
import { ReceiptNotice } from "@/editor/notices";
import { type Job, type JobResult, Verdict } from "@/gen/portent/tuning/v1/tuning_pb";
import { Preview, ROLLOUT_WAIT } from "@/rules/Deploy";
import { useRuleSet } from "@/rules/ruleSets";
import { download } from "@/ui/files";
import { Form, Input } from "@/ui/forms";
import { Panel } from "@/ui/layout";
import { Warnings } from "@/ui/states";
import { Table } from "@/ui/Table";

import { type Scores, ScoreTable } from "./ScoreTable";

/** Part of what `portent tune --format json` prints. */
interface Tuning {
  parameters: Record<string, unknown>;
  present_parameters: Record<string, unknown>;
  train: Scores;
  present_train: Scores;
  test: Scores | null;
  present_test: Scores | null;
  warnings: string[];
}

/** For each result of testing the tuned rule against the present one: a CSS class and a message. */
const VERDICT_NOTICES: Record<Verdict, [style: string, text: string]> = {
  [Verdict.UNSPECIFIED]: ["", ""],
  [Verdict.BETTER]: ["good", "The tuned rule tests better, on events that the search did not see."],
  [Verdict.SAME]: ["", "The tuned rule tests the same, on events that the search did not see."],
  [Verdict.WORSE]: ["bad", "The tuned rule tests worse, on events that the search did not see."],
  [Verdict.UNTESTED]: ["", "The tuned rule is untested: there are too few labels to hold any out."],
};

export function JobOutcome({ job, result }: { job: Job; result: JobResult }): ReactNode {
  const found = useMemo(() => JSON.parse(result.json) as Tuning, [result]);
  const [style, verdict] = VERDICT_NOTICES[job.verdict];
  const saveReport = (): void => download(`job-${job.number}.html`, result.report, "text/html");
  const tools = (
    <div className="tools">
      <button onClick={saveReport}>Save the report</button>
    </div>
  );
  const scores = (label: string, before: Scores | null, after: Scores | null): ReactNode =>
    before &&
    after && (
      <ScoreTable label={label} columns={Object.entries({ Before: before, After: after })} />
    );
  return (
    <Panel title="Before and after" tools={tools}>
      <p className={`notice ${style}`}>{verdict}</p>
      <Warnings warnings={found.warnings} />
      <Table
        label="Variables"
        rows={Object.keys(found.parameters)}
        columns={[
          ["Variable", (name) => name],
          ["Before", (name) => JSON.stringify(found.present_parameters[name]), "code"],
          ["After", (name) => JSON.stringify(found.parameters[name]), "code"],
        ]}
      />
      <div className="two-columns">
        {scores("Training data", found.present_train, found.train)}
        {scores("Test data", found.present_test, found.test)}
      </div>
      <Promote job={job} tunedRules={result.tunedRules} />
    </Panel>
  );
}

/** The form that deploys a job's tuned rules, or downloads them if the set follows a file. */
function Promote({ job, tunedRules }: { job: Job; tunedRules: string }): ReactNode {
  const { number, spec, ruleSetVersion, verdict } = job;
  const set = useRuleSet(spec?.ruleSet ?? "").data;
  const isDeployed = set?.source === tunedRules;
  const hasChanged = set !== undefined && set.version !== ruleSetVersion;
  const forceReason = hasChanged
    ? "the set has changed since"
    : verdict === Verdict.WORSE && "it tests worse";
  return (
    <>
      {hasChanged && !isDeployed && (
        <>
          <p className="notice">
            The set has changed since this job began. Promoting it would undo that:
          </p>
          <Preview present={set} next={{ source: tunedRules, variables: [] }} />
        </>
      )}
      <Form
        action={set?.readOnly ? "Promote to a file" : "Promote"}
        run={(formValues) =>
          tuning.promoteJob(
            { number, force: formValues.isChecked("force"), options: ROLLOUT_WAIT },
            LONG_TIMEOUT,
          )
        }
        onDone={({ fileName, fileText }) => fileName && download(fileName, fileText, "text/plain")}
        outcome={({ receipt, fileName }) =>
          fileName ? (
            <p className="notice" role="status">
              The set follows a file, so nothing has changed. Commit the saved{" "}
              <code>{fileName}</code> to deploy it.
            </p>
          ) : (
            <ReceiptNotice receipt={receipt} />
          )
        }
      >
        {isDeployed && <span className="muted">These values are deployed.</span>}
        {forceReason && !isDeployed && (
          <Input label={`Even though ${forceReason}`} name="force" type="checkbox" required />
        )}
      </Form>
    </>
  );
}
