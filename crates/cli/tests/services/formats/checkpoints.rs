//! Restores a recorded checkpoint from the middle of each conformance case (a folder of rules and
//! events in `tests/conformance`), and checks the rows that the rest of the case gives.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use portent_engine::{Engine, Output};
use portent_event::{Batch, Readings, Value};
use portent_formats::{EventReader, ReadOptions, ReadingReader};
use portent_matcher::STAGES;
use portent_plan::{Program, Site};
use portent_proto::TableWriter;
use portent_proto::control::v1::{Change, RuleSet, change};
use portent_proto::event::v1::{Clock, EventBatch, EventEntry, EventLog, Stamp, event_entry};
use portent_proto::r#match::v1::{MatchLog, match_entry};
use portent_runtime::streams::{FORWARDED, MATCHES};
use portent_runtime::{Outbox, PartitionInfo, Stage, StageInput};
use prost::Message;

use super::versions;
use crate::conformance::{cases, compile, key_field};

const ARCHIVE_FILE: &str = "checkpoints.pb.gz";

/// How far to advance the live clock past the last event, so that it fires every timer that was due
/// by that event.
const LAST_WAIT_MS: i64 = 60_000;

/// The recorded checkpoints of all the cases, for one format version.
#[derive(Message)]
struct Archive {
    /// Each case's snapshot, keyed by its path under `tests/conformance`.
    #[prost(btree_map = "string, message", tag = 1)]
    cases: BTreeMap<String, Snapshot>,
}

/// The state that was saved after a case had run up to `time_ms`.
#[derive(Clone, PartialEq, Message)]
struct Snapshot {
    #[prost(sint64, tag = 1)]
    time_ms: i64,
    #[prost(string, tag = 2)]
    key_field: String,
    /// The rules that had done any work steps. A rule that is reset on restore loses its step
    /// count, which is how the test detects a reset.
    #[prost(string, repeated, tag = 3)]
    busy_rules: Vec<String>,
    /// The state of the engine when it runs alone.
    #[prost(message, required, tag = 4)]
    engine: SavedState,
    /// The matcher's state on the replay clock.
    #[prost(message, required, tag = 5)]
    replay: SavedState,
    /// The matcher's state on the live clock. Recorded only if the case has local rules, and they
    /// give the same rows on the live clock as from a file.
    #[prost(message, optional, tag = 6)]
    live: Option<SavedState>,
}

/// One saved state, and how many result rows had been output by then.
#[derive(Clone, PartialEq, Message)]
struct SavedState {
    /// The engine's checkpoint, or the state of each matcher stage.
    #[prost(bytes = "bytes", repeated, tag = 1)]
    states: Vec<Bytes>,
    #[prost(uint64, tag = 2)]
    rows_given: u64,
}

/// A result: its time, its rule, whether it is a retraction, and its values.
type Row = (i64, String, bool, Vec<Value>);

/// A conformance case: its rules, and its events for the engine and for the matcher.
struct Case {
    set: RuleSet,
    program: Program,
    events: Vec<Batch>,
    /// The events as the matcher gets them, grouped by time in milliseconds. Each group comes with
    /// the sequence number of its last event.
    instants: BTreeMap<i64, (Readings, u64)>,
}

/// A range of times in milliseconds: after the first, up to and including the second.
type RangeMs = (i64, i64);
const ALL_TIME: RangeMs = (i64::MIN, i64::MAX);

fn sorted(rows: impl IntoIterator<Item = Row>) -> Vec<Row> {
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows
}

