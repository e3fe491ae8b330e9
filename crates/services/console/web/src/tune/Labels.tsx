/** Lists, imports and adds a data set's labels. */

import { type ReactNode, useState } from "react";

import { tuning } from "@/api/clients";
import type { Dataset, Label } from "@/gen/portent/tuning/v1/tuning_pb";
import type { Span } from "@/plot/annotations";
import { href } from "@/route";
import { pluralize, duration, fromLocalInput, toLocalInput, formatTime } from "@/text";
import { DialogButton } from "@/ui/Dialog";
import { ActionButton, type FormValues, Form, Input, Select } from "@/ui/forms";
import { useStored } from "@/ui/hooks";
import { Panel } from "@/ui/layout";
import { Empty, Warnings } from "@/ui/states";
import { Table } from "@/ui/Table";

import { FileFields, fileToUpload } from "./files";

const PAGE_SIZE = 100;

/** The distinct kinds of a data set's labels. A kind is usually the name of a rule. */
export function kindsOf({ labels }: Dataset): string[] {
  return [...new Set(labels.map((label) => label.kind))].filter(Boolean);
}

export function Labels({ dataset }: { dataset: Dataset }): ReactNode {
  const { name, labels } = dataset;
  const [shown, setShown] = useState(PAGE_SIZE);
  const tools = (
    <div className="tools">
      <DialogButton label="Import…" title="Import labels">
        {() => <ImportLabelsForm name={name} />}
      </DialogButton>
    </div>
  );
  const entity = (label: Label): ReactNode =>
    label.entity ? (
      <a href={href("tune", { dataset: name, entity: label.entity })}>{label.entity}</a>
    ) : (
      "every one"
    );
  const remove = (label: Label): ReactNode => (
    <ActionButton run={() => tuning.labelDataset({ name, remove: [label] })}>Remove</ActionButton>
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
          ["Start", (label) => formatTime(label.startMs)],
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
        <button className="more" onClick={() => setShown(shown + PAGE_SIZE)}>
          Show more
        </button>
      )}
    </Panel>
  );
}

function ImportLabelsForm({ name }: { name: string }): ReactNode {
  return (
    <Form
      action="Import"
      run={async (formValues) =>
        tuning.labelDataset({
          name,
          file: await fileToUpload(formValues),
          replace: formValues.isChecked("replace"),
        })
      }
      outcome={({ dataset, warnings }) => (
        <>
          <p className="notice good" role="status">
            The data set now has {pluralize(dataset?.labelCount ?? 0, "label")}.
          </p>
          <Warnings warnings={warnings} />
        </>
      )}
    >
      <p className="muted">A table with a start and an end, and perhaps an entity and a kind.</p>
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
  const add = (formValues: FormValues): Promise<unknown> => {
    // If the user has not edited a time, use the span's own value: parsing the local time back is
    // ambiguous when daylight saving ends.
    const time = (field: "from" | "to"): bigint | undefined => {
      const typed = fromLocalInput(formValues.text(field));
      return typed === fromLocalInput(toLocalInput(span[field])) ? BigInt(span[field]) : typed;
    };
    const kind = formValues.text("kind").trim();
    const isFalse = formValues.text("says") === "false";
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
      <Input label="Start" name="from" defaultValue={toLocalInput(span.from)} {...time} />
      <Input label="End" name="to" defaultValue={toLocalInput(span.to)} {...time} />
    </Form>
  );
}
