//! A harness that runs one partition on the live clock, in simulated time.

mod corrections;
mod dates;
mod limits;
mod waiting;

use std::sync::Arc;

use portent_event::{Reading, Shape, Timestamp, Value};
use portent_proto::TableWriter;
use portent_proto::control::v1::{
    Applied, Change, LimitReport, RuleSet, Timeliness, UntimelyCause, change,
};
use portent_proto::event::v1::{Clock, EventBatch, EventEntry, EventLog, ForwardLog, event_entry};
use portent_proto::r#match::v1::match_entry::Kind;
use portent_proto::r#match::v1::{Match, MatchLog, Transition};
use portent_proto::progress::v1::{AttemptState, ProgressLog};
use portent_runtime::streams::{APPLIED, FORWARDED, MATCHES, PROGRESS};
use portent_runtime::{Outbox, PartitionInfo, Stage, StageInput};
use prost::Message;

use crate::local::LocalStage;

/// The time, in epoch milliseconds, from which the tests count their seconds.
const START_MS: i64 = 1_800_000_000_000;
const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

const SCHEMA: &str = "create schema Fuel(truck string, litres double, reserve double);
    create context Truck partition by truck from Fuel;";

/// The rule `unheard`, which matches when a truck sends nothing for 10 s.
const ABSENCE: &str = "@name('unheard') select f.truck as truck from pattern
    [every f=Fuel -> (timer:interval(10 sec) and not Fuel(truck = f.truck))];";

/// The rule `theft`, which matches when a truck's fuel drops by over 20 litres.
const THEFT: &str = "@name('theft') context Truck
    select truck from Fuel where prior(1, litres) - litres > 20;";

/// The rule `low`, which matches when the fuel is below the truck's attribute `reserve`.
const LOW: &str = "@name('low') select truck from Fuel(litres < reserve);";
/// The rule `seen`, which matches every reading.
const SEEN: &str = "@name('seen') select truck from Fuel;";

/// Feeds a local stage, and collects its output. Its methods count time in seconds.
#[derive(Default)]
struct Harness {
    /// The stage, and a twin that gets the same input but is often restored from its checkpoint.
    stages: Vec<LocalStage>,
    /// How many input messages have been sent.
    messages: u64,
    /// The simulated time, in seconds since [`START_MS`].
    now: i64,
    /// The journal size that each batch carries.
    journal_bytes: Option<u64>,
    /// Each match, with the second in which it was sent.
    matches: Vec<(i64, Match)>,
    cancellations: Vec<Match>,
    transitions: Vec<Transition>,
    /// The second and the state of each step that the predictor was sent.
    steps: Vec<(i64, AttemptState)>,
    /// How many events have gone to the rules across entities.
    forwarded: usize,
    /// The last watermark that the stage has forwarded, in seconds.
    watermark_second: i64,
    /// The stage's latest report on late events.
    timeliness: Timeliness,
    /// The size limit of the stream `blobs` that each edit carries. It determines the rules' room.
    blobs_bytes: u64,
    /// The stage's latest report of the rules that have reached a limit.
    limits: LimitReport,
}

/// Opens the local stage of a single-partition installation from the checkpoint `saved`.
fn open_stage(saved: Vec<u8>) -> LocalStage {
    LocalStage::open(PartitionInfo { partitions: 1, ..Default::default() }, saved.into()).unwrap()
}

/// Converts epoch milliseconds to seconds since [`START_MS`].
fn second_of(time_ms: i64) -> i64 {
    (time_ms - START_MS).div_euclid(1_000)
}

fn reading(entity: &str, second: i64, shape: &Arc<Shape>) -> Reading {
    let time = Timestamp::from_millis(START_MS + 1_000 * second);
    let mut reading = Reading::new(time, shape.clone());
    reading.entity = entity.into();
    reading
}

/// A batch of readings, each given as its truck, its second and its litres.
fn batch<'a>(readings: impl IntoIterator<Item = (&'a str, i64, f64)>) -> EventBatch {
    let shape = Shape::new("Fuel", ["truck", "litres"]);
    let row =
        |(truck, at, litres)| (reading(truck, at, &shape), [truck.into(), Value::from(litres)]);
    batch_of(readings.into_iter().map(row))
}

/// A batch of the truck `T`'s readings, each given as its second, its sensor and its litres.
fn from_sensors<const N: usize>(readings: [(i64, &str, f64); N]) -> EventBatch {
    let shape = Shape::new("Fuel", ["truck", "mac", "litres"]);
    batch_of(readings.map(|(at, mac, litres)| {
        (reading("T", at, &shape), ["T".into(), mac.into(), litres.into()])
    }))
}

