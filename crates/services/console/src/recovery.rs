//! Recovery after NATS has lost messages. The console reports the loss, restores or resends the
//! rules and the catalog that may have been lost, and has the matcher report every open alarm
//! again.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::time::Duration;

use portent_bus::BusError;
use portent_proto::console::v1::ChangeOptions;
use portent_proto::reading::v1::{DeadLetterLog, Loss};
use portent_proto::state::v1::Cursor;
use portent_runtime::health::{HealthCondition, INCIDENT_PERIOD};
use portent_runtime::streams::{CONTROL, LOSSES, PROGRESS};
use portent_runtime::{Platform, describe_loss_period};
use prost::Message;
use tonic::{Code, Result};

use crate::changes::{Changes, Index, last_applied};
use crate::status::with_timeout;

/// How far a loss's period is extended backwards when looking for changes made during it. A change
/// gets its time before it is stored, and from the console's clock instead of NATS's.
const CLOCK_MARGIN_MS: i64 = 30_000;

/// Recovery starts once no loss has been reported for this long, so that one round covers the
/// reports of all partitions.
const DEBOUNCE: Duration = Duration::from_secs(1);

/// The longest that recovery waits for the stages to store new checkpoints after a loss.
const CHECKPOINT_TIMEOUT_MS: i64 = 40_000;

/// The author of the changes that recovery stores, and the source of the losses that it reports.
const AUTHOR: &str = "portent";

/// Follows the reports of lost messages for ever, raising health conditions and recovering.
pub(crate) async fn follow(platform: &Platform, changes: &Changes) -> anyhow::Result<Infallible> {
    detect_lost_changes(platform, changes).await?;
    let mut reader = platform.read(LOSSES, Cursor::default());
    let (mut recent, mut unrecovered, mut unreconciled) = (BTreeMap::new(), Vec::new(), Vec::new());
    loop {
        let Ok(entry) = tokio::time::timeout(DEBOUNCE, reader.next()).await else {
            let recovered = async {
                recover(platform, changes, &mut unrecovered).await?;
                unreconciled.append(&mut unrecovered);
                reconcile_log(platform, changes, &mut unreconciled).await
            };
            if let Err(status) = recovered.await {
                tracing::warn!("cannot send changes again: {}", status.message());
            }
            continue;
        };
        for letter in DeadLetterLog::decode(entry?.payload).unwrap_or_default().letters {
            let Some(loss) = letter.loss else { continue };
            raise_health_condition(platform, &mut recent, &loss);
            if letter.source != AUTHOR && loss.stream != PROGRESS.name {
                unrecovered.push(Loss { to_ms: letter.time_ms, ..loss });
            }
        }
    }
}

/// Raises the health condition for a loss. `recent` has one merged recent loss per stream.
fn raise_health_condition(platform: &Platform, recent: &mut BTreeMap<String, Loss>, loss: &Loss) {
    let period_ms = INCIDENT_PERIOD.as_millis() as i64;
    let all = recent.entry(loss.stream.clone()).or_insert_with(|| loss.clone());
    if loss.to_ms.saturating_sub(all.to_ms) > period_ms {
        *all = loss.clone();
    }
    (all.from_ms, all.to_ms) = (all.from_ms.min(loss.from_ms), all.to_ms.max(loss.to_ms));
    all.is_certain |= loss.is_certain;
    let left_ms = all.to_ms.saturating_add(period_ms).saturating_sub(platform.clock().now_ms());
    let text = format!(
        "reports that NATS {} lost messages of `{}`, which came of input that was acknowledged {}: \
         `portent dead-letters list` has the details",
        if all.is_certain { "has" } else { "may have" },
        all.stream,
        describe_loss_period(all),
    );
    let left = Duration::from_millis(left_ms.clamp(0, period_ms) as u64);
    platform.health().raise_for(HealthCondition::MessagesLost, &all.stream, text, left);
}

/// Reports a loss if the stages run a change or version that the log of changes lacks. This finds
/// losses that happened while no console was running.
async fn detect_lost_changes(platform: &Platform, changes: &Changes) -> anyhow::Result<()> {
    let evidence = match (
        unlogged_change(platform, changes).await?,
        &*changes.names_with_lost_versions().await?,
    ) {
        (Some(change), _) => {
            format!("the matcher runs with change {change}, which the log of changes lacks")
        }
        (None, [lost, ..]) => {
            format!("the log of changes lacks the version of the {lost} that runs")
        }
        (None, []) => return Ok(()),
    };
    Ok(platform.report_loss("console", &evidence, platform.possible_loss(CONTROL.name, 0)).await?)
}

