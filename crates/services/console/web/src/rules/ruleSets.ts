/** Queries that fetch and validate rule sets. */

import { keepPreviousData, useQuery, type UseQueryResult } from "@tanstack/react-query";

import { api } from "@/api/clients";
import { isNotFound } from "@/api/errors";
import {
  type RuleSetSummary,
  type ValidateRuleSetResponse,
  type Word,
  WordKind,
} from "@/gen/portent/console/v1/rules_pb";
import type { Variable } from "@/gen/portent/control/v1/control_pb";
import { SECOND } from "@/text";

export interface Rules {
  source: string;
  /** Values that override the variables' values in `source`. */
  variables: Variable[];
}

/** A rule set as fetched. A set that has never been deployed has an empty source and version 0. */
export interface RuleSet extends Rules {
  name: string;
  version: bigint;
  /** Whether the set is kept in step with a file, and so cannot be deployed from the page. */
  readOnly: boolean;
}

export function useRuleSets(): UseQueryResult<RuleSetSummary[]> {
  return useQuery({
    queryKey: ["rule-sets"],
    queryFn: async () => (await api.listRuleSets({})).ruleSets,
    refetchInterval: 5 * SECOND,
  });
}

/** Fetches one version of a set. Version 0 means the current one. */
export async function readRuleSet(name: string, version = 0n): Promise<RuleSet> {
  try {
    const answer = await api.getRuleSet({ name, version });
    const { source, variables } = answer.ruleSet!;
    return { name, version: answer.version!.number, source, variables, readOnly: answer.readOnly };
  } catch (error) {
    if (!isNotFound(error) || version > 0) throw error;
    return { name, version: await removedAt(name), source: "", variables: [], readOnly: false };
  }
}

/** The number of the version that removed the set, or 0 if the set never existed. */
async function removedAt(name: string): Promise<bigint> {
  try {
    return (await api.listRuleSetVersions({ name, page: { size: 1 } })).versions[0]?.number ?? 0n;
  } catch (error) {
    if (isNotFound(error)) return 0n;
    throw error;
  }
}

export function useRuleSet(name: string, version = 0n): UseQueryResult<RuleSet> {
  return useQuery({
    queryKey: ["rule-set", name, String(version)],
    queryFn: () => readRuleSet(name, version),
    refetchInterval: 5 * SECOND,
  });
}

export interface ValidationResult extends ValidateRuleSetResponse {
  source: string;
}

/** Validates rules with the compiler. The previous result is returned until the new one arrives. */
export function useValidation({ source, variables }: Rules): UseQueryResult<ValidationResult> {
  return useQuery({
    queryKey: ["check", source, variables],
    queryFn: async ({ signal }) => {
      const request = { draft: { source, variables, path: "draft" }, words: true };
      return { ...(await api.validateRuleSet(request, { signal })), source };
    },
    placeholderData: keepPreviousData,
    gcTime: 0,
  });
}

/** Picks the rule names out of the editor completions that a validation returned. */
export function ruleNames(words: Word[] = []): string[] {
  return words.filter((word) => word.kind === WordKind.RULE).map((word) => word.text);
}

/** A rule set's text for a diff: a comment line for each overridden variable, then the source. */
export function fullText({ source, variables }: Rules): string {
  return variables.map(({ name, value }) => `// --set ${name}=${value}\n`).join("") + source;
}