impl Case {
    /// Reads the case in `folder`. Without `given_key`, picks a key field for it.
    fn read(folder: &Path, given_key: Option<&str>) -> Self {
        let source = fs::read_to_string(folder.join("rules.epl")).unwrap();
        let key_field = given_key.map_or_else(|| key_field(&compile(&source, None)), String::from);
        let program = compile(&source, Some(&key_field));
        let file = || File::open(folder.join("events.jsonl")).unwrap();

        let (mut events, mut batch) = (Vec::new(), Batch::default());
        let mut reader = EventReader::new(file(), program.schemas(), &Default::default());
        while reader.read(&mut batch, &mut Vec::new()).unwrap() {
            events.push(std::mem::take(&mut batch));
        }
        let (mut instants, mut readings) = (BTreeMap::new(), Readings::default());
        let mut reader = ReadingReader::new(file(), &ReadOptions::keyed_by(&key_field));
        let mut number = 0;
        while reader.read(&mut readings, &mut Vec::new()).unwrap() {
            for (reading, values) in readings.iter() {
                let (all, last): &mut (Readings, u64) =
                    instants.entry(reading.time.millis()).or_default();
                let mut reading = reading.clone();
                number += 1;
                (reading.number, *last) = (number, number);
                if reading.shape.is_some() {
                    all.push(reading, values.iter().cloned());
                }
            }
        }
        let set =
            RuleSet { name: "case".into(), version: 1, source, key_field, ..RuleSet::default() };
        Self { set, program, events, instants }
    }

    fn new_engine(&self) -> Engine {
        Engine::new(&self.program, &Default::default())
    }

    fn run_engine(&self, engine: &mut Engine, (after_ms, until_ms): RangeMs) -> Vec<Row> {
        let (mut rows, records) = (Vec::new(), self.events.iter().flat_map(Batch::iter));
        for record in records.filter(|it| (after_ms + 1..=until_ms).contains(&it.time.millis())) {
            engine.handle(record, &mut |output| {
                let (Output::Match(row) | Output::Retraction(row)) = output else { return };
                let rule = self.program.rule_name(row.rule).to_owned();
                let is_retraction = matches!(output, Output::Retraction(_));
                rows.push((row.time.millis(), rule, is_retraction, row.values.to_vec()));
            });
        }
        sorted(rows)
    }

    /// Runs the matcher over a range of times, from the `saved` states if there are any. Returns
    /// the rows, and the stages' states afterwards. On the live clock, only the first stage, that
    /// of the local rules, is run.
    fn run_matcher(&self, clock: Clock, saved: &[Bytes], range: RangeMs) -> (Vec<Row>, Vec<Bytes>) {
        let mut matcher = Matcher::open(if clock == Clock::Live { 1 } else { 2 }, saved);
        let batch = |events: &Readings, time_ms: i64, number| {
            let mut table = TableWriter::default();
            events.iter().for_each(|(event, values)| table.push(event, values));
            event_entry::Kind::Batch(EventBatch {
                events: Some(table.finish()),
                clock: clock.into(),
                arrival_ms: time_ms + 1,
                watermark: (clock == Clock::Replay).then_some(Stamp { time_ms, number }),
                ..EventBatch::default()
            })
        };
        let mut times = self.instants.keys().copied();
        let (first_ms, last_ms) = (times.clone().next().unwrap(), times.next_back().unwrap());
        if saved.is_empty() {
            let kind = Some(change::Kind::RuleSet(self.set.clone()));
            let change = Change { number: 1, kind, ..Change::default() };
            matcher.handle_event_entry(event_entry::Kind::Change(change));
            matcher.handle_event_entry(batch(&Readings::default(), first_ms, 0));
        }
        for (time_ms, (events, number)) in self.instants.range(range.0 + 1..=range.1) {
            matcher.handle_event_entry(batch(events, *time_ms, *number));
        }
        if clock == Clock::Live && range.1 == ALL_TIME.1 {
            matcher.handle_event_entry(batch(&Readings::default(), last_ms + LAST_WAIT_MS, 0));
        }
        let states = matcher.stages.iter().map(|stage| stage.save().into()).collect();
        (sorted(matcher.rows.into_values().filter(|row| row.0 <= last_ms)), states)
    }

    /// Keeps only the rows of local rules.
    fn only_local(&self, rows: &[Row]) -> Vec<Row> {
        let groups = self.program.groups(Some(&self.set.key_field));
        let local = groups.iter().filter(|group| group.site == Site::Entity);
        let names = local.flat_map(|it| &it.rules).map(|(rule, _)| self.program.rule_name(*rule));
        rows.iter().filter(|row| names.clone().any(|name| name == row.1)).cloned().collect()
    }

