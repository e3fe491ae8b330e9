//! `portent demo`: the simulated fleet under its own rules, sped up, in the terminal.

use std::collections::HashMap;
use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use portent_event::{Batch, Period, Timestamp, Value};
use portent_simulator::{Fleet, FleetOptions};

use crate::pipeline::Pipeline;
use crate::report::{Body, Fields, Summary, Table, write_graph};
use crate::simulate::parse_duration;

/// These declare the simulator's schemas, in its order.
const RULES: &str = include_str!("../../../examples/fleet.epl");

/// Simulated seconds in a real one.
const SPEED: u32 = 60;

/// The paper's rules match on every reading of an incident. One line is shown until this much quiet.
const QUIET: Period = Period::from_millis(60_000);

#[derive(clap::Args)]
pub(crate) struct DemoArgs {
    /// How long to run, such as 10s or 5min
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "20s")]
    duration: Duration,
}

pub(crate) fn demo(args: &DemoArgs) -> anyhow::Result<()> {
    let program = portent_epl::compile(RULES, &Default::default())
        .program
        .context("the demo's rules are faulty")?;
    let options = FleetOptions::default();
    eprintln!(
        "{} simulated trucks around Göteborg, at {SPEED} times real speed, for {}.\n\
         A match that repeats for the same truck within a minute is counted but not shown.\n",
        options.trucks,
        humantime::format_duration(args.duration)
    );

    let mut fleet = Fleet::new(&options);
    let mut pipeline = Pipeline::new(&program, Some(&Default::default()));
    let (mut table, mut out) = (Table::new(&program), io::stdout().lock());
    let mut last_match: HashMap<(String, Option<Value>), Timestamp> = HashMap::new();
    let (mut batch, started) = (Batch::default(), Instant::now());
    let steps = (1..u32::MAX).map(|step| Duration::from_secs(1) * step / SPEED);
    for due in steps.take_while(|due| *due <= args.duration) {
        batch.clear();
        fleet.step(&mut batch);
        pipeline.process(&batch, |line| {
            if let Body::Match(Fields::Row(_, values)) = line.body
                && let Some(last) =
                    last_match.insert((line.rule.to_owned(), values.first().cloned()), line.time)
                && line.time - last < QUIET
            {
                return Ok(());
            }
            table.write(&mut out, line)
        })?;
        out.flush()?;
        thread::sleep(due.saturating_sub(started.elapsed()));
    }

    eprint!("{}", Summary { pipeline: &pipeline, elapsed: started.elapsed() });
    Ok(write_graph(&mut io::stderr(), &pipeline)?)
}