fn batch_of<const N: usize>(rows: impl IntoIterator<Item = (Reading, [Value; N])>) -> EventBatch {
    let mut table = TableWriter::default();
    rows.into_iter().for_each(|(reading, values)| table.push(&reading, &values));
    EventBatch { events: Some(table.finish()), ..EventBatch::default() }
}

impl Harness {
    /// Starts a partition that runs `rules`.
    fn open(rules: &[&str]) -> Self {
        let stages = [(); 2].map(|()| open_stage(Vec::new())).into();
        let mut test = Self { stages, ..Self::default() };
        test.send_batch(EventBatch::default());
        test.edit(rules);
        test
    }

    /// Gives the stages a batch or a change of the rules.
    fn handle(&mut self, kind: event_entry::Kind) {
        self.handle_entry(EventEntry { kind: Some(kind), ..EventEntry::default() });
    }

    /// Gives an entry to both stages, checks that their output is the same, and collects it.
    fn handle_entry(&mut self, entry: EventEntry) {
        self.messages += 1;
        let payload = EventLog { entries: vec![entry] }.encode_to_vec().into();
        let input = StageInput { sequence: self.messages, payload, ..StageInput::default() };
        if self.messages < 100 || self.messages.is_multiple_of(97) {
            self.stages[1] = open_stage(self.stages[1].save());
        }
        let [sent, again] = [0, 1].map(|index| {
            let mut outbox = Outbox::default();
            self.stages[index].handle(&input, &mut outbox).unwrap();
            Vec::from_iter(outbox.drain())
        });
        assert_eq!(sent, again, "a restored partition decides otherwise at {}", self.now);
        sent.into_iter().for_each(|(subject, payload)| self.receive(&subject, &payload));
    }

    /// Collects one message of the stage's output.
    fn receive(&mut self, subject: &str, payload: &[u8]) {
        assert!(!subject.starts_with("dead"), "{}", String::from_utf8_lossy(payload));
        if subject.starts_with(MATCHES.name) {
            for entry in MatchLog::decode(payload).unwrap().entries {
                match entry.kind {
                    Some(Kind::Match(row)) => self.matches.push((self.now, row)),
                    Some(Kind::Cancellation(row)) => self.cancellations.push(row),
                    Some(Kind::Transition(it)) => self.transitions.push(it),
                    _ => {}
                }
            }
        } else if subject.starts_with(PROGRESS.name) {
            let steps =
                ProgressLog::decode(payload).unwrap().entries.into_iter().flat_map(|it| it.steps);
            self.steps.extend(steps.map(|step| (second_of(step.time_ms), step.state())));
        } else if subject.starts_with(FORWARDED.name) {
            let entries = ForwardLog::decode(payload).unwrap().entries;
            let watermark = entries.iter().filter_map(|it| it.watermark).next_back();
            self.watermark_second =
                watermark.map_or(self.watermark_second, |it| second_of(it.time_ms));
            let groups = entries.into_iter().flat_map(|it| it.groups);
            self.forwarded += groups.filter_map(|it| it.events?.count_if_no_ids()).sum::<usize>();
        } else if subject.starts_with(APPLIED.name) {
            let mut report = Applied::decode(payload).unwrap();
            self.timeliness = report.timeliness.pop().unwrap_or_default();
            self.limits = report.limits.pop().unwrap_or_default();
        }
    }

    /// Sends a batch that arrives now.
    fn send_batch(&mut self, batch: EventBatch) {
        let (clock, arrival_ms) = (Clock::Live.into(), START_MS + 1_000 * self.now);
        let journal_bytes = self.journal_bytes;
        let batch = EventBatch { clock, arrival_ms, journal_bytes, ..batch };
        self.handle(event_entry::Kind::Batch(batch));
    }

    /// Sets the attribute `reserve` of the truck `T`, as a change of the catalog does.
    fn set_reserve(&mut self, litres: f64) {
        let mut attributes = portent_formats::Attributes::default();
        attributes.listed.insert("T".into(), [("reserve".into(), litres.into())].into());
        let attributes = Some((&attributes).into());
        self.handle_entry(EventEntry { attributes, ..Default::default() });
    }

    /// Deploys `rules` as the next version of the set "yard".
    fn edit(&mut self, rules: &[&str]) {
        self.edit_set("yard", rules);
    }

