//! Backtests a draft rule set on a stored data set.

use std::collections::BTreeMap;

use portent_convert::{bind_dataset, compile_options, ground_truth};
use portent_engine::{Engine, Output};
use portent_event::{Batch, Period};
use portent_proto::console::v1::{BacktestRequest, BacktestResponse};
use portent_proto::control::v1 as control;
use portent_runtime::Platform;
use portent_tune::{History, RuleSet, Scoring};
use tonic::{Result, Status};

use super::datasets;
use crate::limits::WorkPermit;

pub(super) async fn run(
    platform: &Platform,
    BacktestRequest { draft, dataset, rule, kind, tolerance_ms }: BacktestRequest,
) -> Result<BacktestResponse> {
    let permit = WorkPermit::for_backtest().await;
    let (dataset, table) = datasets::events_of(platform, &dataset).await?;
    let draft = draft.unwrap_or_default();
    let mut scoring = Scoring::default();
    let non_empty = |text: String| Some(text).filter(|text| !text.is_empty());
    (scoring.rule, scoring.kind) = (non_empty(rule), non_empty(kind));
    scoring.tolerance = Period::from_millis(tolerance_ms.into());
    let work = move |is_wanted: &dyn Fn() -> bool| {
        let variables = draft.variables;
        let key_field = dataset.key_field.clone();
        let options =
            compile_options(&control::RuleSet { variables, key_field, ..Default::default() });
        let rules = RuleSet::new(draft.source, &options)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        let events = bind_dataset(table, rules.program());
        let (events, warnings) = events.map_err(|error| Status::data_loss(error.to_string()))?;

        let mut response = BacktestResponse {
            matches: count_matches(&rules, &events, is_wanted),
            ..Default::default()
        };
        let mut labels = ground_truth(&dataset, &scoring);
        labels.warnings = warnings;
        let history = History { events: &events, labels: &labels };
        match portent_tune::backtest_while(&rules, history, &scoring, is_wanted) {
            Ok(scores) => response.json = serde_json::json!(scores).to_string(),
            Err(error) => response.unscored = error.to_string(),
        }
        Ok(response)
    };
    permit.run_while_wanted(work).await?
}

/// Runs the rules over the events, and counts each rule's matches by its name. Stops early once
/// `is_wanted` returns false.
fn count_matches(
    rules: &RuleSet,
    events: &Batch,
    is_wanted: &dyn Fn() -> bool,
) -> BTreeMap<String, u64> {
    let program = rules.program();
    let mut counts = BTreeMap::from_iter(program.reporting_rules().map(|rule| (rule, 0)));
    let mut engine = Engine::new(program, &Default::default());
    for record in events.iter().take_while(|_| is_wanted()) {
        engine.handle(record, &mut |output| {
            if let Output::Match(row) = output {
                counts.entry(row.rule).and_modify(|count| *count += 1);
            }
        });
    }
    counts.into_iter().map(|(rule, count)| (program.rule_name(rule).to_owned(), count)).collect()
}
