/** The editor of one rule set, with live diagnostics. */

import { type ReactNode, useMemo, useRef, useState } from "react";

import { Editor, type EditorHandle } from "@/editor/Editor";
import { epl, editorDiagnostics } from "@/editor/epl";
import { ReceiptNotice, StaleDraftNotice } from "@/editor/notices";
import { useDraft } from "@/editor/useDraft";
import type { Word } from "@/gen/portent/console/v1/rules_pb";
import type { Receipt } from "@/gen/portent/console/v1/version_pb";
import { pluralize } from "@/text";
import { DialogButton } from "@/ui/Dialog";
import { download } from "@/ui/files";
import { useDebounced } from "@/ui/hooks";
import { Panel } from "@/ui/layout";
import { ErrorNotice } from "@/ui/states";

import { Backtest } from "./Backtest";
import { Deploy } from "./Deploy";
import { type ValidationResult, ruleNames, type RuleSet, useValidation } from "./ruleSets";

export function RuleEditor({ set }: { set: RuleSet }): ReactNode {
  const editor = useRef<EditorHandle>(null);
  const draft = useDraft(`rules.${set.name}`, set.source, set.version);
  const [keepsValues, setKeepsValues] = useState(true);
  const [receipt, setReceipt] = useState<Receipt>();
  const rules = { source: draft.text, variables: keepsValues ? set.variables : [] };

  const { data: check, error } = useValidation({ ...rules, source: useDebounced(draft.text) });
  const words = useWords(check);
  const language = useMemo(() => epl(words), [words]);
  const lint = useMemo(
    () =>
      check && {
        text: check.source,
        diagnostics: editorDiagnostics(check.source, check.validation),
      },
    [check],
  );
  const validation = check?.source === draft.text ? check.validation : undefined;
  const isValid = validation?.errors === 0 && draft.text.trim() !== "";
  const isChanged = draft.isEdited || rules.variables.length < set.variables.length;

  const deployed = (newReceipt: Receipt | undefined, isShadow: boolean): void => {
    setReceipt(newReceipt);
    if (!isShadow) draft.discard();
  };
  const tools = (
    <div className="tools">
      <button disabled={!draft.isEdited} onClick={draft.discard}>
        Discard draft
      </button>
      <DialogButton label="Backtest…" title="Backtest the draft" wide disabled={!isValid}>
        {() => <Backtest draft={rules} present={set} rules={ruleNames(words)} />}
      </DialogButton>
      {set.readOnly && (
        <button
          className="primary"
          disabled={!isValid || !isChanged}
          onClick={() => download(`${set.name}.epl`, draft.text, "text/plain")}
        >
          Save as a file
        </button>
      )}
      {!set.readOnly && (
        <DialogButton
          label="Deploy…"
          title={`Deploy ${set.name}`}
          className="primary"
          wide
          disabled={!isValid || !isChanged}
        >
          {(close) => <Deploy draft={rules} set={set} onDeployed={deployed} onClose={close} />}
        </DialogButton>
      )}
    </div>
  );
  return (
    <Panel title={draft.isEdited ? `${set.name} (draft)` : set.name} tools={tools}>
      {set.readOnly && (
        <p className="notice">
          This set is read-only, as it follows the file <code>{set.name}.epl</code>. You can
          backtest a draft, and save it to commit.
        </p>
      )}
      <ReceiptNotice receipt={receipt} />
      <StaleDraftNotice draft={draft} />
      {set.variables.length > 0 && (
        <label className="notice">
          <input
            type="checkbox"
            checked={keepsValues}
            onChange={() => setKeepsValues(!keepsValues)}
          />{" "}
          Keep the values that override the text:{" "}
          <code>{set.variables.map(({ name, value }) => `${name}=${value}`).join(" ")}</code>
        </label>
      )}
      <Editor
        ref={editor}
        label="Rules"
        text={draft.text}
        onChange={draft.edit}
        {...{ language, lint }}
      />
      <ErrorNotice error={error} />
      <p className="muted" role="status">
        {!validation && "Checking…"}
        {validation && validation.errors > 0 && pluralize(validation.errors, "error")}
        {validation?.errors === 0 && `No errors. ${pluralize(validation.rules, "rule")}.`}
      </p>
      <ul className="diagnostics" aria-label="Errors and warnings">
        {lint?.diagnostics.map(({ from, severity, message }, index) => (
          <li key={index}>
            <button className="plain" onClick={() => editor.current?.reveal(from)}>
              <strong className={severity}>{severity}</strong> on line{" "}
              {lint.text.slice(0, from).split("\n").length}: {message}
            </button>
          </li>
        ))}
      </ul>
    </Panel>
  );
}

/**
 * The completions for the editor. They come from the last valid draft, since a draft usually has
 * errors while it is being typed.
 */
function useWords(check: ValidationResult | undefined): Word[] {
  const [words, setWords] = useState<Word[]>([]);
  const isBetter = check && (check.validation?.errors === 0 || words.length === 0);
  if (isBetter && JSON.stringify(check.words) !== JSON.stringify(words)) setWords(check.words);
  return words;
}
