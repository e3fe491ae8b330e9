//! Tests entity clocks, and periods in which events may be missing: outages and gaps in a backlog.

use std::collections::HashMap;

use portent_engine::{Engine, Output};
use portent_event::{Period, Record, Timestamp};

use crate::support::{DAY, Seen, assert_same, compile, feed, options, read, restored, start};
use crate::traffic::{self, all_rules, is_local};

#[test]
fn entity_clocks_give_the_same_output_as_a_separate_engine_for_each_entity() {
    let local = all_rules().map(|rule| (rule, traffic::program(rule))).filter(|r| is_local(&r.1));
    let local = Vec::from_iter(local);
    assert!(local.len() >= 12, "only {} rules are local", local.len());
    for (rule, program) in local {
        let mut shared = Engine::new(&program, &options(false));
        let (mut clocks, mut got, mut expected) = (HashMap::new(), Vec::new(), Vec::new());
        for (position, record) in traffic::events(&program, 6, 1_500, 0).iter().enumerate() {
            let Some(event) = record.event else { continue };
            let next = clocks.len();
            let (clock, own) = (clocks.entry(format!("{:?}", event.values[0])))
                .or_insert_with(|| (next, Engine::new(&program, &options(false))));
            let time = record.time + Period::from_millis(*clock as i64 % 3 * DAY);
            let record = Record { time, ..record };
            own.handle(record, &mut |output| expected.push(Seen::from(output)));
            let sink = &mut |output: Output| got.push(Seen::from(output));
            shared.with_entity_clock(*clock, time, |engine| engine.handle(record, sink));
            if position % 50 == 0 {
                shared = restored(&shared, &program);
            }
        }
        assert!(!expected.is_empty(), "{rule} never matched");
        assert_same(&got, &expected, rule);
    }
}

#[test]
fn rewinding_an_entity_to_a_snapshot_changes_no_entitys_output() {
    let local = all_rules().map(|rule| (rule, traffic::program(rule))).filter(|r| is_local(&r.1));
    for (rule, program) in local {
        let batch = traffic::events(&program, 6, 600, 0);
        let records = Vec::from_iter(batch.iter().filter(|record| record.event.is_some()));
        let key_of = |record: &Record| [record.event.unwrap().values[0].clone()];
        let clock_of = |record: &Record| records.iter().position(|it| key_of(it) == key_of(record));
        let run = |engine: &mut Engine, position: usize| {
            let (record, mut seen) = (records[position], Vec::new());
            engine.with_entity_clock(clock_of(&record).unwrap(), record.time, |engine| {
                let sink = &mut |output: Output| seen.push(Seen::from(output));
                assert!(engine.advance_entity_clock(record.time, sink));
                engine.set_event_ordinal(position as u32 + 1);
                engine.handle(record, sink);
            });
            seen
        };
        let [mut plain, mut rewound] = [(); 2].map(|()| Engine::new(&program, &options(true)));
        rewound.index_entities(&program, |_| Some(0));
        let expected = Vec::from_iter((0..records.len()).map(|position| run(&mut plain, position)));
        for (position, record) in records.iter().enumerate() {
            assert_same(&run(&mut rewound, position), &expected[position], rule);
            let (clock, key) = (clock_of(record).unwrap(), key_of(record));
            let saved = rewound.save_entity(&key);
            let later = (position + 1..records.len()).filter(|it| key_of(&records[*it]) == key);
            later.take(3).for_each(|next| _ = run(&mut rewound, next));
            rewound.load_entity((clock, &key), record.time, &saved, None).unwrap();
        }
    }
}

#[test]
fn output_every_skips_the_empty_intervals_of_a_long_gap_between_events() {
    let program = compile(
        "create schema T(c double);
         select avg(c) as c from T#time(5 min) having avg(c) > 30 output last every 10 sec;",
    );
    let later = 9_000 * DAY + 4_000;
    let events = format!("time,c\n3000,20\n{later},45\n{},45\n", later + 9_000);
    let (engine, seen) = start(&program, &read(&program, &events));
    assert_eq!(Vec::from_iter(seen.iter().map(|it| it.time)), [later + 9_000]);
    assert!(engine.usage(0).steps < 1_000, "{:?}", engine.usage(0));
}

const DOORS: &str = "create schema Opened(k string); create schema Closed(k string);";

/// Rules that match when no event follows the `Opened` at 1 s. The first four use a pattern's
/// timer, and the others a window.
const ABSENCE_RULES: [&str; 8] = [
    "select o.k from pattern [every o=Opened -> (timer:interval(10 sec) and not Closed(k = o.k))]",
    "@limit(idle='12 sec') select o.k from pattern
     [every o=Opened -> (timer:interval(10 sec) and not Closed(k = o.k))]",
    "select o.k from pattern [every o=Opened -> (c=Closed(k = o.k) or timer:interval(10 sec))]
     where c.k is null",
    "select o.k from pattern [every o=Opened -> (Closed(k = o.k) until timer:interval(10 sec))]",
    "select k from Opened#time(10 sec) group by k having count(*) = 0",
    "insert into Counts select count(*) as n from Opened#time(10 sec); select n from Counts(n = 0)",
    "select rstream k from Opened#unique(k)#time(10 sec)",
    "select count(*) as n from Opened#time_batch(5 sec) having count(*) = 0",
];

/// Sends an `Opened` event at 1 s, calls `then`, and advances time to 100 s. Returns the times of
/// the rule's matches, in milliseconds.
fn match_times(rule: &str, then: impl FnOnce(&mut Engine, &mut dyn FnMut(Output))) -> Vec<i64> {
    let (program, mut seen) = (compile(&format!("{DOORS}{rule};")), Vec::new());
    let (mut engine, _) = start(&program, &read(&program, "type,time,k\nOpened,1000,a\n"));
    then(&mut engine, &mut |output| seen.push(Seen::from(output)));
    seen.extend(feed(&mut engine, &read(&program, "{\"time\":100000}")));
    let last_rule = program.rules().len() - 1;
    seen.iter().filter(|seen| seen.rule == last_rule).map(|seen| seen.time).collect()
}

/// Takes the engine through an outage of 30 s that ends at 32 s.
fn cross_30_second_outage(engine: &mut Engine, sink: &mut dyn FnMut(Output)) {
    engine.cross_outage(Period::from_millis(30_000), Timestamp::from_millis(32_000), sink);
}

#[test]
fn neither_an_outage_nor_a_gap_in_a_backlog_counts_as_an_absence_of_events() {
    for (number, rule) in ABSENCE_RULES.into_iter().enumerate() {
        assert_eq!(match_times(rule, |_, _| ()), [11_000], "{rule}");
        let put_off = Vec::from_iter((number < 4).then_some(41_000));
        assert_eq!(match_times(rule, cross_30_second_outage), put_off, "{rule}");
        assert_eq!(match_times(rule, |engine, _| engine.expect_gaps()), [0; 0], "{rule}");
    }
}

#[test]
fn a_non_empty_time_batch_is_still_released_during_an_outage() {
    let rule = "select count(*) as n from Opened#time_batch(10 sec)";
    assert_eq!(match_times(rule, cross_30_second_outage), [11_000]);
}
