//! Times the engine alone, on one thread, over events that were read beforehand.
//!
//! `cargo bench -p portent --bench engine -- RULES EVENTS PASSES` runs one pass over the events to
//! warm up, and then PASSES more, each on a fresh engine. It prints one JSON line with the speed of
//! the best pass, the time to compile the rules, and how much the heap grew over a pass.
//! `tests/bench/run` drives it.
//!
//! | last argument | what changes |
//! | --- | --- |
//! | `forecasts` | the forecaster runs too |
//! | `rounds=N` | the events come N times, one after another |
//! | `fleets=N` | each comes N times at once, with as many different values of `vehicle` |

use std::fs::{self, File};
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use cap::Cap;
use mimalloc::MiMalloc;
use portent_engine::{Engine, Output};
use portent_event::{Batch, Period, Value};
use portent_forecast::{Forecaster, ForecasterOutput};
use portent_formats::EventReader;
use portent_plan::Program;

/// The same allocator as `portent` uses, wrapped to count the bytes in use.
#[global_allocator]
static HEAP: Cap<MiMalloc> = Cap::new(MiMalloc, usize::MAX);

/// What one run over all the events measured.
struct Pass {
    time: Duration,
    matches: u64,
    /// How much the heap grew during the pass.
    state_bytes: usize,
}

fn main() -> anyhow::Result<()> {
    let mut args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let forecasts = args.pop_if(|last| last == "forecasts").is_some();
    let growth = args.pop_if(|last| last.contains('='));
    let pass = if forecasts { run_pass_with_forecasts } else { run_pass };
    let [rules, events, passes] = args.as_slice() else {
        bail!("usage: cargo bench -p portent --bench engine -- RULES EVENTS PASSES [CHANGE]");
    };

    let source = fs::read_to_string(rules)?;
    let started = Instant::now();
    let program = portent_epl::compile(&source, &Default::default())
        .program
        .context("the rules have errors")?;
    black_box(Engine::new(&program, &Default::default()));
    let compile_seconds = started.elapsed().as_secs_f64();

    let batches = read_events(events, &program)?;
    let batches = match growth.as_ref().and_then(|growth| growth.split_once('=')) {
        None => batches,
        Some(("rounds", count)) => repeated_in_time(&batches, count.parse()?),
        Some(("fleets", count)) => copied_across_fleets(&batches, count.parse()?, &program),
        Some((other, _)) => bail!("`{other}` is neither `rounds` nor `fleets`"),
    };
    let Pass { matches, state_bytes, .. } = pass(&program, &batches);
    let best = (0..passes.parse::<u32>()?)
        .map(|_| pass(&program, &batches).time)
        .min()
        .context("no passes")?;
    let events: usize = batches.iter().map(Batch::len).sum();
    let result = serde_json::json!({
        "events": events,
        "matches": matches,
        "events_per_second": events as f64 / best.as_secs_f64(),
        "compile_seconds": compile_seconds,
        "state_bytes": state_bytes,
    });
    println!("{result}");
    Ok(())
}

/// Reads a whole file of events into memory.
fn read_events(path: &str, program: &Program) -> anyhow::Result<Vec<Batch>> {
    let mut reader = EventReader::new(File::open(path)?, program.schemas(), &Default::default());
    let (mut batches, mut batch, mut bad_lines) = (Vec::new(), Batch::default(), Vec::new());
    while reader.read(&mut batch, &mut bad_lines)? {
        ensure!(bad_lines.is_empty(), "{path} has bad lines: {bad_lines:?}");
        batches.push(batch.clone());
    }
    Ok(batches)
}

/// Repeats the events `rounds` times, each round dated after the one before.
fn repeated_in_time(batches: &[Batch], rounds: i64) -> Vec<Batch> {
    let times = || batches.iter().flat_map(Batch::iter).map(|record| record.time.millis());
    let span_ms = times().max().zip(times().min()).map_or(0, |(last, first)| last - first + 1);
    let later = |batch: &Batch, round: i64| {
        let mut copy = Batch::default();
        for (time, event) in batch.iter().filter_map(|it| Some((it.time, it.event?))) {
            let time = time + Period::from_millis(round * span_ms);
            copy.push_event(time, event.ty, event.values.iter().cloned());
        }
        copy
    };
    (0..rounds).flat_map(|round| batches.iter().map(move |batch| later(batch, round))).collect()
}

/// Copies each event `fleets` times, with the copy's number appended to its `vehicle` field.
fn copied_across_fleets(batches: &[Batch], fleets: usize, program: &Program) -> Vec<Batch> {
    let wider = |batch: &Batch| {
        let mut copy = Batch::default();
        for (time, event) in batch.iter().filter_map(|it| Some((it.time, it.event?))) {
            let key = program.schemas()[event.ty].slot("vehicle");
            for fleet in 0..fleets {
                let value = |(slot, value): (usize, &Value)| match value.as_str() {
                    Some(name) if key == Some(slot) => format!("{name}/{fleet}").as_str().into(),
                    _ => value.clone(),
                };
                copy.push_event(time, event.ty, event.values.iter().enumerate().map(value));
            }
        }
        copy
    };
    batches.iter().map(wider).collect()
}

/// Measures one run of a fresh engine over all the batches.
fn run_pass(program: &Program, batches: &[Batch]) -> Pass {
    let mut engine = Engine::new(program, &Default::default());
    measure(batches, |batch, matches| {
        engine.handle_batch(batch, &mut |output| {
            *matches += u64::from(matches!(black_box(output), Output::Match(_)));
        });
    })
}

/// As [`run_pass`], with the forecaster running too.
fn run_pass_with_forecasts(program: &Program, batches: &[Batch]) -> Pass {
    let mut options = portent_engine::Options::default();
    options.progress = true;
    let mut engine = Engine::new(program, &options);
    let mut forecaster = Forecaster::new(program, &Default::default());
    measure(batches, |batch, matches| {
        forecaster.process(&mut engine, batch, &mut |report| {
            *matches +=
                u64::from(matches!(black_box(report), ForecasterOutput::Result(Output::Match(_))));
        });
    })
}

/// Times `process` over all the batches. `process` adds its match count to its second argument.
fn measure(batches: &[Batch], mut process: impl FnMut(&Batch, &mut u64)) -> Pass {
    let (mut matches, heap, started) = (0, HEAP.allocated(), Instant::now());
    batches.iter().for_each(|batch| process(batch, &mut matches));
    Pass { time: started.elapsed(), matches, state_bytes: HEAP.allocated().saturating_sub(heap) }
}
