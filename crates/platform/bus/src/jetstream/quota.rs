//! Queries the limits of the NATS account, and the settings of existing streams.

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::GetStreamErrorKind;
use async_nats::jetstream::stream::Info;

use super::JetStream;
use crate::error::{BusError, unavailable};

/// An account's limits, for streams with the replica count of new streams. `None` means no limit.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Quota {
    /// The storage that no stream has reserved, per replica.
    pub free_bytes: Option<u64>,
    /// The largest size of one stream.
    pub stream_bytes: Option<u64>,
    /// How many more streams there may be.
    pub free_streams: Option<u64>,
    /// How many consumers one stream may have.
    pub consumers: Option<u64>,
}

impl JetStream {
    /// Queries the account's limits.
    pub async fn quota(&self) -> Result<Quota, BusError> {
        let account = self.context.query_account().await.map_err(unavailable)?;
        let (limits, reserved, streams, copies) = if account.tiers.is_empty() {
            (account.limits, account.reserved_storage, account.streams, self.replicas as u64)
        } else {
            let name = format!("R{}", self.replicas);
            let none = || BusError::Refused(format!("the account has no tier {name}"));
            let tier = account.tiers.get(&name).ok_or_else(none)?;
            (tier.limits, tier.reserved_storage, tier.streams, 1)
        };
        let limit_of = |limit: Option<i64>| limit.and_then(|limit| u64::try_from(limit).ok());
        Ok(Quota {
            free_bytes: limit_of(limits.max_storage)
                .map(|max| max.saturating_sub(reserved) / copies),
            stream_bytes: limit_of(limits.storage_max_stream_bytes).filter(|max| *max > 0),
            free_streams: limit_of(limits.max_streams)
                .map(|max| max.saturating_sub(streams as u64)),
            consumers: limit_of(limits.max_consumers),
        })
    }

    /// A stream's number of replicas. `None` if the stream does not exist.
    pub async fn copies(&self, stream: &str) -> Result<Option<usize>, BusError> {
        Ok(self.info(stream).await?.map(|info| info.config.num_replicas))
    }

    pub(super) async fn info(&self, stream: &str) -> Result<Option<Info>, BusError> {
        let found = self.context.get_stream(self.prefix.stream(stream)).await;
        match found.map_err(|error| (error.kind(), error)) {
            Ok(stream) => Ok(Some(stream.cached_info().clone())),
            Err((GetStreamErrorKind::JetStream(error), _))
                if error.error_code() == ErrorCode::STREAM_NOT_FOUND =>
            {
                Ok(None)
            }
            Err((_, error)) => Err(unavailable(error)),
        }
    }
}
