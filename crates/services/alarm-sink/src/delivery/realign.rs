//! Recovers a destination's position after NATS has lost its delivery state, or the newest messages
//! of the stream `alarms`.

use portent_bus::{Bookmark, BusResult, retry_while_unavailable};
use portent_proto::state::v1::Delivery;
use portent_runtime::Platform;
use portent_runtime::streams::{ALARMS, SINK, STATE};

use super::retry_queue::positions_in;
use super::update::UpdatePosition;

/// When the delivery state is lost, updates up to this old are sent again.
const LOOK_BACK_MS: i64 = 5 * 60_000;

/// Binary search for the sequence of the first message stored after a time. If there is none,
/// returns the next sequence.
async fn first_after(platform: &Platform, time_ms: i64) -> BusResult<u64> {
    let bus = platform.bus();
    let (mut first, mut end) = (1, platform.usage_of(ALARMS).await?.last_sequence + 1);
    while first < end {
        let middle = first.midpoint(end);
        // A missing message counts as too early, as only the stream's oldest are ever removed.
        match retry_while_unavailable(|| bus.get(ALARMS.name, middle)).await? {
            Some(message) if message.stored_ms > time_ms => end = middle,
            _ => first = middle + 1,
        }
    }
    Ok(first)
}

/// Reports that a destination's delivery state is lost, and returns a new one.
pub(super) async fn start_afresh(platform: &Platform, name: &str) -> BusResult<Delivery> {
    let symptom = format!("it is no longer known what `{name}` has yet to be sent");
    platform.report_loss(SINK, &symptom, platform.possible_loss(STATE.name, 0)).await?;
    let next = first_after(platform, platform.clock().now_ms() - LOOK_BACK_MS).await?;
    Ok(Delivery { next: Some(UpdatePosition(next, 0).into()), ..Delivery::default() })
}

/// Checks whether the stream `alarms` has lost its newest messages, as in a power loss. If so,
/// reports the loss, and removes from `state` the positions whose sequences NATS will reuse.
pub(super) async fn realign(
    platform: &Platform,
    name: &str,
    state: &mut Delivery,
) -> BusResult<()> {
    let next = UpdatePosition::from(state.next.unwrap_or_default());
    let (sequence, stored_ms) = match state.last_read {
        Some(last) => (last.sequence, Some(last.stored_ms)),
        None => (next.0.saturating_sub(1), None),
    };
    let bookmark = Bookmark { sequence, stored_ms };
    if retry_while_unavailable(|| platform.bus().has_bookmark(ALARMS.name, bookmark)).await? {
        return Ok(());
    }
    state.last_read = None;
    let since_ms = stored_ms.unwrap_or(platform.clock().now_ms() - LOOK_BACK_MS);
    let reused = UpdatePosition(first_after(platform, since_ms).await?, 0);
    // `reused` is the first position that NATS may have given to a different message. If it is
    // after the last message read, that message has merely expired, and nothing is lost.
    if reused.0 > sequence {
        return Ok(());
    }
    let before = retry_while_unavailable(|| platform.bus().get(ALARMS.name, reused.0 - 1)).await?;
    let loss = platform.possible_loss(ALARMS.name, before.map_or(0, |it| it.stored_ms));
    let symptom = format!("the stream `alarms` has lost its end, which `{name}` may not have had");
    platform.report_loss(SINK, &symptom, loss).await?;
    state.next = Some(next.min(reused).into());
    for positions in [&mut state.unfinished, &mut state.abandoned] {
        *positions = Some(positions_in(positions).filter(|position| *position < reused).collect());
    }
    state.retries.retain(|retry| UpdatePosition::from(retry.place.unwrap_or_default()) < reused);
    Ok(())
}