    /// The names of the rules that have done any work steps in this engine.
    fn busy_rules(&self, engine: &Engine) -> Vec<String> {
        let rules = self.program.rules().iter().enumerate();
        let busy = rules.filter(|(number, _)| engine.usage(*number).steps > 0);
        busy.map(|(_, rule)| rule.name.clone()).collect()
    }

    /// Records a checkpoint near the middle of the case, preferably where losing the state would
    /// change the later rows.
    fn snapshot(&self) -> Snapshot {
        let all = self.run_engine(&mut self.new_engine(), ALL_TIME);
        let mut times = Vec::from_iter(self.instants.keys().copied().enumerate());
        times.sort_by_key(|(at, _)| at.abs_diff((self.instants.len() - 1) / 2));
        let needs_state = |time_ms: i64| {
            let afresh = self.run_engine(&mut self.new_engine(), (time_ms, ALL_TIME.1));
            !afresh.iter().eq(all.iter().filter(|row| row.0 > time_ms))
        };
        let time_ms = times.iter().find(|it| needs_state(it.1)).unwrap_or(&times[0]).1;

        let (mut engine, before) = (self.new_engine(), (ALL_TIME.0, time_ms));
        let saved =
            |(rows, states): (Vec<Row>, _)| SavedState { states, rows_given: rows.len() as u64 };
        let rows = self.run_engine(&mut engine, before);
        let local = self.only_local(&all);
        let is_live = !local.is_empty() && self.run_matcher(Clock::Live, &[], ALL_TIME).0 == local;
        Snapshot {
            time_ms,
            key_field: self.set.key_field.clone(),
            busy_rules: self.busy_rules(&engine),
            engine: saved((rows, vec![engine.checkpoint(&self.program).into()])),
            replay: saved(self.run_matcher(Clock::Replay, &[], before)),
            live: is_live.then(|| saved(self.run_matcher(Clock::Live, &[], before))),
        }
    }

    /// Restores a recorded checkpoint, runs the rest of the case, and describes each difference.
    fn differences_after(&self, snapshot: &Snapshot) -> Vec<String> {
        let all = self.run_engine(&mut self.new_engine(), ALL_TIME);
        let (after, mut faults) = ((snapshot.time_ms, ALL_TIME.1), Vec::new());
        let mut engine =
            Engine::restore(&self.program, &Default::default(), &snapshot.engine.states[0], None)
                .unwrap();
        let busy = self.busy_rules(&engine);
        let reset = snapshot.busy_rules.iter().filter(|rule| !busy.contains(rule));
        faults.extend(reset.map(|rule| format!("`{rule}` was reset")));

        let mut check = |way: &str, saved: &SavedState, got: Vec<Row>, all: &[Row]| {
            // `got`, the rows output after the restore, may include some that are dated up to the
            // checkpoint: on the live clock, timers that were due just before it fire only later.
            let (earlier, later) =
                got.split_at(got.partition_point(|row| row.0 <= snapshot.time_ms));
            let (past, rest) = all.split_at(all.partition_point(|row| row.0 <= snapshot.time_ms));
            let is_whole = saved.rows_given as usize + earlier.len() == past.len()
                && earlier.iter().all(|row| past.contains(row));
            if !is_whole || later != rest {
                faults.push(format!("{way} gave {got:?}, not {rest:?}"));
            }
        };
        check("the engine", &snapshot.engine, self.run_engine(&mut engine, after), &all);
        let resume = |clock, saved: &SavedState| self.run_matcher(clock, &saved.states, after).0;
        check("the replay clock", &snapshot.replay, resume(Clock::Replay, &snapshot.replay), &all);
        if let Some(live) = &snapshot.live {
            check("the live clock", live, resume(Clock::Live, live), &self.only_local(&all));
        }
        faults
    }
}

/// The matcher's stages for an installation with one partition.
struct Matcher {
    stages: Vec<Box<dyn Stage>>,
    /// The stream sequence number of the last input.
    sequence: u64,
    /// The rows that have not been cancelled, by id.
    rows: BTreeMap<String, Row>,
}

