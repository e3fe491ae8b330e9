/** One data set: its plots, on which the user drags to add labels, and the table of its labels. */

import { type ReactNode, useState } from "react";

import { tuning } from "@/api/clients";
import type { Dataset, Label } from "@/gen/portent/tuning/v1/tuning_pb";
import type { Annotation, Span } from "@/plot/annotations";
import { defaultTrackKeys, Plots } from "@/plot/Plots";
import { useSeries } from "@/plot/useSeries";
import { replaceParams, navigate, useRoute } from "@/route";
import { entityName, formatTime, number } from "@/text";
import { Dialog, DialogButton } from "@/ui/Dialog";
import { Form, Select } from "@/ui/forms";
import { Facts, Panel } from "@/ui/layout";
import { Empty, Loaded, Loading } from "@/ui/states";

import { useDataset } from "./datasets";
import { Labels, NewLabel } from "./Labels";
import { StartJob } from "./StartJob";

export function DatasetView({ name }: { name: string }): ReactNode {
  const { entity } = useRoute().params;
  const [picked, setPicked] = useState<string[]>();
  return (
    <Loaded query={useDataset(name)}>
      {(dataset) => (
        <>
          <Panel title={name} tools={<DatasetButtons dataset={dataset} />}>
            <Facts
              facts={[
                ["Events", number(dataset.events)],
                ["From", formatTime(dataset.firstMs)],
                ["To", formatTime(dataset.lastMs)],
                ["By", dataset.author],
                [dataset.uploaded ? "Uploaded" : "Captured", formatTime(dataset.timeMs)],
              ]}
            />
            {dataset.startsLate && <p className="notice">Earlier events were no longer stored.</p>}
            <Labeller
              key={`${dataset.blob} ${entity}`}
              {...{ dataset, entity, picked }}
              onPick={setPicked}
            />
          </Panel>
          <Labels dataset={dataset} />
        </>
      )}
    </Loaded>
  );
}

function DatasetButtons({ dataset }: { dataset: Dataset }): ReactNode {
  const { name } = dataset;
  return (
    <div className="tools">
      <DialogButton label="Remove…" title={`Remove ${name}`}>
        {() => (
          <Form
            action="Remove"
            run={() => tuning.removeDataset({ name })}
            onDone={() => replaceParams({ dataset: undefined, entity: undefined })}
          >
            <p>Its events and its labels are deleted for good.</p>
          </Form>
        )}
      </DialogButton>
      <DialogButton label="Tune…" title={`Tune on ${name}`} className="primary">
        {() => (
          <StartJob dataset={dataset} onStarted={(job) => navigate("tune", { job: String(job) })} />
        )}
      </DialogButton>
    </div>
  );
}

interface LabellerProps {
  dataset: Dataset;
  entity: string | undefined;
  /**
   * The keys of the plotted tracks. The parent holds them, so that they outlast a change of
   * entity.
   */
  picked: string[] | undefined;
  onPick: (keys: string[]) => void;
}

/** The plots of one of the data set's entities, on which a drag adds a label or zooms. */
function Labeller({ dataset, entity, picked, onPick }: LabellerProps): ReactNode {
  const series = useSeries(entity, dataset.name);
  const [isZooming, setZooming] = useState(false);
  const [span, setSpan] = useState<Span>();
  return (
    <Loaded query={series}>
      {(recording) => {
        if (!recording.isCaughtUp) return <Loading />;
        const entityLabels = dataset.labels.filter((it) =>
          [recording.entity, ""].includes(it.entity),
        );
        const whole = { from: Number(dataset.firstMs), to: Number(dataset.lastMs) };
        return (
          <>
            <div className="fields">
              <Select
                label="Entity"
                value={recording.entity}
                options={recording.entities.map((name) => [name, entityName(name)])}
                onChange={({ target }) =>
                  replaceParams({ dataset: dataset.name, entity: target.value })
                }
              />
              <div
                className="button-group"
                role="group"
                aria-label="What a drag across a plot does"
              >
                <button aria-pressed={!isZooming} onClick={() => setZooming(false)}>
                  Drag to label
                </button>
                <button aria-pressed={isZooming} onClick={() => setZooming(true)}>
                  Drag to zoom
                </button>
              </div>
              <button onClick={() => setSpan(whole)}>Type a label…</button>
            </div>
            {recording.tracks.length === 0 ? (
              <Empty title="This entity has no events here" />
            ) : (
              <Plots
                recording={recording}
                chosen={picked ?? defaultTrackKeys(recording)}
                onChoose={onPick}
                annotations={entityLabels.map(annotationOf)}
                onSelect={isZooming ? undefined : setSpan}
              />
            )}
            {span && (
              <Dialog title="New label" onClose={() => setSpan(undefined)}>
                <NewLabel
                  {...{ dataset, span }}
                  entity={recording.entity}
                  onDone={() => setSpan(undefined)}
                />
              </Dialog>
            )}
          </>
        );
      }}
    </Loaded>
  );
}

function annotationOf({ startMs, endMs, kind, isFalse }: Label): Annotation {
  return {
    from: Number(startMs),
    to: Number(endMs),
    text: (isFalse ? "not " : "") + (kind || "label"),
    colour: isFalse ? "muted" : "healthy",
    isDashed: isFalse,
  };
}
