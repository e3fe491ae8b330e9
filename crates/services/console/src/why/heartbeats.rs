//! Detects heartbeats: events that repeat their entity's latest event time, and arrive well after
//! the first event with that time. A why query must date them as the matcher did.

use std::collections::HashMap;

use portent_event::{Reading, Text, Timestamp};

/// The most entities whose heartbeats are detected. The events of any others keep their own times.
const MAX_ENTITIES: usize = 500_000;

/// The arrival of a batch on the live clock.
#[derive(Clone, Copy)]
pub(super) struct BatchArrival {
    pub(super) time_ms: i64,
    /// The grace period that was in effect for the batch.
    pub(super) grace_ms: i64,
    /// The total length of all outages before this arrival.
    pub(super) downtime_ms: i64,
}

/// The timing of each entity's events, from which its heartbeats are recognised.
#[derive(Default)]
pub(super) struct Heartbeats(HashMap<Text, Device>);

/// The timing of one entity's events so far.
struct Device {
    /// The smallest difference so far between arrival and event time, which is mostly the error of
    /// the device's clock.
    offset_ms: i64,
    /// The entity's latest event time.
    latest_ms: i64,
    /// When an event dated `latest_ms` first arrived, or the first arrival after a later outage.
    arrived: BatchArrival,
    /// The longest transit delay (arrival minus event time minus `offset_ms`) among the events that
    /// arrived with or after the one dated `latest_ms`. A repeat that comes within this delay is
    /// not a heartbeat.
    delay_ms: i64,
}

impl Heartbeats {
    /// The time at which to run an event. A heartbeat gets its arrival time, converted to its
    /// device's clock; any other event keeps its own. `is_alone` is false if the entity has other
    /// times in the same batch, which rules out a heartbeat.
    pub(super) fn time_of(
        &mut self,
        event: &Reading,
        arrival: BatchArrival,
        is_alone: bool,
    ) -> Timestamp {
        let time_ms = event.time.millis();
        let is_full = self.0.len() >= MAX_ENTITIES;
        let lag_ms = arrival.time_ms.saturating_sub(time_ms);
        let Some(device) = self.0.get_mut(&event.entity) else {
            let device =
                Device { offset_ms: lag_ms, latest_ms: time_ms, arrived: arrival, delay_ms: 0 };
            self.0.extend((!is_full).then(|| (event.entity.clone(), device)));
            return event.time;
        };
        // After an outage, restart the wait that makes a repeated event time a heartbeat: the
        // outage may merely have delayed an ordinary event.
        if device.arrived.downtime_ms < arrival.downtime_ms {
            device.arrived = arrival;
        }
        let waited_ms = arrival.time_ms.saturating_sub(device.arrived.time_ms);
        if time_ms == device.latest_ms {
            let on_arrival =
                Timestamp::from_millis(arrival.time_ms.saturating_sub(device.offset_ms));
            let is_heartbeat = is_alone && waited_ms > arrival.grace_ms.max(device.delay_ms);
            return if is_heartbeat { on_arrival.max(event.time) } else { event.time };
        }
        if time_ms > device.latest_ms {
            device.delay_ms = if waited_ms > 0 { 0 } else { device.delay_ms };
            (device.latest_ms, device.arrived) = (time_ms, arrival);
        }
        device.offset_ms = device.offset_ms.min(lag_ms);
        device.delay_ms = device.delay_ms.max(lag_ms.saturating_sub(device.offset_ms));
        event.time
    }
}
