//! Operators' marks of alarms as true or false, which become labels.

use std::collections::BTreeSet;

use portent_proto::alarm::v1::Alarm;
use portent_proto::console::v1::*;
use portent_proto::r#match::v1::Match;
use portent_proto::tuning::v1::{Dataset, Label};
use portent_runtime::Platform;
use portent_runtime::streams::{MARKS, MATCHES, mark_subject};
use tonic::{Code, Result};

use super::{datasets, storage};
use crate::{alarms, matches};

const MARKS_KEPT: usize = 10_000;

pub(super) async fn list(platform: &Platform) -> Result<ListMarksResponse> {
    let mut labels: Vec<Label> = storage::all(platform, MARKS).await?;
    labels.sort_by_key(|label| label.start_ms);
    Ok(ListMarksResponse { labels })
}

/// Whether a data set has the events behind a marked alarm: it was captured over the alarm's time,
/// for the alarm's entity or for all entities.
pub(super) fn covers(dataset: &Dataset, label: &Label) -> bool {
    let has_entity = dataset.entities.is_empty() || dataset.entities.contains(&label.entity);
    !dataset.uploaded && has_entity && dataset.overlaps(label)
}

/// Sets or clears an alarm's mark, and updates the labels of the data sets that cover the alarm.
/// Drops the marks of the oldest alarms beyond [`MARKS_KEPT`].
pub(super) async fn mark(
    platform: &Platform,
    request: MarkAlarmRequest,
    author: String,
) -> Result<MarkAlarmResponse> {
    let id = &request.id;
    let subject = mark_subject(&request.id);
    let label = if request.mark() == Mark::Unspecified {
        storage::remove_entry(platform, &subject).await?;
        None
    } else {
        let alarm = alarms::find(platform, id).await?;
        let label = Label {
            start_ms: alarm.time_ms,
            end_ms: last_match_ms(platform, &alarm).await?,
            entity: alarm.entity,
            kind: alarm.rule,
            whole_days: false,
            is_false: request.mark() == Mark::False,
            alarm_id: alarm.id,
            author,
        };
        let others = list(platform).await?.labels;
        for old in others.iter().rev().skip(MARKS_KEPT - 1) {
            storage::remove_entry(platform, &mark_subject(&old.alarm_id)).await?;
        }
        Some(storage::update(platform, subject, |_| Ok(label.clone())).await?)
    };

    for dataset in datasets::all(platform).await? {
        let added = label.as_ref().filter(|label| covers(&dataset, label));
        if added.is_none() && dataset.labels.iter().all(|label| label.alarm_id != *id) {
            continue;
        }
        let relabel = |dataset: &mut Dataset| {
            dataset.labels.retain(|label| label.alarm_id != *id);
            dataset.labels.extend(added.cloned());
            Ok(())
        };
        match datasets::relabel(platform, &dataset.name, relabel).await {
            Err(status) if status.code() != Code::NotFound => return Err(status),
            _ => {}
        }
    }
    Ok(MarkAlarmResponse { label })
}

/// The time of an alarm's last match that has not been cancelled, which is where its label ends.
/// The alarm itself may last longer, as it waits before it clears. If the matches are no longer
/// stored, this falls back to the alarm's end.
async fn last_match_ms(platform: &Platform, alarm: &Alarm) -> Result<i64> {
    let (until_ms, max_matches) = match alarm.end_revision {
        0 => (i64::MAX, usize::MAX),
        _ => (alarm.end_ms.unwrap_or(alarm.updated_ms()), alarm.matches as usize),
    };
    let is_own = |row: &Match| {
        let series = row.alarm.as_ref().map(|it| (&it.sensor, &it.quantity, &it.key));
        (&row.rule_set, &row.rule, &row.entity) == (&alarm.rule_set, &alarm.rule, &alarm.entity)
            && series == Some((&alarm.sensor, &alarm.quantity, &alarm.key))
            && (alarm.time_ms..=until_ms).contains(&row.time_ms)
    };
    let mut uncancelled = BTreeSet::new();
    matches::read(platform, &MATCHES.partition(alarm.partition), |row, cancelled| {
        if cancelled {
            uncancelled.remove(&(row.time_ms, row.id));
        } else if is_own(&row) {
            uncancelled.insert((row.time_ms, row.id));
        }
    })
    .await?;
    let last_ms = uncancelled.into_iter().take(max_matches).map(|(time_ms, _)| time_ms).next_back();
    Ok(last_ms.or(alarm.end_ms).map_or(alarm.time_ms, |last_ms| last_ms.max(alarm.time_ms)))
}
