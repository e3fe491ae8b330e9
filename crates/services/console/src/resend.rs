//! Asks the alarm sink to resend the updates that it gave up delivering to a destination.

use portent_bus::BusError;
use portent_proto::console::v1::{ResendAlarmsRequest, ResendAlarmsResponse};
use portent_proto::state::v1::{Delivery, Resend};
use portent_runtime::streams::{delivery_key, is_destination_char, resend_key};
use portent_runtime::{Platform, now_ms};
use prost::Message;
use tonic::{Result, Status};

use crate::status::with_timeout;

/// The longest destination name that a request may give. Real names are shorter, even an
/// Alertmanager's, which includes its host.
const MAX_NAME_BYTES: usize = 512;

pub(crate) async fn request_resend(
    platform: &Platform,
    ResendAlarmsRequest { destination }: ResendAlarmsRequest,
) -> Result<ResendAlarmsResponse> {
    let unknown = || Status::not_found(format!("no destination is called {destination:?}"));
    if !(1..=MAX_NAME_BYTES).contains(&destination.len())
        || !destination.chars().all(is_destination_char)
    {
        return Err(unknown());
    }
    let stored = with_timeout(platform.kv_entry(&delivery_key(&destination)).read()).await?;
    let delivery = Delivery::decode(stored.ok_or_else(unknown)?)
        .map_err(|error| Status::data_loss(format!("its state is damaged: {error}")))?;
    let updates = delivery.abandoned.unwrap_or_default().iter().count() as u64;
    if updates > 0 {
        with_timeout(store_request(platform, &destination)).await?;
    }
    Ok(ResendAlarmsResponse { updates })
}

/// Stores the resend request in the key-value entry that the alarm sink reads for this destination.
async fn store_request(platform: &Platform, destination: &str) -> Result<(), BusError> {
    let mut entry = platform.kv_entry(&resend_key(destination));
    entry.read().await?;
    match entry.write(Resend { asked_ms: now_ms() }.encode_to_vec().into()).await {
        // Another caller has just made the same request.
        Err(BusError::Conflict) => Ok(()),
        stored => stored,
    }
}
