//! `portent run`: runs rules over a file of events, and prints matches, forecasts and alarms.

use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::thread;
use std::time::Instant;

use anyhow::{bail, ensure};
use clap::ValueEnum;
use portent_engine::AlarmRun;

use crate::exit::Exit;
use crate::flags::{ForecastFilter, parse_setting};
use crate::input::InputArgs;
use crate::pipeline::RunPipeline;
use crate::report::{ListFormat, ResultTable, RunTotals, write_json, write_scorecard};
use crate::{models, rules};

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    /// The rule file
    #[arg(long, value_name = "FILE")]
    rules: PathBuf,

    #[command(flatten)]
    input: InputArgs,

    /// The output format
    #[arg(long, value_enum, default_value_t = ListFormat::Table)]
    format: ListFormat,

    /// Override the value of a variable in the rules; may be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_setting)]
    settings: Vec<(String, String)>,

    /// Also print alarms as they are raised, change and end
    #[arg(long)]
    alarms: bool,

    /// Which forecasts to print
    #[arg(long, value_enum, default_value_t = ForecastFilter::First, help_heading = "Forecasts")]
    forecasts: ForecastFilter,

    /// The probability at which a forecast becomes a prediction, for every rule [default: the
    /// rule's @anticipate, or 0.5]
    #[arg(long, value_name = "P", value_parser = parse_probability, help_heading = "Forecasts")]
    min_probability: Option<f64>,

    /// Adapt every rule's probability threshold so that this fraction of its predictions come true
    #[arg(long, value_name = "P", value_parser = parse_probability, help_heading = "Forecasts")]
    #[arg(conflicts_with = "min_probability")]
    precision: Option<f64>,

    /// Start with the forecast models in this file
    #[arg(long, value_name = "FILE", help_heading = "Forecasts")]
    load_models: Option<PathBuf>,

    /// Write the learned forecast models to this file at the end
    #[arg(long, value_name = "FILE", help_heading = "Forecasts")]
    save_models: Option<PathBuf>,

    /// Finish by printing each rule's full forecast scorecard, with calibration and state graph
    #[arg(long, help_heading = "Forecasts")]
    scorecards: bool,

    /// The kind of model that estimates the probabilities
    #[arg(long, value_enum, default_value_t = ModelKind::Learned, help_heading = "Forecasts")]
    model: ModelKind,

    /// With 2 or more threads, input is read in parallel with the rules [default: the core count]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

// The values of `--model`: how the forecaster learns probabilities.
#[derive(Clone, Copy, ValueEnum)]
enum ModelKind {
    /// Learn from an attempt's remaining time, its events' fields and the trends of values
    Learned,
    /// Use the fraction of earlier attempts in the same state that went on to fire
    Paper,
}

fn parse_probability(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|p| (0.0..=1.0).contains(p)).ok_or("expected a number from 0 to 1")
}

impl RunArgs {
    /// The forecaster's options. `None` with `--forecasts off`.
    fn forecast_options(&self) -> Option<portent_forecast::Options> {
        let mut options = portent_forecast::Options::default();
        options.method = match self.model {
            ModelKind::Learned => portent_forecast::ForecastMethod::Learned,
            ModelKind::Paper => portent_forecast::ForecastMethod::Paper,
        };
        options.precision = self.precision;
        options.min_probability = self.min_probability;
        options.report_all = self.forecasts == ForecastFilter::All;
        (self.forecasts != ForecastFilter::Off).then_some(options)
    }
}

pub(crate) fn run(args: &RunArgs) -> anyhow::Result<()> {
    let started = Instant::now();
    let options = args.input.compile_options(&args.settings);
    let program = rules::load(&args.rules, &options)?;

    let key_field = options.key_field.as_deref();
    if args.alarms && !program.rules().iter().any(|rule| rule.raises_alarms()) {
        eprintln!("warning: none of these rules raises alarms; add `@alarm(level=4)`");
    } else if args.alarms && key_field.is_none() {
        eprintln!("warning: without --key-field, alarms do not tell one entity from another");
    }
    let alarms = args.alarms.then(|| AlarmRun::new(&program, key_field));
    let mut pipeline = RunPipeline::new(&program, args.forecast_options().as_ref(), alarms);
    let has_model_file = args.load_models.is_some() || args.save_models.is_some();
    if args.forecasts == ForecastFilter::Off && has_model_file {
        eprintln!("error: there are no models with --forecasts off");
        bail!(Exit::Usage);
    }
    args.load_models.iter().try_for_each(|path| models::load(path, &mut pipeline))?;
    let mut table = ResultTable::new(&program);
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let threads =
        args.threads.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    let input = args.input.stream(&program, threads, |batch| {
        pipeline.process(batch, |line| match args.format {
            ListFormat::Table => table.write(&mut out, line),
            ListFormat::Jsonl => write_json(&mut out, &line),
        })?;
        Ok(out.flush()?)
    })?;

    eprint!("{}{input}", RunTotals { pipeline: &pipeline, elapsed: started.elapsed() });
    if args.scorecards {
        pipeline.scorecards().try_for_each(|card| write_scorecard(&mut io::stderr(), &card))?;
    }
    args.save_models.iter().try_for_each(|path| models::save(path, &pipeline))?;
    ensure!(input.fault_count() + pipeline.faults == 0, Exit::Fault);
    Ok(())
}
