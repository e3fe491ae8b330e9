//! Resolves a message's local times in the hour that repeats when clocks go back, using the arrival
//! time.

use std::collections::BTreeMap;

use portent_event::{Readings, Text, Timestamp};

use super::repeated_hour::{LocalInstant, RepeatedHourResolver, RepeatedTime};
use crate::options::RepeatedHour;

/// How far ahead a device's clock may be.
const MAX_CLOCK_SKEW_MS: i64 = 60_000;

impl RepeatedTime {
    /// The instant at which this local time occurs for the first time, or for the second.
    pub(super) fn in_pass(self, pass: RepeatedHour) -> Timestamp {
        let shift_ms = if pass == RepeatedHour::Second { self.shift_ms } else { 0 };
        Timestamp::from_millis(self.first_ms + shift_ms)
    }

    /// Chooses the later of the two instants, unless that was still in the future at `arrival`. If
    /// both were long past, `fallback` decides, if there is one.
    pub(crate) fn by_arrival(
        self,
        arrival: Timestamp,
        fallback: Option<RepeatedHour>,
    ) -> Timestamp {
        let age_ms = (arrival - self.in_pass(RepeatedHour::Second)).millis();
        let fallback = fallback.filter(|_| age_ms > self.shift_ms);
        let latest =
            if age_ms < -MAX_CLOCK_SKEW_MS { RepeatedHour::First } else { RepeatedHour::Second };
        self.in_pass(fallback.unwrap_or(latest))
    }
}

/// Corrects the choices of [`RepeatedTime::by_arrival`] where the order of an entity's readings
/// shows them to be wrong, as in an upload that spans over an hour. `repeated` holds the local
/// times that occur twice, keyed by their index in `readings`.
#[cold]
pub(crate) fn resolve_by_order(
    readings: &Readings,
    repeated: &BTreeMap<usize, RepeatedTime>,
    arrival: Timestamp,
) -> Readings {
    let mut times_ms = Vec::from_iter(readings.iter().map(|(reading, _)| reading.time.millis()));
    let mut by_entity: BTreeMap<&Text, Vec<usize>> = BTreeMap::new();
    for (index, (reading, _)) in readings.iter().enumerate() {
        by_entity.entry(&reading.entity).or_default().push(index);
    }
    for indexes in by_entity.into_values() {
        let local = |index: &usize| match repeated.get(index) {
            Some(&time) => LocalInstant::Repeated(time),
            None => LocalInstant::Unique(times_ms[*index]),
        };
        let Some(ordered) = by_order(&Vec::from_iter(indexes.iter().map(local))) else { continue };
        let by_arrival = Vec::from_iter(indexes.iter().map(|index| times_ms[*index]));
        let is_possible = |(new, old): (&i64, &i64)| {
            new <= old || *new <= arrival.millis().saturating_add(MAX_CLOCK_SKEW_MS)
        };
        // Readings that are merely out of order can look like the clocks going back. So use the
        // times inferred from the readings' order only if none moves into the future, and the
        // longest gap between readings does not grow.
        if ordered.iter().zip(&by_arrival).all(is_possible)
            && longest_gap_ms(ordered.clone()) <= longest_gap_ms(by_arrival)
        {
            indexes.iter().zip(ordered).for_each(|(index, time_ms)| times_ms[*index] = time_ms);
        }
    }
    let mut resolved = Readings::default();
    for ((reading, values), time_ms) in readings.iter().zip(times_ms) {
        let mut reading = reading.clone();
        reading.time = Timestamp::from_millis(time_ms);
        resolved.push(reading, values.iter().cloned());
    }
    resolved
}

/// Resolves local times to epoch milliseconds by their order, as for the rows of a file. `None` if
/// the order does not decide.
fn by_order(times: &[LocalInstant]) -> Option<Vec<i64>> {
    let mut hours = RepeatedHourResolver::new(None);
    let resolve = |(at, time): (usize, &LocalInstant)| {
        hours.resolve(*time, at as u64).or_else(|| {
            _ = times[at..]
                .iter()
                .zip(at as u64..)
                .any(|(time, line)| hours.add_to_run(*time, line));
            hours.resolve_run().then(|| hours.resolve(*time, at as u64))?
        })
    };
    times.iter().enumerate().map(resolve).collect()
}

fn longest_gap_ms(mut times_ms: Vec<i64>) -> Option<u64> {
    times_ms.sort_unstable();
    times_ms.windows(2).map(|pair| pair[1].abs_diff(pair[0])).max()
}
