//! Tests of change events for live readings, which arrive in any order.

use portent_event::Timestamp;

use super::*;
use crate::names::Mac;

const CATALOG: &str = r#"version = 1
default_model = "truck"
[models.truck.sensors]
door = { mac = "D", on_rise = "Opened", on_fall = "Shut", threshold = [0.3, 0.7], initial = false }
belt = { mac = "B", on_rise = "Fastened" }
"#;

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

/// A reading to send: its time in milliseconds, its sensor's MAC and its value.
type Sent = (i64, &'static str, f64);
type OwnedEvent = (Reading, Vec<Value>);

fn catalog() -> Arc<Catalog> {
    Arc::new(Catalog::parse(CATALOG).unwrap())
}

/// Raw readings of entity `T1`.
fn readings(sent: &[Sent]) -> Readings {
    let mut readings = Readings::default();
    let shape = Shape::new("Sensor", ["mac", "sensorValue"]);
    for &(time_ms, mac, value) in sent {
        let mut reading = Reading::new(Timestamp::from_millis(time_ms), shape.clone());
        reading.entity = "T1".into();
        readings.push(reading, [mac.into(), value.into()]);
    }
    readings
}

fn owned(events: &Readings) -> impl Iterator<Item = OwnedEvent> {
    events.iter().map(|(event, values)| (event.clone(), values.to_vec()))
}

fn type_of(event: &Reading) -> &str {
    &event.shape.as_ref().unwrap().ty
}

/// The events that the readings give when they are sorted by time and enriched as a file.
fn sorted_file_events(sent: &[Sent]) -> Vec<OwnedEvent> {
    let (mut sent, mut output) = (sent.to_vec(), Readings::default());
    sent.sort_by_key(|reading| reading.0);
    Enricher::new(catalog()).apply(&readings(&sent), &mut output, &mut Vec::new());
    owned(&output).collect()
}

/// An enricher, and the events that it has output and not cancelled.
#[derive(Default)]
struct LiveRun {
    enricher: Enricher,
    max_history_bytes: usize,
    events: Vec<OwnedEvent>,
    cancelled: usize,
}

impl LiveRun {
    fn new(max_history_bytes: usize) -> Self {
        Self { enricher: Enricher::new(catalog()), max_history_bytes, ..Self::default() }
    }

    /// Replaces the enricher with one that is restored from its saved state.
    fn restore(&mut self) {
        self.enricher = Enricher::restore(catalog(), &self.enricher.save()).unwrap();
    }

    /// Enriches a batch that arrives at `uptime_ms`, and applies its output and cancellations to
    /// `events`.
    fn send(&mut self, uptime_ms: i64, sent: &[Sent]) {
        let arrival = Arrival { uptime_ms, max_history_bytes: self.max_history_bytes };
        let input = readings(sent);
        let (mut output, mut cancelled) = Default::default();
        self.enricher.apply_by_time(&input, arrival, &mut output, &mut cancelled, &mut Vec::new());
        for (cancellation, mac) in cancelled.iter() {
            let is_match = |(event, values): &OwnedEvent| {
                (event.time, type_of(event)) == (cancellation.time, type_of(cancellation))
                    && values.contains(&mac[0])
            };
            self.events.remove(self.events.iter().position(is_match).expect("it was given before"));
            self.cancelled += 1;
        }
        self.events.extend(owned(&output));
    }

    /// The time and the type of each change event that has not been cancelled, sorted.
    fn changes(&self) -> Vec<(i64, &str)> {
        let events = self.events.iter().map(|(event, _)| (event.time.millis(), type_of(event)));
        let mut changes = Vec::from_iter(events.filter(|(_, ty)| *ty != "Sensor"));
        changes.sort();
        changes
    }
}

fn random_readings(random: &mut fastrand::Rng) -> Vec<Sent> {
    // Each reading has a unique value, so that an event shows which reading it came from.
    let reading = |_| (MINUTE * random.i64(0..240), ["D", "B"][random.usize(..2)], random.f64());
    (0..150).map(reading).collect()
}

#[test]
fn readings_that_are_up_to_an_hour_late_converge_to_the_events_of_the_sorted_file() {
    let mut cancelled = 0;
    for seed in 0..100 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut live = LiveRun::new(1 << 20);
        let (mut batches, period) = (BTreeMap::<i64, Vec<Sent>>::new(), MINUTE * random.i64(1..20));
        for reading in random_readings(random) {
            let delay_ms = if random.bool() { 0 } else { random.i64(0..HOUR - period) };
            let arrival_ms = ((reading.0 + delay_ms) / period + 1) * period;
            batches.entry(arrival_ms).or_default().push(reading);
        }
        for (uptime_ms, batch) in &batches {
            live.send(*uptime_ms, batch);
            if random.bool() {
                live.restore();
            }
        }
        let mut expected = sorted_file_events(&Vec::from_iter(batches.into_values().flatten()));
        let order =
            |(event, values): &OwnedEvent| (event.time, type_of(event).to_owned(), values.clone());
        expected.sort_by_cached_key(order);
        live.events.sort_by_cached_key(order);
        assert_eq!(live.events, expected, "seed {seed}");
        cancelled += live.cancelled;
    }
    assert!(cancelled > 100, "only {cancelled} events were cancelled");
}

