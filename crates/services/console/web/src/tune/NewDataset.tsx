/** The forms that capture or upload a data set. */

import type { ReactNode } from "react";

import { monitor, LONG_TIMEOUT, tuning } from "@/api/clients";
import type { UploadDatasetResponse } from "@/gen/portent/console/v1/tuning_pb";
import { navigate } from "@/route";
import { pluralize, MINUTE } from "@/text";
import { type FormValues, Form, Input, Select } from "@/ui/forms";
import { Warnings } from "@/ui/states";

import { FileFields, fileToUpload } from "./files";

/** The choices of how far back to capture: milliseconds (0 for no limit), and the option's text. */
const SPANS: [number, string][] = [
  [0, "All that are stored"],
  [5 * MINUTE, "The last 5 min"],
  [15 * MINUTE, "The last 15 min"],
  [60 * MINUTE, "The last hour"],
];

/** The form that creates a data set from the installation's stored events. */
export function Capture({ onDone }: { onDone: () => void }): ReactNode {
  const capture = async (formValues: FormValues): Promise<void> => {
    const names = (field: string): string[] =>
      formValues
        .text(field)
        .split(/[,;]/)
        .map((name) => name.trim())
        .filter(Boolean);
    const name = formValues.text("name").trim();
    const span = BigInt(formValues.text("span"));
    const sinceMs = span > 0 ? (await monitor.getOverview({})).nowMs - span : undefined;
    const request = { name, sinceMs, entities: names("entities"), types: names("types") };
    await tuning.captureDataset(request, LONG_TIMEOUT);
    navigate("tune", { dataset: name });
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

/** The form that creates a data set from a file. */
export function Upload({ onDone }: { onDone: () => void }): ReactNode {
  const upload = async (formValues: FormValues): Promise<UploadDatasetResponse> => {
    const name = formValues.text("name").trim() || formValues.file("file").name;
    const request = {
      name,
      file: await fileToUpload(formValues),
      skipBadLines: formValues.isChecked("skip"),
    };
    const answer = await tuning.uploadDataset(request, LONG_TIMEOUT);
    navigate("tune", { dataset: name });
    return answer;
  };
  return (
    <Form
      action="Upload"
      run={upload}
      onDone={({ warnings }) => warnings.length === 0 && onDone()}
      outcome={({ dataset, warnings }) => (
        <>
          <p className="notice good">{pluralize(dataset?.events ?? 0, "event")} uploaded.</p>
          <Warnings warnings={warnings} />
        </>
      )}
    >
      <p className="muted">CSV or JSON lines, in any order, gzipped or not.</p>
      <Input label="Name" name="name" placeholder="The file's" data-first />
      <FileFields hasEvents />
      <Input label="Skip bad lines" name="skip" type="checkbox" />
    </Form>
  );
}
