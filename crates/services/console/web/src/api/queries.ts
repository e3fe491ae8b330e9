/** The cache of API responses, and paged queries. */

import {
  type InfiniteData,
  MutationCache,
  QueryClient,
  useInfiniteQuery,
  type UseInfiniteQueryResult,
} from "@tanstack/react-query";

import { SECOND } from "@/text";

import { isTransient } from "./errors";

export const queryClient: QueryClient = new QueryClient({
  // Mutations are rare and affect many views, so each successful one invalidates every query.
  mutationCache: new MutationCache({ onSuccess: () => void queryClient.invalidateQueries() }),
  defaultOptions: {
    // Ignore the browser's offline state: the console may be on this machine, or on a closed
    // network.
    mutations: { networkMode: "always" },
    queries: {
      networkMode: "always",
      retry: false,
      structuralSharing: false,
      gcTime: 30 * SECOND,
      refetchInterval: ({ state }) =>
        state.error !== null && isTransient(state.error) && 2 * SECOND,
    },
  },
});

const PAGE_SIZE = 100;

interface PageRequest {
  size: number;
  token: string;
}

interface ListPage<T> {
  items: T[];
  nextPageToken: string;
}

/** Fetches one page of a list. */
export type ReadPage<T> = (page: PageRequest, signal?: AbortSignal) => Promise<ListPage<T>>;
/** The query of a list that is fetched page by page. Its data is all the items so far. */
export type Paged<T> = UseInfiniteQueryResult<T[]>;

function flatten<T>({ pages }: InfiniteData<ListPage<T>>): T[] {
  return pages.flatMap((page) => page.items);
}

/**
 * A list that is fetched page by page. A page may be short or empty, as a slow search returns
 * early.
 */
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
