//! Prints one rule's scorecard (the accuracy of its forecasts), as tables or as JSON.

use std::io::{self, Write};

use portent_event::Period;
use portent_proto::forecast::v1::{CalibrationBin, Edge, Scorecard};
use serde_json::{Value as Json, json};

use super::columns::aligned;
use super::text::{period, printable};

/// Formats a ratio with three decimals, or as `-` if there is none.
fn format_ratio(ratio: Option<f64>) -> String {
    ratio.map_or_else(|| "-".to_owned(), |ratio| format!("{ratio:.3}"))
}

pub(crate) fn write_scorecard(out: &mut impl Write, card: &Scorecard) -> io::Result<()> {
    let name = [&*card.rule_set, &card.rule].join("/");
    let lead = card.anticipation_ms.map(|ms| period(Period::from_millis(ms)));
    let figures = [
        (&*printable(name.strip_prefix('/').unwrap_or(&name)), String::new()),
        ("attempts", card.attempts.to_string()),
        ("fired", card.fired.to_string()),
        ("failed", card.failed.to_string()),
        ("withdrawn", card.withdrawn.to_string()),
        ("unfollowed", card.unfollowed.to_string()),
        ("threshold", card.threshold.to_string()),
        ("precision", format_ratio(card.precision)),
        ("recall", format_ratio(card.recall)),
        ("anticipation", lead.unwrap_or_else(|| "-".to_owned())),
        ("Brier score", format_ratio(card.brier_score)),
        ("calibration error", format_ratio(card.calibration_error)),
        ("interval coverage", format_ratio(card.coverage)),
    ]
    .map(|(heading, figure)| vec![heading.to_owned(), figure]);
    write!(out, "\n{}", aligned(&figures))?;

    let bins = card.calibration.iter().zip(0..).filter(|(bin, _)| bin.forecasts > 0);
    let bins = bins.map(|(bin, tenth): (&CalibrationBin, u32)| {
        let mean = |sum: f64| format_ratio(Some(sum / bin.forecasts as f64));
        let range = format!("{}% to {}%", 10 * tenth, 10 * tenth + 10);
        [range, bin.forecasts.to_string(), mean(bin.expected), mean(bin.fired as f64)]
    });
    write_table(out, ["probability", "forecasts", "said", "happened"], bins)?;

    let edges = card.edges.iter().map(|edge| {
        let mark = if edge.smallest { "yes" } else { "" }.to_owned();
        let (frequency, fires) = (edge.frequency.to_string(), edge.fires.to_string());
        [printable(&edge.steps.join(", ")), frequency, fires, format_ratio(edge.probability), mark]
    });
    let headings =
        ["steps", "frequency", "fires", "probability", "smallest to reach the threshold"];
    write_table(out, headings, edges)
}

/// Writes an aligned table, or nothing if there are no rows.
fn write_table<const N: usize>(
    out: &mut impl Write,
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> =
        std::iter::once(headings.map(str::to_owned)).chain(rows).map(Vec::from).collect();
    if rows.len() > 1 { write!(out, "\n{}", aligned(&rows)) } else { Ok(()) }
}

pub(crate) fn scorecard_json(card: &Scorecard) -> Json {
    let bin = |bin: &CalibrationBin| json!({"forecasts": bin.forecasts, "expected": bin.expected, "fired": bin.fired});
    let edge = |edge: &Edge| {
        json!({
            "steps": edge.steps,
            "frequency": edge.frequency,
            "fires": edge.fires,
            "probability": edge.probability,
            "smallest": edge.smallest,
        })
    };
    json!({
        "set": card.rule_set,
        "rule": card.rule,
        "attempts": card.attempts,
        "fired": card.fired,
        "failed": card.failed,
        "withdrawn": card.withdrawn,
        "unfollowed": card.unfollowed,
        "threshold": card.threshold,
        "precision": card.precision,
        "recall": card.recall,
        "anticipation": card.anticipation_ms,
        "brier_score": card.brier_score,
        "calibration_error": card.calibration_error,
        "coverage": card.coverage,
        "calibration": Vec::from_iter(card.calibration.iter().map(bin)),
        "edges": Vec::from_iter(card.edges.iter().map(edge)),
    })
}
