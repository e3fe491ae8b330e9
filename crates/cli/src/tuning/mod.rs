//! `portent backtest` and `portent tune`, and the flags and files that they share.

pub(crate) mod backtest;
pub(crate) mod print;
pub(crate) mod tune;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use portent_event::{Batch, Period};
use portent_formats::ByteInput;
use portent_tune::{Error, History, Labels, RuleSet, Scoring};

use crate::exit::Exit;
use crate::flags::{parse_duration, parse_setting};
use crate::input::{InputArgs, message_with_flag_hint};
use crate::report::{ObjectFormat, printable};
use crate::rules;

/// The most events to load. They are held in memory, at about 150 bytes each.
const MAX_EVENTS: usize = 50_000_000;

// The flags of both commands: the rules, the recorded events, their labels and how to score.
#[derive(clap::Args)]
struct RecordingArgs {
    /// The rule file
    #[arg(long, value_name = "FILE")]
    rules: PathBuf,

    #[command(flatten)]
    input: InputArgs,

    /// A CSV file of labels that say when the rule should fire: `start` and `end`, `time` or `date`
    #[arg(long, value_name = "FILE")]
    labels: PathBuf,

    #[command(flatten)]
    scoring: ScoringArgs,

    /// Set a variable in the rules to a fixed value, which is not tuned; may be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_setting)]
    settings: Vec<(String, String)>,

    /// The output format
    #[arg(long, value_enum, default_value_t = ObjectFormat::Table)]
    format: ObjectFormat,
}

// The flags that choose the rule and labels to score.
#[derive(clap::Args)]
pub(crate) struct ScoringArgs {
    /// The rule to score [default: the rule named like the labels' kind, or else all rules]
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,

    /// The kind of label to score against [default: the kind named like the rule, or else all]
    #[arg(long, value_name = "NAME")]
    kind: Option<String>,

    /// Widen each label by this much at both ends, such as 30s
    #[arg(long, value_name = "D", value_parser = parse_tolerance)]
    tolerance: Option<Period>,
}

/// Events and labels in memory.
struct Recording {
    events: Batch,
    labels: Labels,
    /// How many lines and values of the events could not be read.
    faults: u64,
}

fn parse_tolerance(text: &str) -> Result<Period, String> {
    if text.trim_end_matches(char::is_alphabetic).trim().parse() == Ok(0.0) {
        return Ok(Period::default());
    }
    let length_ms = parse_duration(text)?.as_millis();
    Ok(Period::from_millis(length_ms.try_into().unwrap_or(i64::MAX)))
}

impl ScoringArgs {
    pub(crate) fn scoring(&self) -> Scoring {
        let mut scoring = Scoring::default();
        (scoring.rule, scoring.kind) = (self.rule.clone(), self.kind.clone());
        scoring.tolerance = self.tolerance.unwrap_or_default();
        scoring
    }
}

impl RecordingArgs {
    fn load_rules(&self, path: &Path, settings: &[(String, String)]) -> anyhow::Result<RuleSet> {
        let options = self.input.compile_options(settings);
        let text = rules::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        rules::compile(&path.display().to_string(), &text, &options)?;
        Ok(RuleSet::new(text, &options)?)
    }

    /// Loads events and labels. The labels are read first, so that a mistake in them is reported
    /// before the slow read of the events.
    fn load(&self, rules: &RuleSet, events: &Path, labels: &Path) -> anyhow::Result<Recording> {
        let name = labels.display();
        let file = File::open(labels)
            .and_then(ByteInput::file)
            .with_context(|| format!("cannot open {name}"))?;
        let labels =
            Labels::read(file, rules, &self.input.options()).map_err(|error| match &error {
                Error::LabelFile(cause) => {
                    let line = cause.line().map(|line| format!(":{line}")).unwrap_or_default();
                    anyhow!("{name}{line}: {}", message_with_flag_hint(cause.problem()))
                }
                _ => anyhow!("{name}: {error}"),
            })?;

        let mut input = self.input.clone();
        input.events = events.to_owned();
        let mut events = Batch::default();
        let summary = input.stream(rules.program(), 1, |batch| {
            if events.len() + batch.len() > MAX_EVENTS {
                bail!("the limit is {MAX_EVENTS} events; use a shorter period or fewer entities");
            }
            batch.iter().for_each(|record| match record.event {
                Some(event) => {
                    events.push_event(record.time, event.ty, event.values.iter().cloned())
                }
                None => events.push_tick(record.time),
            });
            Ok(())
        })?;
        eprint!("{summary}");
        Ok(Recording { events, labels, faults: summary.fault_count() })
    }
}

impl Recording {
    /// The events and labels, borrowed in the form that `portent_tune` takes.
    fn history(&self) -> History<'_> {
        History { events: &self.events, labels: &self.labels }
    }
}

fn write_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?)
}

/// Prints the warnings. Fails with exit status 1 if the input had any `faults`.
pub(crate) fn report_warnings(warnings: &[String], faults: u64) -> anyhow::Result<()> {
    warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
    if faults > 0 { bail!(Exit::Fault) } else { Ok(()) }
}
