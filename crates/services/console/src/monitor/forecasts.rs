//! The view of the open forecasts, and of the latest predictions.

use std::collections::{HashMap, HashSet, VecDeque};

use portent_proto::forecast::v1::report::Kind;
use portent_proto::forecast::v1::{ForecastLog, Report};
use portent_proto::state::v1::Cursor;
use portent_runtime::Platform;
use portent_runtime::streams::FORECASTS;
use prost::Message;
use tonic::Result;

use super::view::{MAX_LISTED, SharedView, View};
use crate::status::{from_bus, last_sequence};

const MAX_OPEN: usize = 100_000;
const MAX_PREDICTIONS: usize = 20_000;

#[derive(Default)]
pub(super) struct ForecastsView {
    /// The latest forecast of each open attempt, by set, rule and attempt.
    open_forecasts: HashMap<(String, String, u64), Report>,
    /// The latest predictions, oldest first.
    predictions: VecDeque<Report>,
}

fn probability(report: &Report) -> f64 {
    match &report.kind {
        Some(Kind::Forecast(forecast)) => forecast.probability,
        _ => 0.0,
    }
}

impl ForecastsView {
    /// The [`MAX_LISTED`] most probable open forecasts among those that `is_wanted` selects, and
    /// the total number selected.
    pub(super) fn likeliest_with_total(
        &self,
        is_wanted: impl Fn(&Report) -> bool,
    ) -> (Vec<Report>, usize) {
        let mut wanted =
            Vec::from_iter(self.open_forecasts.values().filter(|report| is_wanted(report)));
        let total = wanted.len();
        wanted.sort_unstable_by(|a, b| {
            let by_age = || (b.time_ms, b.attempt).cmp(&(a.time_ms, a.attempt));
            probability(b).total_cmp(&probability(a)).then_with(by_age)
        });
        (wanted.into_iter().take(MAX_LISTED).cloned().collect(), total)
    }

    /// The latest predictions, newest first.
    pub(super) fn predictions(&self) -> impl Iterator<Item = &Report> {
        self.predictions.iter().rev()
    }

    fn apply(&mut self, report: Report) {
        let key = (report.rule_set.clone(), report.rule.clone(), report.attempt);
        if !matches!(report.kind, Some(Kind::Forecast(_))) {
            self.open_forecasts.remove(&key);
            return;
        }
        if report.predicted {
            self.predictions.drain(..(self.predictions.len() + 1).saturating_sub(MAX_PREDICTIONS));
            self.predictions.push_back(report.clone());
        }
        self.open_forecasts.insert(key, report);
        if self.open_forecasts.len() > MAX_OPEN {
            self.evict_oldest();
        }
    }

    fn evict_oldest(&mut self) {
        let age = |report: &Report| (report.time_ms, report.attempt);
        let mut ages = Vec::from_iter(self.open_forecasts.values().map(age));
        let oldest: HashSet<_> = ages.select_nth_unstable(MAX_OPEN / 16).0.iter().collect();
        self.open_forecasts.retain(|_, report| !oldest.contains(&age(report)));
    }
}

impl View for ForecastsView {
    async fn follow(platform: &Platform, shared: &SharedView<Self>) -> Result<()> {
        let end = last_sequence(platform, &FORECASTS.all()).await?;
        let mut reader = platform.read(&FORECASTS.all(), Cursor::default());
        loop {
            if shared.is_loading() && reader.cursor().sequence >= end {
                shared.set_loaded();
            }
            let entry = reader.next().await.map_err(from_bus)?;
            // Skip a malformed message. The API's `Watch` call reports it to clients.
            let reports = ForecastLog::decode(entry.payload).unwrap_or_default().reports;
            reports.into_iter().for_each(|report| shared.view().apply(report));
            tokio::task::yield_now().await;
        }
    }
}
