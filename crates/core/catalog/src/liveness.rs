//! Detects entities and sensors that have fallen silent, or have never sent anything.
//!
//! Times here are uptimes: milliseconds during which the services could receive readings. For a
//! *direct* device, which does not use the MQTT broker, time in which only the broker was down
//! counts too.

use std::collections::BTreeMap;
use std::sync::Arc;

use portent_event::{Reading, Readings, Shape, Text, Timestamp, Value};
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, Entity};
use crate::saved::{RestoreError, restore, save};

/// The type name of the events that report a silent entity or sensor.
const TYPE: &str = "Silence";
/// The fields of a `Silence` event, after the key field.
const FIELDS: [&str; 4] = ["sensor", "mac", "silent", "seconds"];

const CHECK_INTERVAL_MS: i64 = 1_000;

/// Once this many entities are tracked, further ones are ignored unless the catalog lists them.
const MAX_ENTITIES: usize = 1_000_000;

/// An entity that the catalog does not list is forgotten after this much silence.
const GONE_AFTER_MS: i64 = 7 * 24 * 3_600_000;

/// Emits one `Silence` event when an entity or sensor has sent nothing for too long, and another
/// when the silence ends.
pub struct LivenessTracker {
    catalog: Arc<Catalog>,
    state: LivenessState,
    /// How many readings came from entities left untracked because [`MAX_ENTITIES`] was reached.
    overflows: u64,
}

/// The part of a [`LivenessTracker`] that is saved in a checkpoint.
#[derive(Default, Serialize, Deserialize)]
struct LivenessState {
    /// When the timers were last checked: the uptime then, plus `broker_only_ms`.
    checked_ms: i64,
    /// The total time during which the MQTT broker was down while the services were up.
    broker_only_ms: i64,
    /// Each entity's timers. The timer of the whole entity, if any, comes first.
    entities: BTreeMap<Text, Vec<SilenceTimer>>,
}

/// Measures how long one entity, or one of its sensors, has sent nothing.
#[derive(Default, Serialize, Deserialize)]
struct SilenceTimer {
    /// The sensor's name and MAC, or `None` if the timer is for the whole entity.
    sensor: Option<(Text, Text)>,
    /// The longest silence allowed. `None` once the timer is to be dropped.
    limit_ms: Option<i64>,
    /// When the timer was last started, usually by a reading. The time is on [this timer's
    /// clock](Self::clock_offset_ms).
    last_seen_ms: i64,
    /// The value of `last_seen_ms` when the reported silence began. `None` unless a silence has
    /// been reported and has not ended.
    silent_since_ms: Option<i64>,
    /// Whether the last reading bypassed the MQTT broker.
    is_direct: bool,
}

impl LivenessState {
    fn restore(saved: &[u8]) -> Result<Self, RestoreError> {
        if saved.first() != Some(&1) {
            return restore(saved);
        }
        // Format 1 lacks `broker_only_ms` and `is_direct`.
        let (checked_ms, entities): (_, BTreeMap<Text, Vec<_>>) = restore(saved)?;
        let mut state = Self { checked_ms, ..Self::default() };
        for (name, old) in entities {
            let timers = state.entities.entry(name).or_default();
            for (sensor, limit_ms, last_seen_ms, silent_since_ms) in old {
                let is_direct = false;
                timers.push(SilenceTimer {
                    sensor,
                    limit_ms,
                    last_seen_ms,
                    silent_since_ms,
                    is_direct,
                });
            }
        }
        Ok(state)
    }
}

/// The silence timers that the catalog requires for an entity, counting from `now_ms`.
fn timers_for(entity: Option<&Entity>, now_ms: i64) -> Vec<SilenceTimer> {
    let Some(entity) = entity.filter(|entity| !entity.is_retired) else { return Vec::new() };
    let sensors = entity.sensors.iter().map(|sensor| {
        (Some((sensor.spec.name.clone(), sensor.mac.clone())), sensor.spec.silent_after)
    });
    let all = [(None, entity.silent_after)].into_iter().chain(sensors);
    all.filter_map(|(sensor, limit)| {
        let limit_ms = Some(limit?.millis());
        Some(SilenceTimer { sensor, limit_ms, last_seen_ms: now_ms, ..SilenceTimer::default() })
    })
    .collect()
}

impl SilenceTimer {
    /// How far this timer's clock is ahead of the uptime. A direct device's clock also runs while
    /// only the broker is down.
    fn clock_offset_ms(&self, broker_only_ms: i64) -> i64 {
        if self.is_direct { broker_only_ms } else { 0 }
    }

