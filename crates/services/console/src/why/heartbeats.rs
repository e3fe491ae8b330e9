//! Tells heartbeats: events that repeat their entity's latest time, well after that has arrived.

use std::collections::HashMap;

use portent_event::{Reading, Text, Timestamp};

/// The events of further entities keep their own times.
const MAX_ENTITIES: usize = 500_000;

/// How a live batch came.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) time_ms: i64,
    pub(super) grace_ms: i64,
    /// The length of all outages so far.
    pub(super) downtime_ms: i64,
}

#[derive(Default)]
pub(super) struct Heartbeats(HashMap<Text, Device>);

struct Device {
    /// The least that an arrival has been after its event's time, which is mostly its clock's error.
    offset_ms: i64,
    latest_ms: i64,
    /// When that time first came, and the longest delay of an event since.
    heard: Arrival,
    delay_ms: i64,
}

impl Heartbeats {
    /// When an event happened: a heartbeat as it arrived, by its device's clock, and any other as dated.
    /// Only one that `is_alone`, and no part of an upload with other times, can be a heartbeat.
    pub(super) fn time_of(
        &mut self,
        event: &Reading,
        arrival: Arrival,
        is_alone: bool,
    ) -> Timestamp {
        let (time_ms, is_full) = (event.time.millis(), self.0.len() >= MAX_ENTITIES);
        let lag_ms = arrival.time_ms.saturating_sub(time_ms);
        let Some(device) = self.0.get_mut(&event.entity) else {
            let device =
                Device { offset_ms: lag_ms, latest_ms: time_ms, heard: arrival, delay_ms: 0 };
            self.0.extend((!is_full).then(|| (event.entity.clone(), device)));
            return event.time;
        };
        // What was sent in an outage has only been held up.
        if device.heard.downtime_ms < arrival.downtime_ms {
            device.heard = arrival;
        }
        let waited_ms = arrival.time_ms.saturating_sub(device.heard.time_ms);
        if time_ms == device.latest_ms {
            let prompt = Timestamp::from_millis(arrival.time_ms.saturating_sub(device.offset_ms));
            let is_heartbeat = is_alone && waited_ms > arrival.grace_ms.max(device.delay_ms);
            return if is_heartbeat { prompt.max(event.time) } else { event.time };
        }
        if time_ms > device.latest_ms {
            device.delay_ms = if waited_ms > 0 { 0 } else { device.delay_ms };
            (device.latest_ms, device.heard) = (time_ms, arrival);
        }
        device.offset_ms = device.offset_ms.min(lag_ms);
        device.delay_ms = device.delay_ms.max(lag_ms.saturating_sub(device.offset_ms));
        event.time
    }
}
