/** Drafts of rule sets and of the catalog. */

import { useStored } from "@/ui/hooks";

import { normalizeLineEnds } from "./theme";

export interface Draft {
  text: string;
  isEdited: boolean;
  /** The version that the draft began from, if a newer version has been deployed since. */
  staleBase?: string;
  edit: (text: string) => void;
  discard: () => void;
}

/**
 * A draft of `source`, the deployed text at `version`. The draft is kept in local storage under
 * `key` until it is deployed or discarded.
 */
export function useDraft(key: string, source: string, version: bigint): Draft {
  const [draft, store] = useStored<{ text: string; base: string }>(`draft.${key}`);
  const present = normalizeLineEnds(source);
  const isEdited = draft !== undefined && draft.text !== present;
  const base = isEdited ? draft.base : String(version);
  return {
    text: draft?.text ?? present,
    isEdited,
    staleBase: base === String(version) ? undefined : base,
    edit: (text) => store(text === present ? undefined : { text, base }),
    discard: () => store(undefined),
  };
}