    fn shift(&mut self, by_ms: i64) {
        self.last_seen_ms += by_ms;
        self.silent_since_ms = self.silent_since_ms.map(|since_ms| since_ms + by_ms);
    }

    /// Restarts the timer at `uptime_ms`, and records whether the reading bypassed the broker,
    /// which decides the clock that the timer uses.
    fn mark_seen(&mut self, uptime_ms: i64, broker_only_ms: i64, is_direct: bool) {
        self.shift(-self.clock_offset_ms(broker_only_ms));
        (self.last_seen_ms, self.is_direct) = (uptime_ms, is_direct);
        self.shift(self.clock_offset_ms(broker_only_ms));
    }

    /// Reports a change: `(true, length_ms)` if a silence has just begun, or `(false, length_ms)`
    /// if one has just ended. `entity_silence_ms` is how long the whole entity has been silent.
    fn check(&mut self, now_ms: i64, entity_silence_ms: Option<i64>) -> Option<(bool, i64)> {
        if let Some(since_ms) = self.silent_since_ms {
            let is_over = self.last_seen_ms > since_ms || self.limit_ms.is_none();
            return self.silent_since_ms.take_if(|_| is_over).map(|_| (false, now_ms - since_ms));
        }
        let limit_ms = self.limit_ms.filter(|limit_ms| now_ms - self.last_seen_ms >= *limit_ms)?;
        // If the whole entity has been silent for over half the sensor's limit, blame the entity
        // and restart the sensor's timer. A silent device then gives one event, not one per sensor.
        if entity_silence_ms.is_some_and(|silence_ms| silence_ms > limit_ms / 2) {
            self.last_seen_ms = now_ms;
            return None;
        }
        self.silent_since_ms = Some(self.last_seen_ms);
        Some((true, now_ms - self.last_seen_ms))
    }
}

impl LivenessTracker {
    /// Restores a [saved](Self::save) tracker, to use `catalog`. Empty bytes give a new tracker.
    pub fn restore(catalog: Arc<Catalog>, saved: &[u8]) -> Result<Self, RestoreError> {
        Ok(Self { catalog, state: LivenessState::restore(saved)?, overflows: 0 })
    }

    /// Serialises the tracker's silence timers, but not its catalog.
    pub fn save(&self) -> Vec<u8> {
        save(&self.state)
    }

    /// Redistributes saved states by entity among `targets` new partitions. Each saved state is
    /// paired with a clock offset in milliseconds: the new partitions' uptime minus the old
    /// partition's.
    pub fn repartition<'a>(
        saved: impl Iterator<Item = (&'a [u8], i64)>,
        targets: usize,
        target_of: impl Fn(&str) -> usize,
    ) -> Result<Vec<Vec<u8>>, RestoreError> {
        let mut targets = Vec::from_iter((0..targets).map(|_| LivenessState::default()));
        for (saved, ahead_ms) in saved {
            let LivenessState { broker_only_ms, entities, .. } = LivenessState::restore(saved)?;
            for (name, mut timers) in entities {
                for timer in &mut timers {
                    timer.shift(ahead_ms - timer.clock_offset_ms(broker_only_ms));
                }
                targets[target_of(name.as_str())].entities.insert(name, timers);
            }
        }
        Ok(targets.iter().map(save).collect())
    }

    /// Changes the catalog. The listed entities that `is_owned` selects are tracked, even if they
    /// have never sent anything.
    pub fn set_catalog(
        &mut self,
        catalog: Arc<Catalog>,
        now_ms: i64,
        is_owned: impl Fn(&str) -> bool,
    ) {
        for name in catalog.entities.keys().filter(|name| is_owned(name.as_str())) {
            self.state.entities.entry(name.clone()).or_default();
        }
        self.state.entities.retain(|name, kept| {
            for old in std::mem::replace(kept, timers_for(catalog.entity(name), now_ms)) {
                match kept.iter_mut().find(|new| new.sensor == old.sensor) {
                    Some(new) => *new = SilenceTimer { limit_ms: new.limit_ms, ..old },
                    None => kept.push(SilenceTimer { limit_ms: None, ..old }),
                }
            }
            !kept.is_empty()
        });
        self.catalog = catalog;
    }

    /// Whether no entity or sensor is monitored for silence, and no reading could change that.
    pub fn is_idle(&self) -> bool {
        self.state.entities.is_empty() && timers_for(self.catalog.unlisted.as_ref(), 0).is_empty()
    }

