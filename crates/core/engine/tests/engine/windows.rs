//! Checks random windows against contents that are recomputed from the full list of events. Each
//! case runs once without interruption, and once with a restore before every event.

use fastrand::Rng;
use portent_event::{Batch, Timestamp, Value};

use crate::support::{assert_same, compile, options, rows, run, run_restoring};

/// How many random cases are run.
const SEEDS: u64 = 144;

/// One input event.
#[derive(Clone, Copy)]
struct Event {
    id: i64,
    /// The event's time in milliseconds.
    time: i64,
    /// The key of the context or of `group by`.
    k: i64,
    /// The key of `#unique` and `#firstunique`.
    u: i64,
    /// The value that is aggregated.
    v: i64,
}

/// A data window. Each `usize` is a number of rows, and each `i64` a period in milliseconds.
#[derive(Clone, Copy, Debug)]
enum Window {
    All,
    Length(usize),
    Time(i64),
    /// The intersection of `#length` and `#time`.
    LengthAndTime(usize, i64),
    /// The union of `#length` and `#time`.
    LengthOrTime(usize, i64),
    ExternalTime(i64),
    /// `#time_accum`
    Accumulating(i64),
    FirstLength(usize),
    Unique,
    FirstUnique,
    LengthBatch(usize),
    TimeBatch(i64),
}

impl Window {
    /// A window of the given kind, with a random length and period.
    fn draw(kind: u64, rng: &mut Rng) -> Self {
        let (rows, span) = (rng.usize(1..9), rng.i64(1..80));
        match kind % 12 {
            0 => Self::All,
            1 => Self::Length(rows),
            2 => Self::Time(span),
            3 => Self::LengthAndTime(rows, span),
            4 => Self::LengthOrTime(rows, span),
            5 => Self::ExternalTime(span),
            6 => Self::Accumulating(span),
            7 => Self::FirstLength(rows),
            8 => Self::Unique,
            9 => Self::FirstUnique,
            10 => Self::LengthBatch(rows),
            _ => Self::TimeBatch(span),
        }
    }

    /// The window as it is written in EPL.
    fn text(self) -> String {
        match self {
            Self::All => "#keepall".to_owned(),
            Self::Length(rows) => format!("#length({rows})"),
            Self::Time(span) => format!("#time({span} msec)"),
            Self::LengthAndTime(rows, span) => format!("#length({rows})#time({span} msec)"),
            Self::LengthOrTime(rows, span) => {
                format!("#length({rows})#time({span} msec) retain-union")
            }
            Self::ExternalTime(span) => format!("#ext_timed(stamp, {span} msec)"),
            Self::Accumulating(span) => format!("#time_accum({span} msec)"),
            Self::FirstLength(rows) => format!("#firstlength({rows})"),
            Self::Unique => "#unique(u)".to_owned(),
            Self::FirstUnique => "#firstunique(u)".to_owned(),
            Self::LengthBatch(rows) => format!("#length_batch({rows})"),
            Self::TimeBatch(span) => format!("#time_batch({span} msec)"),
        }
    }

    /// Whether the row at `index` is in the window when the rule gives its result for the row at
    /// `last`.
    fn holds(self, all: &[Event], index: usize, last: usize) -> bool {
        let (row, has_come) = (all[index], index <= last);
        let is_recent = |span| row.time + span > all[last].time;
        let is_near = |rows| index + rows > last;
        let is_repeated = |others: &[Event]| others.iter().any(|other| other.u == row.u);
        match self {
            Self::LengthBatch(rows) => {
                index / rows == last / rows && (index / rows + 1) * rows <= all.len()
            }
            Self::TimeBatch(span) => {
                (row.time - all[0].time) / span == (all[last].time - all[0].time) / span
            }
            _ if !has_come => false,
            Self::All => true,
            Self::Length(rows) => is_near(rows),
            Self::Time(span) | Self::ExternalTime(span) => is_recent(span),
            Self::LengthAndTime(rows, span) => is_near(rows) && is_recent(span),
            Self::LengthOrTime(rows, span) => is_near(rows) || is_recent(span),
            Self::Accumulating(span) => {
                all[index..=last].windows(2).all(|two| two[1].time - two[0].time < span)
            }
            Self::FirstLength(rows) => index < rows,
            Self::Unique => !is_repeated(&all[index + 1..=last]),
            Self::FirstUnique => !is_repeated(&all[..index]),
        }
    }
}

