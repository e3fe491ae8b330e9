/** The CodeMirror settings that the editor and the diff view share. */

import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import type { Extension } from "@codemirror/state";
import { EditorView } from "@codemirror/view";
import { tags } from "@lezer/highlight";

const highlights = HighlightStyle.define([
  { tag: tags.keyword, class: "token-keyword" },
  { tag: tags.comment, class: "token-comment" },
  { tag: tags.string, class: "token-string" },
  { tag: tags.number, class: "token-number" },
  { tag: tags.meta, class: "token-meta" },
]);

/** The appearance of an editor or a diff. `label` is its name for screen readers. */
export function theme(label: string, isDark: boolean): Extension {
  return [
    syntaxHighlighting(highlights),
    EditorView.darkTheme.of(isDark),
    EditorView.lineWrapping,
    EditorView.contentAttributes.of({ "aria-label": label, tabindex: "0" }),
  ];
}

/**
 * Converts line ends to LF as the editor does, so that the compiler's offsets fit the editor's
 * text.
 */
export function normalizeLineEnds(text: string): string {
  return text.replace(/\r\n?/g, "\n");
}
