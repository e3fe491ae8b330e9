/** Polls the list of entities. Most polls fetch only what has changed since the previous poll. */

import { useQuery, type UseQueryResult } from "@tanstack/react-query";

import { monitor } from "@/api/clients";
import { queryClient } from "@/api/queries";
import type { Entity, Trouble } from "@/gen/portent/console/v1/monitor_pb";
import { compareNames, SECOND } from "@/text";

export interface Fleet {
  /** The entities by name, in sorted order. */
  entities: Map<string, Entity>;
  /** For each entity with firing alarms: their number, and the worst one's level and rule. */
  alarmSummaries: Map<string, Trouble>;
  isLoading: boolean;
  isTruncated: boolean;
  cursor: bigint;
  /** When the last full list was fetched. */
  listedAt: number;
}

/**
 * How often to fetch the full list. Only a full list has the entities' attributes, and shows which
 * entities the console has dropped.
 */
const FULL_LIST_EVERY = 30 * SECOND;

const QUERY_KEY = ["fleet"];

export function useFleet(): UseQueryResult<Fleet> {
  return useQuery({ queryKey: QUERY_KEY, queryFn: readFleet, refetchInterval: SECOND / 2 });
}

async function readFleet({ signal }: { signal: AbortSignal }): Promise<Fleet> {
  const { data: last, errorUpdatedAt = 0 } = queryClient.getQueryState<Fleet>(QUERY_KEY) ?? {};
  // Fetch a full list after a failure: the console may now serve a new installation, in which the
  // old cursor is invalid.
  const since = Math.max(Date.now() - FULL_LIST_EVERY, errorUpdatedAt);
  const base = last && last.listedAt > since && last.cursor > 0n && !last.isLoading ? last : null;
  const response = await monitor.listEntities({ cursor: base?.cursor }, { signal });

  let entities = new Map(base?.entities);
  for (const entity of response.entities) {
    entity.attributes = entities.get(entity.name)?.attributes ?? entity.attributes;
    entities.set(entity.name, entity);
  }
  if (entities.size !== base?.entities.size) {
    entities = new Map([...entities].sort(([a], [b]) => compareNames(a, b)));
  }
  return {
    entities,
    alarmSummaries: new Map(response.troubles.map((summary) => [summary.entity, summary])),
    isLoading: response.loading,
    isTruncated: response.truncated,
    cursor: response.cursor,
    listedAt: base?.listedAt ?? Date.now(),
  };
}
