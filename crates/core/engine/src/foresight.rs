//! Looks ahead at records that will come one by one, each perhaps on a clock of its own.

use portent_event::{Batch, Record, Timestamp};

use crate::engine::Engine;
use crate::look_ahead::LookAhead;
use crate::output::Output;
use crate::stretch::{PLACES, Stretch};

// Shared with the matcher. They change freely and are no part of the interface.
#[doc(hidden)]
impl Engine {
    /// How many records it can foresee.
    pub const FORESEEN: usize = PLACES;

    /// Filters some events, and starts to load their keys' states and these lanes.
    pub fn foresee(&mut self, batch: &Batch, lanes: impl Iterator<Item = usize> + Clone) {
        assert!(batch.len() <= Self::FORESEEN);
        self.prefetch_lanes(lanes.clone());
        if !self.index.reads_clock {
            let mut stretch = Stretch::new();
            stretch.fill(&mut batch.iter(), Timestamp::default(), &mut self.ahead.by_type);
            self.ahead.scan(&stretch, &self.index, &self.rules);
        }
        self.prefetch_timers_of(lanes);
    }

    /// As [`Engine::handle`], for the event at this position among those foreseen, at any time.
    /// Positions rise, and may leave some out.
    #[inline]
    pub fn handle_foreseen(
        &mut self,
        position: usize,
        record: Record,
        sink: &mut dyn FnMut(Output),
    ) {
        let Some(event) = record.event.filter(|_| !self.index.reads_clock) else {
            return self.handle(record, sink);
        };
        let (now, hits) = (self.advance(record, sink), std::mem::take(&mut self.ahead.hits));
        let mut own = self.ahead.reached..self.ahead.reached;
        while let Some(hit) = hits.get(own.end).filter(|hit| usize::from(hit.place) <= position) {
            own.end += 1;
            own.start += usize::from(usize::from(hit.place) < position);
            LookAhead::reach(&hits[own.end..], &self.rules);
        }
        self.ahead.reached = own.end;
        if !own.is_empty() {
            self.deliver(event, &hits[own], now, sink);
        }
        self.judge(event, now, sink);
        self.dispatch_derived(now, sink);
        self.ahead.hits = hits;
    }
}
