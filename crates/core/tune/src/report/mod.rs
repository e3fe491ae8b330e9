//! The HTML report: one page that loads nothing and runs no script.

mod chart;
mod figures;

use self::chart::escaped;
use self::figures::GOOD_WITHIN;
use crate::backtest::Backtest;
use crate::error::format_utc;
use crate::parameters::Parameters;
use crate::problem::TuningProblem;
use crate::search::Trial;
use crate::tuning::{AlarmComparison, Tuning};

const STYLE: &str = include_str!("style.css");

pub(crate) fn html(
    tuning: &Tuning,
    problem: &TuningProblem,
    trials: &[Trial],
    train: &AlarmComparison,
    test: Option<&AlarmComparison>,
) -> String {
    let title = escaped(&format!("Tuning {}", tuning.train.rules.join(", ")));
    let verdict = tuning.verdict.to_string();
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width\">\
         <title>{title}</title><style>{STYLE}</style>\n<h1>{title}</h1>\n\
         <p>By the objective ({} per {}), {verdict}.</p>\n",
        tuning.objective, tuning.unit
    );
    for warning in tuning.warnings.iter().filter(|warning| **warning != verdict) {
        page += &format!("<p class=\"warning\">{}</p>\n", escaped(warning));
    }
    let mut section = |heading: &str, note: &str, body: String| {
        if !body.is_empty() {
            page += &format!("<h2>{heading}</h2>\n<p>{note}</p>\n{body}\n");
        }
    };
    let note = "The recommended values lie in the middle of what scores well.";
    section("Values", note, values(tuning));
    let note = tuning.hold_out.as_ref().map_or(String::new(), |held| {
        let from = format_utc(held.from.millis());
        format!(
            "The test is the events from {from} UTC on, with values tuned only on those before."
        )
    });
    section("Scores", &note, scores(tuning));
    let note = "Labels are shaded. Below the signal are the alarms before and after tuning. The \
                entities with most labels are shown.";
    section("Training data", note, figures::signals(problem, train));
    let signals = test.map(|test| figures::signals(problem, test)).unwrap_or_default();
    section("Test data", note, signals);
    if !trials.is_empty() {
        let note = "Grey is each evaluation, blue the best so far, and orange the present rule.";
        section("Convergence", note, figures::convergence(tuning, trials));
        let note = format!(
            "Blue points score within {GOOD_WITHIN} of the best, and grey ones lower. Orange is \
             the recommendation."
        );
        section("Good values", &note, figures::regions(tuning, problem, trials));
    }
    section("Arrays", "Orange is before tuning, and blue after.", figures::arrays(tuning, problem));
    let text = format!("<pre>{}</pre>", escaped(&tuning.tuned_rules));
    section("Tuned rules", "Only the values have changed.", text);
    page + "</html>\n"
}

fn html_table(heading: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let heading: String = heading.iter().map(|name| format!("<th>{name}</th>")).collect();
    let rows = rows.map(|cells| {
        let cells = cells.iter().map(|cell| format!("<td>{}</td>", escaped(cell)));
        format!("<tr>{}</tr>\n", String::from_iter(cells))
    });
    format!("<table><tr>{heading}</tr>\n{}</table>", String::from_iter(rows))
}

/// An HTML table of each variable's present, recommended and best value.
fn values(tuning: &Tuning) -> String {
    let rows = tuning.best_parameters.keys().map(|name| {
        let value = |values: &Parameters| values.get(name).map_or("null".into(), |v| v.to_string());
        let sets = [&tuning.present_parameters, &tuning.parameters, &tuning.best_parameters];
        [name.clone()].into_iter().chain(sets.map(value)).collect()
    });
    html_table(&["variable", "present", "recommended", "best in training"], rows)
}

/// An HTML table of the backtests' scores, before and after tuning.
fn scores(tuning: &Tuning) -> String {
    let row = |(name, backtest): (&str, Option<&Backtest>)| {
        let Backtest { sample, episode, .. } = backtest?;
        let ratios = [sample.precision, sample.recall, sample.f1, episode.f1];
        let mut cells = vec![name.to_owned()];
        cells.extend(ratios.map(|ratio| format!("{ratio:.3}")));
        cells.push(format!("{} of {}", episode.hits, episode.hits + episode.misses));
        cells.push(episode.false_alarms.to_string());
        Some(cells)
    };
    let backtests = [
        ("training, present", Some(&tuning.present_train)),
        ("training, tuned", Some(&tuning.train)),
        ("test, present", tuning.present_test.as_ref()),
        ("test, tuned", tuning.test.as_ref()),
    ];
    let heading = ["", "precision", "recall", "sample F1", "episode F1", "found", "false alarms"];
    html_table(&heading, backtests.into_iter().filter_map(row))
}
