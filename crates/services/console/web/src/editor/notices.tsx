import type { ReactNode } from "react";

import type { Receipt } from "@/gen/portent/console/v1/version_pb";
import { counted } from "@/text";

import type { Draft } from "./useDraft";

export function Stale({ draft }: { draft: Draft }): ReactNode {
  if (draft.staleBase === undefined) return null;
  return (
    <p className="notice">
      This draft began from version {draft.staleBase}, and there has been another since. The draft
      would replace it.
    </p>
  );
}

export function Applied({ receipt }: { receipt: Receipt | undefined }): ReactNode {
  if (!receipt) return null;
  const { version, unchanged, behind } = receipt;
  const waits = behind.map((it) => `${counted(it.partitions.length, "partition")} of ${it.stage}`);
  const state = waits.length > 0 ? `is stored, and waits for ${waits.join(", ")}` : "is in effect";
  return (
    <p className={waits.length > 0 ? "notice" : "notice good"} role="status">
      {unchanged && "Nothing has changed. "}Version {String(version?.number)} {state}.
    </p>
  );
}
