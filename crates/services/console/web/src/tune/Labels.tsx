import { type ReactNode, useState } from "react";

import { tuning } from "@/api/clients";
import type { Dataset, Label } from "@/gen/portent/tuning/v1/tuning_pb";
import type { Span } from "@/plot/marks";
import { href } from "@/route";
import { counted, duration, fromLocalInput, localInput, moment } from "@/text";
import { Opener } from "@/ui/Dialog";
import { Action, type Entries, Form, Input, Select } from "@/ui/forms";
import { useStored } from "@/ui/hooks";
import { Panel } from "@/ui/layout";
import { Empty, Warnings } from "@/ui/states";
import { Table } from "@/ui/Table";

import { FileFields, fileOf } from "./files";

const STEP = 100;

export function kindsOf({ labels }: Dataset): string[] {
  return [...new Set(labels.map((label) => label.kind))].filter(Boolean);
}

export function Labels({ dataset }: { dataset: Dataset }): ReactNode {
  const { name, labels } = dataset;
  const [shown, setShown] = useState(STEP);
  const tools = (
    <div className="tools">
      <Opener label="Import…" title="Import labels">
        {() => <Import name={name} />}
      </Opener>
    </div>
  );
  const entity = (label: Label): ReactNode =>
    label.entity ? (
      <a href={href("tune", { dataset: name, entity: label.entity })}>{label.entity}</a>
    ) : (
      "every one"
    );
  const remove = (label: Label): ReactNode => (
    <Action run={() => tuning.labelDataset({ name, remove: [label] })}>Remove</Action>
  );
  return (
    <Panel title="Labels" tools={tools}>
      <Table
        label="Labels"
        rows={labels.slice(0, shown)}
        empty={
          <Empty title="There are no labels">
            Drag across a plot, mark alarms, or import a file.
          </Empty>
        }
        columns={[
          ["Start", (label) => moment(label.startMs)],
          ["Length", (label) => duration(label.endMs - label.startMs)],
          ["Entity", entity],
          ["Kind", (label) => label.kind],
          ["Says", (label) => (label.isFalse ? "should not fire" : "should fire")],
          ["Made from", (label) => label.alarmId && "an alarm"],
          ["By", (label) => label.author, "wrap"],
          ["Actions", remove],
        ]}
      />
      {labels.length > shown && (
        <button className="more" onClick={() => setShown(shown + STEP)}>
          Show more
        </button>
      )}
    </Panel>
  );
}

function Import({ name }: { name: string }): ReactNode {
  return (
    <Form
      action="Import"
      run={async (entries) =>
        tuning.labelDataset({
          name,
          file: await fileOf(entries),
          replace: entries.isChecked("replace"),
        })
      }
      outcome={({ dataset, warnings }) => (
        <>
          <p className="notice good" role="status">
            The data set now has {counted(dataset?.labelCount ?? 0, "label")}.
          </p>
          <Warnings warnings={warnings} />
        </>
      )}
    >
      <p className="quiet">A table with a start and an end, and perhaps an entity and a kind.</p>
      <FileFields />
      <Input label="Replace the present labels" name="replace" type="checkbox" />
    </Form>
  );
}

interface NewLabelProps {
  dataset: Dataset;
  entity: string;
  span: Span;
  onDone: () => void;
}

export function NewLabel({ dataset, entity, span, onDone }: NewLabelProps): ReactNode {
  const [lastKind, setLastKind] = useStored<string>("label-kind");
  const add = (entries: Entries): Promise<unknown> => {
    // A time that was not edited is kept exactly, as the clock shows one hour of the year twice.
    const time = (field: "from" | "to"): bigint | undefined => {
      const typed = fromLocalInput(entries.text(field));
      return typed === fromLocalInput(localInput(span[field])) ? BigInt(span[field]) : typed;
    };
    const [kind, isFalse] = [entries.text("kind").trim(), entries.text("says") === "false"];
    setLastKind(kind);
    const label = { startMs: time("from"), endMs: time("to"), entity, kind, isFalse };
    return tuning.labelDataset({ name: dataset.name, labels: [label] });
  };
  const time = { type: "datetime-local", step: "any", required: true };
  const kinds = kindsOf(dataset);
  return (
    <Form action="Add label" run={add} onDone={onDone}>
      <Input
        label="Kind, such as the rule's name"
        name="kind"
        defaultValue={lastKind ?? kinds[0]}
        suggestions={kinds}
        data-first
      />
      <Select
        label="The rule"
        name="says"
        options={[
          ["true", "should fire"],
          ["false", "should not fire"],
        ]}
      />
      <Input label="Start" name="from" defaultValue={localInput(span.from)} {...time} />
      <Input label="End" name="to" defaultValue={localInput(span.to)} {...time} />
    </Form>
  );
}
