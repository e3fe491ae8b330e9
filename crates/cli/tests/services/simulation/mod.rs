//! Deterministic simulation tests: the services must give the same results despite network delays
//! and crashes.
//!
//! `PORTENT_TEST_SEEDS=1000` tries more seeds, from `PORTENT_TEST_SEED` on.

mod cluster;
mod faulty_bus;
mod fleet;
mod network;
mod power;
mod script;
mod sorted;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;

use fastrand::Rng;
use portent_event::{Readings, Timestamp};
use portent_formats::{ReadOptions, ReadingReader};
use portent_proto::alarm::v1::Alarm;
use portent_proto::r#match::v1::Match;
use prost::Message as _;

use self::cluster::SentResults;
use self::network::Message;
use self::script::Scenario;
use self::sorted::{FinalResults, first_difference, local_rules};
use crate::conformance::{cases, compile, key_field};

/// With fewer conformance cases that have local rules, the test fails for checking too little.
const MIN_LOCAL_CASES: usize = 149;

/// The random seeds to try: `PORTENT_TEST_SEEDS` of them (or `default_count`), starting at
/// `PORTENT_TEST_SEED` (or 0).
fn seeds(default_count: u64) -> Range<u64> {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = setting("PORTENT_TEST_SEED", 0);
    first..first + setting("PORTENT_TEST_SEEDS", default_count)
}

#[test]
fn local_rules_converge_to_the_results_of_the_events_in_time_order() {
    let program = compile(&fleet::rules(), Some("truck"));
    let rules = local_rules(&program, "truck");
    let (mut matches, mut cancelled, mut alarms) = (0, 0, Vec::new());
    for seed in seeds(12) {
        let mut scenario = fleet::scenario(&mut Rng::with_seed(seed));
        scenario.end_after(fleet::END);
        let outcome = cluster::run(&scenario.script(), seed, true);
        let [expected, found] =
            [FinalResults::of_sorted(&program, &scenario), FinalResults::of_services(&outcome)]
                .map(|results| results.until(fleet::END, &rules));
        assert_eq!(expected.difference(&found), None, "seed {seed}");
        (matches, cancelled) =
            (matches + found.matches.len(), cancelled + outcome.cancellations.len());
        alarms.extend(found.alarms.into_iter().map(|alarm| alarm.rule));
    }
    println!("{matches} matches and {} alarms stand; {cancelled} were cancelled", alarms.len());
    assert!(cancelled > 0 && BTreeSet::from_iter(&alarms).len() >= 4, "the fleet is too tame");
}

/// The alarm updates, grouped by alarm. Ids, serial numbers and the ids of floods (bursts of
/// alarms) are blanked, since they depend on how the logs were split into messages.
fn alarm_updates(outcome: &SentResults) -> Vec<Alarm> {
    let mut by_id: BTreeMap<&str, Vec<Alarm>> = BTreeMap::new();
    for update in &outcome.alarms {
        let history = by_id.entry(&update.id).or_default();
        assert_eq!(update.revision as usize, history.len() + 1, "{update:?}");
        history.push(Alarm {
            id: String::new(),
            serial: 0,
            flood: String::new(),
            ..update.clone()
        });
    }
    let mut histories = Vec::from_iter(by_id.into_values());
    histories.sort_by_cached_key(|all| Vec::from_iter(all.iter().map(Alarm::encode_to_vec)));
    histories.concat()
}

fn without_ids(rows: &[Match]) -> Vec<Match> {
    let mut rows =
        Vec::from_iter(rows.iter().map(|row| Match { id: String::new(), ..row.clone() }));
    rows.sort_by_cached_key(Match::encode_to_vec);
    rows
}

#[test]
fn crashes_redeliveries_and_edits_give_the_results_of_a_run_without_faults() {
    let mut rules = BTreeSet::new();
    for seed in seeds(12) {
        let rng = &mut Rng::with_seed(seed);
        let mut scenario = fleet::scenario(rng);
        fleet::add_disturbances(&mut scenario, rng);
        let script = scenario.script();
        let [expected, found] = [false, true].map(|faults| cluster::run(&script, seed, faults));
        FinalResults::of_services(&found);
        let rows =
            |it: &SentResults| [without_ids(&it.matches), without_ids(&it.cancellations)].concat();
        let difference = first_difference(&rows(&expected), &rows(&found))
            .or_else(|| first_difference(&alarm_updates(&expected), &alarm_updates(&found)));
        assert_eq!(difference, None, "seed {seed}");
        rules.extend(expected.alarms.into_iter().map(|alarm| alarm.rule));
    }
    assert!(rules.len() >= 6, "only {rules:?} raised alarms");
}

/// Groups a conformance case's events into messages by time and entity, with send times compressed
/// to at most 30 s. Also returns the time of the last event.
fn messages_of(case: &Path, key_field: &str) -> (Vec<Message>, Timestamp) {
    let file = File::open(case.join("events.jsonl")).unwrap();
    let mut reader = ReadingReader::new(file, &ReadOptions::keyed_by(key_field));
    let (mut readings, mut by_instant) = (Readings::default(), BTreeMap::<_, Vec<_>>::new());
    let (mut end, mut number) = (Timestamp::default(), 0);
    while reader.read(&mut readings, &mut Vec::new()).unwrap() {
        for (reading, values) in readings.iter() {
            (end, number) = (end.max(reading.time), number + 1);
            let mut reading = reading.clone();
            reading.id = number.to_string().as_str().into();
            if reading.shape.is_some() {
                let instant = by_instant.entry((reading.time, reading.entity.clone()));
                instant.or_default().push((reading, values.to_vec()));
            }
        }
    }
    let start = by_instant.keys().next().map_or(end, |(time, _)| *time);
    let speed_up = (end - start).millis() / 30_000 + 1;
    let message = |((time, _), readings): ((Timestamp, _), _)| Message {
        after_ms: (time - start).millis() / speed_up,
        readings,
    };
    (by_instant.into_iter().map(message).collect(), end)
}

#[test]
fn local_conformance_cases_converge_to_the_results_of_the_events_in_time_order() {
    let (mut tried, mut failures) = (0, Vec::new());
    for case in cases() {
        let source = fs::read_to_string(case.join("rules.epl")).unwrap();
        let key_field = key_field(&compile(&source, None));
        let program = compile(&source, Some(&key_field));
        let rules = local_rules(&program, &key_field);
        if rules.is_empty() {
            continue;
        }
        tried += 1;
        let (sent, end) = messages_of(&case, &key_field);
        for seed in seeds(1).map(|seed| seed << 32 | source.len() as u64) {
            let longest_delay_ms = 20_000;
            let mut scenario = Scenario {
                arrivals: network::deliver(&sent, longest_delay_ms, &mut Rng::with_seed(seed)),
                edits: vec![(0, fleet::rule_set(1, source.clone(), &key_field))],
                key_field: key_field.clone(),
                longest_delay_ms,
                ..Scenario::default()
            };
            scenario.end_after(end);
            let outcome = cluster::run(&scenario.script(), seed, true);
            let [expected, found] =
                [FinalResults::of_sorted(&program, &scenario), FinalResults::of_services(&outcome)]
                    .map(|results| results.until(end, &rules));
            let describe = |what| format!("{}, seed {}: {what}", case.display(), seed >> 32);
            failures.extend(expected.difference(&found).map(describe));
        }
    }
    println!("{tried} cases have local rules");
    assert!(failures.is_empty(), "{} differ:\n{}", failures.len(), failures.join("\n"));
    assert!(tried >= MIN_LOCAL_CASES, "only {tried} cases have local rules");
}
