//! Stretches of time from which events may be missing, so that silence in them proves nothing.

use portent_event::{Batch, Period, Record, Timestamp};

use crate::engine::Engine;
use crate::output::{Output, Turn};

// Shared with the matcher. They change freely and are no part of the interface.
#[doc(hidden)]
impl Engine {
    /// Moves the clock to the end of an outage. Patterns that wait for something not to happen do
    /// not count its length, and neither a window that runs dry in it nor an empty batch matches.
    pub fn cross_outage(&mut self, length: Period, to: Timestamp, sink: &mut dyn FnMut(Output)) {
        for (number, rule) in self.rules.iter_mut().enumerate() {
            if length > Period::default() && rule.postpone_absence(length) {
                self.schedule.reset(number, rule.next_due(), number as u64);
            }
        }
        let was_blind = std::mem::replace(&mut self.is_blind, true);
        self.handle(Record { time: to, event: None }, sink);
        self.is_blind = was_blind;
    }

    /// From now on, no rule matches for lack of events.
    pub fn expect_gaps(&mut self) {
        self.is_blind = true;
    }
}

/// Does `work`, and drops the matches and derived events that come of it.
pub(crate) fn quietly(turn: &mut Turn, work: impl FnOnce(&mut Turn)) {
    let Turn { now, until, ordinal, record, is_blind, stores, .. } = *turn;
    let sink = &mut |output: Output| {
        if !matches!(output, Output::Match(_) | Output::Firing { .. }) {
            (turn.sink)(output);
        }
    };
    let (derived, orders) = (&mut Batch::default(), &mut *turn.orders);
    let watched = &mut *turn.watched;
    work(&mut Turn {
        now,
        until,
        ordinal,
        sink,
        derived,
        record,
        is_blind,
        stores,
        orders,
        watched,
    });
}
