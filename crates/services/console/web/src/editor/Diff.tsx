/** A read-only, unified diff of two texts. */

import { unifiedMergeView } from "@codemirror/merge";
import { EditorState } from "@codemirror/state";
import { EditorView, lineNumbers } from "@codemirror/view";
import { type ReactNode, useEffect, useRef } from "react";

import { useIsDark } from "@/ui/hooks";

import { normalizeLineEnds, theme } from "./theme";

/** Shows a diff, in which removed lines are struck through above the lines that replace them. */
export function Diff(props: { before: string; after: string }): ReactNode {
  const [before, after] = [normalizeLineEnds(props.before), normalizeLineEnds(props.after)];
  const element = useRef<HTMLDivElement>(null);
  const isDark = useIsDark();
  useEffect(() => {
    if (!element.current) return;
    const extensions = [
      lineNumbers(),
      theme("Differences", isDark),
      EditorState.readOnly.of(true),
      unifiedMergeView({
        original: before,
        mergeControls: false,
        collapseUnchanged: { margin: 2 },
      }),
    ];
    const view = new EditorView({ parent: element.current, doc: after, extensions });
    return () => view.destroy();
  }, [before, after, isDark]);
  if (before === after) return <p className="muted">The text is the same.</p>;
  return <div className="editor diff" ref={element} />;
}
