//! Tests how the attempts of `match_recognize` advance and end, and what they cost.

use portent_engine::Engine;
use portent_event::Value;

use crate::support::{Kind, options, run, steps_for};
use crate::traffic::{batch, program};

/// A rule that matches a high value, then low ones, and then a recovery.
const DIP: &str = "select * from A#time(10 sec) match_recognize (partition by k
    measures H.v as high, min(L.v) as low pattern (H L+ R)
    define H as H.v > 80, L as L.v < 20, R as R.v between 40 and 60)";

/// Runs [`DIP`] on events with these values of `v`, one a second, and describes each output as a
/// line of text.
fn progress(values: &[f64]) -> Vec<String> {
    let program = program(DIP);
    let events = values.iter().zip(0..).map(|(v, second)| ("A", second * 1_000, 0, 0, *v));
    let events = batch(&program, events.chain([("B", 60_000, 0, 0, 0.0)]));
    let words = run(&program, &events).into_iter().map(|seen| match seen.kind {
        Kind::Advance { taken, deadline, .. } => {
            format!("{} took {taken:03b} by {deadline:?} {:?}", seen.time, seen.values)
        }
        Kind::Outcome { fired, .. } => format!("{} fired: {fired}", seen.time),
        other => format!("{} {other:?}", seen.time),
    });
    words.collect()
}

#[test]
fn an_attempt_advances_once_for_each_place_in_the_pattern_and_has_one_outcome() {
    let known = format!("{:?}", [Value::from(90.0), Value::Null]);
    let steps = [
        format!("0 took 001 by Some(10000) {known}"),
        format!("1000 took 011 by Some(10000) {known}"),
    ];
    for (values, ending) in [
        (&[90.0, 10.0, 5.0, 50.0][..], &["3000 Match", "3000 fired: true"][..]),
        (&[90.0, 10.0, 30.0], &["2000 fired: false"]),
        (&[90.0, 10.0], &["10000 fired: false"]),
    ] {
        let found = progress(values);
        assert_eq!(found[..2], steps);
        assert_eq!(found[2..], *ending);
    }
}

#[test]
fn work_per_row_stays_constant_as_a_repetition_grows_long() {
    let program = program(
        "select * from A match_recognize (measures count(M.v) as moving pattern (M+ S)
         define M as M.v > 0, S as S.v = 0)",
    );
    let mut engine = Engine::new(&program, &options(true));
    let events = batch(&program, [("A", 0, 0, 0, 1.0); 500]);
    let [_, second, third] = [(); 3].map(|()| steps_for(&mut engine, &events));
    assert_eq!(second, third);
}
