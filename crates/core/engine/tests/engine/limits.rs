//! Tests a rule's limits: too many keys or attempts cause evictions, and too much state or work
//! suspends the rule.

use std::collections::HashSet;

use portent_engine::{Engine, ExceededLimit, Output};
use portent_event::{Batch, Period, Record, Timestamp, Value};
use portent_plan::{Placement, Program};

use crate::support::{
    DAY, Kind, Seen, assert_same, compile, feed, feedback_faults, first_column, options, restored,
    rows, run, run_restoring, start, steps_for,
};
use crate::traffic::{self, RULES, all_rules, batch};

/// The rule's mean work steps per event, measured after `A` events have opened `attempts_a_second`
/// attempts each second for ten seconds.
fn steps_per_event(rule: &str, attempts_a_second: usize) -> f64 {
    let program = traffic::program(rule);
    let pair = |number: usize| {
        let time = (number * 1_000 / attempts_a_second) as i64;
        let opening = ("A", time, number, number as i64, (number % 97) as f64);
        [opening, ("B", time, usize::MAX, -1, -1.0)]
    };
    let traffic = |numbers: std::ops::Range<usize>| batch(&program, numbers.flat_map(pair));
    let (mut engine, open) = (Engine::new(&program, &options(true)), 10 * attempts_a_second);
    steps_for(&mut engine, &traffic(0..open));
    steps_for(&mut engine, &traffic(open..open + 100)) as f64 / 200.0
}

#[test]
fn work_per_event_does_not_grow_with_the_number_of_open_attempts() {
    for rule in [
        "select a.k from pattern [every a=A -> B(k = a.k) where timer:within(5 hours)]",
        "select a.k from pattern [every a=A -> (timer:interval(5 hours) and not B(k = a.k))]",
        "select a.k from pattern [every a=A -> B(n = a.n) -> C(k = a.k)]",
        "select a.k from pattern [every a=A -> C where timer:within(5 hours)]",
        "CONDITION A AS a -> B PARTITION BY k WITHIN 5 hours ACTION new Done(a.k)",
    ] {
        let (few, many) = (steps_per_event(rule, 10), steps_per_event(rule, 1_000));
        assert!(few >= 1.0 && many == few, "{rule}: {many} steps against {few}");
    }
}

#[test]
fn work_per_event_grows_logarithmically_with_attempts_that_have_a_range_condition() {
    for condition in ["v > a.v", "v between a.v and a.v + 1"] {
        let rule = format!("select a.k from pattern [every a=A -> B({condition})]");
        let (few, many) = (steps_per_event(&rule, 10), steps_per_event(&rule, 1_000));
        assert!(many < 3.0 * few, "{rule}: {many} steps against {few}");
    }
}

/// An `A` event for each of 100 keys, and then a `B` event for each.
fn a_then_b_for_each_key(program: &Program) -> Batch {
    let all_keys = |(ty, time)| (0..100).map(move |key| (ty, time, key, key as i64, 0.0));
    batch(program, [("A", 0), ("B", 1)].into_iter().flat_map(all_keys))
}

#[test]
fn at_the_attempt_limit_the_oldest_attempts_fail_and_count_as_evicted() {
    for rule in [
        "select a.n from pattern [every a=A -> B(k = a.k)]",
        "select a.n from pattern [every a=A -> B(n >= a.n, n <= a.n)]",
        "CONDITION A AS a -> B PARTITION BY k ACTION new Done(a.n)",
    ] {
        let program = traffic::program(&format!("@limit(attempts=10) {rule}"));
        let mut engine = Engine::new(&program, &options(true));
        let seen = feed(&mut engine, &a_then_b_for_each_key(&program));
        assert_eq!(first_column(seen.clone()), Vec::from_iter(90..100), "{rule}");

        let failed = seen.iter().filter(|s| matches!(s.kind, Kind::Outcome { fired: false, .. }));
        let reported = seen.iter().map(|seen| match seen.kind {
            Kind::Eviction(evicted) => evicted.attempts,
            _ => 0,
        });
        let counts = (engine.usage(0).evicted.attempts, reported.sum(), failed.count());
        assert_eq!(counts, (90, 90, 90), "{rule}");
    }
}

