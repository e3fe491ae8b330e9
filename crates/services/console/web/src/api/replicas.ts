/** Fetches the replicas and their health, for the system page and the header's warning. */

import { useQuery, type UseQueryResult } from "@tanstack/react-query";

import type { ListReplicasResponse } from "@/gen/portent/console/v1/monitor_pb";

import { monitor } from "./clients";

/** Polls the list of replicas, the statistics on late events, and the health problems. */
export function useReplicas(everyMs: number): UseQueryResult<ListReplicasResponse> {
  return useQuery({
    queryKey: ["replicas"],
    queryFn: ({ signal }) => monitor.listReplicas({}, { signal }),
    refetchInterval: everyMs,
  });
}
