//! All the views of one replica: the in-memory state from which the monitoring calls are answered.

use super::view::OnDemand;
use super::{alarms, entities, forecasts, problem, replay, replicas};

#[derive(Default)]
pub(crate) struct Views {
    pub(super) alarms: OnDemand<alarms::AlarmsView>,
    pub(super) entities: OnDemand<entities::EntitiesView>,
    pub(super) forecasts: OnDemand<forecasts::ForecastsView>,
    pub(super) replicas: OnDemand<replicas::ReplicasView>,
    pub(super) replay: replay::ReplayClock,
    pub(super) problem_metrics: problem::ProblemMetrics,
}