#[test]
fn at_the_key_limit_the_least_recently_used_keys_are_evicted() {
    for rule in [
        "context PerKey select count(*) as c from A#length(500)",
        "select count(*) as c, n from A group by n",
        "select count(*) as c, n + 0 as m from A group by n + 0",
        "select count(*) as c, k from A#groupwin(k, n)#length(500) group by k",
    ] {
        let program = traffic::program(&format!("@limit(keys=10) {rule}"));
        let keys = (1..=100).flat_map(|key| [key, 0]).chain([1]);
        let events = batch(&program, keys.map(|key| ("A", 0, key, key as i64, 0.0)));
        let (engine, seen) = start(&program, &events);
        assert_eq!(first_column(seen)[199..], [100, 1], "{rule}");
        assert_eq!(engine.usage(0).evicted.keys, 92, "{rule}");
    }
}

#[test]
fn a_key_is_evicted_once_its_idle_limit_has_passed() {
    let rule = "@limit(idle='10 sec') context PerKey select count(*) as c from A#length(5)";
    let program = traffic::program(rule);
    let events = [(0, 0), (1, 1), (9_999, 0), (10_001, 1), (19_998, 0), (29_998, 0)];
    let events = batch(&program, events.map(|(time, key)| ("A", time, key, 0, 0.0)));
    let (engine, seen) = start(&program, &events);
    assert_eq!((first_column(seen), engine.usage(0).evicted.keys), (vec![1, 1, 2, 1, 3, 1], 3));
}

/// Rules whose state or work grows with every `A` event, each with the limit that it exceeds.
const OVER_BUDGET_RULES: [(&str, ExceededLimit); 6] = [
    ("@limit(state_mib=1) select prev(1, k) as k, prev(1, v) as v from A#keepall", STATE),
    ("@limit(state_mib=1) select count(distinct v) as c, count(distinct n) as d from A", STATE),
    ("@limit(state_mib=1) select a.k from pattern [every a=A -> C]", STATE),
    ("@limit(steps=20) select a.k from pattern [every a=A -> A(n + a.n < 0)]", WORK),
    ("@limit(steps=20) select avedev(v) as d from A#keepall", WORK),
    ("@limit(steps=20) select 1 as x from pattern [(every (every (every A))) and C]", WORK),
];
/// The limit that `@limit(state_mib=1)` sets.
const STATE: ExceededLimit = ExceededLimit::State { mebibytes: 1 };
/// The limit that `@limit(steps=20)` sets.
const WORK: ExceededLimit = ExceededLimit::Work { steps_per_event: 20 };

/// An `A` event for each number, which sets its time, `n` and `v`. Three keys take turns.
fn stream_of_a(program: &Program, numbers: std::ops::Range<i64>) -> Batch {
    batch(program, numbers.map(|n| ("A", n, n as usize % 3, n, n as f64)))
}

fn suspensions(seen: &[Seen]) -> Vec<Seen> {
    seen.iter().filter(|seen| matches!(seen.kind, Kind::Suspension(_))).cloned().collect()
}

#[test]
fn a_rule_over_its_budget_is_suspended_and_the_others_go_on() {
    for (rule, exceeded) in OVER_BUDGET_RULES {
        let program = traffic::program(&format!("{rule}; select count(*) as c from A"));
        let (engine, seen) = start(&program, &stream_of_a(&program, 0..20_000));
        let [suspension] = &suspensions(&seen)[..] else { panic!("{rule} was not suspended once") };
        assert_eq!((suspension.rule, &suspension.kind), (0, &Kind::Suspension(exceeded)), "{rule}");
        assert_eq!(seen.iter().rfind(|seen| seen.rule == 0), Some(suspension), "{rule}");
        assert_eq!(seen.last().unwrap().values, [Value::Int(20_000)], "{rule}");
        assert!(engine.checkpoint(&program).len() < 2_000, "{rule} has kept its state");
    }
}