/// The number of the last change that the matcher has applied, if the log of changes lacks it.
async fn unlogged_change(platform: &Platform, changes: &Changes) -> Result<Option<u64>, BusError> {
    let applied = last_applied(platform).await?;
    changes.catch_up().await?;
    Ok(Some(applied).filter(|applied| *applied > changes.last_number()))
}

/// Stores again the versions that were made during `losses`, and has the matcher report its open
/// alarms again. If the log of changes has itself lost its last entries, this instead adds that
/// loss to `losses`, and leaves the versions to [`reconcile_log`].
async fn recover(platform: &Platform, changes: &Changes, losses: &mut Vec<Loss>) -> Result<()> {
    let Some(period_ms) = period_of_all(losses) else { return Ok(()) };
    if !losses.iter().any(|loss| loss.stream == CONTROL.name) {
        match with_timeout(unlogged_change(platform, changes)).await? {
            Some(_) => losses.push(platform.possible_loss(CONTROL.name, 0)),
            None => send_again(platform, changes, losses).await?,
        }
    }
    with_timeout(changes.request_open_alarms(period_ms)).await
}

/// Restores lost versions from the stages' checkpoints, resends the others if the log of changes
/// has itself lost messages, and empties `losses`. It does nothing until the checkpoints are newer
/// than the losses, or overdue: resending sooner could replace a running version with an older one.
async fn reconcile_log(
    platform: &Platform,
    changes: &Changes,
    losses: &mut Vec<Loss>,
) -> Result<()> {
    let Some(last_ms) = period_of_all(losses).map(|it| *it.end()) else { return Ok(()) };
    let is_overdue = platform.clock().now_ms().saturating_sub(last_ms) > CHECKPOINT_TIMEOUT_MS;
    if is_overdue || with_timeout(changes.are_checkpoints_past(last_ms)).await? {
        changes.restore(last_ms, AUTHOR).await?;
        if let Some(of_log) = losses.iter_mut().rfind(|loss| loss.stream == CONTROL.name) {
            // If the log itself has lost messages, any of its versions may be affected.
            of_log.from_ms = 0;
            send_again(platform, changes, losses).await?;
        }
        losses.clear();
    }
    Ok(())
}

/// The shortest period that covers all the losses. `None` if there are none.
fn period_of_all(losses: &[Loss]) -> Option<RangeInclusive<i64>> {
    Some(losses.iter().map(|it| it.from_ms).min()?..=losses.iter().map(|it| it.to_ms).max()?)
}

/// Stores again each document's latest version if it was made during a loss of messages, as it may
/// not have reached the partitions. Then reports a further loss for the time since, in which they
/// may have run without it. The copy is dated after the loss, so no replica repeats this.
async fn send_again(platform: &Platform, changes: &Changes, losses: &[Loss]) -> Result<()> {
    let Some(first) = losses.iter().min_by_key(|loss| loss.from_ms) else { return Ok(()) };
    let note = "sent again, as NATS has lost messages";
    let at_risk = |index: &Index| {
        let revisions = index.latest_revisions().filter(|revision| {
            let time_ms = revision.version.time_ms;
            let covers = |loss: &Loss| {
                (loss.from_ms.saturating_sub(CLOCK_MARGIN_MS)..=loss.to_ms).contains(&time_ms)
            };
            losses.iter().any(covers)
        });
        Ok(Vec::from_iter(revisions.cloned()))
    };
    let revisions = changes.query(at_risk).await?;
    for revision in &revisions {
        let options = ChangeOptions { note: note.to_owned(), wait_ms: Some(0) };
        match changes.renew(revision, options, AUTHOR.to_owned()).await {
            // Fail on any error but `DataLoss`, which means that the version's text is lost. Such a
            // version is skipped, and `IndexFollower` reports its loss.
            Err(status) if status.code() != Code::DataLoss => return Err(status),
            _ => {}
        }
    }
    if !revisions.is_empty() {
        let evidence = "rules or the catalog may have been missing until they were sent again";
        let loss = platform.possible_loss(&first.stream, first.to_ms);
        with_timeout(platform.report_loss(AUTHOR, evidence, loss)).await?;
    }
    Ok(())
}
