//! Runs every conformance case (a folder of rules and events in `tests/conformance`) through
//! ingest, semantic and matcher, on an in-memory bus and the replay clock. The rows must equal
//! those of the engine alone, which the engine's own tests compare with Esper's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use portent_bus::Memory;
use portent_engine::{Engine, Output};
use portent_event::{Batch, Readings, Type, Value};
use portent_formats::{EventReader, ReadOptions, ReadingReader};
use portent_ingest::Ingest;
use portent_plan::{Placement, Program, Site};
use portent_proto::control::v1::{Change, RuleSet, change};
use portent_proto::r#match::v1::MatchLog;
use portent_proto::reading::v1::{ReadingEntry, ReadingLog, reading_entry};
use portent_runtime::streams::{MATCHES, READINGS};
use portent_runtime::{CLOCK, KEY_FIELD, Platform, PlatformOptions};
use prost::Message;
use tokio::time::timeout;

const PARTITIONS: u32 = 3;

/// The test fails with fewer cases than this, so that a missing folder is noticed.
const MIN_CASES: usize = 528;

/// Rows by time, rule, and whether they are retractions.
type Rows = BTreeMap<(i64, String, bool), Vec<Vec<Value>>>;

/// The folder of each conformance case.
pub(crate) fn cases() -> Vec<PathBuf> {
    let folders = |path: PathBuf| {
        let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        entries.filter(|path| path.is_dir())
    };
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/conformance");
    folders(root).flat_map(folders).collect()
}

pub(crate) fn compile(source: &str, key_field: Option<&str>) -> Program {
    let mut options = portent_epl::Options::default();
    options.key_field = key_field.map(String::from);
    portent_epl::compile(source, &options).program.unwrap()
}

/// Picks a key field that spreads a case's events over the partitions: a field that keys a rule's
/// state, or else any text field.
pub(crate) fn key_field(program: &Program) -> String {
    let keys = program.rules().iter().flat_map(|rule| match &rule.placement {
        Placement::PerKey(keys) => &keys[..],
        _ => &[],
    });
    let fields = program.schemas().iter().flat_map(|(_, schema)| &schema.fields);
    let texts = fields.filter(|field| field.ty == Type::Text).map(|field| &field.name);
    keys.chain(texts).next().map_or("id", String::as_str).to_owned()
}

/// The rows that the engine alone gives.
fn rows_from_engine(program: &Program, events: File) -> Rows {
    let mut reader = EventReader::new(events, program.schemas(), &Default::default());
    let (mut engine, mut rows) = (Engine::new(program, &Default::default()), Rows::new());
    let mut batch = Batch::default();
    while reader.read(&mut batch, &mut Vec::new()).unwrap() {
        engine.handle_batch(&batch, &mut |output| {
            let (Output::Match(row) | Output::Retraction(row)) = output else { return };
            let rule = program.rule_name(row.rule);
            let is_retraction = matches!(output, Output::Retraction(_));
            let key = (row.time.millis(), rule.to_owned(), is_retraction);
            rows.entry(key).or_default().push(row.values.to_vec());
        });
    }
    rows
}

/// The rows that ingest, semantic and matcher give together.
async fn rows_from_services(source: String, key_field: String, events: File) -> Rows {
    let mut options = PlatformOptions::default();
    options.partitions = Some(PARTITIONS);
    let platform =
        Platform::open(Arc::new(Memory::default()), &options, Default::default()).await.unwrap();
    platform.init_setting(CLOCK, None, "replay").await.unwrap();
    platform.init_setting(KEY_FIELD, None, &key_field).await.unwrap();
    tokio::spawn(portent_semantic::serve(platform.for_component("semantic")));
    tokio::spawn(portent_matcher::serve(platform.for_component("matcher")));
    let ingest =
        Ingest::start(&platform.for_component("ingest"), Default::default()).await.unwrap();

    let mut reader = ReadingReader::new(events, &ReadOptions::keyed_by(&key_field));
    let set = RuleSet { name: "case".into(), version: 1, source, key_field, ..RuleSet::default() };
    let change = Change { number: 1, kind: Some(change::Kind::RuleSet(set)), ..Change::default() };
    let entries = vec![ReadingEntry { kind: Some(reading_entry::Kind::Change(change)) }];
    for subject in (0..PARTITIONS).map(|partition| READINGS.subject(partition, "control")) {
        let payload = ReadingLog { entries: entries.clone() }.encode_to_vec().into();
        platform.append(&subject, 0, payload, Default::default()).await.unwrap();
    }
    let mut readings = Readings::default();
    while reader.read(&mut readings, &mut Vec::new()).unwrap() {
        ingest.submit(&readings).await.unwrap();
    }

    let (mut rows, mut log) = (Rows::new(), platform.read(&MATCHES.all(), Default::default()));
    while let Ok(entry) = timeout(Duration::from_secs(5), log.next()).await {
        for row in MatchLog::decode(entry.unwrap().payload).unwrap().into_matches() {
            let values = row.fields.iter().map(|field| field.get()).collect();
            rows.entry((row.time_ms, row.rule, row.retraction)).or_default().push(values);
        }
    }
    rows
}

#[test]
fn the_services_give_the_rows_of_the_engine_alone() {
    let (cases, mut sites, mut failures) = (cases(), BTreeSet::new(), Vec::new());
    assert!(cases.len() >= MIN_CASES, "only {} cases", cases.len());
    for case in cases {
        let source = fs::read_to_string(case.join("rules.epl")).unwrap();
        let events = || File::open(case.join("events.jsonl")).unwrap();
        let key_field = key_field(&compile(&source, None));
        let program = compile(&source, Some(&key_field));
        let groups = program.groups(Some(&key_field));
        sites.extend(groups.iter().map(|it| (it.site == Site::Entity, it.site == Site::Single)));

        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let mut both = [
            rows_from_engine(&program, events()),
            runtime.block_on(rows_from_services(source, key_field, events())),
        ];
        // Rows from different partitions come in no fixed order. So sort each rule's rows of one
        // time before comparing, unless the rule itself orders them.
        let is_ordered =
            |name: &str| program.rules().iter().any(|rule| rule.name == name && rule.is_ordered());
        both.iter_mut()
            .flatten()
            .filter(|((_, rule, _), _)| !is_ordered(rule))
            .for_each(|(_, rows)| rows.sort());
        let [expected, got] = &both;
        let mut instants = expected.keys().chain(got.keys());
        if let Some(instant) = instants.find(|it| expected.get(*it) != got.get(*it)) {
            let (got, expected) = (got.get(instant), expected.get(instant));
            failures.push(format!("{} {instant:?}: {got:?}, not {expected:?}", case.display()));
        }
    }
    assert!(failures.is_empty(), "{} cases differ:\n{}", failures.len(), failures.join("\n"));
    assert_eq!(sites.len(), 3, "some way of placing rules has gone untried");
}
