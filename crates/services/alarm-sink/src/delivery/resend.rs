//! Queues abandoned updates again when an operator runs `portent alarms resend`.

use std::collections::{BTreeSet, HashMap};

use anyhow::Context;
use portent_proto::state::v1::{Delivery, Resend};
use portent_runtime::Platform;
use portent_runtime::streams::{ALARMS, resend_key};
use prost::Message;

use super::filter::UpdateFilter;
use super::reader::AlarmReader;
use super::retry_queue::positions_in;

/// The time of a resend request that has yet to be carried out, if there is one.
pub(super) async fn requested(
    platform: &Platform,
    destination: &str,
    saved: &Delivery,
) -> anyhow::Result<Option<i64>> {
    let stored = platform.kv_entry(&resend_key(destination)).read().await?;
    let asked_ms = stored.and_then(|it| Resend::decode(it).ok()).map(|it| it.asked_ms);
    Ok(asked_ms.filter(|asked_ms| *asked_ms != saved.resend_asked_ms))
}

/// Moves the updates that were given up back among those waiting for delivery. Skips an update if a
/// later update of the same alarm has been accepted, as resending it would take the destination
/// back to an earlier state.
pub(super) async fn requeue_abandoned(
    platform: &Platform,
    filter: &UpdateFilter,
    state: &mut Delivery,
) -> anyhow::Result<()> {
    let abandoned = BTreeSet::from_iter(positions_in(&state.abandoned.take()));
    let Some(&first) = abandoned.first() else { return Ok(()) };
    let mut unfinished = BTreeSet::from_iter(positions_in(&state.unfinished));
    let next = state.next.unwrap_or_default();
    let end = platform.end_of(&ALARMS.all()).await?.min(next.sequence);
    let mut reader = AlarmReader::open(platform, first, next.into());
    let mut by_alarm = HashMap::<_, Vec<_>>::new();
    while reader.sequence() < end {
        for update in
            reader.read().await?.context("the stream of alarms has gone back")?.already_read
        {
            if abandoned.contains(&update.position) {
                by_alarm.entry(update.alarm_id.clone()).or_default().push(update.position);
            } else if !unfinished.contains(&update.position) && filter.wants(&update.alarm()) {
                by_alarm.remove(&update.alarm_id);
            }
        }
    }
    unfinished.extend(by_alarm.into_values().flatten());
    (state.unfinished, state.abandoned_ms) = (Some(unfinished.into_iter().collect()), 0);
    Ok(())
}
