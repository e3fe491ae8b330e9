/** The "Label and tune" page: the lists of data sets and jobs, and the chosen one. */

import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { tuning } from "@/api/clients";
import { JobState } from "@/gen/portent/tuning/v1/tuning_pb";
import { href, useRoute } from "@/route";
import { pluralize, SECOND } from "@/text";
import { DialogButton } from "@/ui/Dialog";
import { SidebarLink, Heading } from "@/ui/layout";
import { Empty, Loaded, ErrorNotice } from "@/ui/states";

import { useDatasets } from "./datasets";
import { DatasetView } from "./DatasetView";
import { JobView } from "./JobView";
import { Capture, Upload } from "./NewDataset";

export function TunePage(): ReactNode {
  const { params } = useRoute();
  const datasets = useDatasets();
  const jobs = useQuery({
    queryKey: ["jobs"],
    queryFn: async () => (await tuning.listJobs({})).jobs,
    refetchInterval: 3 * SECOND,
  });
  const job = /^\d{1,18}$/.test(params.job ?? "") ? params.job : undefined;
  const dataset = job ? undefined : (params.dataset ?? datasets.data?.[0]?.name);
  return (
    <div className="page">
      <Heading title="Label and tune">
        <div className="tools">
          <DialogButton label="Capture…" title="Capture stored events">
            {(close) => <Capture onDone={close} />}
          </DialogButton>
          <DialogButton label="Upload…" title="Upload a file of events">
            {(close) => <Upload onDone={close} />}
          </DialogButton>
        </div>
      </Heading>
      <Loaded query={datasets}>
        {(all) => {
          if (all.length === 0 && !job && !jobs.data?.length) return <NoDatasets />;
          return (
            <div className="with-sidebar">
              <nav aria-label="Data sets and jobs">
                <h2>Data sets</h2>
                {all.map(({ name, events, labelCount }) => (
                  <SidebarLink
                    key={name}
                    title={name}
                    to={href("tune", { dataset: name })}
                    isChosen={name === dataset}
                  >
                    {pluralize(events, "event")}, {pluralize(labelCount, "label")}
                  </SidebarLink>
                ))}
                {Boolean(jobs.data?.length) && <h2>Jobs</h2>}
                {!datasets.error && <ErrorNotice error={jobs.error} />}
                {jobs.data?.map(({ number, spec, state }) => (
                  <SidebarLink
                    key={number}
                    title={`Job ${number}`}
                    to={href("tune", { job: String(number) })}
                    isChosen={String(number) === job}
                  >
                    {spec?.rule || spec?.ruleSet}, {JobState[state].toLowerCase()}
                  </SidebarLink>
                ))}
              </nav>
              <div className="stack">
                {job && <JobView key={job} number={BigInt(job)} />}
                {dataset !== undefined && <DatasetView key={dataset} name={dataset} />}
                {!job && dataset === undefined && <NoDatasets />}
              </div>
            </div>
          );
        }}
      </Loaded>
    </div>
  );
}

function NoDatasets(): ReactNode {
  return (
    <Empty title="There are no data sets">
      Capture recent events or upload a file. Then label what a rule should find, and tune it.
    </Empty>
  );
}
