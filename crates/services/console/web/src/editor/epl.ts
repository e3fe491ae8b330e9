/** EPL highlighting, completion and diagnostics. The compiler supplies all keywords and names. */

import type { CompletionContext, CompletionResult } from "@codemirror/autocomplete";
import { StreamLanguage, type StringStream, syntaxTree } from "@codemirror/language";
import type { Diagnostic } from "@codemirror/lint";
import type { Extension } from "@codemirror/state";

import { Severity, type Validation, type Word, WordKind } from "@/gen/portent/console/v1/rules_pb";

interface TokenizerState {
  inComment: boolean;
}

/**
 * For each kind of completion: the prefixes after which it is offered (`""` for none), and the name
 * of its CodeMirror icon.
 */
const COMPLETIONS: Partial<Record<WordKind, [prefix: string[], icon: string]>> = {
  [WordKind.KEYWORD]: [[""], "keyword"],
  [WordKind.FUNCTION]: [[""], "function"],
  [WordKind.MATH]: [["Math."], "function"],
  [WordKind.METHOD]: [["."], "method"],
  [WordKind.WINDOW]: [["#"], "function"],
  [WordKind.ANNOTATION]: [["@"], "keyword"],
  [WordKind.EVENT_TYPE]: [[""], "class"],
  [WordKind.FIELD]: [["", "."], "property"],
  [WordKind.VARIABLE]: [[""], "variable"],
};

/** The CodeMirror language for EPL, which highlights and completes `words`. */
export function epl(words: Word[]): Extension {
  const keywords = words.filter((word) => word.kind === WordKind.KEYWORD);
  const known = new Set(keywords.map((word) => word.text.toLowerCase()));
  return StreamLanguage.define<TokenizerState>({
    startState: () => ({ inComment: false }),
    token: (stream, state) => token(stream, state, known),
    languageData: {
      commentTokens: { line: "//", block: { open: "/*", close: "*/" } },
      autocomplete: (context: CompletionContext) => complete(context, words),
    },
  });
}

/** Consumes one token, and returns its highlighting style, or `null` for plain text. */
function token(stream: StringStream, state: TokenizerState, keywords: Set<string>): string | null {
  if (state.inComment || stream.match("/*")) {
    state.inComment = !stream.match(/.*?\*\//);
    if (state.inComment) stream.skipToEnd();
    return "comment";
  }
  if (stream.match(/\/\/.*/)) return "comment";
  if (stream.match(/(['"])(\\.|(?!\1).)*\1?/)) return "string";
  if (stream.match(/[@#]\w+/)) return "meta";
  if (stream.match(/\d+(\.\d+)?(e[+-]?\d+)?/i)) return "number";
  if (stream.match(/`[^`]*`|[\p{L}\d_]+/u)) {
    return keywords.has(stream.current().toLowerCase()) ? "keyword" : null;
  }
  stream.next();
  return null;
}

/** The completions at the cursor, or `null` where none should be offered. */
function complete(context: CompletionContext, words: Word[]): CompletionResult | null {
  const { name } = syntaxTree(context.state).resolveInner(context.pos, -1);
  const typed = context.matchBefore(/(Math\.|[.#@])?\w*/)!;
  const [, prefix = "", start = ""] = /^(Math\.|[.#@])?(\w*)/.exec(typed.text)!;
  const isWanted = typed.text !== "" || context.explicit;
  if (!isWanted || ["comment", "string", "number"].includes(name)) return null;
  const options = words.flatMap(({ text, kind, detail }) => {
    const [prefixes, type] = COMPLETIONS[kind] ?? [];
    return prefixes?.includes(prefix) ? { label: text, detail, type } : [];
  });
  return { from: context.pos - start.length, options, validFor: /^\w*$/ };
}

/**
 * Converts the compiler's diagnostics, whose offsets count UTF-8 bytes, to the editor's UTF-16
 * offsets.
 */
export function editorDiagnostics(text: string, validation: Validation | undefined): Diagnostic[] {
  const bytes = new TextEncoder().encode(text);
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const position = (offset = 0): number => decoder.decode(bytes.subarray(0, offset)).length;
  return (validation?.diagnostics ?? []).map(({ span, severity, message, rendered }) => ({
    from: position(span?.start),
    to: position(span?.end),
    severity: severity === Severity.ERROR ? "error" : "warning",
    message,
    renderMessage: () => Object.assign(document.createElement("pre"), { textContent: rendered }),
  }));
}
