//! Alarms that operators have marked as true or false, which are labels.

use std::collections::BTreeSet;

use portent_proto::alarm::v1::Alarm;
use portent_proto::console::v1::*;
use portent_proto::r#match::v1::Match;
use portent_proto::tuning::v1::{Dataset, Label};
use portent_runtime::Platform;
use portent_runtime::streams::{MARKS, MATCHES, mark_subject};
use tonic::{Code, Status};

use super::{datasets, shelf};
use crate::{alarms, matches};

const MARKS_KEPT: usize = 10_000;

pub(super) async fn list(platform: &Platform) -> Result<ListMarksResponse, Status> {
    let mut labels: Vec<Label> = shelf::all(platform, MARKS).await?;
    labels.sort_by_key(|label| label.start_ms);
    Ok(ListMarksResponse { labels })
}

/// Whether a data set has the events behind a marked alarm. An alarm without an entity is about all.
pub(super) fn covers(dataset: &Dataset, label: &Label) -> bool {
    let has_entity = dataset.entities.is_empty() || dataset.entities.contains(&label.entity);
    !dataset.uploaded && has_entity && dataset.overlaps(label)
}

pub(super) async fn mark(
    platform: &Platform,
    request: MarkAlarmRequest,
    author: String,
) -> Result<MarkAlarmResponse, Status> {
    let (id, subject) = (&request.id, mark_subject(&request.id));
    let label = if request.mark() == Mark::Unspecified {
        shelf::forget(platform, &subject).await?;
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
            shelf::forget(platform, &mark_subject(&old.alarm_id)).await?;
        }
        Some(shelf::update(platform, subject, |_| Ok(label.clone())).await?)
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

/// An alarm outlasts its matches by its off delay, which a label should not. Cancelled matches do
/// not count. If the matches are no longer stored, its end is all that is known.
async fn last_match_ms(platform: &Platform, alarm: &Alarm) -> Result<i64, Status> {
    let (until_ms, most) = match alarm.end_revision {
        0 => (i64::MAX, usize::MAX),
        _ => (alarm.end_ms.unwrap_or(alarm.updated_ms()), alarm.matches as usize),
    };
    let is_own = |row: &Match| {
        let point = row.alarm.as_ref().map(|it| (&it.sensor, &it.quantity, &it.key));
        (&row.rule_set, &row.rule, &row.entity) == (&alarm.rule_set, &alarm.rule, &alarm.entity)
            && point == Some((&alarm.sensor, &alarm.quantity, &alarm.key))
            && (alarm.time_ms..=until_ms).contains(&row.time_ms)
    };
    let mut standing = BTreeSet::new();
    matches::read(platform, &MATCHES.partition(alarm.partition), |row, cancelled| {
        if cancelled {
            standing.remove(&(row.time_ms, row.id));
        } else if is_own(&row) {
            standing.insert((row.time_ms, row.id));
        }
    })
    .await?;
    let last_ms = standing.into_iter().take(most).map(|(time_ms, _)| time_ms).next_back();
    Ok(last_ms.or(alarm.end_ms).map_or(alarm.time_ms, |last_ms| last_ms.max(alarm.time_ms)))
}
