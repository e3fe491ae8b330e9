//! Test helpers that compile rules, read events and record an engine's output.

use std::collections::BTreeSet;
use std::io::Cursor;

use portent_engine::{Carryover, Engine, Evicted, ExceededLimit, Fault, Options, Output, Row};
use portent_event::{Batch, Value};
use portent_formats::EventReader;
use portent_plan::Program;

/// A day in milliseconds.
pub(crate) const DAY: i64 = 86_400_000;

/// An [`Output`] that owns its values.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Seen {
    pub(crate) kind: Kind,
    /// The rule's number in the program.
    pub(crate) rule: usize,
    /// The time in milliseconds. 0 for an eviction.
    pub(crate) time: i64,
    pub(crate) values: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A result on the insert stream.
    Match,
    /// A result on the remove stream.
    Retraction,
    /// An attempt has taken a step. `taken` has a bit for each step taken so far.
    Advance { attempt: String, taken: u64, deadline: Option<i64> },
    /// An attempt has ended, with a match if `fired`.
    Outcome { attempt: String, taken: u64, fired: bool },
    /// The rule has evicted keys or attempts.
    Eviction(Evicted),
    /// The rule has been suspended for exceeding this limit.
    Suspension(ExceededLimit),
}

impl From<Output<'_>> for Seen {
    fn from(output: Output<'_>) -> Self {
        let of_row = |kind, row: Row| Self {
            kind,
            rule: row.rule,
            time: row.time.millis(),
            values: row.values.to_vec(),
        };
        let bare = |kind, rule, time| Self { kind, rule, time, values: Vec::new() };
        match output {
            Output::Match(row) => of_row(Kind::Match, row),
            Output::Retraction(row) => of_row(Kind::Retraction, row),
            Output::Advance(step) => {
                let deadline = step.deadline.map(|time| time.millis());
                let attempt = step.attempt.to_string();
                of_row(Kind::Advance { attempt, taken: step.taken, deadline }, step.row)
            }
            Output::Outcome(end) => {
                let attempt = end.attempt.to_string();
                let kind = Kind::Outcome { attempt, taken: end.taken, fired: end.fired };
                bare(kind, end.rule, end.time.millis())
            }
            Output::Eviction { rule, evicted } => bare(Kind::Eviction(evicted), rule, 0),
            Output::Fault(Fault::Suspended { rule, suspension }) => {
                bare(Kind::Suspension(suspension.exceeded), rule, suspension.time.millis())
            }
            other => panic!("unexpected {other:?}"),
        }
    }
}

pub(crate) fn compile(source: &str) -> Program {
    let compilation = portent_epl::compile(source, &Default::default());
    compilation.program.unwrap_or_else(|| {
        let shown = compilation.diagnostics.iter().map(|d| d.render("rules.epl", source));
        panic!("{}", shown.collect::<Vec<_>>().join("\n"))
    })
}

/// Parses events from JSON lines or CSV.
pub(crate) fn read(program: &Program, text: &str) -> Batch {
    let source = Cursor::new(text.to_owned());
    let mut reader = EventReader::new(source, program.schemas(), &Default::default());
    let (mut all, mut part, mut bad_lines) = (Batch::default(), Batch::default(), Vec::new());
    while reader.read(&mut part, &mut bad_lines).unwrap() {
        assert!(bad_lines.is_empty(), "{bad_lines:?}");
        for record in part.iter() {
            match record.event {
                Some(event) => all.push_event(record.time, event.ty, event.values.iter().cloned()),
                None => all.push_tick(record.time),
            }
        }
    }
    all
}

/// The default engine options, but with `progress` (reports on attempts) set as given.
pub(crate) fn options(progress: bool) -> Options {
    let mut options = Options::default();
    options.progress = progress;
    options
}

/// Options under which no specialised operator is planned.
pub(crate) fn general_options(progress: bool) -> Options {
    let mut options = options(progress);
    options.general_operators = true;
    options
}

/// Runs a batch through an engine one record at a time, and returns the output.
pub(crate) fn feed(engine: &mut Engine, batch: &Batch) -> Vec<Seen> {
    let mut seen = Vec::new();
    batch.iter().for_each(|record| engine.handle(record, &mut |output| seen.push(output.into())));
    seen
}

