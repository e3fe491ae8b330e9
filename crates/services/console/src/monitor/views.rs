//! All the views of one replica.

use portent_runtime::Platform;

use super::view::OnDemand;
use super::{alarms, entities, forecasts, problem, replay, replicas};

pub(crate) struct Views {
    pub(super) alarms: OnDemand<alarms::Alarms>,
    pub(super) entities: OnDemand<entities::Entities>,
    pub(super) forecasts: OnDemand<forecasts::Forecasts>,
    pub(super) replicas: OnDemand<replicas::Replicas>,
    pub(super) replay: replay::ReplayClock,
    pub(super) derived: problem::ProblemMetrics,
}

impl Views {
    pub(crate) fn new(platform: &Platform) -> Self {
        Self {
            alarms: OnDemand::new(platform),
            entities: OnDemand::new(platform),
            forecasts: OnDemand::new(platform),
            replicas: OnDemand::new(platform),
            replay: Default::default(),
            derived: Default::default(),
        }
    }
}
