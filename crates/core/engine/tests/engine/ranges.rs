//! Checks the index that finds attempts by a range condition, such as `v > a.v`, against a scan of
//! every attempt.

use fastrand::Rng;
use portent_event::{Batch, Timestamp, Value};

use crate::support::{assert_same, rows, run};
use crate::traffic;

/// Conditions of a step `B` that compare its event with the earlier event `a`.
const CONDITIONS: [&str; 15] = [
    "v > a.v",
    "v >= a.v",
    "a.v > v",
    "v <= a.n",
    "n < a.v",
    "v != a.v",
    "k != a.k",
    "k > a.k",
    "v + 1 = a.v",
    "v > a.v and v <= a.n",
    "n = a.n and v < a.v",
    "v between a.v and a.n",
    "n between a.n and a.v",
    "v in (a.v:a.n]",
    "v in [a.n:a.v)",
];

/// Random values of `k`, `n` and `v`, including nulls, NaN and infinities.
fn draw(rng: &mut Rng) -> [Value; 3] {
    let odd = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.5];
    let v = odd.get(rng.usize(..20)).copied().unwrap_or_else(|| f64::from(rng.i8(-4..5)));
    let values = [traffic::key(rng.usize(..3)), rng.i64(-4..5).into(), v.into()];
    values.map(|value| if rng.u8(..15) == 0 { Value::Null } else { value })
}

#[test]
fn the_range_index_gives_the_same_matches_as_a_scan_of_every_attempt() {
    for (seed, condition) in (0..).zip(CONDITIONS) {
        let hidden = format!("case when {condition} then true else false end");
        let [indexed, plain] = [condition, &hidden].map(|condition| {
            let program = traffic::program(&format!(
                "select a.v, a.n, b.v from pattern
                 [every a=A -> b=B({condition}) where timer:within(60 msec)]"
            ));
            let (mut rng, mut batch) = (Rng::with_seed(seed), Batch::default());
            for time in 0..1_500 {
                let ty = program.schemas().find(if rng.u8(..4) == 0 { "B" } else { "A" }).unwrap();
                batch.push_event(Timestamp::from_millis(time), ty, draw(&mut rng));
            }
            rows(run(&program, &batch))
        });
        assert!(plain.len() > 50, "{condition} hardly matched");
        assert_same(&indexed, &plain, condition);
    }
}
