//! Takes an entity back for events that are older than its clock, and runs it again.

use anyhow::Context;
use portent_event::{Period, Timestamp};
use portent_proto::control::v1::UntimelyCause;

use super::Common;
use super::clock::{HOUR_MS, YEAR_MS};
use super::entities::Entity;
use super::held::Late;
use super::journal::{Entry, Event, Segment};
use super::ledger::Ledger;
use super::visit::Visit;
use crate::deployment::Deployment;
use crate::lane::{Lane, SavedEntity};
use crate::results::Results;

/// After the last of the events that are run apart, time goes on this long to close their windows.
const AFTER_BACKLOG: Period = Period::from_millis(HOUR_MS);

/// An event goes after the others of its time. The rest change those, and need the state before them.
fn earliest_change(late: &Late) -> Timestamp {
    late.event().time + Period::from_millis(-i64::from(!matches!(late, Late::Event(_))))
}

impl Visit<'_> {
    #[inline(never)]
    pub(super) fn correct(&mut self, mut late: Vec<Late>) {
        late.sort_by_key(earliest_change);
        let (timeline, grace_ms) = (&self.entity.timeline, self.common.wall.grace_ms());
        let Some(clock) = timeline.position.clock else { return };
        let behind_ms = |late: &Late| (clock - late.event().time).millis();
        let mut take_while = |is_so: &dyn Fn(&Late) -> bool| {
            let count = late.partition_point(is_so);
            let event = |late| match late {
                Late::Event(event) | Late::Derived(event) => Some(event),
                Late::Void(_) => None,
            };
            Vec::from_iter(late.drain(..count).filter_map(event))
        };
        let is_beyond = |late: &Late| !timeline.journal.reaches(earliest_change(late));
        let long_ago = take_while(&|late| behind_ms(late) > YEAR_MS);
        let backlog = take_while(&|late| is_beyond(late) && behind_ms(late) >= grace_ms);
        let near = take_while(&is_beyond);

        self.run_apart(&long_ago, clock, UntimelyCause::DatedLongAgo);
        self.run_apart(&backlog, clock, UntimelyCause::BeyondHorizon);
        if let Err(error) = self.go_back(late, clock) {
            let name = &self.entity.name;
            self.results
                .add_fault(format!("`{name}` could not go back for late events: {error:#}"));
        }
        if let Some(last) = near.last() {
            // So little is wrong with their times that they are better in its windows than apart.
            self.note_untimely(UntimelyCause::BeyondHorizon, near.len(), last.time);
            near.iter().for_each(|event| self.run_kept(event, Self::run_event));
        }
    }

    /// Runs sorted events through a fresh instance of the rules, and leaves the entity as it is.
    fn run_apart(&mut self, events: &[Event], clock: Timestamp, cause: UntimelyCause) {
        let Some(last) = events.last() else { return };
        self.note_untimely(cause, events.len(), last.time);
        let (name, shapes) = (&self.entity.name, &self.common.shapes);
        let readings = events.iter().map(|event| (shapes.reading(name, event), &*event.values));
        let until = clock.min(last.time + AFTER_BACKLOG);
        self.rules.run_apart(&Vec::from_iter(readings), until, self.results);
        self.results.publish_as_late();
    }

    /// Runs everything again from the state before the first of some sorted events, up to `clock`.
    fn go_back(&mut self, late: Vec<Late>, clock: Timestamp) -> anyhow::Result<()> {
        let Some(from) = late.first().map(earliest_change) else { return Ok(()) };
        let (count, timeline) = (late.len(), &mut self.entity.timeline);
        let segments = timeline.journal.take_from(from);
        let mut ledger = Ledger::of(&segments, timeline.position.latest)?;
        let entries = self.merge(&segments, late)?;
        let first = segments.first().context("it has no saved state")?;

        let Self { lane, entity, common, rules, results, .. } = self;
        let mut rerun = Rerun { lane: *lane, entity, common, rules, results, ledger: &mut ledger };
        rerun.run(first, &entries, clock)?;
        if ledger.is_mostly_repeats() {
            rules.excuse_output(&entity.name);
        }
        let cancelled =
            ledger.settle(entity.name.as_str(), &entity.timeline.alarms, clock, rules, results);
        common.timeliness.count_correction(count as u64, cancelled);
        Ok(())
    }

    /// The entries of some segments, with late events in their places.
    fn merge(&self, segments: &[Segment], late: Vec<Late>) -> postcard::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for segment in segments {
            entries.extend(segment.entries()?);
        }
        let (mut events, mut derived, shapes) = (Vec::new(), Vec::new(), &self.common.shapes);
        for late in late {
            match late {
                Late::Event(event) => events.push(Entry::Event(event)),
                Late::Derived(event) => derived.push(event),
                Late::Void(pattern) => {
                    let from = entries.partition_point(|entry| entry.time() < pattern.time);
                    let fits = |entry: &mut Entry| matches!(entry, Entry::Event(event) if shapes.fits(event, &pattern));
                    entries.extract_if(from.., fits).next();
                }
            }
        }
        entries.append(&mut events);
        entries.sort_by_key(Entry::time);
        for event in derived {
            let end = entries.partition_point(|entry| entry.time() <= event.time);
            let start = entries.partition_point(|entry| entry.time() < event.time);
            let is_origin = |at: &usize| matches!(&entries[*at], Entry::Event(it) if shapes.are_twins(it, &event));
            entries
                .insert((start..end).find(is_origin).map_or(end, |at| at + 1), Entry::Event(event));
        }
        Ok(entries)
    }
}

