import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useMemo, useState } from "react";

import { alarmList, sensorOf } from "@/alarms/alarm";
import { AlarmTable } from "@/alarms/AlarmTable";
import { ChosenAlarm } from "@/alarms/ChosenAlarm";
import { monitor } from "@/api/clients";
import { useAlarmChanges, useNow } from "@/api/overview";
import { usePaged } from "@/api/queries";
import { DemoButtons } from "@/fleet/DemoButtons";
import { ForecastTable } from "@/forecasts/ForecastTable";
import { type Alarm, AlarmState } from "@/gen/portent/alarm/v1/alarm_pb";
import { EntityMap } from "@/map/EntityMap";
import type { Mark } from "@/plot/marks";
import { firstChoice, Plots } from "@/plot/Plots";
import { type Recording, useSeries } from "@/plot/useSeries";
import { useRoute } from "@/route";
import { entityName, MINUTE, SECOND } from "@/text";
import { Facts, Heading, Panel } from "@/ui/layout";
import { Empty, Loaded, Loading, More } from "@/ui/states";

import { alarmMarks, forecastMarks } from "./marks";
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
  useAlarmChanges(history);

  const { alarms: open = [], predictions = [], attributes = {} } = entity.data ?? {};
  const firing = open.filter(({ state }) => state <= AlarmState.ACKNOWLEDGED);
  // An empty name is no filter to the API.
  const isOwn = (alarm: Alarm): boolean => alarm.entity === name && !alarm.warning;
  const past = history.data?.filter(isOwn) ?? [];
  const marks = [...alarmMarks(open, past, series.data), ...forecastMarks(predictions)];
  return (
    <div className="page">
      <Heading title={entityName(name)}>
        <Facts facts={Object.entries(attributes).sort()} />
        <DemoButtons entity={name} />
      </Heading>
      <Loaded query={series}>
        {(recording) => {
          if (recording.tracks.length > 0) {
            return <Instruments {...{ name, at, recording, firing, past, marks }} />;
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
              alarms={alarms.filter(isOwn)}
              empty={`It has had no ${history.hasNextPage ? "recent " : ""}alarms`}
            />
          )}
        </Loaded>
        <More list={history} />
      </Panel>
      <Matches entity={name} />
      <ChosenAlarm />
    </div>
  );
}

interface InstrumentsProps {
  name: string;
  /** A moment to show instead of the present. */
  at?: number;
  recording: Recording;
  firing: Alarm[];
  past: Alarm[];
  marks: Mark[];
}

function Instruments({ name, at, recording, firing, past, marks }: InstrumentsProps): ReactNode {
  const now = useNow();
  const [picked, setPicked] = useState<string[]>();
  const chosen = picked ?? firstChoice(recording, [...firing, ...past].map(sensorOf));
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
      <div className={markers.length > 0 ? "instruments with-map" : "instruments"}>
        {hasSensors ? <Sensors {...readings} /> : <Events {...readings} />}
        {markers.length > 0 && <EntityMap markers={markers} subject={name} follows />}
      </div>
      <Panel title="Plots" tools={!recording.isCaughtUp && <span>Loading…</span>}>
        <Plots {...{ recording, chosen, marks, now, start }} onChoose={setPicked} />
      </Panel>
      {hasSensors && <Events {...readings} />}
    </>
  );
}

function lastValue({ tracks }: Recording, field: RegExp, limit: number): number {
  const value =
    tracks
      .find((track) => field.test(track.field))
      ?.points()[1]
      .at(-1) ?? NaN;
  return Math.abs(value) <= limit ? value : NaN;
}