#[test]
fn a_rule_is_suspended_at_the_same_event_with_or_without_restores() {
    for (rule, _) in OVER_BUDGET_RULES {
        let program = traffic::program(rule);
        let expected = suspensions(&run(&program, &stream_of_a(&program, 0..20_000)));
        let (mut engine, mut got) = (Engine::new(&program, &options(false)), Vec::new());
        for first in (0..20_000).step_by(2_500) {
            got.extend(feed(&mut engine, &stream_of_a(&program, first..first + 2_500)));
            engine = restored(&engine, &program);
        }
        assert_eq!((suspensions(&got), expected.len()), (expected, 1), "{rule}");
    }
}

#[test]
fn a_resumed_rule_starts_afresh() {
    let program =
        traffic::program("@limit(steps=20) select count(*) as c, avedev(v) as d from A#keepall");
    let (mut engine, _) = start(&program, &stream_of_a(&program, 0..2_000));
    assert!(engine.usage(0).suspension.is_some());
    engine.resume();
    let seen = feed(&mut engine, &stream_of_a(&program, 2_000..2_002));
    assert_eq!((&seen[1].values[0], engine.usage(0).suspension), (&Value::Int(2), None));
}

#[test]
fn a_periodic_timer_over_a_huge_time_gap_suspends_its_rule_instead_of_hanging() {
    let program = traffic::program(
        "@limit(steps=20) select 1 as x from pattern [every timer:interval(1 msec)]",
    );
    let mut batch = Batch::default();
    [0, 10_000 * DAY].into_iter().for_each(|time| batch.push_tick(Timestamp::from_millis(time)));
    assert_eq!(run(&program, &batch).last().unwrap().kind, Kind::Suspension(WORK));
}

/// Compiles a rule with limits so low that ordinary traffic causes evictions.
fn tightly_capped(rule: &str) -> Program {
    let has_keys = matches!(traffic::program(rule).rules()[0].placement, Placement::PerKey(_));
    let idle = if has_keys { ", idle='1500 msec'" } else { "" };
    traffic::program(&format!("@limit(keys=4, attempts=2{idle}) {rule}"))
}

#[test]
fn evictions_are_the_same_after_a_restore_and_end_every_attempt_once() {
    let mut evicting = 0;
    for rule in all_rules() {
        let program = tightly_capped(rule);
        let events = traffic::events(&program, 6, 300, 0);
        let expected = run(&program, &events);
        assert_same(&run_restoring(&program, &events, |_| options(true)), &expected, rule);
        evicting += usize::from(expected.iter().any(|seen| matches!(seen.kind, Kind::Eviction(_))));

        let mut ended = HashSet::new();
        for seen in &expected {
            match &seen.kind {
                Kind::Advance { attempt, .. } => assert!(!ended.contains(attempt), "{rule}"),
                Kind::Outcome { attempt, .. } => assert!(ended.insert(attempt), "{rule}"),
                _ => {}
            }
        }
    }
    assert!(evicting >= 16, "only {evicting} rules reached a cap");
}

