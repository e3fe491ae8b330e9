/** The notices above the editors of rules and of the catalog. */

import type { ReactNode } from "react";

import type { Receipt } from "@/gen/portent/console/v1/version_pb";
import { pluralize } from "@/text";

import type { Draft } from "./useDraft";

export function StaleDraftNotice({ draft }: { draft: Draft }): ReactNode {
  if (draft.staleBase === undefined) return null;
  return (
    <p className="notice">
      This draft began from version {draft.staleBase}, and there has been another since. The draft
      would replace it.
    </p>
  );
}

/** Says whether a newly stored version is in effect, or which partitions have yet to apply it. */
export function ReceiptNotice({ receipt }: { receipt: Receipt | undefined }): ReactNode {
  if (!receipt) return null;
  const { version, unchanged, behind } = receipt;
  const waits = behind.map(
    (it) => `${pluralize(it.partitions.length, "partition")} of ${it.stage}`,
  );
  const state = waits.length > 0 ? `is stored, and waits for ${waits.join(", ")}` : "is in effect";
  return (
    <p className={waits.length > 0 ? "notice" : "notice good"} role="status">
      {unchanged && "Nothing has changed. "}Version {String(version?.number)} {state}.
    </p>
  );
}