    /// Adds time during which the MQTT broker was down while the services were up. It counts as
    /// silence for devices that do not use the broker.
    pub fn add_broker_downtime(&mut self, length_ms: i64) {
        self.state.broker_only_ms += length_ms;
    }

    /// Marks the entities and sensors of these enriched readings as seen.
    pub fn record_activity(&mut self, events: &Readings, now_ms: i64, is_from_broker: bool) {
        if self.is_idle() {
            return;
        }
        let unlisted = self.catalog.unlisted.as_ref();
        let entities = &mut self.state.entities;
        let tracks_unlisted = !timers_for(unlisted, now_ms).is_empty();
        for (event, values) in events.iter() {
            let name = &event.entity;
            if tracks_unlisted
                && !name.is_empty()
                && !entities.contains_key(name)
                && !self.catalog.entities.contains_key(name)
            {
                if entities.len() < MAX_ENTITIES {
                    entities.insert(name.clone(), timers_for(unlisted, now_ms));
                } else {
                    self.overflows += 1;
                }
            }
            let Some(timers) = entities.get_mut(name) else { continue };
            let fields = event.shape.iter().flat_map(|shape| &shape.fields);
            let sensor = fields.zip(values).find_map(|(field, value)| match value {
                Value::Text(sensor) if field == "sensor" => Some(sensor),
                _ => None,
            });
            for timer in timers {
                if timer.sensor.as_ref().is_none_or(|(name, _)| Some(name) == sensor) {
                    timer.mark_seen(now_ms, self.state.broker_only_ms, !is_from_broker);
                }
            }
        }
    }

    /// Appends an event, dated `time`, for each silence that has begun or ended, and forgets
    /// unlisted entities after a week of silence. Checks at most once a second.
    pub fn emit_silence_events(
        &mut self,
        now_ms: i64,
        time: Timestamp,
        key_field: &str,
        output: &mut Readings,
    ) {
        let Self { catalog, state, .. } = self;
        let broker_only_ms = state.broker_only_ms;
        let direct_now_ms = now_ms + broker_only_ms;
        if direct_now_ms - state.checked_ms < CHECK_INTERVAL_MS || state.entities.is_empty() {
            return;
        }
        state.checked_ms = direct_now_ms;
        let now_of = |timer: &SilenceTimer| now_ms + timer.clock_offset_ms(broker_only_ms);
        let shape = Shape::new(TYPE, [key_field].into_iter().chain(FIELDS));
        let is_long_silent = |timer: &SilenceTimer| {
            timer.silent_since_ms.is_some_and(|since_ms| now_of(timer) - since_ms >= GONE_AFTER_MS)
        };
        state.entities.retain(|name, timers| {
            let is_gone = match &timers[..] {
                [whole @ SilenceTimer { sensor: None, .. }, ..] => is_long_silent(whole),
                sensors => sensors.iter().all(is_long_silent),
            };
            if is_gone && !catalog.entities.contains_key(name) {
                timers.iter_mut().for_each(|timer| timer.limit_ms = None);
            }
            let mut entity_silence_ms = None;
            for timer in timers.iter_mut() {
                let now_ms = now_of(timer);
                let is_whole = timer.sensor.is_none();
                let change = timer.check(now_ms, entity_silence_ms.filter(|_| !is_whole));
                entity_silence_ms =
                    entity_silence_ms.or(is_whole.then(|| now_ms - timer.last_seen_ms));
                let Some((is_silent, length_ms)) = change else { continue };
                let mut event = Reading::new(time, shape.clone());
                event.entity = name.clone();
                let (sensor, mac) = timer.sensor.clone().unzip();
                let texts = [Some(name.clone()), sensor, mac].map(|text| text.map(Value::Text));
                let facts = [Value::Bool(is_silent), Value::Int(length_ms / 1_000)];
                let values = texts.into_iter().chain(facts.map(Some));
                output.push(event, values.map(Option::unwrap_or_default));
            }
            timers.retain(|timer| timer.limit_ms.is_some());
            !timers.is_empty()
        });
    }

