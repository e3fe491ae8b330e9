//! Shared test data: a rule for each kind of state that the engine holds, and seeded random events
//! that exercise those rules.

use portent_event::{Batch, Timestamp, Value};
use portent_plan::{Program, Site};

use crate::support::compile;

/// The schemas, the variable and the context that all the rules may use.
const DECLARATIONS: &str = "
    create schema A(k string, n int, v double);
    create schema B(k string, n int, v double);
    create schema C(k string, n int, v double);
    create variable double bar = 50;
    create context PerKey partition by k from A, k from B, k from C;";

/// Rules with windows, aggregates and patterns, which stop allocating once their buffers have
/// grown.
pub(crate) const RULES: &[&str] = &[
    "select k, v * 2 as twice from A(n = 1, v > 50)",
    "context PerKey select k, v, max(v) - min(v) as span, avg(v) as mean from A#length(5)",
    "context PerKey select k, v, stddev(v, n = 1) as spread from A#time(2 sec)",
    "select k, count(*) as c, sum(v) as total from A#time(2 sec) group by k",
    "select k, v, avg(v) as mean from A#groupwin(k)#length(4) group by k",
    "select irstream k, sum(v) as total from A#length(20) group by k",
    "context PerKey select irstream v, first(v) as oldest, prev(1, v) as before from A#time(2 sec)",
    "context PerKey select median(v) as middle, count(distinct n) as kinds from A#length(6)",
    "context PerKey select v, median(v) - prior(1, v) as fall from A#length(6) having max(v) > 80",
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

/// Rules with stores, `match_recognize` or output clauses. Unlike [`RULES`], they keep allocating.
const COMPOSITE_RULES: &[&str] = &[
    "select k, max(v) as most from A#time(2 sec) group by k output first every 1 sec",
    "select n, sum(v) as total from A#length(9) group by n output last every 1 sec order by total, n",
    "context PerKey select k, v from A#time(1 sec) output snapshot every 2 events",
    "select * from A match_recognize (partition by k measures S.k as k, count(U.v) as rises
     pattern (S U+ D) define U as U.v > prev(U.v), D as D.v < S.v)",
    "select * from A match_recognize (partition by k measures S.k as k, U.v as v
     pattern (S D+ U) define D as D.v < prev(D.v), U as U.v > prev(U.v))",
    "select * from A#time(3 sec) match_recognize (partition by k measures S.k as k, sum(T.v) as total
     pattern (S T*) interval 1 sec define S as S.v > 50)",
    "select irstream a.k, b.v from A#time(1 sec) as a, B#length(5) as b where a.k = b.k",
    "context PerKey select count(*) as pairs from A#time(2 sec) as a, B#time(1 sec) as b where a.n = b.n",
    "select a.k, sum(b.v) as total from A#time(1 sec) as a left outer join B#unique(k)#time(1 sec) as b
     on a.k = b.k group by a.k",
    "context PerKey select k, (select avg(v) from B#time(2 sec) where n = a.n) as mean from A as a",
    "select k from A as a where exists (select * from B#time(1 sec) where k = a.k and v > a.v)",
    "create window Open#time(3 sec) as A; insert into Open select * from A;
     on B as b delete from Open as o where o.k = b.k;
     select k, count(*) as open from Open group by k",
    "context PerKey create table Total(sum double);
     context PerKey on A merge Total when matched then update set sum = sum + v
     when not matched then insert select v as sum;
     context PerKey on C delete from Total; context PerKey select k, Total.sum as sum from B",
    "select k, v from A(v > bar); on C set bar = v",
    "create context Visit initiated by B as b terminated by pattern [C(k = b.k) or timer:interval(2 sec)];
     context Visit select context.b.k as k, count(*) as c from A(k = context.b.k) output last when terminated",
];

pub(crate) fn all_rules() -> impl Iterator<Item = &'static &'static str> + Clone {
    RULES.iter().chain(COMPOSITE_RULES)
}

/// Compiles a rule after the shared [`DECLARATIONS`].
pub(crate) fn program(rule: &str) -> Program {
    compile(&format!("{DECLARATIONS}\n{rule};"))
}

/// Whether the program's rules may run on entity clocks, one for each `k`.
pub(crate) fn is_local(program: &Program) -> bool {
    program.groups(Some("k")).iter().all(|group| group.site == Site::Entity)
}

/// The key value with this number. Odd numbers give strings too long to be stored inline.
pub(crate) fn key(number: usize) -> Value {
    let prefix = ["k", "a rather long key "][number % 2];
    format!("{prefix}{number}").as_str().into()
}

/// `count` seeded random records for `keys` keys. Each key has about three events a second. A few
/// records are ticks, a few events are late, and a few values are null.
pub(crate) fn events(program: &Program, keys: usize, count: usize, start_ms: i64) -> Batch {
    let mut rng = fastrand::Rng::with_seed(7);
    let types = ["A", "B", "C"].map(|name| program.schemas().find(name).unwrap());
    let (mut batch, mut time) = (Batch::default(), start_ms);
    for _ in 0..count {
        time += rng.i64(0..=600 / keys as i64);
        let values =
            [key(rng.usize(..keys)), rng.i64(0..3).into(), f64::from(rng.u8(..100)).into()];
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

/// An event's type, its time in milliseconds, its key's number, `n` and `v`.
pub(crate) type Fields<'a> = (&'a str, i64, usize, i64, f64);

/// A batch of just these events.
pub(crate) fn batch<'a>(program: &Program, events: impl IntoIterator<Item = Fields<'a>>) -> Batch {
    let mut batch = Batch::default();
    for (ty, time_ms, k, n, v) in events {
        let ty = program.schemas().find(ty).unwrap();
        batch.push_event(Timestamp::from_millis(time_ms), ty, [key(k), n.into(), v.into()]);
    }
    batch
}
