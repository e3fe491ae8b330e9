/** One entity's page: its readings, plots, forecasts, alarms and matches. */

import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useMemo, useState } from "react";

import { alarmList, sensorOf } from "@/alarms/alarm";
import { AlarmTable } from "@/alarms/AlarmTable";
import { AlarmDialog } from "@/alarms/AlarmDialog";
import { monitor } from "@/api/clients";
import { useRefetchOnAlarmChange, useNow } from "@/api/overview";
import { usePaged } from "@/api/queries";
import { DemoButtons } from "@/fleet/DemoButtons";
import { ForecastTable } from "@/forecasts/ForecastTable";
import { type Alarm, AlarmState } from "@/gen/portent/alarm/v1/alarm_pb";
import { EntityMap } from "@/map/EntityMap";
import type { Annotation } from "@/plot/annotations";
import { defaultTrackKeys, Plots } from "@/plot/Plots";
import { type Recording, useSeries } from "@/plot/useSeries";
import { useRoute } from "@/route";
import { entityName, MINUTE, SECOND } from "@/text";
import { Facts, Heading, Panel } from "@/ui/layout";
import { Empty, Loaded, Loading, ShowOlderButton } from "@/ui/states";

import { alarmAnnotations, predictionAnnotations } from "./annotations";
import { Matches } from "./Matches";
import { Events, Sensors, sensorsOf, worstLevel } from "./Readings";

export function EntityPage(): ReactNode {
  const { name = "", at } = useRoute().params;
  return <EntityView key={`${at} ${name}`} name={name} at={Number(at) || undefined} />;
}

function EntityView({ name, at }: { name: string; at?: number }): ReactNode {
  const series = useSeries(name);
  const entity = useQuery({
    queryKey: ["entity", name],
    queryFn: ({ signal }) => monitor.getEntity({ name }, { signal }),
    refetchInterval: SECOND,
  });
  const history = usePaged(["alarms-of", name], alarmList({ entity: name }));
  useRefetchOnAlarmChange(history);

  const { alarms: open = [], predictions = [], attributes = {} } = entity.data ?? {};
  const firing = open.filter(({ state }) => state <= AlarmState.ACKNOWLEDGED);
  // An entity's name may be empty, which the API takes as "all entities", so filter here too.
  const isOfEntity = (alarm: Alarm): boolean => alarm.entity === name && !alarm.warning;
  const past = history.data?.filter(isOfEntity) ?? [];
  const annotations = [
    ...alarmAnnotations(open, past, series.data),
    ...predictionAnnotations(predictions),
  ];
  return (
    <div className="page">
      <Heading title={entityName(name)}>
        <Facts facts={Object.entries(attributes).sort()} />
        <DemoButtons entity={name} />
      </Heading>
      <Loaded query={series}>
        {(recording) => {
          if (recording.tracks.length > 0) {
            return <ReadingsAndPlots {...{ name, at, recording, firing, past, annotations }} />;
          }
          if (!recording.isCaughtUp) return <Loading />;
          return (
            <Empty title="No readings are stored">
              They are kept for up to an hour. New ones appear here as they come.
            </Empty>
          );
        }}
      </Loaded>
      <Panel title="Forecasts">
        <Loaded query={entity}>
          {({ forecasts, loading }) =>
            loading ? <Loading /> : <ForecastTable reports={forecasts} />
          }
        </Loaded>
      </Panel>
      <Panel title="Alarms">
        <Loaded query={history}>
          {(alarms) => (
            <AlarmTable
              alarms={alarms.filter(isOfEntity)}
              empty={`It has had no ${history.hasNextPage ? "recent " : ""}alarms`}
            />
          )}
        </Loaded>
        <ShowOlderButton list={history} />
      </Panel>
      <Matches entity={name} />
      <AlarmDialog />
    </div>
  );
}

interface ReadingsAndPlotsProps {
  name: string;
  /** The time to centre the plots on. Without it, they follow the present. */
  at?: number;
  recording: Recording;
  firing: Alarm[];
  past: Alarm[];
  annotations: Annotation[];
}

function ReadingsAndPlots({
  name,
  at,
  recording,
  firing,
  past,
  annotations,
}: ReadingsAndPlotsProps): ReactNode {
  const now = useNow();
  const [picked, setPicked] = useState<string[]>();
  const chosen = picked ?? defaultTrackKeys(recording, [...firing, ...past].map(sensorOf));
  const toggle = (key: string): void =>
    setPicked(chosen.includes(key) ? chosen.filter((it) => it !== key) : [key, ...chosen]);

  const latitude = lastValue(recording, /^(latitude|lat)$/i, 90);
  const longitude = lastValue(recording, /^(longitude|lon|lng)$/i, 180);
  const level = worstLevel(firing);
  const markers = useMemo(
    () => (Number.isNaN(latitude + longitude) ? [] : [{ name, latitude, longitude, level }]),
    [name, latitude, longitude, level],
  );
  const start = at === undefined ? undefined : { from: at - 2 * MINUTE, to: at + 2 * MINUTE };
  const hasSensors = sensorsOf(recording).length > 0;
  const readings = { recording, firing, chosen, onToggle: toggle };
  return (
    <>
      <div className={markers.length > 0 ? "latest-readings with-map" : "latest-readings"}>
        {hasSensors ? <Sensors {...readings} /> : <Events {...readings} />}
        {markers.length > 0 && <EntityMap markers={markers} fitKey={name} followsFirst />}
      </div>
      <Panel title="Plots" tools={!recording.isCaughtUp && <span>Loading…</span>}>
        <Plots {...{ recording, chosen, annotations, now, start }} onChoose={setPicked} />
      </Panel>
      {hasSensors && <Events {...readings} />}
    </>
  );
}

/** The latest value of the first track whose field matches. NaN if none, or if beyond ±`limit`. */
function lastValue({ tracks }: Recording, field: RegExp, limit: number): number {
  const value =
    tracks
      .find((track) => field.test(track.field))
      ?.points()[1]
      .at(-1) ?? NaN;
  return Math.abs(value) <= limit ? value : NaN;
}
