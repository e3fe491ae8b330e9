//! Delta-encoded lists of positions in the stream of alarms.

use crate::state::v1::{AlarmPlace, AlarmPlaces};

impl AlarmPlaces {
    /// The decoded positions, in stored order.
    pub fn iter(&self) -> impl Iterator<Item = AlarmPlace> {
        self.sequence_steps.iter().zip(&self.indexes).scan(0u64, |sequence, (&step, &index)| {
            *sequence = sequence.wrapping_add(step);
            Some(AlarmPlace { sequence: *sequence, index })
        })
    }
}

impl<P: Into<AlarmPlace>> FromIterator<P> for AlarmPlaces {
    fn from_iter<I: IntoIterator<Item = P>>(places: I) -> Self {
        let mut last = 0;
        let step = |AlarmPlace { sequence, index }| {
            (sequence.wrapping_sub(std::mem::replace(&mut last, sequence)), index)
        };
        let (sequence_steps, indexes) = places.into_iter().map(P::into).map(step).unzip();
        Self { sequence_steps, indexes }
    }
}
