import { useStored } from "@/ui/hooks";

import { plainLines } from "./theme";

export interface Draft {
  text: string;
  isEdited: boolean;
  /** The version that it was edited from, if there has been another since. */
  staleBase?: string;
  edit: (text: string) => void;
  discard: () => void;
}

/** An edit of a versioned text. The browser keeps it until it is deployed or discarded. */
export function useDraft(key: string, source: string, version: bigint): Draft {
  const [draft, store] = useStored<{ text: string; base: string }>(`draft.${key}`);
  const present = plainLines(source);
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
