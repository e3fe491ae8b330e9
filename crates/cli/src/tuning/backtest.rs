//! `portent backtest`: scores rules against labelled events, and lists the misses and false alarms.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::bail;
use portent_tune::{Backtest, DeliveredBacktest, ScoredEpisode};

use super::print::{write_delivered, write_episodes, write_scores};
use super::{RecordingArgs, report_warnings, write_json};
use crate::exit::Exit;
use crate::report::ObjectFormat;

#[derive(clap::Args)]
pub(crate) struct BacktestArgs {
    #[command(flatten)]
    recording: RecordingArgs,

    /// A rule file with another version of the rules to compare with; --set does not apply to it
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,

    /// Also score the alarms as they would be delivered, with their delays and deadbands
    #[arg(long)]
    delivered: bool,
}

/// The scores of one version of the rules.
#[derive(serde::Serialize)]
struct Scores {
    /// The scores of the rules' matches.
    #[serde(flatten)]
    backtest: Backtest,
    /// With `--delivered`, the scores of the alarms as they would be delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    delivered: Option<DeliveredBacktest>,
}

/// The object that `--format json` prints.
#[derive(serde::Serialize)]
struct JsonOutput<'a> {
    #[serde(flatten)]
    scores: &'a Scores,
    #[serde(flatten)]
    comparison: Option<VersionComparison<'a>>,
}

/// How the rules compare with the other version that `--against` names.
#[derive(serde::Serialize)]
struct VersionComparison<'a> {
    /// The other version's scores.
    against: &'a Scores,
    /// The labels that only these rules find.
    gained: Vec<&'a ScoredEpisode>,
    /// The labels that only the other version finds.
    lost: Vec<&'a ScoredEpisode>,
}

pub(crate) fn backtest(
    BacktestArgs { recording: args, against, delivered }: &BacktestArgs,
) -> anyhow::Result<()> {
    if against.is_some() && args.input.events == Path::new("-") {
        eprintln!("error: --against reads the events twice, so they must be in a file");
        bail!(Exit::Usage);
    }
    let mut faults = 0;
    // Scores one rule file. It reads the events anew each time, since the `--against` file may
    // declare different fields.
    let mut score = |path: &Path, settings| -> anyhow::Result<Scores> {
        let rules = args.load_rules(path, settings)?;
        let recording = args.load(&rules, &args.input.events, &args.labels)?;
        faults += recording.faults;
        let history = recording.history();
        let scoring = &args.scoring.scoring();
        let delivered =
            delivered.then(|| portent_tune::backtest_delivered(&rules, history, scoring));
        let backtest = portent_tune::backtest(&rules, history, scoring)?;
        Ok(Scores { backtest, delivered: delivered.transpose()? })
    };
    let scores @ Scores { backtest, .. } = &score(&args.rules, &args.settings)?;
    let other = against.as_deref().map(|path| score(path, &[])).transpose()?;
    let comparison = other.as_ref().map(|against| VersionComparison {
        against,
        gained: found_only_by(backtest, &against.backtest),
        lost: found_only_by(&against.backtest, backtest),
    });

    if args.format == ObjectFormat::Json {
        write_json(&JsonOutput { scores, comparison })?;
    } else {
        let out = &mut io::stdout().lock();
        let mut versions = vec![(args.rules.display().to_string(), scores)];
        versions.extend(against.iter().map(|path| path.display().to_string()).zip(&other));
        let matched = versions.iter().map(|(name, scores)| (name.clone(), &scores.backtest));
        write_scores(out, &Vec::from_iter(matched))?;
        let delivered =
            versions.iter().filter_map(|(name, it)| Some((name, it.delivered.as_ref()?)));
        write_delivered(out, delivered)?;
        if let Some(VersionComparison { gained, lost, .. }) = comparison {
            write_episodes(out, "Found, and missed by the other version", gained)?;
            write_episodes(out, "Missed, and found by the other version", lost)?;
        }
        write_episodes(out, "Missed", backtest.misses.iter().collect())?;
        write_episodes(out, "False alarms", backtest.false_alarms.iter().collect())?;
    }
    report_warnings(&backtest.warnings, faults)
}

/// The labels that backtest `one` finds, and `other` does not.
fn found_only_by<'a>(one: &'a Backtest, other: &Backtest) -> Vec<&'a ScoredEpisode> {
    let label = |episode: &ScoredEpisode| (episode.start, episode.end, episode.entity.clone());
    let by_other: HashSet<_> = other.found.iter().map(label).collect();
    one.found.iter().filter(|episode| !by_other.contains(&label(episode))).collect()
}
