//! Prints the results of backtests and of tuning as tables.

use std::io::{self, Write};

use portent_event::Period;
use portent_tune::{Backtest, DeliveredBacktest, Parameters, ScoredEpisode, Tuning};

use crate::report::{Columns, counted, period, timestamp};

/// The most labels or false alarms to print in one list.
const MAX_EPISODES_SHOWN: usize = 20;

pub(crate) fn write_tuning(out: &mut impl Write, tuning: &Tuning) -> io::Result<()> {
    let rows = tuning.best_parameters.keys().map(|name| {
        let value = |values: &Parameters| values.get(name).map_or(String::new(), |v| v.to_string());
        let how = match tuning.evaluations {
            0 => "fit",
            _ if tuning.swept.contains(name) => "sweep",
            _ => "search",
        };
        [name.clone(), value(&tuning.present_parameters), value(&tuning.parameters), how.into()]
    });
    Columns::new(["variable", "present", "tuned", "set by"]).write(out, rows)?;
    writeln!(out)?;

    let backtests = [
        ("train, present", Some(&tuning.present_train)),
        ("train, tuned", Some(&tuning.train)),
        ("test, present", tuning.present_test.as_ref()),
        ("test, tuned", tuning.test.as_ref()),
    ];
    let backtests = backtests.into_iter().filter_map(|(name, b)| Some((name.to_owned(), b?)));
    write_scores(out, &Vec::from_iter(backtests))?;

    let Tuning { unit, objective, present_score, score, verdict, .. } = tuning;
    let evaluations = counted(tuning.evaluations as u64, "evaluation");
    writeln!(
        out,
        "\nIn {evaluations}, the objective ({objective} per {unit}) went from {present_score:.3} to {score:.3}."
    )?;
    match &tuning.hold_out {
        Some(held) => {
            writeln!(out, "On the events held out, from {}, {verdict}.", timestamp(held.from))
        }
        None => writeln!(out, "Verdict: {verdict}."),
    }
}

/// Writes a table of the sample and episode scores of each named backtest.
pub(super) fn write_scores(out: &mut impl Write, named: &[(String, &Backtest)]) -> io::Result<()> {
    let scores = named.iter().flat_map(|(name, backtest)| {
        [(name.as_str(), "sample", backtest.sample), ("", "episode", backtest.episode)]
    });
    let rows = scores.map(|(name, unit, score)| {
        let [precision, recall, f1] =
            [score.precision, score.recall, score.f1].map(|r| format!("{r:.3}"));
        let [hits, misses, false_alarms] =
            [score.hits, score.misses, score.false_alarms].map(|n| n.to_string());
        [format!("{name} "), unit.to_owned(), precision, recall, f1, hits, misses, false_alarms]
    });
    Columns::new(["", "per", "precision", "recall", "F1", "hits", "misses", "false"])
        .write(out, rows)?;
    writeln!(out)?;

    let rows = named.iter().map(|(name, backtest)| {
        let rate = |rate: Option<f64>| rate.map_or(String::new(), |rate| format!("{rate:.2}"));
        let delay =
            |ms: Option<i64>| ms.map_or(String::new(), |ms| period(Period::from_millis(ms)));
        [
            format!("{name} "),
            rate(backtest.false_alarms_per_day),
            rate(backtest.false_alarms_per_entity_day),
            delay(backtest.delay.map(|delay| delay.median_ms)),
            delay(backtest.delay.map(|delay| delay.max_ms)),
        ]
    });
    Columns::new(["", "false alarms a day", "an entity-day", "median delay", "longest"])
        .write(out, rows)
}

/// Writes the scores of the alarms as they would be delivered, one row per named version of the
/// rules. Writes nothing if there are no scores.
pub(super) fn write_delivered<'a>(
    out: &mut impl Write,
    named: impl Iterator<Item = (&'a String, &'a DeliveredBacktest)>,
) -> io::Result<()> {
    let rows = named.map(|(name, DeliveredBacktest { alarms, repeats, score, delay, .. })| {
        let counts = [*alarms, *repeats, score.hits, score.misses, score.false_alarms];
        let [alarms, repeats, hits, misses, false_alarms] = counts.map(|n| n.to_string());
        let f1 = format!("{:.3}", score.f1);
        let delay = delay.map_or(String::new(), |it| period(Period::from_millis(it.median_ms)));
        [format!("{name} "), alarms, f1, hits, misses, false_alarms, repeats, delay]
    });
    let mut rows = rows.peekable();
    if rows.peek().is_some() {
        writeln!(out)?;
    }
    let headings =
        ["as delivered", "alarms", "F1", "hits", "misses", "false", "repeats", "median delay"];
    Columns::new(headings).write(out, rows)
}

/// Writes a titled list of labels or false alarms with their periods, or nothing if it is empty.
pub(super) fn write_episodes(
    out: &mut impl Write,
    title: &str,
    episodes: Vec<&ScoredEpisode>,
) -> io::Result<()> {
    if episodes.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n{title}: {}", episodes.len())?;
    let rows = episodes.iter().take(MAX_EPISODES_SHOWN).map(
        |ScoredEpisode { start, end, entity, .. }| {
            [timestamp(*start), timestamp(*end), entity.clone().unwrap_or_default()]
        },
    );
    Columns::new(["start", "end", "entity"]).write(out, rows)?;
    if let hidden @ 1.. = episodes.len().saturating_sub(MAX_EPISODES_SHOWN) {
        writeln!(out, "and {hidden} more, which --format json lists")?;
    }
    Ok(())
}
