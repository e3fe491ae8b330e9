/** How answers are cached and kept fresh. */

import {
  type InfiniteData,
  MutationCache,
  QueryClient,
  useInfiniteQuery,
  type UseInfiniteQueryResult,
} from "@tanstack/react-query";

import { SECOND } from "@/text";

import { isPassing } from "./errors";

export const queries: QueryClient = new QueryClient({
  // Changes are rare and reach far, so each one has everything on the page read again.
  mutationCache: new MutationCache({ onSuccess: () => void queries.invalidateQueries() }),
  defaultOptions: {
    // The console may be on this machine, or on a network with no way to the internet.
    mutations: { networkMode: "always" },
    queries: {
      networkMode: "always",
      retry: false,
      structuralSharing: false,
      gcTime: 30 * SECOND,
      refetchInterval: ({ state }) => state.error !== null && isPassing(state.error) && 2 * SECOND,
    },
  },
});

const PAGE_SIZE = 100;

interface PageRequest {
  size: number;
  token: string;
}

interface Part<T> {
  items: T[];
  nextPageToken: string;
}

export type ReadPage<T> = (page: PageRequest, signal?: AbortSignal) => Promise<Part<T>>;
export type Paged<T> = UseInfiniteQueryResult<T[]>;

function flatten<T>({ pages }: InfiniteData<Part<T>>): T[] {
  return pages.flatMap((page) => page.items);
}

/** A page may be short or empty, as a long search returns what it has so far. */
export function usePaged<T>(key: unknown[], read: ReadPage<T>, everyMs = 10 * SECOND): Paged<T> {
  return useInfiniteQuery({
    queryKey: key,
    queryFn: ({ pageParam, signal }) => read({ size: PAGE_SIZE, token: pageParam }, signal),
    initialPageParam: "",
    getNextPageParam: (last) => last.nextPageToken || undefined,
    select: flatten,
    refetchInterval: everyMs,
  });
}
