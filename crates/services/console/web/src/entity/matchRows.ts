/** Merges listed matches and their cancellations into table rows. */

import type { ListedMatch } from "@/gen/portent/console/v1/history_pb";
import type { Match } from "@/gen/portent/match/v1/match_pb";

export interface MatchRow {
  match: Match;
  tags: string[];
}

/**
 * One row for each match, latest first. `listed` is newest first, and a match's newest entry wins,
 * so that a cancellation replaces the match that it cancels.
 */
export function matchRows(listed: ListedMatch[]): MatchRow[] {
  const newest = new Map<string, MatchRow>();
  for (const { match, cancelled } of listed) {
    if (!match || newest.has(match.id)) continue;
    const tags = [match.retraction && "retraction", cancelled ? "cancelled" : match.late && "late"];
    newest.set(match.id, { match, tags: tags.filter((tag) => tag !== false) });
  }
  return [...newest.values()].sort((a, b) => Number(b.match.timeMs - a.match.timeMs));
}
