import type { ListedMatch } from "@/gen/portent/console/v1/history_pb";
import type { Match } from "@/gen/portent/match/v1/match_pb";

export interface Standing {
  match: Match;
  tags: string[];
}

/** Each match once, as its newest listing has it, and the latest in time first. */
export function standings(listed: ListedMatch[]): Standing[] {
  const newest = new Map<string, Standing>();
  for (const { match, cancelled } of listed) {
    if (!match || newest.has(match.id)) continue;
    const tags = [match.retraction && "retraction", cancelled ? "cancelled" : match.late && "late"];
    newest.set(match.id, { match, tags: tags.filter((tag) => tag !== false) });
  }
  return [...newest.values()].sort((a, b) => Number(b.match.timeMs - a.match.timeMs));
}