/// An entity that runs again, under each version of the rules in turn.
struct Rerun<'a> {
    lane: usize,
    entity: &'a mut Entity,
    common: &'a mut Common,
    /// The present version.
    rules: &'a mut Deployment,
    results: &'a mut Results,
    ledger: &'a mut Ledger,
}

impl Rerun<'_> {
    fn run(&mut self, first: &Segment, entries: &[Entry], clock: Timestamp) -> anyhow::Result<()> {
        let start = first.start.clock.or(entries.first().map(Entry::time)).unwrap_or(clock);
        let mut earlier = self.earlier_rules(first.change)?;
        let mut visit = self.visit(&mut earlier);
        visit.entity.timeline.position = first.start;
        let lane = Lane::of(visit.lane, &visit.entity.name, &mut visit.entity.timeline.alarms);
        visit.rules.load_entity(lane, start, postcard::from_bytes(&first.state)?)?;
        visit.save_state();

        for entry in entries {
            let mut visit = self.visit(&mut earlier);
            match *entry {
                Entry::Event(ref event) => visit.run_kept(event, Visit::run_event),
                Entry::Report(ref report) => visit.run_kept(report, Visit::run_report),
                Entry::Edit { time, change } => {
                    visit.run_on(time);
                    let saved = visit.save_for_edit();
                    let before = earlier.take().context("its rules are no longer known")?;
                    earlier = self.earlier_rules(change)?;
                    self.visit(&mut earlier).load_after_edit(saved, &before, time, change)?;
                }
            }
        }
        self.visit(&mut earlier).run_on(clock);
        Ok(())
    }

    /// Fresh engines for the rules that were in force after a change, unless they still are.
    fn earlier_rules(&self, change: u64) -> anyhow::Result<Option<Deployment>> {
        let past = self.common.past.iter().find(|past| past.last_change() >= change);
        let mut earlier = past.map(|past| past.revive(change)).transpose()?;
        earlier.iter_mut().for_each(|it| it.set_attributes(self.rules.attributes().clone()));
        Ok(earlier)
    }

    fn visit<'v>(&'v mut self, earlier: &'v mut Option<Deployment>) -> Visit<'v> {
        let (lane, rules) = earlier.as_mut().map_or((self.lane, &mut *self.rules), |it| (0, it));
        let (entity, common, results) = (&mut *self.entity, &mut *self.common, &mut *self.results);
        Visit { lane, entity, common, rules, results, ledger: Some(self.ledger) }
    }
}

impl Visit<'_> {
    fn save_for_edit(&self) -> SavedEntity {
        self.rules.save_entity(&self.entity.name, &self.entity.timeline.alarms)
    }

    fn load_after_edit(
        &mut self,
        saved: SavedEntity,
        before: &Deployment,
        time: Timestamp,
        change: u64,
    ) -> anyhow::Result<()> {
        self.rules.load_edited_keys((self.lane, &self.entity.name), time, &saved, before)?;
        self.follow_edit(&before.as_past().versions(), change);
        Ok(())
    }

    /// Its keys have passed to the rules of a change. `before` has each set's former version.
    pub(super) fn follow_edit(&mut self, before: &[(String, u64)], change: u64) {
        let timeline = &mut self.entity.timeline;
        let time = timeline.position.clock.unwrap_or_default();
        timeline.journal.add_entry(Entry::Edit { time, change });
        let lane = Lane::of(self.lane, &self.entity.name, &mut timeline.alarms);
        self.rules.edit_alarms_in(lane, time, before, self.results);
        self.record_findings();
    }
}
