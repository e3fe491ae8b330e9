//! The summary that `portent run` prints on standard error when it ends.

use std::fmt;
use std::time::Duration;

use portent_engine::RuleUsage;
use portent_forecast::Scorecard;

use super::columns::aligned;
use super::text::{counted, period, printable, timestamp};
use crate::pipeline::RunPipeline;

/// If there are more rules than this, the summary leaves out those with no match and no attempt.
const MAX_RULES_IN_FULL_LIST: usize = 30;

const SCORE_HEADINGS: [&str; 6] =
    ["attempts", "threshold", "precision", "recall", "anticipation", "Brier"];

/// Displays the counts of a finished run: its events, and the matches and scores of each rule.
pub(crate) struct RunTotals<'a> {
    pub(crate) pipeline: &'a RunPipeline<'a>,
    pub(crate) elapsed: Duration,
}

impl fmt::Display for RunTotals<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let RunPipeline { program, engine, forecaster, events, matches, .. } = self.pipeline;
        let scorecard = |rule| forecaster.as_ref()?.scorecard(rule);
        let mut rules: Vec<usize> = program.reporting_rules().collect();
        let total = rules.len();
        if total > MAX_RULES_IN_FULL_LIST {
            rules.retain(|&rule| {
                matches[rule] > 0 || scorecard(rule).is_some_and(|score| score.attempts > 0)
            });
        }

        let mut rows = vec![vec!["rule".to_owned(), "matches".to_owned()]];
        if rules.iter().any(|&rule| scorecard(rule).is_some()) {
            rows[0].extend(SCORE_HEADINGS.map(str::to_owned));
        }
        for &rule in &rules {
            let counts = [printable(program.rule_name(rule)), matches[rule].to_string()];
            let scores = scorecard(rule).into_iter().flat_map(score_cells);
            rows.push(counts.into_iter().chain(scores).collect());
        }
        write!(f, "\n{}", aligned(&rows))?;
        if rules.len() < total {
            writeln!(f, "and {} with no match", counted((total - rules.len()) as u64, "rule"))?;
        }
        for rule in program.reporting_rules() {
            if let Some(unfollowed @ 1..) = scorecard(rule).map(|score| score.unfollowed) {
                let name = printable(program.rule_name(rule));
                let events = counted(unfollowed, "event");
                writeln!(f, "{name} had too much to follow, and {events} got no forecast")?;
            }
        }
        for (&rule, &usage) in &self.pipeline.limited_rules {
            write_limits(f, &printable(program.rule_name(rule)), usage)?;
        }
        writeln!(f, "\n{} in {:.2} s", counted(*events, "event"), self.elapsed.as_secs_f64())?;
        if let late @ 1.. = engine.late_events() {
            let late = counted(late, "late event");
            writeln!(f, "{late} processed at the clock's time; --sort puts a file in order first")?;
        }
        Ok(())
    }
}

/// Writes a line for each limit that the rule `name` has reached: evictions and suspension.
fn write_limits(f: &mut fmt::Formatter<'_>, name: &str, usage: RuleUsage) -> fmt::Result {
    let RuleUsage { evicted, suspension, .. } = usage;
    for (count, what) in [(evicted.keys, "key"), (evicted.attempts, "attempt")] {
        if count > 0 {
            let evicted = counted(count, what);
            writeln!(f, "{name} evicted {evicted}, and may have missed matches; see `@limit`")?;
        }
    }
    suspension
        .map_or(Ok(()), |since| writeln!(f, "{name} was suspended at {}", timestamp(since.time)))
}

fn score_cells(score: &Scorecard) -> [String; 6] {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    [
        score.attempts.to_string(),
        score.threshold.to_string(),
        or_dash(score.precision().map(|ratio| format!("{ratio:.2}"))),
        or_dash(score.recall().map(|ratio| format!("{ratio:.2}"))),
        or_dash(score.anticipation().map(period)),
        or_dash(score.brier_score().map(|score| format!("{score:.4}"))),
    ]
}
