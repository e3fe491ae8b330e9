/** Polls the list of entities, mostly as changes since a cursor. */

import { useQuery, type UseQueryResult } from "@tanstack/react-query";

import { monitor } from "@/api/clients";
import { queryClient } from "@/api/queries";
import type { Entity, Trouble } from "@/gen/portent/console/v1/monitor_pb";
import { compareNames, SECOND } from "@/text";

export interface Fleet {
  /** By name, and sorted by name. */
  entities: Map<string, Entity>;
  /** For each entity that has alarms: their number, and the worst one's level and rule. */
  alarmSummaries: Map<string, Trouble>;
  isLoading: boolean;
  isTruncated: boolean;
  cursor: bigint;
  /** When the last full list was fetched. */
  listedAt: number;
}

/** How often to fetch the full list, which alone has attributes and drops forgotten entities. */
const FULL_LIST_EVERY = 30 * SECOND;

const KEY = ["fleet"];

export function useFleet(): UseQueryResult<Fleet> {
  return useQuery({ queryKey: KEY, queryFn: readFleet, refetchInterval: SECOND / 2 });
}

async function readFleet({ signal }: { signal: AbortSignal }): Promise<Fleet> {
  const { data: last, errorUpdatedAt = 0 } = queryClient.getQueryState<Fleet>(KEY) ?? {};
  // Fetch a full list after a failure: the installation may have been replaced, and its cursors
  // with it.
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
