import { useQuery, type UseQueryResult } from "@tanstack/react-query";

import type { ListReplicasResponse } from "@/gen/portent/console/v1/monitor_pb";

import { monitor } from "./clients";

/** The replicas, how late events come, and what is wrong. */
export function useReplicas(everyMs: number): UseQueryResult<ListReplicasResponse> {
  return useQuery({
    queryKey: ["replicas"],
    queryFn: ({ signal }) => monitor.listReplicas({}, { signal }),
    refetchInterval: everyMs,
  });
}