    /// Deploys `rules` as the next version of the set `name`.
    fn edit_set(&mut self, name: &str, rules: &[&str]) {
        let (number, blobs_bytes) = (self.messages, self.blobs_bytes);
        let name = name.to_owned();
        let source = SCHEMA.to_owned() + &rules.concat();
        let key_field = "truck".to_owned();
        let set = RuleSet { name, version: number, source, key_field, ..RuleSet::default() };
        let kind = Some(change::Kind::RuleSet(set));
        let change = Change { number, blobs_bytes, kind, ..Change::default() };
        self.handle(event_entry::Kind::Change(change));
    }

    /// Advances the time to `second` by sending empty batches: one an hour while more than two
    /// hours remain, and then one a second.
    fn wait_until(&mut self, second: i64) -> &mut Self {
        while self.now < second {
            self.now += if second - self.now > 2 * HOUR { HOUR } else { 1 };
            self.send_batch(EventBatch::default());
        }
        self
    }

    /// Jumps to `second`, and reports the skipped time as an outage of all input.
    fn lose_input_until(&mut self, second: i64) {
        let paused_ms = 1_000 * (second - std::mem::replace(&mut self.now, second));
        self.send_batch(EventBatch { paused_ms, ..EventBatch::default() });
    }

    /// Advances the time to `second`, and reports that only the MQTT broker is down meanwhile.
    fn lose_broker_until(&mut self, second: i64) -> &mut Self {
        while self.now < second {
            self.now += 1;
            self.send_batch(EventBatch {
                paused_ms: 1_000,
                broker_only_ms: 1_000,
                ..Default::default()
            });
        }
        self
    }

    /// Sends one batch of the truck `T`'s readings, each given as its second and its litres.
    fn send(&mut self, readings: impl IntoIterator<Item = (i64, f64)>) {
        self.send_all(readings.into_iter().map(|(second, litres)| ("T", second, litres)));
    }

    /// Sends one batch of readings, each given as its truck, its second and its litres.
    fn send_all<'a>(&mut self, readings: impl IntoIterator<Item = (&'a str, i64, f64)>) {
        self.send_batch(batch(readings));
    }

    /// Sends a reading of a full tank in each of these seconds, without delay.
    fn send_promptly(&mut self, seconds: impl IntoIterator<Item = i64>) {
        seconds.into_iter().for_each(|second| self.wait_until(second).send(full_tank([second])));
    }

    /// A rule's matches, each with the second in which it was sent.
    fn matches_of<'a>(&'a self, rule: &'a str) -> impl Iterator<Item = &'a (i64, Match)> {
        self.matches.iter().filter(move |(_, row)| row.rule == rule)
    }

    /// The event times, in seconds, of a rule's matches that have not been cancelled.
    fn uncancelled(&self, rule: &str) -> Vec<i64> {
        let stands = |row: &&Match| self.cancellations.iter().all(|it| it.id != row.id);
        let rows = self.matches_of(rule).map(|(_, row)| row).filter(stands);
        let mut times = Vec::from_iter(rows.map(|row| second_of(row.time_ms)));
        times.sort();
        times
    }

    /// For each of a rule's matches: its event time and the time when it was sent, in seconds.
    fn sent(&self, rule: &str) -> Vec<(i64, i64)> {
        self.matches_of(rule).map(|(sent, row)| (second_of(row.time_ms), *sent)).collect()
    }

    /// The rule and the second of each match that is marked as late.
    fn late(&self) -> Vec<(&str, i64)> {
        let late = self.matches.iter().filter(|(_, row)| row.late);
        late.map(|(_, row)| (&*row.rule, second_of(row.time_ms))).collect()
    }

    /// The second of each cancelled match.
    fn cancelled(&self) -> Vec<i64> {
        self.cancellations.iter().map(|row| second_of(row.time_ms)).collect()
    }

    /// Each entity that was reported for wrong or too old dates, with the cause and the number of
    /// events.
    fn mistimed(&self) -> Vec<(&str, UntimelyCause, u64)> {
        self.timeliness.untimely.iter().map(|it| (&*it.entity, it.cause(), it.events)).collect()
    }
}

/// A reading of 100 litres for each of these seconds.
fn full_tank(seconds: impl IntoIterator<Item = i64>) -> impl Iterator<Item = (i64, f64)> {
    seconds.into_iter().map(|second| (second, 100.0))
}
