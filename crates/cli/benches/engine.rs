//! Times the engine alone, on one thread, over events that were read beforehand.
//!
//! `cargo bench -p portent --bench engine -- RULES EVENTS PASSES` prints one JSON line with the
//! best of the passes, each on a fresh engine, after one to warm up. `bench/run` drives it.
//! With `forecasts` as a last argument, the forecaster runs too.

use std::fs::{self, File};
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use portent_engine::{Engine, Output};
use portent_epl::Program;
use portent_event::Batch;
use portent_forecast::{Forecaster, Report};
use portent_formats::EventReader;

fn main() -> anyhow::Result<()> {
    let mut args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let forecasts = args.pop_if(|last| last == "forecasts").is_some();
    let pass = if forecasts { pass_with_forecasts } else { pass };
    let [rules, events, passes] = args.as_slice() else {
        bail!("usage: cargo bench -p portent --bench engine -- RULES EVENTS PASSES [forecasts]");
    };

    let source = fs::read_to_string(rules)?;
    let started = Instant::now();
    let program = portent_epl::compile(&source, &Default::default())
        .program
        .context("the rules have errors")?;
    black_box(Engine::new(&program, &Default::default()));
    let compile_seconds = started.elapsed().as_secs_f64();

    let batches = read(events, &program)?;
    let (_, matches) = pass(&program, &batches);
    let best = (0..passes.parse::<u32>()?)
        .map(|_| pass(&program, &batches).0)
        .min()
        .context("no passes")?;
    let events: usize = batches.iter().map(Batch::len).sum();
    let result = serde_json::json!({
        "events": events,
        "matches": matches,
        "events_per_second": events as f64 / best.as_secs_f64(),
        "compile_seconds": compile_seconds,
    });
    println!("{result}");
    Ok(())
}

fn read(path: &str, program: &Program) -> anyhow::Result<Vec<Batch>> {
    let mut reader = EventReader::new(File::open(path)?, program.schemas(), &Default::default());
    let (mut batches, mut batch, mut bad_lines) = (Vec::new(), Batch::default(), Vec::new());
    while reader.read(&mut batch, &mut bad_lines)? {
        ensure!(bad_lines.is_empty(), "{path} has bad lines: {bad_lines:?}");
        batches.push(batch.clone());
    }
    Ok(batches)
}

fn pass(program: &Program, batches: &[Batch]) -> (Duration, u64) {
    let mut engine = Engine::new(program, &Default::default());
    let mut matches = 0;
    let mut count =
        |output: Output| matches += u64::from(matches!(black_box(output), Output::Match(_)));
    let started = Instant::now();
    batches.iter().for_each(|batch| engine.handle_batch(batch, &mut count));
    (started.elapsed(), matches)
}

fn pass_with_forecasts(program: &Program, batches: &[Batch]) -> (Duration, u64) {
    let mut options = portent_engine::Options::default();
    options.progress = true;
    let mut engine = Engine::new(program, &options);
    let (mut forecaster, mut matches) = (Forecaster::new(program, &Default::default()), 0);
    let mut count = |report: Report| {
        matches += u64::from(matches!(black_box(report), Report::Result(Output::Match(_))));
    };
    let started = Instant::now();
    batches.iter().for_each(|batch| forecaster.process(&mut engine, batch, &mut count));
    (started.elapsed(), matches)
}
