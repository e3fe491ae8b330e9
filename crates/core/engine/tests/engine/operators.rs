//! Tests that each specialised operator gives the same output as the general one, and that the
//! physical plan explains its choice of operator.

use portent_engine::{Engine, PhysicalPlan};
use portent_event::Batch;
use portent_plan::Program;

use crate::support::{
    Kind, Seen, assert_same, feed, first_column, general_options, options, rows, run,
    run_restoring, run_tracking, start,
};
use crate::traffic::{batch, events, program};

/// Checks that the `specialised` algorithm runs, and gives the same output as the general
/// operators. Returns that output.
#[track_caller]
fn compare(
    program: &Program,
    traffic: &Batch,
    progress: bool,
    specialised: &str,
    what: &str,
) -> Vec<Seen> {
    let (got, ran) = run_tracking(program, traffic, &options(progress));
    assert!(ran.contains(specialised), "{what} ran on {ran:?}");
    let (expected, ran) = run_tracking(program, traffic, &general_options(progress));
    assert!(!ran.contains(specialised), "{what} was not made to run on the general operators");
    assert_same(&got, &expected, what);
    expected
}

/// Patterns that the linear pattern algorithm can run.
const LINEAR_PATTERNS: &[&str] = &[
    "every a=A -> b=B(k = a.k, v > 97) -> c=C(k = a.k, v > b.v - 50)",
    "every a=A -> (b=B(k = a.k, v > 90) -> c=C(k = b.k, v > 80)) where timer:within(70 sec)",
    "every a=A -> (b=B(k = a.k, v > 95) where timer:within(60 sec)) -> c=C(k = a.k, n = b.n)",
    "every a=A -> b=B(k = a.k) -> (c=C(k = a.k, v > a.v + 70) where timer:within(50 sec))",
    "every a=A -> (b=B(k = a.k, v > 50) and c=C(k = a.k, v > 98)) where timer:within(90 sec)",
    "every a=A -> (b=B(k = a.k, n = 1) and c=B(k = a.k, v > 97) and A(k = a.k, n = 2)) -> C(k = a.k)",
    "every a=A -> b=A(k = a.k, v > a.v + 20) -> c=A(k = a.k, v < b.v - 70)",
    "every a=A(v > 30) -> (b=B(n = a.n, v > 95) -> c=C(k = b.k)) where timer:within(40 sec)",
    "(every a=A -> b=B(k = a.k, v > 96) -> c=C(k = a.k))
     or (every b=B(v > 50) -> (a=A(k = b.k, v > 96) and c=C(k = b.k)) where timer:within(80 sec))",
];

/// In this traffic the patterns' later steps rarely match, so the test also covers keys with many
/// open attempts.
#[test]
fn a_linear_pattern_gives_the_same_matches_and_progress_as_the_pattern_tree() {
    for pattern in LINEAR_PATTERNS {
        let program = program(&format!(
            "select a.k || b.k as keys, a.v, b.v, c.n, c.v from pattern [{pattern}]"
        ));
        let output =
            compare(&program, &events(&program, 3, 6_000, 0), true, "LinearPattern", pattern);
        assert!(output.iter().any(|seen| seen.kind == Kind::Match), "{pattern} never matched");
    }
}

/// The values of `a.n` in the matches, for events that all have one key and one time.
fn matched(rule: &str, events: &[(&str, i64)]) -> Vec<i64> {
    let program = program(rule);
    first_column(run(&program, &batch(&program, events.iter().map(|&(ty, n)| (ty, 0, 0, n, 0.0)))))
}

#[test]
fn a_filter_that_compares_with_a_step_not_yet_taken_never_matches() {
    let events = [("A", 1), ("C", 0), ("B", 0), ("C", 0), ("A", 2)];
    for (rest, expected) in [
        ("(b=B(k = a.k) and C(k = a.k))", &[1][..]),
        ("(b=B(k = a.k) and C(k = b.k))", &[]),
        ("(b=B(k = a.k) or C(k = a.k)) -> A(k = b.k)", &[]),
        ("(C(k = a.k) and not b=B(k = a.k)) -> A(k = b.k)", &[]),
    ] {
        let rule = format!("select a.n from pattern [every a=A -> {rest}]");
        assert_eq!(matched(&rule, &events), expected, "{rest}");
    }
}

#[test]
fn without_forecasts_the_attempt_that_advanced_least_recently_is_evicted_first() {
    let rule = "@limit(attempts=2) select a.n, count(*) as c
        from pattern [every a=A -> B(n = a.n) -> C(n = a.n)]";
    let events = [("A", 1), ("A", 2), ("B", 1), ("A", 3), ("B", 2), ("C", 1), ("C", 2)];
    assert_eq!(matched(rule, &events), [1]);
}

/// `match_recognize` patterns, with their definitions, that the bit-set NFA can run.
const BITSET_NFA_PATTERNS: &[&str] = &[
    "(S D{2,} U{2}) define D as D.v < prev(D.v), U as U.v > prev(U.v)",
    "(S D* U) define S as S.n = 1, D as D.v < 70, U as U.v > prev(U.v, 3) and U.n > prev(U.n)",
    "(S (D | U)+? U D) define S as S.v > 60, D as D.n > 0, U as U.v > 40",
    "(S? D+ U+ S) define S as S.n = 0, D as D.v < 60, U as U.v > 30",
    "((S D | S U U) D? S) define S as S.v > 20, D as prev(D.k) = D.k, U as U.n < 2",
    "(S D{9} U) define U as U.v > 98 and prev(U.v) < U.v and prev(U.v, 2) > 10",
];

