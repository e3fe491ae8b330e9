//! The view of the replicas that are alive.

use std::collections::BTreeMap;

use portent_proto::state::v1::Cursor;
use portent_proto::status::v1::Replica;
use portent_runtime::streams::STATUS;
use portent_runtime::{Platform, STATUS_INTERVAL};
use prost::Message;
use tonic::Result;

use super::view::{SharedView, View};
use crate::status::{from_bus, last_sequence};

/// A replica that has missed this many reports is taken for dead.
const MISSED_REPORTS: i64 = 4;

/// Each replica's last report, with the time when it was stored, by subject.
#[derive(Default)]
pub(super) struct ReplicasView(BTreeMap<String, (i64, Replica)>);

impl ReplicasView {
    pub(super) fn alive(&self) -> Vec<Replica> {
        self.0.values().map(|(_, replica)| replica).filter(|it| !it.stopped).cloned().collect()
    }
}

impl View for ReplicasView {
    async fn follow(platform: &Platform, shared: &SharedView<Self>) -> Result<()> {
        let end = last_sequence(platform, &STATUS.all()).await?;
        let mut reader = platform.read(&STATUS.all(), Cursor::default());
        loop {
            if shared.is_loading() && reader.cursor().sequence >= end {
                shared.set_loaded();
            }
            let entry = reader.next().await.map_err(from_bus)?;
            let Ok(replica) = Replica::decode(entry.payload) else { continue };
            // Measure a report's age against the newest report, by NATS's timestamps, so that the
            // replicas' clocks need not agree. Newer reports keep coming, since the console reports
            // too.
            let since_ms = entry.stored_ms - MISSED_REPORTS * STATUS_INTERVAL.as_millis() as i64;
            let Self(replicas) = &mut *shared.view();
            replicas.insert(entry.subject, (entry.stored_ms, replica));
            replicas.retain(|_, (stored_ms, _)| *stored_ms > since_ms);
        }
    }
}
