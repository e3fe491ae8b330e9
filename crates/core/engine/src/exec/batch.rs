//! Handles records in batches. All records of a chunk are filtered, and their keys' states
//! prefetched, before any rule runs on them. The results are the same as from calling
//! [`Engine::handle`] on each record.

use portent_event::{Batch, Record, Timestamp};

use super::engine::Engine;
use super::entity_clock::EntityClock;
use super::look_ahead::LookAhead;
use crate::collections::{CHUNK_LEN, Chunk, prefetch};
use crate::context::{Output, Sink};
use crate::filter::Hit;

impl Engine {
    /// The most records that [`Self::prepare_batch`] takes.
    pub const MAX_PREPARED: usize = CHUNK_LEN;

    /// Gives the same output as [`Engine::handle`] on each record, and is faster.
    pub fn handle_batch(&mut self, batch: &Batch, sink: &mut dyn FnMut(Output<'_>)) {
        // If any rule judges its alarm's condition on unfiltered events, handle the records one by
        // one. The loop below would skip the events that pass no filter, and lose their verdicts.
        if self.event_criteria.iter().any(Option::is_some) {
            return batch.iter().for_each(|record| self.handle(record, sink));
        }
        let mut records = batch.iter();
        let mut ahead = std::mem::take(&mut self.look_ahead);
        let mut chunk = Chunk::new();
        while records.len() > 0 {
            let Some(now) = self.clock.now else {
                records.next().into_iter().for_each(|record| self.handle(record, sink));
                continue;
            };
            chunk.fill(&mut records, now, &mut ahead.by_type);
            self.clock.late_events += chunk.late_events;
            ahead.scan(&chunk, &self.filters, &self.scheduler.rules);
            self.run_chunk(&chunk, &ahead.hits, sink);
        }
        self.look_ahead = ahead;
    }

    /// Runs a chunk's records in order, given their `hits`: the rule filters that they have passed.
    #[inline(always)]
    fn run_chunk(&mut self, chunk: &Chunk, mut hits: &[Hit], sink: Sink) {
        let mut reached = 0;
        while let Some(first) = hits.first() {
            self.advance_through(&chunk.clocks[reached..=first.index.into()], sink);
            let (delivered, rest) = hits.split_at(self.scheduler.deliver_run(hits, chunk, sink));
            let last = usize::from(delivered[delivered.len() - 1].index);
            self.clock.now = Some(chunk.clocks[last]);
            self.dispatch_derived(chunk.clocks[last], sink);
            (hits, reached) = (rest, last + 1);
        }
        self.advance_through(&chunk.clocks[reached..chunk.len], sink);
    }

    /// Advances the clock through the times of some records, firing the timers on the way. The
    /// clock must have started, and the times must not decrease.
    #[inline(always)]
    fn advance_through(&mut self, times: &[Timestamp], sink: Sink) {
        match times.last() {
            Some(&last) if self.scheduler.timers.first_due(last).is_none() => {
                self.clock.now = Some(last);
                self.scheduler.shared.records += times.len() as u64;
            }
            _ => {
                times.iter().for_each(|&time| _ = self.advance(Record { time, event: None }, sink))
            }
        }
    }

    /// Filters a batch of events in advance, for [`Self::handle_prepared`] to run one by one. It
    /// also prefetches their keys' states, and the entity clocks whose numbers are in `clocks`.
    pub fn prepare_batch(&mut self, batch: &Batch, clocks: impl Iterator<Item = usize> + Clone) {
        assert!(batch.len() <= Self::MAX_PREPARED);
        let clocks = clocks.filter_map(|clock| self.entity_clocks.get(clock));
        clocks.clone().for_each(prefetch);
        if !self.filters.reads_clock {
            let mut chunk = Chunk::new();
            chunk.fill(&mut batch.iter(), Timestamp::default(), &mut self.look_ahead.by_type);
            self.look_ahead.scan(&chunk, &self.filters, &self.scheduler.rules);
        }
        clocks.for_each(EntityClock::prefetch_timers);
    }

    /// As [`Engine::handle`], for the event at `position` in the prepared batch. Its time may
    /// differ from that in the batch. Positions must increase, and may skip events.
    #[inline]
    pub fn handle_prepared(&mut self, position: usize, record: Record, sink: Sink) {
        let Some(event) = record.event.filter(|_| !self.filters.reads_clock) else {
            return self.handle(record, sink);
        };
        let now = self.advance(record, sink);
        let hits = std::mem::take(&mut self.look_ahead.hits);
        let mut own = self.look_ahead.consumed..self.look_ahead.consumed;
        while let Some(hit) = hits.get(own.end).filter(|hit| usize::from(hit.index) <= position) {
            own.end += 1;
            own.start += usize::from(usize::from(hit.index) < position);
            LookAhead::prefetch(&hits[own.end..], &self.scheduler.rules);
        }
        self.look_ahead.consumed = own.end;
        self.deliver(event, &hits[own], now, sink);
        self.dispatch_derived(now, sink);
        self.look_ahead.hits = hits;
    }
}