    /// How many readings since the last call came from an entity that could not be tracked, because
    /// the maximum number of entities was reached.
    pub fn take_overflows(&mut self) -> u64 {
        std::mem::take(&mut self.overflows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CATALOG: &str = r#"version = 1
        default_model = "truck"
        models.truck = { silent_after = "10 s", sensors.fuel = { mac = "F", silent_after = "4s" } }
        [entities]
        steady = {}
        unheard = {}
        half = {}
        gone = { retired = true }
        "#;

    /// A tracker that allows every entity a minute of silence.
    fn minute_tracker() -> LivenessTracker {
        let catalog = "version = 1\ndefault_model = 'm'\nmodels.m.silent_after = '1 min'";
        LivenessTracker::restore(Arc::new(Catalog::parse(catalog).unwrap()), &[]).unwrap()
    }

    /// One event from an entity, with no fields.
    fn ping(entity: &str) -> Readings {
        let mut event = Reading::new(Timestamp::default(), Shape::new("Ping", [""; 0]));
        event.entity = entity.into();
        let mut events = Readings::default();
        events.push(event, []);
        events
    }

    /// Simulates 30 seconds, saving and restoring the tracker each second, and returns a line for
    /// each `Silence` event. At second 20, the catalog is replaced by `edit_at_20`.
    fn reports(edit_at_20: &str, is_sending: impl Fn(&str, &str, i64) -> bool) -> Vec<String> {
        let parse = |text: &str| Arc::new(Catalog::parse(text).unwrap());
        let mut tracker = LivenessTracker::restore(Arc::default(), &[]).unwrap();
        let mut reports = Vec::new();
        tracker.set_catalog(parse(CATALOG), 0, |_| true);
        for second in 1..=30 {
            tracker = LivenessTracker::restore(tracker.catalog.clone(), &tracker.save()).unwrap();
            if second == 20 {
                tracker.set_catalog(parse(edit_at_20), 20_000, |_| true);
            }
            let mut events = Readings::default();
            let now = Timestamp::default();
            for entity in ["steady", "half", "gone", "stranger"] {
                for sensor in ["fuel", "door"].into_iter().filter(|s| is_sending(entity, s, second))
                {
                    let mut event = Reading::new(now, Shape::new("Sensor", ["sensor"]));
                    event.entity = entity.into();
                    events.push(event, [sensor.into()]);
                }
            }
            tracker.record_activity(&events, 1_000 * second, false);
            events.clear();
            tracker.emit_silence_events(1_000 * second, now, "truck", &mut events);
            for (event, values) in events.iter() {
                let what = if values[1].is_null() { "" } else { "'s sensor" };
                let change = if values[3] == Value::Bool(true) { "silent" } else { "not silent" };
                reports.push(format!("{second}: {}{what} {change}", event.entity));
            }
        }
        reports
    }

    #[test]
    fn each_silence_is_reported_once_and_so_is_its_end() {
        let reports = reports(CATALOG, |entity, sensor, second| match entity {
            "steady" => true,
            "half" => sensor == "door" || second > 24,
            _ => second <= 2,
        });
        let expected = [
            "4: half's sensor silent",
            "10: unheard silent",
            "12: stranger silent",
            "25: half's sensor not silent",
        ];
        assert_eq!(reports, expected);
    }

    #[test]
    fn an_entity_that_is_not_listed_is_forgotten_after_a_week() {
        let mut tracker = minute_tracker();
        tracker.record_activity(&ping(""), 0, false);
        tracker.record_activity(&ping("guest"), 0, false);
        let tracked = [60_000, GONE_AFTER_MS - 1_000, GONE_AFTER_MS].map(|now_ms| {
            let mut events = Readings::default();
            tracker.emit_silence_events(now_ms, Timestamp::default(), "truck", &mut events);
            (events.len(), tracker.state.entities.len())
        });
        assert_eq!(tracked, [(1, 1), (0, 1), (1, 0)]);
    }

    #[test]
    fn while_the_broker_is_down_only_devices_that_bypass_it_fall_silent() {
        let mut tracker = minute_tracker();
        tracker.record_activity(&ping("direct"), 0, false);
        tracker.record_activity(&ping("brokered"), 0, true);
        tracker.add_broker_downtime(90_000);
        let silent = [0, 59_000, 60_000].map(|now_ms| {
            let mut events = Readings::default();
            tracker.emit_silence_events(now_ms, Timestamp::default(), "truck", &mut events);
            String::from_iter(events.iter().map(|(event, _)| event.entity.as_str()))
        });
        assert_eq!(silent, ["direct", "", "brokered"]);
    }

    #[test]
    fn retiring_an_entity_ends_its_silence() {
        let edited = CATALOG.replace("unheard = {}", "unheard = { retired = true }");
        let reports = reports(&edited, |entity, _, _| entity != "gone");
        assert_eq!(reports, ["10: unheard silent", "20: unheard not silent"]);
    }
}