#[test]
fn a_bitset_nfa_gives_the_same_matches_as_the_general_nfa() {
    for pattern in BITSET_NFA_PATTERNS {
        for partition in ["", "partition by k"] {
            let program = program(&format!(
                "select * from A match_recognize ({partition} measures last(U.k) as k,
                 count(D.n) as falls, min(D.v) as low, first(U.v) as turn pattern {pattern})"
            ));
            let traffic = events(&program, 4, 1_500, 0);
            let expected = compare(&program, &traffic, false, "BitsetNfa", pattern);
            assert!(!expected.is_empty(), "{pattern} never matched");
            let restored =
                run_restoring(&program, &traffic, |position| options(position % 700 > 500));
            assert_same(&rows(restored), &expected, pattern);
        }
    }
}

#[test]
fn a_bitset_nfas_state_stays_bounded_when_some_attempt_is_always_open() {
    for condition in ["U.v > 100", "U.v > 100 and U.k != prev(U.k, 4)"] {
        let program = program(&format!(
            "select * from A match_recognize (measures S.v as v pattern (S D D U) define U as {condition})"
        ));
        let (mut engine, _) = start(&program, &events(&program, 4, 100, 0));
        let early = engine.checkpoint(&program).len();
        feed(&mut engine, &events(&program, 4, 9_000, 0));
        assert!(engine.checkpoint(&program).len() < early + 200, "{condition}");
    }
}

#[test]
fn a_bitset_nfa_counts_the_attempts_of_an_evicted_key_as_evicted() {
    let program = program(
        "@limit(keys=3) select * from A match_recognize (partition by k measures S.k as k
         pattern (S D{2,} U) define D as D.v < 90, U as U.v > 98)",
    );
    let [on_bitset, followed] = [false, true].map(|progress| {
        let mut engine = Engine::new(&program, &options(progress));
        feed(&mut engine, &events(&program, 5, 1_500, 0));
        engine.usage(0).evicted
    });
    assert!(on_bitset.attempts > on_bitset.keys, "{on_bitset:?}");
    assert_eq!(on_bitset, followed);
}

/// Rules that run as sliding aggregates.
const SLIDING: &[&str] = &[
    "context PerKey select k, median(v), max(v), prior(1, v), prior(4, v) from A#length(4)",
    "context PerKey select v, median(v, n = 1), avedev(v) from A#length(5) where n > 0",
    "select median(n), count(*) from A#length(9)#time(1 sec) having median(n) < 2",
    "context PerKey select v, avg(v), prior(2, v) from A#length(2)",
];

/// Rules that run as tumbling aggregates.
const TUMBLING: &[&str] = &[
    "context PerKey select k, first(n), last(v), avg(v), min(k) from A#time_batch(1 sec)",
    "context PerKey select sum(n), fmax(v, n = 1), count(v) from A#time_batch(700 msec) where v > 40",
    "select stddev(v), sum(v / 7) from A#length_batch(5)",
    "select maxby(v).k, count(*) from A#length_batch(3) where n = 1",
    "context PerKey select k, sum(v) from A#time_batch(300 msec, 'FORCE_UPDATE')",
    "select last(k), count(*) from A#time_length_batch(400 msec, 3, 'FORCE_UPDATE, START_EAGER')",
];

#[test]
fn specialised_windows_give_the_results_of_the_general_one() {
    for (rules, algorithm) in [(SLIDING, "SlidingAggregate"), (TUMBLING, "TumblingAggregate")] {
        for rule in rules {
            let program = program(rule);
            let traffic = events(&program, 4, 1_500, 0);
            let expected = compare(&program, &traffic, true, algorithm, rule);
            assert!(expected.len() > 50, "{rule} seldom matched");
            let alternating = |position| {
                if position / 7 % 2 == 0 { options(true) } else { general_options(true) }
            };
            assert_same(&run_restoring(&program, &traffic, alternating), &expected, rule);
        }
    }
}

#[test]
fn the_physical_plan_says_why_a_specialised_operator_cannot_be_used() {
    for (rule, expected) in [
        ("select avg(v) from A#time(1 sec) group by k", "fast path: yes"),
        ("select avg(v) from A#time(1 sec) limit 100", "ExtendedWindow, as there is an `output`"),
        ("select avg(v) from A#unique(k)", "GeneralWindow, as the window is not just `#length`"),
        ("select count(distinct n) from A#length(5)", "GeneralWindow, as an aggregate needs more"),
        ("select avg(v), prior(3, v) from A#length(2)", "GeneralWindow, as `prior` reads a value"),
        ("select last(v, 1) from A#time_batch(1 sec)", "GeneralWindow, as the results show single"),
        ("select max(current_timestamp()) from A#time_batch(1 sec)", "as the rule reads the clock"),
        ("@limit(idle='1 min') context PerKey select avg(v) from A#length(5)", "no, as each event"),
        ("select a.v from pattern [every (a=A -> B)]", "PatternTree, as the pattern is not of the"),
        ("select a.v from pattern [every a=A -> (B or C)]", "PatternTree, as the pattern has more"),
        (
            "select * from A match_recognize (measures S.v as v pattern (S U) define U as U.v > S.v)",
            "Nfa, as a definition reads earlier rows",
        ),
    ] {
        let plan = PhysicalPlan::choose(&program(rule).rules()[0], &options(false)).to_string();
        assert!(plan.contains(expected), "{rule}\n{plan}");
    }
}

#[test]
fn a_batch_window_stores_no_rows_if_only_aggregates_are_selected() {
    let program = program("select avg(v), last(k) from A#time_batch(1 hour)");
    let (mut engine, _) = start(&program, &events(&program, 4, 100, 0));
    let early = engine.checkpoint(&program).len();
    feed(&mut engine, &events(&program, 4, 3_000, 0));
    assert!(engine.checkpoint(&program).len() < early + 50);
}
