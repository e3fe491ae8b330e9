import {
  queryOptions,
  type UseInfiniteQueryResult,
  useQuery,
  type UseQueryResult,
} from "@tanstack/react-query";
import { useEffect, useRef, useState } from "react";

import type { GetOverviewResponse } from "@/gen/portent/console/v1/monitor_pb";
import { SECOND } from "@/text";

import { monitor } from "./clients";
import { isSignedOut, lacksRole } from "./errors";

const overview = queryOptions({
  queryKey: ["overview"],
  queryFn: () => monitor.getOverview({}, { timeoutMs: 5 * SECOND }),
  staleTime: SECOND,
});

/** Polls the overview, even in a hidden tab, whose title counts the alarms. Use it once. */
export function useOverviewQuery(): UseQueryResult<GetOverviewResponse> {
  return useQuery({ ...overview, refetchInterval: SECOND, refetchIntervalInBackground: true });
}

/** Why the console turns this tab away, if it does. It is not asked again until somebody signs in. */
export function useRefusal(): unknown {
  const { error, isSuccess } = useQuery({ ...overview, select: () => null });
  const [refusal, setRefusal] = useState<unknown>();
  // A query forgets its error while it tries again.
  const latest = isSignedOut(error) || lacksRole(error) ? error : isSuccess ? undefined : refusal;
  if (latest !== refusal) setRefusal(latest);
  return latest;
}

/** One part of the overview. The caller is drawn again only when that part changes. */
export function useOverview<T>(select: (overview: GetOverviewResponse) => T): T | undefined {
  return useQuery({ ...overview, select }).data;
}

/** The installation's time, which on the replay clock is not the browser's. */
export function useNow(): number {
  return useOverview((it) => Number(it.nowMs)) ?? NaN;
}

/** A search of the alarms may be long, so it rests this many times as long as it took. */
const REST = 4;

/** Has a query read again whenever an alarm has changed, but never twice at once. */
export function useAlarmChanges(query: UseQueryResult | UseInfiniteQueryResult): void {
  const { isFetching, refetch } = query;
  const sequence = useOverview((it) => it.alarmSequence);
  const last = useRef({ sequence, restsUntil: 0 });
  useEffect(() => {
    if (isFetching || last.current.sequence === sequence || document.hidden) return;
    const read = async (): Promise<void> => {
      const started = Date.now();
      last.current.sequence = sequence;
      await refetch();
      last.current.restsUntil = Date.now() + REST * (Date.now() - started);
    };
    const timer = setTimeout(() => void read(), last.current.restsUntil - Date.now());
    return () => clearTimeout(timer);
  }, [sequence, isFetching, refetch]);
}
