/** Queries that fetch data sets. */

import { useQuery, type UseQueryResult } from "@tanstack/react-query";

import { tuning } from "@/api/clients";
import type { Dataset } from "@/gen/portent/tuning/v1/tuning_pb";
import { SECOND } from "@/text";

export function useDatasets(): UseQueryResult<Dataset[]> {
  return useQuery({
    queryKey: ["datasets"],
    queryFn: async () => (await tuning.listDatasets({})).datasets,
    refetchInterval: 10 * SECOND,
  });
}

export function useDataset(name: string): UseQueryResult<Dataset> {
  return useQuery({
    queryKey: ["dataset", name],
    queryFn: async () => (await tuning.getDataset({ name })).dataset!,
    refetchInterval: 10 * SECOND,
  });
}
