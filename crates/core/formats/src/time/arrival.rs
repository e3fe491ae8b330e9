//! Places a message's local times in the hour that repeats, by when the message arrived.

use std::collections::BTreeMap;

use portent_event::{Readings, Text, Timestamp};

use super::repeated_hour::{Local, RepeatedHours};
use crate::RepeatedHour;

/// How far ahead a device's clock may be.
const LEAD_MS: i64 = 60_000;

/// A local time that occurs twice.
#[derive(Clone, Copy)]
pub(crate) struct Repeated {
    pub(super) first_ms: i64,
    pub(super) shift_ms: i64,
}

impl Repeated {
    pub(super) fn in_pass(self, pass: RepeatedHour) -> Timestamp {
        Timestamp::from_millis(
            self.first_ms + i64::from(pass == RepeatedHour::Second) * self.shift_ms,
        )
    }

    /// The last that had come by then. Once both are long past, `fallback` knows better.
    pub(crate) fn by_arrival(
        self,
        arrival: Timestamp,
        fallback: Option<RepeatedHour>,
    ) -> Timestamp {
        let age_ms = (arrival - self.in_pass(RepeatedHour::Second)).millis();
        let fallback = fallback.filter(|_| age_ms > self.shift_ms);
        let latest = if age_ms < -LEAD_MS { RepeatedHour::First } else { RepeatedHour::Second };
        self.in_pass(fallback.unwrap_or(latest))
    }
}

/// Corrects [`Repeated::by_arrival`] where an upload reaches back further than an hour, and the order
/// of an entity's readings shows it. `repeated` has the time of the readings at those places.
#[cold]
pub(crate) fn settle_by_order(
    readings: &Readings,
    repeated: &BTreeMap<usize, Repeated>,
    arrival: Timestamp,
) -> Readings {
    let mut times_ms = Vec::from_iter(readings.iter().map(|(reading, _)| reading.time.millis()));
    let mut by_entity: BTreeMap<&Text, Vec<usize>> = BTreeMap::new();
    for (place, (reading, _)) in readings.iter().enumerate() {
        by_entity.entry(&reading.entity).or_default().push(place);
    }
    for places in by_entity.into_values() {
        let local = |place: &usize| match repeated.get(place) {
            Some(&Repeated { first_ms, shift_ms }) => Local::Repeated { first_ms, shift_ms },
            None => Local::Unique(times_ms[*place]),
        };
        let Some(ordered) = by_order(&Vec::from_iter(places.iter().map(local))) else { continue };
        let by_arrival = Vec::from_iter(places.iter().map(|place| times_ms[*place]));
        let is_possible = |(new, old): (&i64, &i64)| {
            new <= old || *new <= arrival.millis().saturating_add(LEAD_MS)
        };
        // Readings that are merely out of order can look like the clocks going back.
        if ordered.iter().zip(&by_arrival).all(is_possible)
            && longest_gap_ms(ordered.clone()) <= longest_gap_ms(by_arrival)
        {
            places.iter().zip(ordered).for_each(|(place, time_ms)| times_ms[*place] = time_ms);
        }
    }
    let mut settled = Readings::default();
    for ((reading, values), time_ms) in readings.iter().zip(times_ms) {
        let mut reading = reading.clone();
        reading.time = Timestamp::from_millis(time_ms);
        settled.push(reading, values.iter().cloned());
    }
    settled
}

/// The instants as a file with these rows would have them, if their order tells.
fn by_order(times: &[Local]) -> Option<Vec<i64>> {
    let mut hours = RepeatedHours::new(None);
    let place = |(at, time): (usize, &Local)| {
        hours.place(*time, at as u64).or_else(|| {
            _ = times[at..].iter().zip(at as u64..).any(|(time, line)| hours.observe(*time, line));
            hours.settle().then(|| hours.place(*time, at as u64))?
        })
    };
    times.iter().enumerate().map(place).collect()
}

fn longest_gap_ms(mut times_ms: Vec<i64>) -> Option<u64> {
    times_ms.sort_unstable();
    times_ms.windows(2).map(|pair| pair[1].abs_diff(pair[0])).max()
}
