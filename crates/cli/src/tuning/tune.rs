//! `portent tune`: searches for better values of the rules' variables on labelled events, and can
//! write the tuned rule file and a report.

use std::io;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::{fs, thread};

use anyhow::Context;
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;
use indicatif::{ProgressBar, ProgressStyle};
use portent_tune::{MAX_EVALUATIONS, Objective, Progress, ScoringUnit, TuneOptions};

use super::print::write_tuning;
use super::{Recording, RecordingArgs, report_warnings, write_json};
use crate::report::ObjectFormat;

#[derive(clap::Args)]
pub(crate) struct TuneArgs {
    #[command(flatten)]
    recording: RecordingArgs,

    /// A file of events to test the result on [default: the latest part of --events is held out]
    #[arg(long, value_name = "FILE", requires = "test_labels")]
    test_events: Option<PathBuf>,

    /// The file of labels for --test-events
    #[arg(long, value_name = "FILE", requires = "test_events")]
    test_labels: Option<PathBuf>,

    /// Write the rules with the recommended values to this file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Write an HTML report to this file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    #[command(flatten)]
    search: SearchArgs,

    /// The number of threads, which does not affect the result [default: the number of cores]
    #[arg(long, value_name = "N", help_heading = "Search")]
    threads: Option<NonZeroUsize>,
}

// The flags that control the search for values.
#[derive(clap::Args)]
pub(crate) struct SearchArgs {
    /// What to maximise: f1, fBETA such as f2, precision@RECALL, or cost:FALSE_ALARM:MISS
    #[arg(long, default_value = "f1", help_heading = "Search")]
    objective: Objective,

    /// The unit in which the objective counts hits and misses [default: `episode` for patterns,
    /// batch windows and labels that are days or instants, otherwise `sample`]
    #[arg(long, value_enum, help_heading = "Search")]
    per: Option<Per>,

    /// The search method, which chooses the candidate values
    #[arg(long, value_enum, default_value_t = Method::Sweep, help_heading = "Search")]
    method: Method,

    /// How many candidates to score; an exact sweep of a threshold counts as one
    #[arg(long, value_name = "N", help_heading = "Search")]
    #[arg(default_value_t = TuneOptions::default().evaluations)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_EVALUATIONS as u64))]
    evaluations: usize,

    /// The random seed; the same seed gives the same result
    #[arg(long, value_name = "S", default_value_t = 0, help_heading = "Search")]
    seed: u64,
}

// The values of `--per`: the unit in which hits and misses are counted.
#[derive(Clone, Copy, ValueEnum)]
enum Per {
    /// Count samples: every event that the rule reads inside a label should raise an alarm
    Sample,
    /// Count labels: one alarm inside a label is enough
    Episode,
}

// The values of `--method`: the search algorithm.
#[derive(Clone, Copy, ValueEnum)]
enum Method {
    /// Harmony Search, with exact sweeps of thresholds where the rule allows them
    Sweep,
    /// Plain Harmony Search, without sweeps
    Harmony,
    /// Set a `pattern_distance` shape to the mean of the labelled windows, ignoring false alarms
    PaperShape,
}

impl SearchArgs {
    pub(crate) fn options(&self) -> TuneOptions {
        let mut options = TuneOptions::default();
        options.objective = self.objective;
        options.unit = self.per.map(|per| match per {
            Per::Sample => ScoringUnit::Sample,
            Per::Episode => ScoringUnit::Episode,
        });
        options.method = match self.method {
            Method::Sweep => portent_tune::Method::Sweep,
            Method::Harmony => portent_tune::Method::Harmony,
            Method::PaperShape => portent_tune::Method::PaperShape,
        };
        (options.evaluations, options.seed) = (self.evaluations, self.seed);
        options
    }
}

pub(crate) fn tune(args: &TuneArgs) -> anyhow::Result<()> {
    let recording = &args.recording;
    let rules = recording.load_rules(&recording.rules, &recording.settings)?;
    let train = recording.load(&rules, &recording.input.events, &recording.labels)?;
    let test = args.test_events.as_ref().zip(args.test_labels.as_ref());
    let test = test.map(|(events, labels)| recording.load(&rules, events, labels)).transpose()?;
    let mut options = args.search.options();
    options.scoring = recording.scoring.scoring();
    options.threads =
        args.threads.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);

    let bar = progress_bar();
    let show = &mut |progress| {
        show_progress(&bar, progress);
        ControlFlow::Continue(())
    };
    let tested_on = test.as_ref().map(Recording::history);
    let tuning = portent_tune::tune(&rules, train.history(), tested_on, &options, show);
    bar.finish_and_clear();
    let tuning = tuning?;

    // Print before writing the files, and report a printing error only afterwards, so that a
    // failure of either does not prevent the other.
    let printed = match recording.format {
        ObjectFormat::Table => write_tuning(&mut io::stdout().lock(), &tuning).map_err(Into::into),
        ObjectFormat::Json => write_json(&tuning),
    };
    for (path, content) in [(&args.out, &tuning.tuned_rules), (&args.report, &tuning.report)] {
        let Some(path) = path else { continue };
        fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("wrote {}", path.display());
    }
    printed?;
    if args.out.is_none() && recording.format == ObjectFormat::Table {
        eprintln!("to keep these values, add --out FILE; for charts, add --report FILE");
    }
    report_warnings(&tuning.warnings, train.faults + test.map_or(0, |test| test.faults))
}

/// A progress bar, which shows only on a terminal.
pub(crate) fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}  {msg}  {eta} left");
    ProgressBar::no_length().with_style(style.expect("the template is valid"))
}

pub(crate) fn show_progress(bar: &ProgressBar, progress: Progress) {
    bar.set_length(progress.total as u64);
    bar.set_message(progress.best_score.map_or(String::new(), |best| format!("best {best:.3}")));
    bar.set_position(progress.done as u64);
}
