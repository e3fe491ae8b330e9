//! Runs one entity forward in time, and journals what a rollback would need.

use portent_event::{Period, Timestamp, Value};
use portent_proto::control::v1::UntimelyCause;

use super::driver::EntityDriver;
use super::journal::{EntityTimeline, HeldEvent, Journal, JournalEntry};
use super::sent::SentResult;
use super::wall_clock::{SECOND_MS, YEAR_MS};
use crate::encoding::encode;
use crate::entity_clock::EntityClockRef;
use crate::entity_rules::{EntityRules, EventValues};
use crate::rule_result::EvictedKey;

/// An outage shorter than this is ignored, as it may only come from the timing of ingest's ticks.
const SHORTEST_OUTAGE_MS: i64 = 2 * SECOND_MS;

impl EntityDriver<'_> {
    /// Borrows the rules to run this entity. The caller must then call [`Self::record_results`].
    #[inline(always)]
    pub(super) fn entity_rules(&mut self) -> EntityRules<'_> {
        let (entity, alarms) = (&self.entity.name, &mut self.entity.timeline.alarms);
        let clock = EntityClockRef { id: self.clock_id, entity, alarms };
        EntityRules { rules: self.rules, clock, results: self.results }
    }

    /// Runs `work` on the rules, with this entity's clock selected, and records the results.
    #[inline(always)]
    pub(super) fn on_clock(&mut self, work: impl FnOnce(&mut EntityRules)) {
        work(&mut self.entity_rules());
        self.record_results();
    }

    /// Appends one of the entity's own events to the journal, and runs it. The event must not be
    /// before the entity's clock.
    #[inline(always)]
    pub(super) fn run_event(&mut self, event: HeldEvent<&[Value]>, data: EventValues) {
        let (time, before) = (event.time, self.entity.timeline.position);
        if before.latest.is_some_and(|latest| (time - latest).millis() > YEAR_MS) {
            self.start_afresh(time);
        }
        let position = self.entity.timeline.position;
        let gap = position.latest.filter(|_| position.is_gap_until(time)).map(|from| from..time);
        self.snapshot_before(time, gap.is_some());
        if let Some(gap) = gap {
            self.entity.timeline.journal.add_gap(gap, self.partition.wall.now_ms);
        }
        self.cross_outages(time, true);
        if self.entity.timeline.journal.is_active() {
            self.entity.timeline.journal.add_entry(JournalEntry::Event(event));
        }
        self.deliver(time, true, data);
    }

    /// Appends the catalog's report that the entity is silent to the journal, and runs it. The
    /// report must not be before the entity's clock.
    pub(super) fn run_silence_report(&mut self, event: HeldEvent<&[Value]>, data: EventValues) {
        let time = event.time;
        self.run_silence(time);
        self.entity.timeline.journal.add_entry(JournalEntry::SilenceReport(event));
        self.deliver(time, false, data);
    }

    /// Gives an event to the rules, and records the results. `is_own` is true if the entity sent
    /// the event, and false for the catalog's report that the entity is silent.
    #[inline]
    fn deliver(&mut self, time: Timestamp, is_own: bool, data: EventValues) {
        let ordinal = self.entity.timeline.position.advance_to_event(time, is_own);
        self.entity_rules().run_event((time, ordinal), data, is_own);
        self.record_results();
    }

    /// Advances the clock of a silent entity to `until`, firing its timers. The results are
    /// provisional: events that are still in transit may disprove them.
    pub(super) fn run_silence(&mut self, until: Timestamp) {
        if Some(until) > self.entity.timeline.position.clock {
            self.snapshot_before(until, true);
            self.cross_outages(until, false);
            if self.partition.retired.contains(self.entity.name.as_str()) {
                self.cross_outage(Period::default(), until);
            } else {
                self.pass_time(until);
            }
        }
    }

    /// Moves the entity's clock to `until`, and fires the timers that are due.
    fn pass_time(&mut self, until: Timestamp) {
        self.entity.timeline.position.move_to(until);
        self.on_clock(|rules| rules.advance(until));
    }

    /// Moves the entity's clock to `to` without counting the time as silence. Timers that detect an
    /// absence are postponed by `length`.
    fn cross_outage(&mut self, length: Period, to: Timestamp) {
        self.entity.timeline.position.move_to(to);
        self.on_clock(|rules| rules.cross_outage(length, to));
    }

    /// Takes a snapshot before the entity advances to `time`, if the journal [needs
    /// one](super::journal::Journal::needs_snapshot). No snapshot is taken between events of the
    /// same time, nor for the events without an entity, which are never corrected. While silence
    /// has moved the clock past the latest event, one is taken only to start an empty journal.
    #[inline(always)]
    fn snapshot_before(&mut self, time: Timestamp, may_have_gap: bool) {
        let EntityTimeline { position, journal, .. } = &self.entity.timeline;
        let is_disordered = self.entity.arrivals.is_disordered(&self.partition.wall);
        let retention = self.partition.horizon.retention(is_disordered);
        if position.clock < Some(time)
            && !(position.is_provisional() && journal.is_active())
            && journal.needs_snapshot(may_have_gap, retention, self.partition.wall.now_ms)
            && !self.entity.name.is_empty()
        {
            self.take_snapshot();
        }
    }

    /// Saves the entity's state in the rules as the start of a new journal segment.
    #[inline(never)]
    pub(super) fn take_snapshot(&mut self) {
        let mut state = encode(&self.entity_rules().save());
        state.shrink_to_fit();
        let EntityTimeline { position, journal, .. } = &mut self.entity.timeline;
        journal.add_snapshot(
            *position,
            self.rules.change_number,
            state,
            self.partition.wall.now_ms,
        );
    }

    /// Accounts for any outages between the entity's latest event and `until`, during which its
    /// readings may have been lost. `has_event` is true if an event is advancing the entity to
    /// `until`, and false if silence is.
    #[inline]
    fn cross_outages(&mut self, until: Timestamp, has_event: bool) {
        let position = &self.entity.timeline.position;
        let (Some(clock), Some(latest)) = (position.clock, position.latest) else { return };
        let arrivals = &self.entity.arrivals;
        let downtime = arrivals.downtime(&self.partition.wall);
        if downtime.has_outage_after(clock.millis() + arrivals.offset_ms) {
            self.cross_each_outage(latest, until, has_event);
        }
    }

    /// Advances the entity through each outage between the event times `latest` and `until`.
    #[cold]
    fn cross_each_outage(&mut self, latest: Timestamp, until: Timestamp, has_event: bool) {
        let offset_ms = self.entity.arrivals.offset_ms;
        let own = |wall_ms: i64| Timestamp::from_millis(wall_ms - offset_ms);
        let span = latest.millis() + offset_ms..until.millis() + offset_ms;
        for outage in self.entity.arrivals.downtime(&self.partition.wall).outages_in(span) {
            let (start, end) = (own(outage.start), own(outage.end).min(until));
            let length = end - start.max(latest);
            let clock = self.entity.timeline.position.clock;
            if length.millis() < SHORTEST_OUTAGE_MS || clock >= Some(end) {
                continue;
            }
            if clock < Some(start) {
                self.pass_time(start);
            }
            self.entity.timeline.alarms.iter_mut().for_each(|alarms| alarms.note_outage(end));
            // Postpone timers only if an event is advancing the clock: when silence advances it,
            // outages are already subtracted. Also require a timer that is due soon after the
            // outage, since a reading lost in the outage would not have stopped a later timer.
            let soon = end + length.max(Period::from_millis(self.partition.wall.grace_ms()));
            if has_event && self.next_due().is_some_and(|due| due <= soon.min(until)) {
                self.cross_outage(length, end);
            }
        }
    }

    /// Drops the entity's state when its time jumps by over a year: the device had started without
    /// a clock, so its earlier dates mean nothing.
    #[cold]
    fn start_afresh(&mut self, time: Timestamp) {
        if let Some(wrong) = self.entity.timeline.position.latest {
            self.note_mistimed(UntimelyCause::DatedLongAgo, 1, wrong);
        }
        self.rules.drop_entity(self.clock_id, &self.entity.name);
        self.reset_clock(time);
    }

    /// Forgets the entity's position in time, and shifts its alarm conditions to `time`, without
    /// firing timers. A rollback cannot undo this, so the journal is dropped.
    pub(super) fn reset_clock(&mut self, time: Timestamp) {
        let timeline = &mut self.entity.timeline;
        let by = time - std::mem::take(&mut timeline.position).clock.unwrap_or(time);
        timeline.journal = Journal::default();
        self.on_clock(|rules| rules.change_alarms(|conditions, emit| conditions.shift(by, emit)));
    }

    /// Closes the alarms of an evicted key. A rerun of the entity's events would not repeat the
    /// eviction, so the journal is dropped.
    pub(super) fn close_evicted_alarms(&mut self, evicted: &EvictedKey) {
        let time = self.entity.timeline.position.clock.unwrap_or_default();
        if self.entity_rules().close_evicted_alarms(evicted, time) {
            self.entity.timeline.journal = Journal::default();
            self.record_results();
        }
    }

    /// A lower bound on when the entity's first timer or alarm delay is due.
    #[inline]
    pub(super) fn next_due(&self) -> Option<Timestamp> {
        let alarms = self.entity.timeline.alarms.iter().filter_map(|alarms| alarms.next_due());
        alarms.chain(self.rules.entity_next_due(self.clock_id)).min()
    }

    /// Records the rules' pending results in the journal, and publishes them. During a correction's
    /// rerun they go to `diff` instead of being published.
    #[inline]
    pub(super) fn record_results(&mut self) {
        if !self.results.pending.is_empty() {
            self.record_each_result();
        }
    }

    /// Journals and publishes each pending result: the slow path of [`Self::record_results`].
    fn record_each_result(&mut self) {
        let journal = &mut self.entity.timeline.journal;
        let mut pending = std::mem::take(&mut self.results.pending);
        for mut result in pending.drain(..) {
            let is_repeat = self.diff.as_mut().is_some_and(|it| it.reuse_id_if_repeat(&mut result));
            if !is_repeat {
                self.results.assign_id(&mut result);
            }
            if journal.is_active() {
                SentResult::of(&result).iter().for_each(|sent| journal.add_sent(sent));
            }
            match &mut self.diff {
                Some(_) if is_repeat => {}
                Some(diff) => diff.add(result),
                None => self.results.publish(result),
            }
        }
        // Reuse the vector's memory.
        self.results.pending = pending;
    }
}
