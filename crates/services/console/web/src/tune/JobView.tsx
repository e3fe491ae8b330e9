/** One tuning job, with its progress and convergence plot. */

import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import uPlot from "uplot";

import { tuning } from "@/api/clients";
import { isNotFound } from "@/api/errors";
import { type Job, JobState } from "@/gen/portent/tuning/v1/tuning_pb";
import { Chart } from "@/plot/Chart";
import { axis, type ChartOptions, line } from "@/plot/useChart";
import { href } from "@/route";
import { pluralize, formatTime, number as numberText, SECOND } from "@/text";
import { ActionButton } from "@/ui/forms";
import { Facts, Panel } from "@/ui/layout";
import { Loaded } from "@/ui/states";

import { JobOutcome } from "./JobOutcome";

const CONVERGENCE_CHART: ChartOptions = {
  height: 180,
  legend: { show: false },
  cursor: { show: false },
  scales: { x: { time: false } },
  axes: [axis({ label: "Evaluations" }), axis({ label: "Best score" })],
  series: [{}, line({ paths: uPlot.paths.stepped!({ align: 1 }), points: { show: true } })],
};

function hasEnded(job: Job | undefined): boolean {
  return job !== undefined && job.state > JobState.RUNNING;
}

export function JobView({ number }: { number: bigint }): ReactNode {
  const query = useQuery({
    queryKey: ["job", String(number)],
    queryFn: ({ signal }) => tuning.getJob({ number }, { signal }),
    refetchInterval: ({ state: { data, error } }) =>
      (error ? !isNotFound(error) : !hasEnded(data?.job)) && SECOND / 2,
  });
  return (
    <Loaded query={query}>
      {({ job, result }) =>
        job && (
          <>
            <JobStatus job={job} />
            {result && <JobOutcome job={job} result={result} />}
          </>
        )
      }
    </Loaded>
  );
}

function JobStatus({ job }: { job: Job }): ReactNode {
  const { number, spec, state, evaluationsDone, evaluationsTotal, improvements, error } = job;
  const cancel = !hasEnded(job) && (
    <div className="tools">
      <ActionButton run={() => tuning.cancelJob({ number })}>Cancel</ActionButton>
    </div>
  );
  const best = improvements.at(-1);
  const points =
    best && evaluationsDone > best.evaluations
      ? [...improvements, { ...best, evaluations: evaluationsDone }]
      : improvements;
  return (
    <Panel title={`Job ${number}`} tools={cancel}>
      <Facts
        facts={[
          ["State", <span role="status">{JobState[state].toLowerCase()}</span>],
          ["Rule", spec?.rule],
          ["Rule set", `${spec?.ruleSet}, version ${job.ruleSetVersion}`],
          ["Data set", <a href={href("tune", { dataset: spec?.dataset })}>{spec?.dataset}</a>],
          ["Queued", formatTime(job.timeMs)],
          ["By", job.author],
          ["Evaluations", numberText(evaluationsDone)],
          ["Best score", best?.score.toFixed(3)],
        ]}
      />
      {state === JobState.QUEUED && <p className="muted">It waits for a free optimizer.</p>}
      {state === JobState.RUNNING && (
        <progress aria-label="Progress" value={evaluationsDone} max={evaluationsTotal} />
      )}
      {error && (
        <p className="notice bad" role="alert">
          {error}
        </p>
      )}
      {best && (
        <Chart
          label={`Convergence: ${best.score.toFixed(3)} after ${pluralize(best.evaluations, "evaluation")}`}
          options={CONVERGENCE_CHART}
          data={[points.map((it) => it.evaluations), points.map((it) => it.score)]}
        />
      )}
    </Panel>
  );
}