/// Runs each key on an entity clock that is `skew_ms` ahead of the previous key's, and returns the
/// output. So that runs can be compared, a match's time has its clock's skew subtracted, and the
/// time of any other output is set to 0.
fn on_skewed_clocks(program: &Program, skew_ms: i64) -> Vec<Seen> {
    let (mut engine, mut keys, mut all) =
        (Engine::new(program, &options(false)), Vec::new(), Vec::new());
    for record in traffic::events(program, 6, 1_000, 0).iter() {
        let Some(key) = record.event.map(|event| event.values[0].clone()) else { continue };
        let clock = keys.iter().position(|known| *known == key).unwrap_or(keys.len());
        keys.extend((clock == keys.len()).then_some(key));
        let skew_ms = clock as i64 * skew_ms;
        let time = record.time + Period::from_millis(skew_ms);
        let sink = &mut |output: Output| {
            let seen = Seen::from(output);
            let time = if seen.kind == Kind::Match { seen.time - skew_ms } else { 0 };
            all.push(Seen { time, ..seen });
        };
        engine.with_entity_clock(clock, time, |engine| {
            engine.handle(Record { time, ..record }, sink)
        });
    }
    all
}

#[test]
fn evictions_do_not_depend_on_how_far_apart_the_entity_clocks_are() {
    let mut evicting = 0;
    for rule in RULES {
        let program = tightly_capped(rule);
        if traffic::is_local(&program) {
            let expected = on_skewed_clocks(&program, 0);
            assert_same(&on_skewed_clocks(&program, DAY), &expected, rule);
            evicting += usize::from(expected.iter().any(|s| matches!(s.kind, Kind::Eviction(_))));
        }
    }
    assert!(evicting >= 12, "only {evicting} rules reached a cap");
}

#[test]
fn a_feedback_loop_that_multiplies_events_is_cut_off() {
    let program = traffic::program(&["insert into A select * from A"; 128].join(";"));
    let mut engine = Engine::new(&program, &options(false));
    let faults = feedback_faults(&mut engine, &stream_of_a(&program, 0..1));
    assert!(faults.len() == 1 && engine.usage(0).steps < 20_000, "{:?}", engine.usage(0));
}

#[test]
fn a_string_that_would_exceed_the_maximum_length_becomes_null() {
    for grown in ["k || k", "k.concat(k)", "k.replace('k', 'kk')"] {
        let rule = format!(
            "insert into A select {grown} as k from A(k is not null); select k.length() as n from A"
        );
        let program = traffic::program(&rule);
        let lengths = rows(run(&program, &stream_of_a(&program, 0..1)));
        let [.., longest, last] = &lengths[..] else { panic!("{grown}") };
        assert!(longest.values[0] > Value::Int(1 << 19) && last.values == [Value::Null], "{grown}");
    }
}

#[test]
fn a_long_chain_of_zero_length_timers_suspends_its_rule_before_the_stack_overflows() {
    let instants = |count| vec!["timer:interval(0 sec)"; count].join(" -> ");
    let both = |count| vec!["(timer:interval(0 sec) and not B)"; count].join(" -> ");
    for pattern in [
        instants(10_000),
        format!("A -> {}", instants(10_000)),
        format!("A -> ({}) until C", instants(50)),
        format!("A -> ({}) until C", both(50)),
    ] {
        let program = traffic::program(&format!("select 1 as x from pattern [{pattern}]"));
        let (engine, _) = start(&program, &stream_of_a(&program, 0..1));
        assert_eq!(engine.usage(0).suspension.unwrap().exceeded, ExceededLimit::Depth);
    }
}

#[test]
fn the_strings_that_aggregates_hold_count_as_state() {
    for aggregate in ["first(s)", "last(s)", "max(s)", "minby(n).s"] {
        for window in ["", "#time_batch(1 hour)", "#groupwin(n)#length(2)"] {
            let rule = format!("select {aggregate} as held from S{window} group by n");
            let program =
                compile(&format!("create schema S(n int, s string); @limit(state_mib=1) {rule};"));
            let (ty, mut batch) = (program.schemas().find("S").unwrap(), Batch::default());
            for n in 0..500 {
                let long = format!("{n}{}", "x".repeat(20_000));
                batch.push_event(Timestamp::from_millis(n), ty, [n.into(), long.as_str().into()]);
            }
            assert_eq!(suspensions(&run(&program, &batch)).len(), 1, "{rule}");
        }
    }
}
