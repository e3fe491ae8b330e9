//! Merges the matcher partitions' reports on late events, and describes them as problems (health
//! conditions) and notes (remarks that are only displayed).

use std::cmp::Reverse;
use std::collections::BTreeMap;

use portent_proto::control::v1::{Applied, MissedWatermark, Timeliness, UntimelyCause};
use portent_runtime::health::HealthCondition;

use super::problem::HealthProblem;

/// How many entities are listed for each `UntimelyCause`, such as being too late or dated ahead.
const MAX_LISTED: usize = 20;
/// The most entities or rules that one message mentions by name.
const MAX_NAMED: usize = 3;

/// Merges the partitions' reports. The result's `untimely` entities are ordered by cause, and then
/// latest first. `None` if no partition has reported.
pub(super) fn merge(reports: &[Applied]) -> Option<Timeliness> {
    let parts = reports.iter().filter_map(|applied| applied.timeliness.last().cloned());
    let mut all = parts.reduce(add)?;
    all.untimely.sort_by_key(|entity| (entity.cause, Reverse(entity.arrival_ms)));
    let by_cause = all.untimely.chunk_by(|a, b| a.cause == b.cause);
    all.untimely = by_cause.flat_map(|same| same.iter().take(MAX_LISTED)).cloned().collect();

    let mut groups = BTreeMap::<_, (u64, i64)>::new();
    for MissedWatermark { rule_set, rules, events, longest_delay_ms } in all.missed.drain(..) {
        let sum = groups.entry((rule_set, rules)).or_default();
        *sum = (sum.0.saturating_add(events), sum.1.max(longest_delay_ms));
    }
    all.missed.extend(groups.into_iter().map(|((rule_set, rules), (events, longest_delay_ms))| {
        MissedWatermark { rule_set, rules, events, longest_delay_ms }
    }));
    Some(all)
}

/// Merges one partition's statistics on late events into `all`.
fn add(mut all: Timeliness, part: Timeliness) -> Timeliness {
    all.events_by_delay.resize(all.events_by_delay.len().max(part.events_by_delay.len()), 0);
    let counts = all.events_by_delay.iter_mut().zip(part.events_by_delay).chain([
        (&mut all.corrected_events, part.corrected_events),
        (&mut all.cancellations, part.cancellations),
    ]);
    counts.for_each(|(sum, count)| *sum = sum.saturating_add(count));
    if part.longest_wait_ms > all.longest_wait_ms {
        (all.longest_wait_ms, all.slowest_entity) = (part.longest_wait_ms, part.slowest_entity);
    }
    all.watermark_delay_ms = all.watermark_delay_ms.max(part.watermark_delay_ms);
    all.watermark_cap_ms = all.watermark_cap_ms.max(part.watermark_cap_ms);
    let least = |a: Option<i64>, b: Option<i64>| a.into_iter().chain(b).min();
    all.shrunk_horizon_ms = least(all.shrunk_horizon_ms, part.shrunk_horizon_ms);
    all.shrunk_gap_horizon_ms = least(all.shrunk_gap_horizon_ms, part.shrunk_gap_horizon_ms);
    all.untimely.extend(part.untimely);
    all.missed.extend(part.missed);
    all
}

/// Health conditions for late events that may have caused a missed alarm.
pub(super) fn problems(all: &Timeliness) -> impl Iterator<Item = HealthProblem> {
    let remedy = match all.shrunk_horizon_ms.or(all.shrunk_gap_horizon_ms) {
        Some(_) => "raise `--journal-size`, or have the devices upload sooner",
        None => "have the devices upload sooner, or check their clocks",
    };
    let too_late = entities(all, UntimelyCause::BeyondHorizon).map(|entities| {
        let text = format!(
            "got events of {entities} too late to count, beyond its horizon, so an \
             alarm may be missed: {remedy}"
        );
        HealthProblem::new(HealthCondition::EventsTooLate, "", text)
    });
    let missed = all.missed.iter().map(|missed| {
        let text = format!(
            "got {} event{} up to {} late, after the watermark of {} of `{}`, so an alarm may be \
             missed: make the rule local to an entity, have devices upload more often, or raise \
             `--grace`, which is the least wait; the watermark's cap is {}",
            missed.events,
            if missed.events == 1 { "" } else { "s" },
            format_duration(missed.longest_delay_ms),
            names(Vec::from_iter(&missed.rules)),
            missed.rule_set,
            format_duration(all.watermark_cap_ms),
        );
        HealthProblem::new(HealthCondition::WatermarkMissed, &missed.rule_set, text)
    });
    too_late.into_iter().chain(missed)
}

/// Remarks that raise no health condition: on a horizon that was shortened for lack of space, and
/// on wrongly dated events. Each is worded to follow the word "matcher".
pub(super) fn notes(all: &Timeliness) -> impl Iterator<Item = String> {
    let horizons = [
        (all.shrunk_horizon_ms, "late events"),
        (all.shrunk_gap_horizon_ms, "readings that fill a gap"),
    ];
    let shrunk = horizons.into_iter().filter_map(|(horizon_ms, what)| {
        let horizon = format_duration(horizon_ms?);
        Some(format!(
            "is short of room, so its horizon for {what} has shrunk to {horizon}: raise `--journal-size`"
        ))
    });
    let wrong_dates = [
        (UntimelyCause::DatedLongAgo, "over a year back"),
        (UntimelyCause::DatedAhead, "ahead of the rest"),
        (UntimelyCause::SetBack, "by a clock that was set back"),
    ];
    shrunk.chain(wrong_dates.into_iter().filter_map(|(cause, when)| {
        let entities = entities(all, cause)?;
        Some(format!("got events of {entities} that are dated {when}: check the devices' clocks"))
    }))
}

