//! `portent backtest`: rules, events and labels in; scores, misses and false alarms out.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::bail;
use portent_tune::{Backtest, Episode};

use super::print::{write_episodes, write_scores};
use super::{Format, HistoryArgs, conclude, write_json};
use crate::Exit;

#[derive(clap::Args)]
pub(crate) struct BacktestArgs {
    #[command(flatten)]
    history: HistoryArgs,

    /// Compare with another version of the rules, which --set does not touch
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
}

#[derive(serde::Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    backtest: &'a Backtest,
    #[serde(flatten)]
    comparison: Option<Comparison<'a>>,
}

#[derive(serde::Serialize)]
struct Comparison<'a> {
    against: &'a Backtest,
    /// The labels that only these rules find.
    gained: Vec<&'a Episode>,
    /// The labels that only the other version finds.
    lost: Vec<&'a Episode>,
}

pub(crate) fn backtest(
    BacktestArgs { history: args, against }: &BacktestArgs,
) -> anyhow::Result<()> {
    if against.is_some() && args.input.events == Path::new("-") {
        eprintln!("error: --against reads the events twice, so they must be in a file");
        bail!(Exit::Usage);
    }
    let mut bad_lines = 0;
    // The other version may declare other fields, so each reads the events for itself.
    let mut score = |path: &Path, settings| -> anyhow::Result<Backtest> {
        let rules = args.load_rules(path, settings)?;
        let recording = args.load(&rules, &args.input.events, &args.labels)?;
        bad_lines += recording.bad_lines;
        Ok(portent_tune::backtest(&rules, recording.history(), &args.scoring.scoring())?)
    };
    let backtest = &score(&args.rules, &args.settings)?;
    let other = against.as_deref().map(|path| score(path, &[])).transpose()?;
    let comparison = other.as_ref().map(|against| Comparison {
        against,
        gained: found_only_by(backtest, against),
        lost: found_only_by(against, backtest),
    });

    if args.format == Format::Json {
        write_json(&Printed { backtest, comparison })?;
    } else {
        let out = &mut io::stdout().lock();
        let mut versions = vec![(args.rules.display().to_string(), backtest)];
        versions.extend(against.iter().map(|path| path.display().to_string()).zip(&other));
        write_scores(out, &versions)?;
        if let Some(Comparison { gained, lost, .. }) = comparison {
            write_episodes(out, "Found, and missed by the other version", gained)?;
            write_episodes(out, "Missed, and found by the other version", lost)?;
        }
        write_episodes(out, "Missed", backtest.misses.iter().collect())?;
        write_episodes(out, "False alarms", backtest.false_alarms.iter().collect())?;
    }
    conclude(&backtest.warnings, bad_lines)
}

fn found_only_by<'a>(one: &'a Backtest, other: &Backtest) -> Vec<&'a Episode> {
    let label = |episode: &Episode| (episode.start, episode.end, episode.entity.clone());
    let by_other: HashSet<_> = other.found.iter().map(label).collect();
    one.found.iter().filter(|episode| !by_other.contains(&label(episode))).collect()
}
