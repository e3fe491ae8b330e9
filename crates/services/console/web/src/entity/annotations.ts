/** Turns an entity's alarms and predictions into plot annotations. */

import { isCancelled, sensorOf } from "@/alarms/alarm";
import { type Alarm, AlarmState } from "@/gen/portent/alarm/v1/alarm_pb";
import type { Report } from "@/gen/portent/forecast/v1/forecast_pb";
import type { Annotation } from "@/plot/annotations";
import type { Recording } from "@/plot/useSeries";
import { percent } from "@/text";

/**
 * An annotation for each alarm that was not cancelled, from when it was raised until it cleared. It
 * is shown on its sensor's plots, or on every plot if that sensor has no data.
 */
export function alarmAnnotations(
  open: Alarm[],
  past: Alarm[],
  recording: Recording | undefined,
): Annotation[] {
  const sensors = new Set(recording?.tracks.map((track) => track.sensor));
  const alarms = new Map([...past, ...open].map((alarm) => [alarm.id, alarm]));
  const real = [...alarms.values()].filter((alarm) => !isCancelled(alarm));
  return real.map((alarm) => {
    const from = Number(alarm.timeMs);
    const isOver = alarm.state === AlarmState.CLEARED || alarm.state === AlarmState.CLOSED;
    return {
      from,
      to: isOver ? Math.max(from, Number(alarm.endMs ?? alarm.timeMs)) : Infinity,
      text: `${alarm.rule} (level ${alarm.level})`,
      colour: `level-${alarm.level}`,
      sensor: sensors.has(sensorOf(alarm)) ? sensorOf(alarm) : undefined,
    };
  });
}

/** Annotates the interval in which each prediction expected its rule to fire. */
export function predictionAnnotations(predictions: Report[]): Annotation[] {
  return predictions.flatMap(({ rule, kind }) => {
    if (kind.case !== "forecast") return [];
    return {
      from: Number(kind.value.earliestMs),
      to: Number(kind.value.latestMs),
      text: `${rule} (forecast ${percent(kind.value.probability)})`,
      colour: "forecast",
      isDashed: true,
    };
  });
}