impl Matcher {
    /// Opens the first `stages` stages, from the `saved` states if there are any.
    fn open(stages: usize, saved: &[Bytes]) -> Self {
        let open = |at: usize| {
            let place = PartitionInfo { partitions: 1, ..PartitionInfo::default() };
            (STAGES[at].open)(place, saved.get(at).cloned().unwrap_or_default()).unwrap()
        };
        // Match ids derive from sequence numbers, so start above any used before the checkpoint.
        let sequence = if saved.is_empty() { 0 } else { u32::MAX.into() };
        Self { stages: (0..stages).map(open).collect(), sequence, rows: BTreeMap::new() }
    }

    fn handle_event_entry(&mut self, kind: event_entry::Kind) {
        let log = EventLog { entries: vec![EventEntry { kind: Some(kind), ..Default::default() }] };
        self.handle(0, log.encode_to_vec().into());
    }

    /// Passes a message to the stage with this index, records its rows, and passes what it forwards
    /// to the second stage.
    fn handle(&mut self, stage: usize, payload: Bytes) {
        let (Some(stage), mut outbox) = (self.stages.get_mut(stage), Outbox::default()) else {
            return;
        };
        self.sequence += 1;
        let input = StageInput { sequence: self.sequence, payload, ..StageInput::default() };
        stage.handle(&input, &mut outbox).unwrap();
        for (subject, payload) in outbox.drain() {
            if subject.starts_with(FORWARDED.name) {
                self.handle(1, payload);
            } else if subject.starts_with(MATCHES.name) {
                let entries = MatchLog::decode(payload).unwrap().entries;
                entries.into_iter().filter_map(|it| it.kind).for_each(|kind| self.record_row(kind));
            }
        }
    }

    fn record_row(&mut self, kind: match_entry::Kind) {
        match kind {
            match_entry::Kind::Match(row) => {
                let values = row.fields.iter().map(|field| field.get()).collect();
                let known =
                    self.rows.insert(row.id, (row.time_ms, row.rule, row.retraction, values));
                assert_eq!(known, None, "an id is repeated");
            }
            match_entry::Kind::Cancellation(row) => {
                assert!(self.rows.remove(&row.id).is_some(), "{row:?} was not given since the cut");
            }
            _ => {}
        }
    }
}

/// Asserts that every checkpoint recorded in a format version's folder resumes correctly.
fn assert_all_resume(version: &Path) {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(version.join(ARCHIVE_FILE)).unwrap())
        .read_to_end(&mut bytes)
        .unwrap();
    let (archive, mut faults) = (Archive::decode(&*bytes).unwrap(), Vec::new());
    for (name, snapshot) in &archive.cases {
        let case =
            Case::read(&version.join("../../conformance").join(name), Some(&snapshot.key_field));
        let differences = case.differences_after(snapshot);
        faults.extend(differences.iter().map(|fault| format!("{name}: {fault}")));
    }
    assert!(faults.is_empty(), "{} faults in {version:?}:\n{}", faults.len(), faults.join("\n"));
    let snapshots = || archive.cases.values();
    let busy = snapshots().filter(|snapshot| !snapshot.busy_rules.is_empty()).count();
    let live = snapshots().filter(|snapshot| snapshot.live.is_some()).count();
    println!("{} cases, {busy} with busy rules and {live} on the live clock", snapshots().len());
    assert!(busy > 500 && live > 50, "only {busy} cases have busy rules, and {live} are live");
}

#[test]
fn every_conformance_case_resumes_from_its_recorded_checkpoint() {
    versions().iter().for_each(|version| assert_all_resume(version));
}

/// Records the checkpoints for the format version whose folder `PORTENT_TEST_FORMAT` names.
#[test]
#[ignore = "tests/formats/record runs it"]
fn record() {
    let version = std::path::PathBuf::from(std::env::var_os("PORTENT_TEST_FORMAT").unwrap());
    let snapshot = |folder: std::path::PathBuf| {
        let name = folder.strip_prefix(folder.ancestors().nth(2).unwrap()).unwrap();
        (name.display().to_string(), Case::read(&folder, None).snapshot())
    };
    let archive = Archive { cases: cases().into_iter().map(snapshot).collect() };
    let file = File::create_new(version.join(ARCHIVE_FILE)).unwrap();
    let mut file = GzEncoder::new(file, Compression::best());
    file.write_all(&archive.encode_to_vec()).unwrap();
    file.finish().unwrap();
    assert_all_resume(&version);
}
