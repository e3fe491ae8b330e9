//! All the views of one replica: the in-memory state from which the monitoring calls are answered.

use super::view::OnDemand;
use super::{alarms, entities, forecasts, problem, replay, replicas};

#[derive(Default)]
pub(crate) struct Views {
    pub(super) alarms: OnDemand<alarms::Alarms>,
    pub(super) entities: OnDemand<entities::Entities>,
    pub(super) forecasts: OnDemand<forecasts::Forecasts>,
    pub(super) replicas: OnDemand<replicas::Replicas>,
    pub(super) replay: replay::ReplayClock,
    pub(super) problem_metrics: problem::ProblemMetrics,
}
