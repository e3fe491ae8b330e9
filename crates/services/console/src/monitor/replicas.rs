//! The replicas that are alive.

use std::collections::BTreeMap;

use portent_proto::state::v1::Cursor;
use portent_proto::status::v1::Replica;
use portent_runtime::streams::STATUS;
use portent_runtime::{Platform, STATUS_INTERVAL};
use prost::Message;
use tonic::Status;

use super::view::{Shared, View, end_of};
use crate::status::from_bus;

/// A replica that has missed this many reports is taken for dead.
const MISSED_REPORTS: i64 = 4;

/// By subject, each with the time at which its report was stored.
#[derive(Default)]
pub(super) struct Replicas(BTreeMap<String, (i64, Replica)>);

impl Replicas {
    pub(super) fn alive(&self) -> Vec<Replica> {
        self.0.values().map(|(_, replica)| replica).filter(|it| !it.stopped).cloned().collect()
    }
}

impl View for Replicas {
    async fn follow(platform: &Platform, shared: &Shared<Self>) -> Result<(), Status> {
        let end = end_of(platform, STATUS).await?;
        let mut reader = platform.read(&STATUS.all(), Cursor::default());
        loop {
            if shared.is_loading() && reader.cursor().sequence >= end {
                shared.set_loaded();
            }
            let entry = reader.next().await.map_err(from_bus)?;
            let Ok(replica) = Replica::decode(entry.payload) else { continue };
            // The console reports too, so NATS's own clock can tell, and no other need agree.
            let since_ms = entry.stored_ms - MISSED_REPORTS * STATUS_INTERVAL.as_millis() as i64;
            let Self(replicas) = &mut *shared.view();
            replicas.insert(entry.subject, (entry.stored_ms, replica));
            replicas.retain(|_, (stored_ms, _)| *stored_ms > since_ms);
        }
    }
}
