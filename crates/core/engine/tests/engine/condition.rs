//! Tests how the attempts of `CONDITION` rules advance and end, and tests the `dist` function.

use std::collections::HashMap;

use fastrand::Rng;
use portent_event::{Batch, Timestamp, Value};

use crate::support::{Kind, Seen, compile, read, rows, run};

const SCHEMAS: &str = "
    create schema A(k string, v int);
    create schema B(k string, v int);
    create schema C(k string, v int);";

/// All output for some events, which are written `type,time,key,value` with spaces between them.
fn outputs(rules: &str, events: &str) -> Vec<Seen> {
    let program = compile(&format!("{SCHEMAS}\n{rules};"));
    run(&program, &read(&program, &format!("type,time,k,v\n{}\n", events.replace(' ', "\n"))))
}

/// Describes each advance and outcome of the rule's attempts, as in `2: #1 at 001`: the time, the
/// attempt's number, and the bits of the steps taken.
fn progress(rule: &str, events: &str) -> String {
    let mut numbers = HashMap::new();
    let mut name = |attempt: String| {
        let next = numbers.len() + 1;
        format!("#{}", numbers.entry(attempt).or_insert(next))
    };
    let lines =
        outputs(rule, events).into_iter().filter_map(|Seen { kind, time, .. }| match kind {
            Kind::Advance { attempt, taken, .. } => {
                Some(format!("{time}: {} at {taken:03b}", name(attempt)))
            }
            Kind::Outcome { attempt, fired: true, .. } => {
                Some(format!("{time}: {} fired", name(attempt)))
            }
            Kind::Outcome { attempt, .. } => Some(format!("{time}: {} failed", name(attempt))),
            _ => None,
        });
    lines.collect::<Vec<_>>().join(", ")
}

#[test]
fn a_sequence_ignores_events_that_come_too_early_or_repeat_a_step() {
    assert_eq!(
        progress(
            "CONDITION A -> B -> C WITHIN 1 min ACTION new Done()",
            "B,1,x,0 A,2,x,0 C,3,x,0 A,4,x,0 B,5,x,0 B,6,x,0 C,7,x,0 C,8,x,0"
        ),
        "2: #1 at 001, 5: #1 at 011, 7: #1 fired"
    );
}

#[test]
fn any_step_of_an_and_can_open_an_attempt() {
    assert_eq!(
        progress(
            "CONDITION A AND B AND C WITHIN 1 min ACTION new Done()",
            "C,1,x,0 C,2,x,0 A,3,x,0 B,4,x,0 B,5,x,0"
        ),
        "1: #1 at 100, 3: #1 at 101, 4: #1 fired, 5: #2 at 010"
    );
}

#[test]
fn an_event_at_the_deadline_is_too_late_and_may_open_the_next_attempt() {
    assert_eq!(
        progress("CONDITION A AND B WITHIN 10 msec ACTION new Done()", "A,0,x,0 B,10,x,0 A,19,x,0"),
        "0: #1 at 001, 10: #1 failed, 10: #2 at 010, 19: #2 fired"
    );
}

#[test]
fn without_a_time_limit_a_repeat_of_the_opening_step_replaces_the_attempt() {
    assert_eq!(
        progress(
            "CONDITION A AND B AND C ACTION new Done()",
            "B,1,x,0 A,2,x,0 A,3,x,0 B,4,x,0 C,5,x,0 A,6,x,0"
        ),
        "1: #1 at 010, 2: #1 at 011, 4: #1 failed, 4: #2 at 010, 5: #2 at 110, 6: #2 fired"
    );
}

#[test]
fn an_event_takes_only_one_step_and_opens_no_attempt_if_it_completes_one() {
    assert_eq!(
        progress("CONDITION A -> A WITHIN 1 min ACTION new Done()", "A,1,x,0 A,2,x,0 A,3,x,0"),
        "1: #1 at 001, 2: #1 fired, 3: #2 at 001"
    );
}

#[test]
fn each_key_has_its_own_attempt_and_all_share_the_clock() {
    assert_eq!(
        progress(
            "CONDITION A -> B PARTITION BY k WITHIN 10 msec ACTION new Done()",
            "A,0,x,0 A,1,y,0 B,2,y,0 B,50,z,0"
        ),
        "0: #1 at 001, 1: #2 at 001, 2: #2 fired, 10: #1 failed"
    );
}

#[test]
fn a_condition_that_relates_two_steps_holds_whichever_arrives_first() {
    let rule = "CONDITION A AS a AND B(v = a.v) WITHIN 1 min ACTION new Done(a.v)";
    assert_eq!(progress(rule, "A,1,x,7 B,2,x,8 B,3,x,7"), "1: #1 at 001, 3: #1 fired");
    assert_eq!(progress(rule, "B,1,x,7 A,2,x,8 A,3,x,7"), "1: #1 at 010, 3: #1 fired");
}

