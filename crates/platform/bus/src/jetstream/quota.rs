//! Queries the limits of the NATS account, and the settings of existing streams.

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::GetStreamErrorKind;
use async_nats::jetstream::stream::Info;

use super::JetStream;
use crate::error::{BusError, BusResult, unavailable};

const STREAM_NOT_FOUND: ErrorCode = ErrorCode::STREAM_NOT_FOUND;

/// The limits of the NATS account, as they apply to streams with the configured number of replicas.
/// `None` means no limit.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Quota {
    /// The storage that no stream has reserved, per replica.
    pub free_bytes: Option<u64>,
    /// The highest size limit that one stream may have.
    pub stream_bytes: Option<u64>,
    /// How many more streams there may be.
    pub free_streams: Option<u64>,
    /// How many consumers one stream may have.
    pub consumers: Option<u64>,
}

impl JetStream {
    /// Queries the account's limits.
    pub async fn quota(&self) -> BusResult<Quota> {
        let account = self.context.query_account().await.map_err(unavailable)?;
        let (limits, reserved, streams, copies) = if account.tiers.is_empty() {
            (account.limits, account.reserved_storage, account.streams, self.replicas as u64)
        } else {
            let name = format!("R{}", self.replicas);
            let none = || BusError::Refused(format!("the account has no tier {name}"));
            let tier = account.tiers.get(&name).ok_or_else(none)?;
            (tier.limits, tier.reserved_storage, tier.streams, 1)
        };
        let left = |max: Option<i64>, used| Some(u64::try_from(max?).ok()?.saturating_sub(used));
        Ok(Quota {
            free_bytes: left(limits.max_storage, reserved).map(|bytes| bytes / copies),
            stream_bytes: left(limits.storage_max_stream_bytes, 0).filter(|max| *max > 0),
            free_streams: left(limits.max_streams, streams as u64),
            consumers: left(limits.max_consumers, 0),
        })
    }

    /// A stream's number of replicas. `None` if the stream does not exist.
    pub async fn replica_count(&self, stream: &str) -> BusResult<Option<usize>> {
        Ok(self.info(stream).await?.map(|info| info.config.num_replicas))
    }

    /// A stream's configuration and state. `None` if the stream does not exist.
    pub(super) async fn info(&self, stream: &str) -> BusResult<Option<Info>> {
        let error = match self.context.get_stream(self.prefix.stream(stream)).await {
            Ok(stream) => return Ok(Some(stream.cached_info().clone())),
            Err(error) => error,
        };
        match error.kind() {
            GetStreamErrorKind::JetStream(it) if it.error_code() == STREAM_NOT_FOUND => Ok(None),
            _ => Err(unavailable(error)),
        }
    }
}
