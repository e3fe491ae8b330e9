/** The fleet page: a searchable list of entities, and their map. */

import { type ReactNode, useDeferredValue, useMemo } from "react";

import { LatestPrediction } from "@/forecasts/predictions";
import type { Entity } from "@/gen/portent/console/v1/monitor_pb";
import { EntityMap } from "@/map/EntityMap";
import { replaceParams, useRoute } from "@/route";
import { pluralize, number } from "@/text";
import { Heading } from "@/ui/layout";
import { Empty, Loaded, Loading } from "@/ui/states";

import { DemoButtons } from "./DemoButtons";
import { FleetList } from "./FleetList";
import { type Fleet, useFleet } from "./useFleet";

export function FleetPage(): ReactNode {
  const fleet = useFleet();
  return (
    <div className="page fill">
      <Heading title="Fleet">
        <LatestPrediction />
        <DemoButtons />
      </Heading>
      <Loaded query={fleet}>
        {(it) => {
          if (it.entities.size > 0) return <FleetView fleet={it} />;
          if (it.isLoading) return <Loading />;
          return (
            <Empty title="Nothing has been heard yet">
              Entities appear here with their first event, or once the catalog names them.
            </Empty>
          );
        }}
      </Loaded>
    </div>
  );
}

function FleetView({ fleet }: { fleet: Fleet }): ReactNode {
  const typed = useRoute().params.search ?? "";
  const search = useDeferredValue(typed);
  const found = useMemo(() => find(fleet, search), [fleet, search]);
  const markers = useMemo(
    () =>
      found.flatMap(({ name, position }) => {
        if (!position) return [];
        const { latitude, longitude } = position;
        return { name, latitude, longitude, level: fleet.alarmSummaries.get(name)?.level };
      }),
    [fleet, found],
  );
  const hasMap = useMemo(() => [...fleet.entities.values()].some((it) => it.position), [fleet]);
  const unplaced = hasMap ? found.length - markers.length : 0;
  return (
    <div className={hasMap ? "fleet with-map" : "fleet"}>
      <div className="panel">
        <input
          type="search"
          aria-label="Search the fleet"
          placeholder="Name, attribute or rule"
          value={typed}
          onChange={(event) => replaceParams({ search: event.target.value || undefined })}
        />
        <p className="muted">
          {search && `${number(found.length)} of `}
          {pluralize(fleet.entities.size, "entity", "entities")},{" "}
          {number(fleet.alarmSummaries.size)} in alarm
          {unplaced > 0 && `, ${number(unplaced)} without a position`}
          {fleet.isLoading && ", still loading"}
          {fleet.isTruncated && ". Those heard longest ago are left out"}
        </p>
        {found.length === 0 ? (
          <Empty title="Nothing matches the search" />
        ) : (
          <FleetList entities={found} alarmSummaries={fleet.alarmSummaries} />
        )}
      </div>
      {hasMap && <EntityMap markers={markers} fitKey={search} />}
    </div>
  );
}

/** The entities that match every word of the search, highest alarm level first. */
function find({ entities, alarmSummaries }: Fleet, search: string): Entity[] {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const hasWords = ({ name, attributes }: Entity): boolean => {
    const text = [name, alarmSummaries.get(name)?.rule, ...Object.values(attributes)].join(" ");
    return words.every((word) => text.toLowerCase().includes(word));
  };
  const level = (entity: Entity): number => alarmSummaries.get(entity.name)?.level ?? -1;
  const all = [...entities.values()];
  return (words.length > 0 ? all.filter(hasWords) : all).sort((a, b) => level(b) - level(a));
}