/// Pairs of a context and a `group by` clause that divide the rows by `k`: not at all, into a
/// window for each key, or into groups in one window.
const SCOPES: [(&str, &str); 3] = [("", ""), ("context PerKey", ""), ("", "group by k")];

/// The select list of every rule: the event's id, and one aggregate of each kind.
const COLUMNS: &str = "id, count(*) as c, sum(v) as s, min(v) as l, max(v) as g, first(v) as f, \
                       last(v) as z, median(v) as m, count(distinct v) as d";

/// The expected values of [`COLUMNS`] for a window that holds `values`.
fn expected_columns(id: i64, values: &[i64]) -> Vec<Value> {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    let (count, sum) = (values.len(), values.iter().sum());
    let median = (sorted[(count - 1) / 2] + sorted[count / 2]) as f64 / 2.0;
    let whole = [id, count as i64, sum, sorted[0], sorted[count - 1], values[0], values[count - 1]];
    sorted.dedup();
    let rest = [median.into(), Value::Int(sorted.len() as i64)];
    whole.map(Value::Int).into_iter().chain(rest).collect()
}

/// The expected result for `row`, where `scope` is an index into [`SCOPES`]. `None` if the row
/// never enters the window.
fn recompute(window: Window, scope: usize, all: &[Event], row: Event) -> Option<Vec<Value>> {
    let seen = Vec::from_iter(all.iter().filter(|other| scope != 1 || other.k == row.k).copied());
    let last = seen.iter().position(|other| other.id == row.id)?;
    let held =
        (0..seen.len()).filter(|index| window.holds(&seen, *index, last)).map(|index| seen[index]);
    let values =
        Vec::from_iter(held.filter(|other| scope == 0 || other.k == row.k).map(|row| row.v));
    window.holds(&seen, last, last).then(|| expected_columns(row.id, &values))
}

#[test]
fn every_windows_aggregates_agree_with_direct_recomputation() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let (window, scope) = (Window::draw(seed, &mut rng), rng.usize(..SCOPES.len()));
        let (context, group_by) = SCOPES[scope];
        let rule = format!("{context} select {COLUMNS} from S{} {group_by}", window.text());
        let program = compile(&format!(
            "create schema S(id long, stamp long, k long, u long, v long);
             create context PerKey partition by k from S; {rule};"
        ));

        let ty = program.schemas().find("S").unwrap();
        let (mut time, mut batch, mut all) = (0, Batch::default(), Vec::new());
        for id in 0..60 {
            time += if rng.u8(..20) == 0 { 100 } else { rng.i64(0..12) };
            let row = Event { id, time, k: rng.i64(0..3), u: rng.i64(0..6), v: rng.i64(-9..9) };
            let values = [id, time, row.k, row.u, row.v].map(Value::Int);
            batch.push_event(Timestamp::from_millis(time), ty, values);
            all.push(row);
        }
        batch.push_tick(Timestamp::from_millis(time + 1_000));

        let (unbroken, what) = (run(&program, &batch), format!("{rule} with seed {seed}"));
        assert_same(&run_restoring(&program, &batch, |_| options(true)), &unbroken, &what);
        let mut got = Vec::from_iter(rows(unbroken).into_iter().map(|row| row.values));
        got.sort();
        let expected = all.iter().filter_map(|row| recompute(window, scope, &all, *row));
        assert_eq!(got, Vec::from_iter(expected), "{what}");
    }
}
