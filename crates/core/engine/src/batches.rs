//! Takes a batch through the engine a stretch at a time.

use portent_event::{Batch, Record, Timestamp};

use crate::containers::NEVER;
use crate::engine::Engine;
use crate::index::Hit;
use crate::look_ahead::LookAhead;
use crate::output::{Output, Turn};
use crate::stretch::Stretch;

impl Engine {
    /// Gives the same as [`Engine::handle`] on each record, and is faster: it filters many events
    /// at once, and looks ahead so that the states of their keys load from memory side by side.
    pub fn handle_batch(&mut self, batch: &Batch, sink: &mut dyn FnMut(Output<'_>)) {
        // An event that passes no filter may still give a verdict.
        if self.event_judges.iter().any(Option::is_some) {
            return batch.iter().for_each(|record| self.handle(record, sink));
        }
        let (mut records, mut ahead) = (batch.iter(), std::mem::take(&mut self.ahead));
        let mut stretch = Stretch::new();
        while records.len() > 0 {
            let Some(clock) = self.clock.now else {
                records.next().into_iter().for_each(|record| self.handle(record, sink));
                continue;
            };
            stretch.fill(&mut records, clock, &mut ahead.by_type);
            self.clock.late_events += stretch.late_events;
            ahead.scan(&stretch, &self.index, &self.rules);
            let (mut hits, mut passed) = (&*ahead.hits, 0);
            while let Some(first) = hits.first() {
                self.pass(&stretch.clocks[passed..=first.place.into()], sink);
                let (done, rest) = hits.split_at(self.deliver_some(hits, &stretch, sink));
                let place = usize::from(done[done.len() - 1].place);
                self.dispatch_derived(stretch.clocks[place], sink);
                (hits, passed) = (rest, place + 1);
            }
            self.pass(&stretch.clocks[passed..stretch.len], sink);
        }
        self.ahead = ahead;
    }

    /// Delivers the first hit's event, which the clock has reached, and then more until a timer is
    /// due or an event has been derived. Returns how many hits that was.
    fn deliver_some(
        &mut self,
        hits: &[Hit],
        stretch: &Stretch,
        sink: &mut dyn FnMut(Output<'_>),
    ) -> usize {
        let (first, place_of) = (hits[0].place.into(), |hit: &Hit| usize::from(hit.place));
        if !self.ties.is_empty() {
            let count = hits.iter().take_while(|hit| place_of(hit) == first).count();
            self.deliver(stretch.event(first), &hits[..count], stretch.clocks[first], sink);
            return count;
        }
        let (now, record, orders) = (stretch.clocks[first], self.records, &mut Vec::new());
        let derived = &mut self.derived;
        let turn = &mut Turn {
            now,
            until: now,
            ordinal: 0,
            sink,
            derived,
            record,
            is_blind: false,
            stores: None,
            orders,
            watched: &mut self.watched,
        };
        let (mut rest, mut place) = (hits, first);
        let mut until = self.schedule.next_due().unwrap_or(NEVER);
        while let [hit, later @ ..] = rest
            && (place_of(hit) == place || stretch.clocks[place_of(hit)] < until)
        {
            LookAhead::reach(later, &self.rules);
            let rule = &mut self.rules[hit.rule];
            let may_slide = rule.may_slide_through(rest);
            let slid = if may_slide { rule.slide_through(rest, stretch, until, turn) } else { 0 };
            let is_alike = |other: &&Hit| (other.place, other.rule) == (hit.place, hit.rule);
            let count = if slid > 0 { slid } else { 1 + later.iter().take_while(is_alike).count() };
            let own;
            (own, rest) = rest.split_at(count);
            place = place_of(&own[count - 1]);
            (turn.now, turn.record) = (stretch.clocks[place], record + (place - first) as u64);
            let is_woken = match slid {
                0 => rule.handle(stretch.rows[place], own, turn),
                _ => rule.review_if_due(turn),
            };
            if is_woken {
                self.schedule.reset(hit.rule, rule.next_due(), hit.rule as u64);
                until = until.min(self.schedule.next_due().unwrap_or(NEVER));
            }
            if !turn.derived.is_empty() {
                until = turn.now;
            }
        }
        (self.clock.now, self.records) = (Some(turn.now), turn.record);
        hits.len() - rest.len()
    }

    /// Moves a clock that has started through the times of some records, which never fall.
    #[inline(always)]
    fn pass(&mut self, times: &[Timestamp], sink: &mut dyn FnMut(Output<'_>)) {
        match times.last() {
            Some(&last) if self.schedule.first_due(last).is_none() => {
                (self.clock.now, self.records) = (Some(last), self.records + times.len() as u64)
            }
            _ => {
                times.iter().for_each(|&time| _ = self.advance(Record { time, event: None }, sink))
            }
        }
    }
}