/// The names of the entities with late or misdated events of this cause. `None` if there are none.
fn entities(all: &Timeliness, cause: UntimelyCause) -> Option<String> {
    let own = all.untimely.iter().filter(|untimely| untimely.cause() == cause);
    let own = Vec::from_iter(own.map(|untimely| &untimely.entity));
    (!own.is_empty()).then(|| names(own))
}

/// Quotes and joins the first [`MAX_NAMED`] names, adding "and others" if there are more.
fn names(names: Vec<&String>) -> String {
    let named = Vec::from_iter(names.iter().take(MAX_NAMED).map(|name| format!("`{name}`")));
    named.join(", ") + if names.len() > MAX_NAMED { " and others" } else { "" }
}

/// Formats a duration in the largest unit of which it has at least two.
fn format_duration(length_ms: i64) -> String {
    const UNITS: [(&str, f64); 4] = [("days", 86_400e3), ("h", 3_600e3), ("min", 60e3), ("s", 1e3)];
    let length_ms = length_ms as f64;
    let (unit, unit_ms) =
        UNITS.into_iter().find(|(_, unit_ms)| length_ms >= 2.0 * unit_ms).unwrap_or(UNITS[3]);
    format!("{:.0} {unit}", length_ms / unit_ms)
}

#[cfg(test)]
mod tests {
    use portent_proto::control::v1::Untimely;

    use super::*;

    fn problem_texts(all: &Timeliness) -> Vec<String> {
        problems(all).map(|problem| problem.text).collect()
    }

    /// Merges reports as if each came from a partition of its own.
    fn sum(parts: impl IntoIterator<Item = Timeliness>) -> Timeliness {
        // Put an outdated report first in each `Applied`, to check that only the last is used.
        let outdated = Timeliness { cancellations: 1_000, ..Timeliness::default() };
        let applied =
            |part| Applied { timeliness: vec![outdated.clone(), part], ..Applied::default() };
        merge(&Vec::from_iter(parts.into_iter().map(applied).chain([Applied::default()]))).unwrap()
    }

    /// A report of one late or misdated event, from an entity named `T<arrival_ms>`.
    fn untimely(cause: UntimelyCause, arrival_ms: i64) -> Timeliness {
        let entity = format!("T{arrival_ms}");
        let cause = cause.into();
        let untimely = vec![Untimely { entity, cause, events: 1, time_ms: 0, arrival_ms }];
        Timeliness { untimely, ..Timeliness::default() }
    }

    #[test]
    fn late_events_that_were_all_corrected_are_summed_and_raise_no_problem() {
        let part = |entity: &str, longest_wait_ms| Timeliness {
            events_by_delay: vec![5, 50, 500, 7],
            corrected_events: 7,
            cancellations: 2,
            longest_wait_ms,
            slowest_entity: entity.to_owned(),
            ..Timeliness::default()
        };
        let all = sum([Timeliness::default(), part("T1", 61_000), part("T2", 20_000)]);
        let expected = Timeliness {
            events_by_delay: vec![10, 100, 1_000, 14],
            corrected_events: 14,
            cancellations: 4,
            ..part("T1", 61_000)
        };
        assert_eq!(all, expected);
        assert_eq!((problems(&all).count(), notes(&all).count()), (0, 0));
        assert_eq!(merge(&[Applied::default()]), None);
    }

    #[test]
    fn wrong_dates_and_a_shrunk_horizon_are_only_notes_but_events_beyond_it_are_a_problem() {
        let shrunk = |ms| Timeliness { shrunk_horizon_ms: Some(ms), ..Timeliness::default() };
        let dates = (2..40).map(|arrival_ms| untimely(UntimelyCause::DatedLongAgo, arrival_ms));
        let all = sum(dates.chain([shrunk(900_000), shrunk(240_000)]));
        let expected = [
            "is short of room, so its horizon for late events has shrunk to 4 min: raise `--journal-size`",
            "got events of `T39`, `T38`, `T37` and others that are dated over a year back: check the \
             devices' clocks",
        ];
        assert_eq!(Vec::from_iter(notes(&all)), expected);
        assert_eq!((problems(&all).count(), all.untimely.len()), (0, MAX_LISTED));

        let all = sum([all, untimely(UntimelyCause::BeyondHorizon, 1)]);
        let [problem] = &problem_texts(&all)[..] else { panic!("{all:?}") };
        assert!(problem.starts_with("got events of `T1` too late to count"), "{problem}");
        assert!(problem.contains("raise `--journal-size`"), "{problem}");
    }

    #[test]
    fn a_missed_watermark_names_the_rule_once_with_its_remedy() {
        let part = |events, longest_delay_ms| {
            let rule_set = "yard".to_owned();
            let rules = vec!["jam".to_owned()];
            let missed = vec![MissedWatermark { rule_set, rules, events, longest_delay_ms }];
            Timeliness { missed, watermark_cap_ms: 300_000, ..Timeliness::default() }
        };
        let expected = "got 12 events up to 7 min late, after the watermark of `jam` of `yard`, so an \
            alarm may be missed: make the rule local to an entity, have devices upload more often, or \
            raise `--grace`, which is the least wait; the watermark's cap is 5 min";
        assert_eq!(problem_texts(&sum([part(5, 420_000), part(7, 9)])), [expected]);
    }
}