/// Runs the records through a new engine that reports no progress of attempts. Returns the engine
/// and its output.
pub(crate) fn start(program: &Program, batch: &Batch) -> (Engine, Vec<Seen>) {
    let mut engine = Engine::new(program, &options(false));
    let seen = feed(&mut engine, batch);
    (engine, seen)
}

/// The work steps that the first rule takes for a batch.
pub(crate) fn steps_for(engine: &mut Engine, batch: &Batch) -> u64 {
    let before = engine.usage(0).steps;
    engine.handle_batch(batch, &mut |_| {});
    engine.usage(0).steps - before
}

/// Runs a batch. Returns the times (ms) at which the engine cut off a loop of derived events.
pub(crate) fn feedback_faults(engine: &mut Engine, batch: &Batch) -> Vec<i64> {
    let mut times = Vec::new();
    engine.handle_batch(batch, &mut |output| {
        if let Output::Fault(Fault::EndlessFeedback { time, .. }) = output {
            times.push(time.millis());
        }
    });
    times
}

/// An engine that reports no progress, restored from this one's checkpoint.
pub(crate) fn restored(engine: &Engine, program: &Program) -> Engine {
    Engine::restore(program, &options(false), &engine.checkpoint(program), None).unwrap()
}

/// Runs a batch through a new engine, and returns all output, including the progress of attempts.
pub(crate) fn run(program: &Program, batch: &Batch) -> Vec<Seen> {
    feed(&mut Engine::new(program, &options(true)), batch)
}

/// Runs a batch through a new engine. Returns its output, and the names of the operator algorithms
/// (such as `LinearPattern`) that held state at some point.
pub(crate) fn run_tracking(
    program: &Program,
    batch: &Batch,
    options: &Options,
) -> (Vec<Seen>, BTreeSet<String>) {
    let mut engine = Engine::new(program, options);
    let mut seen = Vec::new();
    let mut ran = BTreeSet::new();
    for record in batch.iter() {
        engine.handle(record, &mut |output| seen.push(output.into()));
        ran.extend((0..program.rules().len()).flat_map(|rule| engine.algorithms_in_use(rule)));
    }
    let names =
        ran.iter().flat_map(|(matching, window)| [format!("{matching:?}"), format!("{window:?}")]);
    (seen, names.collect())
}

/// Runs a batch, checkpointing and restoring the engine before each record. `options_at` gives the
/// engine's options for the record at each position.
pub(crate) fn run_restoring(
    program: &Program,
    batch: &Batch,
    options_at: impl Fn(usize) -> Options,
) -> Vec<Seen> {
    let (mut engine, mut seen) = (Engine::new(program, &options_at(0)), Vec::new());
    for (position, record) in batch.iter().enumerate() {
        let checkpoint = engine.checkpoint(program);
        engine = Engine::restore(program, &options_at(position), &checkpoint, None).unwrap();
        assert!(engine.lost_rules().is_empty());
        engine.handle(record, &mut |output| seen.push(output.into()));
    }
    seen
}

/// Restores `engine`, which runs the program `before`, under the edited program `after`.
pub(crate) fn edited(engine: &Engine, before: &Program, after: &Program, progress: bool) -> Engine {
    let carryover = Carryover::between(before, after);
    let checkpoint = engine.checkpoint(before);
    let engine = Engine::restore(after, &options(progress), &checkpoint, Some(&carryover)).unwrap();
    assert!(engine.lost_rules().is_empty());
    engine
}

/// Keeps only the matches and retractions.
pub(crate) fn rows(mut seen: Vec<Seen>) -> Vec<Seen> {
    seen.retain(|seen| matches!(seen.kind, Kind::Match | Kind::Retraction));
    seen
}

/// The first column of each match and retraction, which must be an integer.
pub(crate) fn first_column(seen: Vec<Seen>) -> Vec<i64> {
    rows(seen).iter().map(|row| row.values[0].as_int().unwrap()).collect()
}

/// Asserts that two runs gave the same output. Shows only the first difference, since runs are
/// long.
#[track_caller]
pub(crate) fn assert_same(got: &[Seen], expected: &[Seen], what: &str) {
    for position in 0..got.len().max(expected.len()) {
        assert_eq!(got.get(position), expected.get(position), "output {position} of {what}");
    }
}