#[test]
fn within_a_batch_each_event_follows_its_observation_and_none_is_cancelled() {
    for seed in 0..20 {
        let sent = random_readings(&mut fastrand::Rng::with_seed(seed));
        let mut live = LiveRun::new(0);
        live.send(0, &sent);
        live.events.sort_by_key(|(event, _)| event.time);
        assert_eq!((live.events, live.cancelled), (sorted_file_events(&sent), 0), "seed {seed}");
    }
}

#[test]
fn late_readings_fill_a_gap_for_a_week_and_otherwise_are_compared_only_with_each_other() {
    let mut live = LiveRun::new(1 << 20);
    for minute in (0..10).chain(100..110) {
        live.send(minute * MINUTE, &[(minute * MINUTE, "D", f64::from(minute >= 100))]);
    }
    live.send(100 * HOUR, &[]);
    live.send(160 * HOUR, &[(60 * MINUTE, "D", 1.0)]);
    live.send(160 * HOUR, &[(50 * MINUTE, "D", 1.0)]);
    assert_eq!(live.changes(), [(50 * MINUTE, "Opened")]);
    assert_eq!(live.enricher.take_overflows(), 0);

    live.send(160 * HOUR, &[(5 * MINUTE + 1, "D", 1.0), (4 * MINUTE + 1, "D", 0.0)]);
    assert_eq!(live.changes(), [(5 * MINUTE + 1, "Opened"), (50 * MINUTE, "Opened")]);
    assert_eq!(live.enricher.take_overflows(), 2);
}

#[test]
fn switch_history_is_shortened_to_fit_the_size_limit() {
    let mut live = LiveRun::new(20_000);
    for second in 0..2_000 {
        live.send(1_000 * second, &[(1_000 * second, "D", 0.0)]);
        assert!(live.enricher.save().len() < live.max_history_bytes);
    }
    live.send(2_000_000, &[(1_000_500, "D", 1.0), (1_990_500, "D", 1.0)]);
    assert_eq!(live.changes(), [(1_990_500, "Opened"), (1_991_000, "Shut")]);
    assert_eq!(live.enricher.take_overflows(), 1);
}

#[test]
fn a_late_reading_is_inserted_in_time_order_after_a_repartition() {
    let mut live = LiveRun::new(1 << 20);
    live.send(0, &[(1_000, "D", 0.0), (2_000, "D", 1.0), (3_000, "D", 1.0)]);
    let saved = live.enricher.save();
    let targets = Enricher::repartition([(&*saved, 9 * HOUR)].into_iter(), 2, |_| 1).unwrap();
    live.enricher = Enricher::restore(catalog(), &targets[1]).unwrap();
    live.send(9 * HOUR + MINUTE, &[]);
    live.send(9 * HOUR + MINUTE, &[(1_500, "D", 1.0)]);
    assert_eq!(live.changes(), [(1_500, "Opened")]);
}

#[test]
fn one_entity_with_many_unknown_sensors_does_not_block_reports_for_other_entities() {
    let mut state = EnricherState::default();
    let mac = |n: u32| Mac::new(n.to_string().as_bytes());
    assert_eq!((0..11_000).filter(|n| state.mark_reported(&"BAD".into(), mac(*n))).count(), 10_000);
    let mut state = EnricherState::restore(&save(&state)).unwrap();
    assert!(!state.mark_reported(&"BAD".into(), mac(11_000)));
    assert!(state.mark_reported(&"T1".into(), mac(0)));
}
