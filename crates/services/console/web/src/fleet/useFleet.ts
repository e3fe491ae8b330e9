import { useQuery, type UseQueryResult } from "@tanstack/react-query";

import { monitor } from "@/api/clients";
import { queries } from "@/api/queries";
import type { Entity, Trouble } from "@/gen/portent/console/v1/monitor_pb";
import { byName, SECOND } from "@/text";

export interface Fleet {
  /** In the order of their names. */
  entities: Map<string, Entity>;
  troubles: Map<string, Trouble>;
  isLoading: boolean;
  isTruncated: boolean;
  cursor: bigint;
  listedAt: number;
}

/** Only a full list has the attributes, and shows who has been forgotten. */
const FULL_LIST_EVERY = 30 * SECOND;

const KEY = ["fleet"];

export function useFleet(): UseQueryResult<Fleet> {
  return useQuery({ queryKey: KEY, queryFn: readFleet, refetchInterval: SECOND / 2 });
}

async function readFleet({ signal }: { signal: AbortSignal }): Promise<Fleet> {
  const { data: last, errorUpdatedAt = 0 } = queries.getQueryState<Fleet>(KEY) ?? {};
  // After a failure, the installation may be another, whose cursors start over.
  const since = Math.max(Date.now() - FULL_LIST_EVERY, errorUpdatedAt);
  const known = last && last.listedAt > since && last.cursor > 0n && !last.isLoading ? last : null;
  const news = await monitor.listEntities({ cursor: known?.cursor }, { signal });

  let entities = new Map(known?.entities);
  for (const entity of news.entities) {
    entity.attributes = entities.get(entity.name)?.attributes ?? entity.attributes;
    entities.set(entity.name, entity);
  }
  if (entities.size !== known?.entities.size) {
    entities = new Map([...entities].sort(([a], [b]) => byName(a, b)));
  }
  return {
    entities,
    troubles: new Map(news.troubles.map((trouble) => [trouble.entity, trouble])),
    isLoading: news.loading,
    isTruncated: news.truncated,
    cursor: news.cursor,
    listedAt: known?.listedAt ?? Date.now(),
  };
}
