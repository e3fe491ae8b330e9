import { type ReactNode, useMemo, useRef, useState } from "react";

import { Editor, type EditorHandle } from "@/editor/Editor";
import { epl, placed } from "@/editor/epl";
import { Applied, Stale } from "@/editor/notices";
import { useDraft } from "@/editor/useDraft";
import type { Word } from "@/gen/portent/console/v1/rules_pb";
import type { Receipt } from "@/gen/portent/console/v1/version_pb";
import { counted } from "@/text";
import { Opener } from "@/ui/Dialog";
import { download } from "@/ui/files";
import { useSettled } from "@/ui/hooks";
import { Panel } from "@/ui/layout";
import { Problem } from "@/ui/states";

import { Backtest } from "./Backtest";
import { Deploy } from "./Deploy";
import { type Check, ruleNames, type RuleSet, useCheck } from "./ruleSets";

export function RuleEditor({ set }: { set: RuleSet }): ReactNode {
  const editor = useRef<EditorHandle>(null);
  const draft = useDraft(`rules.${set.name}`, set.source, set.version);
  const [keepsValues, setKeepsValues] = useState(true);
  const [receipt, setReceipt] = useState<Receipt>();
  const rules = { source: draft.text, variables: keepsValues ? set.variables : [] };

  const { data: check, error } = useCheck({ ...rules, source: useSettled(draft.text) });
  const words = useWords(check);
  const language = useMemo(() => epl(words), [words]);
  const faults = useMemo(
    () => check && { text: check.source, diagnostics: placed(check.source, check.validation) },
    [check],
  );
  const validation = check?.source === draft.text ? check.validation : undefined;
  const isSound = validation?.errors === 0 && draft.text.trim() !== "";
  const isChanged = draft.isEdited || rules.variables.length < set.variables.length;

  const deployed = (news: Receipt | undefined, isShadow: boolean): void => {
    setReceipt(news);
    if (!isShadow) draft.discard();
  };
  const tools = (
    <div className="tools">
      <button disabled={!draft.isEdited} onClick={draft.discard}>
        Discard draft
      </button>
      <Opener label="Backtest…" title="Backtest the draft" wide disabled={!isSound}>
        {() => <Backtest draft={rules} present={set} rules={ruleNames(words)} />}
      </Opener>
      {set.readOnly && (
        <button
          className="primary"
          disabled={!isSound || !isChanged}
          onClick={() => download(`${set.name}.epl`, draft.text, "text/plain")}
        >
          Save as a file
        </button>
      )}
      {!set.readOnly && (
        <Opener
          label="Deploy…"
          title={`Deploy ${set.name}`}
          className="primary"
          wide
          disabled={!isSound || !isChanged}
        >
          {(close) => <Deploy draft={rules} set={set} onDeployed={deployed} onClose={close} />}
        </Opener>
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
      <Applied receipt={receipt} />
      <Stale draft={draft} />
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
        {...{ language, faults }}
      />
      <Problem error={error} />
      <p className="quiet" role="status">
        {!validation && "Checking…"}
        {validation && validation.errors > 0 && counted(validation.errors, "error")}
        {validation?.errors === 0 && `No errors. ${counted(validation.rules, "rule")}.`}
      </p>
      <ul className="faults" aria-label="Errors and warnings">
        {faults?.diagnostics.map(({ from, severity, message }, index) => (
          <li key={index}>
            <button className="plain" onClick={() => editor.current?.reveal(from)}>
              <strong className={severity}>{severity}</strong> on line{" "}
              {faults.text.slice(0, from).split("\n").length}: {message}
            </button>
          </li>
        ))}
      </ul>
    </Panel>
  );
}

/** A draft has errors while it is typed, so the words are those of the last one that had none. */
function useWords(check: Check | undefined): Word[] {
  const [words, setWords] = useState<Word[]>([]);
  const isBetter = check && (check.validation?.errors === 0 || words.length === 0);
  if (isBetter && JSON.stringify(check.words) !== JSON.stringify(words)) setWords(check.words);
  return words;
}
