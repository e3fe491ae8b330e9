/** CodeMirror as a controlled React component. */

import { type Diagnostic, lintGutter, setDiagnostics } from "@codemirror/lint";
import { Compartment, type Extension, Transaction } from "@codemirror/state";
import { basicSetup, EditorView } from "codemirror";
import {
  type ReactNode,
  type Ref,
  useEffect,
  useEffectEvent,
  useImperativeHandle,
  useRef,
} from "react";
import { flushSync } from "react-dom";

import { useIsDark } from "@/ui/hooks";

import { theme } from "./theme";

export interface EditorHandle {
  /** Moves the cursor to this offset in the text, scrolls to it, and focuses the editor. */
  reveal(position: number): void;
}

interface EditorProps {
  label: string;
  text: string;
  onChange: (text: string) => void;
  language?: Extension;
  /** Diagnostics, and the text they were computed for. They are ignored unless it equals `text`. */
  lint?: { text: string; diagnostics: Diagnostic[] };
  ref?: Ref<EditorHandle>;
}

/** Holds the editor's theme and language, so that they can be replaced while it is open. */
const settings = new Compartment();

/** A code editor. It does not capture the Tab key, so that keyboard users can leave it. */
export function Editor({ label, text, onChange, language, lint, ref }: EditorProps): ReactNode {
  const element = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const isDark = useIsDark();

  const changed = useEffectEvent(onChange);
  const firstText = useEffectEvent(() => text);
  useEffect(() => {
    const listener = EditorView.updateListener.of(({ docChanged, transactions, state }) => {
      const isTyped = !transactions.some((it) => it.annotation(Transaction.remote));
      // Render synchronously. Otherwise React could pass back a `text` that lacks the next
      // keystroke, and so undo it.
      if (docChanged && isTyped) flushSync(() => changed(state.doc.toString()));
    });
    const extensions = [basicSetup, lintGutter(), listener, settings.of([])];
    const editor = new EditorView({ parent: element.current!, doc: firstText(), extensions });
    view.current = editor;
    return () => editor.destroy();
  }, []);

  useEffect(() => {
    view.current!.dispatch({
      effects: settings.reconfigure([theme(label, isDark), language ?? []]),
    });
  }, [label, isDark, language]);

  useEffect(() => {
    const editor = view.current!;
    if (editor.state.doc.toString() === text) return;
    const changes = { from: 0, to: editor.state.doc.length, insert: text };
    editor.dispatch({ changes, annotations: Transaction.remote.of(true) });
  }, [text]);

  useEffect(() => {
    const editor = view.current!;
    if (lint?.text === text) editor.dispatch(setDiagnostics(editor.state, lint.diagnostics));
  }, [lint, text]);

  useImperativeHandle(ref, () => ({
    reveal(position) {
      const editor = view.current!;
      const anchor = Math.min(position, editor.state.doc.length);
      editor.dispatch({
        selection: { anchor },
        effects: EditorView.scrollIntoView(anchor, { y: "center" }),
      });
      editor.focus();
    },
  }));
  return <div className="editor" ref={element} />;
}
