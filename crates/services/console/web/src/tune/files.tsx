/** Uploads files of events and of labels. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import type { ReactNode } from "react";

import type { FileSchema } from "@/gen/portent/console/v1/tuning_pb";
import { type FormValues, Input, Select } from "@/ui/forms";

/** The largest upload that the API accepts, after any compression. */
const MAX_BYTES = 32 << 20;

/** The largest file that is worth compressing: a larger one would not shrink to MAX_BYTES. */
const MAX_UNPACKED_BYTES = 1 << 30;

/** The option that leaves a setting empty, so that the console detects it from the file. */
const DETECT: [string, string] = ["", "Detect"];

/** The form fields for a file and how to read it. `hasEvents` adds those for a file of events. */
export function FileFields({ hasEvents }: { hasEvents?: boolean }): ReactNode {
  return (
    <>
      <Input label="File" name="file" type="file" required />
      <details>
        <summary>How to read it, if that is ambiguous</summary>
        <div className="fields">
          {hasEvents && <Input label="Time field" name="timeField" placeholder="Detect" />}
          {hasEvents && <Input label="Type field" name="typeField" placeholder="Detect" />}
          <Input
            label="Time zone"
            name="timeZone"
            placeholder="UTC"
            suggestions={Intl.supportedValuesOf("timeZone")}
          />
          <Select
            label="Time unit"
            name="timeUnit"
            options={[DETECT, "d", "h", "min", "s", "ms", "us", "ns"]}
          />
          <Select label="Date order" name="dateOrder" options={[DETECT, "dmy", "mdy", "ymd"]} />
          <Select label="Decimal mark" name="decimal" options={[DETECT, "point", "comma"]} />
          <Select label="Repeated hour" name="repeatedHour" options={[DETECT, "first", "second"]} />
        </div>
      </details>
    </>
  );
}

export async function fileToUpload(
  formValues: FormValues,
): Promise<MessageInitShape<typeof FileSchema>> {
  const content = await gzipIfLarge(formValues.file("file"));
  if (content.size > MAX_BYTES) {
    throw new Error(`the file is too large: it may have ${MAX_BYTES >> 20} MiB when it is gzipped`);
  }
  return {
    content: new Uint8Array(await content.arrayBuffer()),
    timeField: formValues.text("timeField"),
    typeField: formValues.text("typeField"),
    timeZone: formValues.text("timeZone"),
    timeUnit: formValues.text("timeUnit"),
    dateOrder: formValues.text("dateOrder"),
    decimal: formValues.text("decimal"),
    repeatedHour: formValues.text("repeatedHour"),
  };
}

async function gzipIfLarge(file: File): Promise<Blob> {
  if (file.size <= MAX_BYTES || file.size > MAX_UNPACKED_BYTES) return file;
  return new Response(file.stream().pipeThrough(new CompressionStream("gzip"))).blob();
}
