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
  reveal(position: number): void;
}

interface EditorProps {
  label: string;
  text: string;
  onChange: (text: string) => void;
  language?: Extension;
  /** They are shown while the text is the one that they are about. */
  faults?: { text: string; diagnostics: Diagnostic[] };
  ref?: Ref<EditorHandle>;
}

const settings = new Compartment();

/** The Tab key is left to the browser, so that the keyboard can leave. */
export function Editor({ label, text, onChange, language, faults, ref }: EditorProps): ReactNode {
  const element = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const isDark = useIsDark();

  const changed = useEffectEvent(onChange);
  const firstText = useEffectEvent(() => text);
  useEffect(() => {
    const listener = EditorView.updateListener.of(({ docChanged, transactions, state }) => {
      const isTyped = !transactions.some((it) => it.annotation(Transaction.remote));
      // React must know each keystroke before the next, or it would hand an old text back.
      if (docChanged && isTyped) flushSync(() => changed(state.doc.toString()));
    });
    const extensions = [basicSetup, lintGutter(), listener, settings.of([])];
    const own = new EditorView({ parent: element.current!, doc: firstText(), extensions });
    view.current = own;
    return () => own.destroy();
  }, []);

  useEffect(() => {
    view.current!.dispatch({
      effects: settings.reconfigure([theme(label, isDark), language ?? []]),
    });
  }, [label, isDark, language]);

  useEffect(() => {
    const own = view.current!;
    if (own.state.doc.toString() === text) return;
    const changes = { from: 0, to: own.state.doc.length, insert: text };
    own.dispatch({ changes, annotations: Transaction.remote.of(true) });
  }, [text]);

  useEffect(() => {
    const own = view.current!;
    if (faults?.text === text) own.dispatch(setDiagnostics(own.state, faults.diagnostics));
  }, [faults, text]);

  useImperativeHandle(ref, () => ({
    reveal(position) {
      const own = view.current!;
      const anchor = Math.min(position, own.state.doc.length);
      own.dispatch({
        selection: { anchor },
        effects: EditorView.scrollIntoView(anchor, { y: "center" }),
      });
      own.focus();
    },
  }));
  return <div className="editor" ref={element} />;
}
