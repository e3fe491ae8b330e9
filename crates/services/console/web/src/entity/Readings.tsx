/** The latest value of everything that an entity reports, each with its alarm level. */

import type { ReactNode } from "react";

import { sensorOf } from "@/alarms/alarm";
import { useNow } from "@/api/overview";
import type { Alarm } from "@/gen/portent/alarm/v1/alarm_pb";
import type { Latest } from "@/gen/portent/console/v1/monitor_pb";
import { trackKey } from "@/plot/Track";
import { fieldOf, type Recording } from "@/plot/useSeries";
import { ago, compareNames, valueText } from "@/text";
import { Panel } from "@/ui/layout";
import { Level } from "@/ui/Level";
import { Table } from "@/ui/Table";

interface ReadingsProps {
  recording: Recording;
  firing: Alarm[];
  /** The keys of the tracks that are plotted. */
  chosen: string[];
  onToggle: (key: string) => void;
}

/** Fields in which a sensor reports on its own health. */
const SENSOR_HEALTH_FIELDS = ["battery", "thermistor"];

export function worstLevel(alarms: Alarm[]): number | undefined {
  return alarms.length > 0 ? Math.max(...alarms.map((alarm) => alarm.level)) : undefined;
}

function latestEvents({ latest }: Recording): Latest[] {
  return [...latest].sort(([a], [b]) => compareNames(a, b)).map(([, event]) => event);
}

/**
 * The name of the field that holds the sensor's measurement. `undefined` if the event names no
 * sensor, or if no field is clearly the measurement.
 */
function measurement({ sensor, fields }: Latest): string | undefined {
  const numbers = fields.filter(
    ({ name, value }) =>
      !SENSOR_HEALTH_FIELDS.includes(name) &&
      ["number", "integer"].includes(value?.kind.case ?? ""),
  );
  const named = ["value", "sensorValue"].find((name) => fields.some((it) => it.name === name));
  return sensor === ""
    ? undefined
    : (named ?? (numbers.length === 1 ? numbers[0]?.name : undefined));
}

/** The latest event of each sensor that has a measurement. */
export function sensorsOf(recording: Recording): Latest[] {
  return latestEvents(recording).filter(measurement);
}

/** A card for each sensor, with its latest values. Clicking a value shows or hides its plot. */
export function Sensors({ recording, firing, chosen, onToggle }: ReadingsProps): ReactNode {
  const now = useNow();
  return (
    <ul className="sensors" aria-label="Sensors">
      {sensorsOf(recording).map((event) => {
        const name = fieldOf(event, "sensor") ?? event.sensor;
        const sensorAlarms = firing.filter((alarm) =>
          [event.sensor, name].includes(sensorOf(alarm)),
        );
        const gauge = (quantity: string, field: string, unit = "", missing = "–"): ReactNode => {
          const key = trackKey({ ...event, field });
          const isAbout = (alarm: Alarm): boolean =>
            quantity ===
            (SENSOR_HEALTH_FIELDS.includes(alarm.quantity) ? alarm.quantity : "sensor");
          const value = fieldOf(event, field);
          return (
            <button
              key={quantity}
              aria-pressed={chosen.includes(key)}
              onClick={() => onToggle(key)}
            >
              <Level level={worstLevel(sensorAlarms.filter(isAbout))} />
              <span className="muted">{quantity}</span>
              <span className="value">{value === undefined ? missing : `${value} ${unit}`}</span>
            </button>
          );
        };
        const unit = fieldOf(event, "unit")?.replace("percent", "%");
        const quality = fieldOf(event, "quality")?.replaceAll("_", " ");
        // The quality is "unknown" for a sensor that the catalog lacks, which has only its raw
        // value.
        const field = quality === "unknown" ? "sensorValue" : measurement(event)!;
        return (
          <li key={event.type + event.sensor} aria-label={name}>
            <strong title={name}>{name}</strong>
            <span className="muted">
              {name !== event.sensor && `${event.sensor} · `}
              {ago(event.timeMs, now)}
            </span>
            {gauge("sensor", field, unit, quality)}
            {SENSOR_HEALTH_FIELDS.filter((it) => fieldOf(event, it)).map((it) => gauge(it, it))}
          </li>
        );
      })}
    </ul>
  );
}

/** The table of the latest events that are not sensors' measurements. */
export function Events({ recording, chosen, onToggle }: ReadingsProps): ReactNode {
  const now = useNow();
  const events = latestEvents(recording).filter((event) => !measurement(event));
  if (events.length === 0) return null;
  const values = (event: Latest): ReactNode =>
    event.fields.map(({ name, value }) => {
      const key = trackKey({ ...event, field: name });
      const text = `${name} ${valueText(value)}`;
      if (!recording.tracks.some((track) => track.key === key))
        return <span key={key}>{text}</span>;
      return (
        <button key={key} aria-pressed={chosen.includes(key)} onClick={() => onToggle(key)}>
          {text}
        </button>
      );
    });
  return (
    <Panel title="Latest events">
      <Table
        label="Latest events"
        rows={events}
        keyOf={(event) => event.type + event.sensor}
        columns={[
          ["Type", (event) => `${event.type} ${event.sensor}`],
          ["Heard", (event) => ago(event.timeMs, now)],
          ["Values", (event) => <div className="chips">{values(event)}</div>, "wrap"],
        ]}
      />
    </Panel>
  );
}
