import type { ReactNode } from "react";

import { monitor, PATIENTLY, tuning } from "@/api/clients";
import type { UploadDatasetResponse } from "@/gen/portent/console/v1/tuning_pb";
import { go } from "@/route";
import { counted, MINUTE } from "@/text";
import { type Entries, Form, Input, Select } from "@/ui/forms";
import { Warnings } from "@/ui/states";

import { FileFields, fileOf } from "./files";

const SPANS: [number, string][] = [
  [0, "All that are stored"],
  [5 * MINUTE, "The last 5 min"],
  [15 * MINUTE, "The last 15 min"],
  [60 * MINUTE, "The last hour"],
];

export function Capture({ onDone }: { onDone: () => void }): ReactNode {
  const capture = async (entries: Entries): Promise<void> => {
    const names = (field: string): string[] =>
      entries
        .text(field)
        .split(/[,;]/)
        .map((name) => name.trim())
        .filter(Boolean);
    const [name, span] = [entries.text("name").trim(), BigInt(entries.text("span"))];
    const sinceMs = span > 0 ? (await monitor.getOverview({})).nowMs - span : undefined;
    const request = { name, sinceMs, entities: names("entities"), types: names("types") };
    await tuning.captureDataset(request, PATIENTLY);
    go("tune", { dataset: name });
  };
  return (
    <Form action="Capture" run={capture} onDone={onDone}>
      <Input label="Name" name="name" required data-first />
      <Select label="Events" name="span" options={SPANS} />
      <Input label="Entities, with commas" name="entities" placeholder="All" />
      <Input label="Types, with commas" name="types" placeholder="All" />
    </Form>
  );
}

export function Upload({ onDone }: { onDone: () => void }): ReactNode {
  const upload = async (entries: Entries): Promise<UploadDatasetResponse> => {
    const name = entries.text("name").trim() || entries.file("file").name;
    const request = { name, file: await fileOf(entries), skipBadLines: entries.isChecked("skip") };
    const answer = await tuning.uploadDataset(request, PATIENTLY);
    go("tune", { dataset: name });
    return answer;
  };
  return (
    <Form
      action="Upload"
      run={upload}
      onDone={({ warnings }) => warnings.length === 0 && onDone()}
      outcome={({ dataset, warnings }) => (
        <>
          <p className="notice good">{counted(dataset?.events ?? 0, "event")} uploaded.</p>
          <Warnings warnings={warnings} />
        </>
      )}
    >
      <p className="quiet">CSV or JSON lines, in any order, gzipped or not.</p>
      <Input label="Name" name="name" placeholder="The file's" data-first />
      <FileFields hasEvents />
      <Input label="Skip bad lines" name="skip" type="checkbox" />
    </Form>
  );
}
