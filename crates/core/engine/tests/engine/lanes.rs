//! Entities on clocks of their own, and time from which events may be missing.

use std::collections::HashMap;

use portent_engine::{Engine, Output};
use portent_event::{Period, Record, Timestamp};

use crate::support::{Seen, assert_same, compile, feed, options, read};
use crate::traffic::{self, RULES, is_local};

const DAY: i64 = 86_400_000;

#[test]
fn each_lane_gives_what_an_engine_of_its_own_would() {
    let local = RULES.iter().map(|rule| (rule, traffic::program(rule))).filter(|r| is_local(&r.1));
    let local = Vec::from_iter(local);
    assert!(local.len() >= 12, "only {} rules are local", local.len());
    for (rule, program) in local {
        let mut shared = Engine::new(&program, &options(false));
        let (mut lanes, mut got, mut expected) = (HashMap::new(), Vec::new(), Vec::new());
        for (position, record) in traffic::events(&program, 6, 1_500, 0).iter().enumerate() {
            let Some(event) = record.event else { continue };
            let next = lanes.len();
            let (lane, own) = (lanes.entry(format!("{:?}", event.values[0])))
                .or_insert_with(|| (next, Engine::new(&program, &options(false))));
            let time = record.time + Period::from_millis(*lane as i64 % 3 * DAY);
            let record = Record { time, ..record };
            own.handle(record, &mut |output| expected.push(Seen::from(output)));
            let sink = &mut |output: Output| got.push(Seen::from(output));
            shared.in_lane(*lane, time, |engine| engine.handle(record, sink));
            if position % 50 == 0 {
                let checkpoint = shared.checkpoint(&program);
                shared = Engine::restore(&program, &options(false), &checkpoint).unwrap();
            }
        }
        assert!(!expected.is_empty(), "{rule} never matched");
        assert_same(&got, &expected, rule);
    }
}

const SILENCES: &str = "
    create schema Opened(k string); create schema Closed(k string);
    select o.k from pattern [every o=Opened -> (timer:interval(10 sec) and not Closed(k = o.k))];
    select k from Opened#time(10 sec) group by k having count(*) = 0;
    select count(*) as opened from Opened#time_batch(10 sec) having count(*) > 0;";

/// The rule and the time of each match, after a door has opened at 1 s and `then` has happened.
fn matches(then: impl FnOnce(&mut Engine, &mut dyn FnMut(Output))) -> Vec<(usize, i64)> {
    let (program, mut seen) = (compile(SILENCES), Vec::new());
    let mut engine = Engine::new(&program, &options(false));
    feed(&mut engine, &read(&program, "type,time,k\nOpened,1000,a\n"));
    then(&mut engine, &mut |output| seen.push(Seen::from(output)));
    seen.extend(feed(&mut engine, &read(&program, "{\"time\":100000}")));
    seen.iter().map(|seen| (seen.rule, seen.time)).collect()
}

#[test]
fn an_outage_does_not_count_as_silence() {
    assert_eq!(matches(|_, _| ()), [(0, 11_000), (1, 11_000), (2, 11_000)]);
    let (length, end) = (Period::from_millis(30_000), Timestamp::from_millis(32_000));
    let crossed = matches(|engine, sink| engine.cross_outage(length, end, sink));
    assert_eq!(crossed, [(2, 11_000), (0, 41_000)]);
}

#[test]
fn a_history_with_gaps_has_no_silence() {
    assert_eq!(matches(|engine, _| engine.expect_gaps()), [(2, 11_000)]);
}
