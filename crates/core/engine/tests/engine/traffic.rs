//! A rule for each way in which the engine holds state, and seeded events that reach them all.

use portent_epl::Program;
use portent_epl::plan::Site;
use portent_event::{Batch, Timestamp, Value};

use crate::support::compile;

const DECLARATIONS: &str = "
    create schema A(k string, n int, v double);
    create schema B(k string, n int, v double);
    create schema C(k string, n int, v double);
    create context PerKey partition by k from A, k from B, k from C;";

pub(crate) const RULES: &[&str] = &[
    "select k, v * 2 as twice from A(n = 1, v > 50)",
    "context PerKey select k, v, max(v) - min(v) as span, avg(v) as mean from A#length(5)",
    "context PerKey select k, v, stddev(v, n = 1) as spread from A#time(2 sec)",
    "select k, count(*) as c, sum(v) as total from A#time(2 sec) group by k",
    "select k, v, avg(v) as mean from A#groupwin(k)#length(4) group by k",
    "select irstream k, sum(v) as total from A#length(20) group by k",
    "context PerKey select irstream v, first(v) as oldest, prev(1, v) as before from A#time(2 sec)",
    "context PerKey select median(v) as middle, count(distinct n) as kinds from A#length(6)",
    "context PerKey select v, prior(2, v) as before from A",
    "select n, max(v) as most from A#unique(k) group by n",
    "select sum(v) as total from A#sort(5, v desc)#time(1 sec)",
    "select k, sum(v) as total from A#time_batch(1 sec) group by k",
    "context PerKey select avg(v) as mean from A#length_batch(3)",
    "select k, n, count(*) as c from A#time(1 sec) group by rollup(k, n)",
    "select a.k, b.v from pattern [every a=A -> b=B(k = a.k) where timer:within(2 sec)]",
    "select a.k from pattern [every a=A -> (timer:interval(1 sec) and not B(k = a.k))]",
    "select a.k, c.v from pattern
     [every a=A -> (b=B(k = a.k) and c=C(k = a.k, v > a.v)) where timer:within(3 sec)]",
    "select a.k, c.k from pattern
     [every a=A(v > 90) -> (b=B(n = a.n) -> c=C(k = b.k)) where timer:within(2 sec)]",
    "context PerKey select a.v, b.v from pattern [every (a=A -> b=B)]",
    "CONDITION A AS a -> B -> C PARTITION BY k WITHIN 3 sec ACTION new Done(a.k)",
    "CONDITION A AS a AND B(n = a.n) AND C PARTITION BY k ACTION new Done(a.k)",
    "select a.v, b.v from pattern [every a=A -> b=B(v > a.v + 60) where timer:within(2 sec)]",
    "context PerKey select a.v, b.v from pattern [every ((a=A -> b=B) where timer:within(1 sec))]",
    "insert into High select k, v from A(v > 70);
     select k, avg(v) as mean from High#time(2 sec) group by k",
];

pub(crate) fn program(rule: &str) -> Program {
    compile(&format!("{DECLARATIONS}\n{rule};"))
}

/// Whether its rules may run in lanes, one for each `k`.
pub(crate) fn is_local(program: &Program) -> bool {
    program.groups(Some("k")).iter().all(|group| group.site == Site::Entity)
}

/// Half of the keys are too long to be held in line.
pub(crate) fn key(number: usize) -> Value {
    let prefix = ["k", "a rather long key "][number % 2];
    format!("{prefix}{number}").as_str().into()
}

/// Each key has about three events a second. A few are late, and a few values are null.
pub(crate) fn events(program: &Program, keys: usize, count: usize, start_ms: i64) -> Batch {
    let mut rng = fastrand::Rng::with_seed(7);
    let types = ["A", "B", "C"].map(|name| program.schemas().find(name).unwrap());
    let (mut batch, mut time) = (Batch::default(), start_ms);
    for _ in 0..count {
        time += rng.i64(0..=600 / keys as i64);
        let values = [
            key(rng.usize(..keys)),
            Value::from(rng.i64(0..3)),
            Value::from(f64::from(rng.u8(..100))),
        ];
        let values = values.map(|value| if rng.u8(..50) == 0 { Value::Null } else { value });
        match rng.u8(..50) {
            0 => batch.push_tick(Timestamp::from_millis(time)),
            late => {
                let time = Timestamp::from_millis(if late == 1 { time - 500 } else { time });
                batch.push_event(time, types[rng.usize(..3)], values);
            }
        }
    }
    batch
}

/// One event of a type in the declarations.
pub(crate) fn push(
    batch: &mut Batch,
    program: &Program,
    ty: &str,
    time_ms: i64,
    (k, n, v): (usize, i64, f64),
) {
    let ty = program.schemas().find(ty).unwrap();
    batch.push_event(Timestamp::from_millis(time_ms), ty, [key(k), n.into(), v.into()]);
}
