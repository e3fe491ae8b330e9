/** Hooks on the overview, the summary of the installation that the page polls each second. */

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

/**
 * Polls the overview. It keeps polling in a hidden tab, because the tab's title shows the number of
 * alarms. Only one component may call this; the others use `useOverview`.
 */
export function useOverviewQuery(): UseQueryResult<GetOverviewResponse> {
  return useQuery({ ...overview, refetchInterval: SECOND, refetchIntervalInBackground: true });
}

/**
 * The overview's error if the console refuses this tab's credentials, or else `undefined`. The app
 * then shows the sign-in form, and stops polling.
 */
export function useAccessError(): unknown {
  const { error, isSuccess } = useQuery({ ...overview, select: () => null });
  const [accessError, setAccessError] = useState<unknown>();
  // React Query clears `error` while it retries, so remember the last access error until a success.
  const latest =
    isSignedOut(error) || lacksRole(error) ? error : isSuccess ? undefined : accessError;
  if (latest !== accessError) setAccessError(latest);
  return latest;
}

/** One part of the overview. The calling component renders again only when that part changes. */
export function useOverview<T>(select: (overview: GetOverviewResponse) => T): T | undefined {
  return useQuery({ ...overview, select }).data;
}

/** The installation's time, which may differ from the browser's. NaN until it has loaded. */
export function useNow(): number {
  return useOverview((it) => Number(it.nowMs)) ?? NaN;
}

/** The pause between two refetches of alarms, as a multiple of how long the first one took. */
const COOLDOWN_FACTOR = 4;

/** Refetches a query whenever an alarm has changed, with one request at a time. */
export function useRefetchOnAlarmChange(query: UseQueryResult | UseInfiniteQueryResult): void {
  const { isFetching, refetch } = query;
  const sequence = useOverview((it) => it.alarmSequence);
  const last = useRef({ sequence, cooldownUntil: 0 });
  useEffect(() => {
    if (isFetching || last.current.sequence === sequence || document.hidden) return;
    const read = async (): Promise<void> => {
      const started = Date.now();
      last.current.sequence = sequence;
      await refetch();
      last.current.cooldownUntil = Date.now() + COOLDOWN_FACTOR * (Date.now() - started);
    };
    const timer = setTimeout(() => void read(), last.current.cooldownUntil - Date.now());
    return () => clearTimeout(timer);
  }, [sequence, isFetching, refetch]);
}