#[test]
fn an_attempts_advance_reports_its_deadline_and_the_columns_known_so_far() {
    let rule = "CONDITION A AS a -> B AS b WITHIN 1 sec ACTION new Done(a.v AS x, b.v AS y)";
    let seen = outputs(rule, "A,5,x,7 B,6,x,8");
    assert!(matches!(seen[0].kind, Kind::Advance { taken: 1, deadline: Some(1005), .. }));
    assert_eq!(seen[0].values, [Value::Int(7), Value::Null]);
    assert_eq!(rows(seen)[0].values, [Value::Int(7), Value::Int(8)]);
}

#[test]
fn the_derived_event_feeds_other_rules() {
    let rules = "CONDITION A AS a -> B PARTITION BY k WITHIN 1 min ACTION new Done(a.k);
                 select k, count(*) as times from Done";
    let seen = rows(outputs(rules, "A,1,x,0 A,2,y,0 B,3,y,0 B,4,x,0"));
    let fed: Vec<_> = seen.iter().filter(|row| row.rule == 1).map(|row| &row.values[..]).collect();
    assert_eq!(fed, [["y".into(), Value::Int(1)], ["x".into(), Value::Int(2)]]);
}

/// A simple reference implementation of a `CONDITION` rule with steps 0, 1 and 2. Returns the end
/// time of each of one key's attempts, and whether it fired.
fn model_outcomes(events: &[(i64, usize)], ordered: bool, limit_ms: i64) -> Vec<(i64, bool)> {
    let (mut ends, mut taken, mut deadline) = (Vec::new(), Vec::new(), 0);
    for &(time, step) in events {
        if !taken.is_empty() && deadline <= time {
            ends.push((deadline, false));
            taken.clear();
        }
        if taken.contains(&step) || (ordered && step != taken.len()) {
            continue;
        }
        if taken.is_empty() {
            deadline = time + limit_ms;
        }
        taken.push(step);
        if taken.len() == 3 {
            ends.push((time, true));
            taken.clear();
        }
    }
    ends.extend((!taken.is_empty()).then_some((deadline, false)));
    ends
}

#[test]
fn attempt_outcomes_agree_with_a_reference_model() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let (ordered, limit_ms) = (rng.bool(), rng.i64(10..60));
        let steps = ["A", "B", "C"].join(if ordered { " -> " } else { " AND " });
        let program = compile(&format!(
            "{SCHEMAS} CONDITION {steps} PARTITION BY v WITHIN {limit_ms} msec ACTION new Done();"
        ));
        let (mut batch, mut by_key, mut time) = (Batch::default(), [const { Vec::new() }; 4], 0);
        for _ in 0..500 {
            let (key, step) = (rng.usize(..4), rng.usize(..3));
            time += rng.i64(0..4);
            by_key[key].push((time, step));
            let ty = program.schemas().find(["A", "B", "C"][step]).unwrap();
            batch.push_event(Timestamp::from_millis(time), ty, [Value::Null, (key as i64).into()]);
        }
        batch.push_tick(Timestamp::from_millis(time + limit_ms));

        let ends = run(&program, &batch).into_iter().filter_map(|seen| match seen.kind {
            Kind::Outcome { fired, .. } => Some((seen.time, fired)),
            _ => None,
        });
        let mut got: Vec<_> = ends.collect();
        let mut expected: Vec<_> =
            by_key.iter().flat_map(|events| model_outcomes(events, ordered, limit_ms)).collect();
        got.sort_unstable();
        expected.sort_unstable();
        assert_eq!(got, expected, "seed {seed}");
    }
}

/// What EPL's `dist` gives for two places, in kilometres. `None` for null.
fn dist(from: &str, to: &str) -> Option<f64> {
    let program = compile("create schema P(a string, b string); select dist(a, b) as km from P;");
    let events = read(&program, &format!(r#"{{"time":1,"a":"{from}","b":"{to}"}}"#));
    run(&program, &events)[0].values[0].as_double()
}

#[test]
fn dist_gives_great_circle_kilometres() {
    for (from, to, km) in [
        ("57.7089,11.9746", "57.7089, 11.9746", 0.0),
        ("57.7089,11.9746", "59.3293,18.0686", 396.9),
        ("0,179.5", "0,-179.5", 111.2),
        ("0,0", "90,77", 10_007.5),
        ("-30,20", "30,-160", 20_015.1),
    ] {
        for got in [dist(from, to), dist(to, from)] {
            assert!(got.is_some_and(|got| (got - km).abs() < 0.1), "{from} to {to}: {got:?}");
        }
    }
}

#[test]
fn dist_is_null_for_text_that_is_not_valid_coordinates() {
    for place in ["", "Göteborg", "57.7", "57.7,11.9,3", "91,0", "NaN,0", "0,inf"] {
        assert_eq!(dist(place, "0,0"), None, "{place}");
    }
}
