//! Corrects an entity's results after late events: restores a snapshot from the entity's journal,
//! and runs its events again in order (a **rerun**).
//!
//! A **late change** is a late event, or the catalog's addition or withdrawal of a derived event.

use anyhow::Context;
use portent_event::{Period, Timestamp};
use portent_proto::control::v1::UntimelyCause;

use super::diff::ResultDiff;
use super::driver::EntityDriver;
use super::journal::{HeldEvent, JournalEntry, JournalSegment};
use super::reorder::LateChange;
use super::wall_clock::{HOUR_MS, YEAR_MS};
use crate::deployment::Deployment;
use crate::past::PastRules;

/// After a backlog's last event, the clock advances by up to this much, to close the rules'
/// windows.
const AFTER_BACKLOG: Period = Period::from_millis(HOUR_MS);

/// The time to which the entity must roll back for a late change. A late event runs after the other
/// events of its time, so that time suffices. A withdrawn or derived event alters the events of its
/// time, so the rollback goes 1 ms further.
fn rollback_time(late: &LateChange) -> Timestamp {
    late.event().time + Period::from_millis(-i64::from(!matches!(late, LateChange::Event(_))))
}

impl EntityDriver<'_> {
    /// Applies late changes to the entity's events. A change within the journal's reach causes a
    /// rollback. An older event runs as a backlog, unless it is less than the grace behind the
    /// entity's clock; it then runs at the clock's time. An older withdrawal is ignored.
    #[inline(never)]
    pub(super) fn correct(&mut self, mut late: Vec<LateChange>) {
        late.sort_by_key(rollback_time);
        let timeline = &self.entity.timeline;
        let grace_ms = self.partition.wall.grace_ms();
        let Some(clock) = timeline.position.clock else { return };
        let behind_ms = |late: &LateChange| (clock - late.event().time).millis();
        let mut take_while = |is_so: &dyn Fn(&LateChange) -> bool| {
            let count = late.partition_point(is_so);
            let event = |late| match late {
                LateChange::Event(event) | LateChange::Derived(event) => Some(event),
                LateChange::Withdrawal(_) => None,
            };
            Vec::from_iter(late.drain(..count).filter_map(event))
        };
        let is_beyond = |late: &LateChange| !timeline.journal.covers(rollback_time(late));
        let long_ago = take_while(&|late| behind_ms(late) > YEAR_MS);
        let backlog = take_while(&|late| is_beyond(late) && behind_ms(late) >= grace_ms);
        let near = take_while(&is_beyond);

        self.run_backlog(&long_ago, clock, UntimelyCause::DatedLongAgo);
        self.run_backlog(&backlog, clock, UntimelyCause::BeyondHorizon);
        if let Err(error) = self.roll_back(late, clock) {
            let name = &self.entity.name;
            let fault = format!("`{name}` could not go back for late events: {error:#}");
            self.results.add_fault(fault);
        }
        if let Some(last) = near.last() {
            // The events in `near` are beyond the horizon, but late by less than the grace. Run
            // them on the entity's current state.
            self.note_mistimed(UntimelyCause::BeyondHorizon, near.len() as u64, last.time);
            near.iter().for_each(|event| self.run_stored(event, Self::run_event));
        }
    }

    /// Runs sorted events through fresh engines, leaving the entity's own state unchanged.
    fn run_backlog(&mut self, events: &[HeldEvent], clock: Timestamp, cause: UntimelyCause) {
        let Some(last) = events.last() else { return };
        self.note_mistimed(cause, events.len() as u64, last.time);
        let (name, shapes) = (&self.entity.name, &self.partition.shapes);
        let readings = events.iter().map(|event| (shapes.reading(name, event), &*event.values));
        let until = clock.min(last.time + AFTER_BACKLOG);
        self.rules.run_backlog(&Vec::from_iter(readings), until, self.results);
        self.results.publish_as_late();
    }

    /// Restores the last snapshot before the earliest of the `late` changes (which are sorted),
    /// reruns the entity's events up to `clock`, and sends the difference between the old and new
    /// results.
    fn roll_back(&mut self, late: Vec<LateChange>, clock: Timestamp) -> anyhow::Result<()> {
        let Some(from) = late.first().map(rollback_time) else { return Ok(()) };
        let count = late.len();
        let timeline = &mut self.entity.timeline;
        let segments = timeline.journal.take_from(from);
        let mut diff = ResultDiff::of(&segments, timeline.position.latest)?;
        let entries = self.merge_late_changes(&segments, late)?;
        let first = segments.first().context("it has no saved state")?;

        let current = &mut None;
        let mut driver = EntityDriver { diff: Some(&mut diff), ..self.with_rules(current) };
        driver.rerun(first, &entries, clock)?;
        let Self { entity, partition, rules, results, .. } = self;
        if diff.is_mostly_repeats() {
            rules.refund_output_budget(&entity.name);
        }
        let cancelled =
            diff.send(entity.name.as_str(), &entity.timeline.alarms, clock, rules, results);
        partition.lateness.count_correction(count as u64, cancelled);
        Ok(())
    }

    /// The segments' entries in time order, with the late changes applied.
    fn merge_late_changes(
        &self,
        segments: &[JournalSegment],
        late: Vec<LateChange>,
    ) -> postcard::Result<Vec<JournalEntry>> {
        let mut entries = Vec::new();
        for segment in segments {
            entries.extend(segment.entries()?);
        }
        let (mut events, mut derived) = (Vec::new(), Vec::new());
        let shapes = &self.partition.shapes;
        for late in late {
            match late {
                LateChange::Event(event) => events.push(JournalEntry::Event(event)),
                LateChange::Derived(event) => derived.push(event),
                LateChange::Withdrawal(pattern) => {
                    let from = entries.partition_point(|entry| entry.time() < pattern.time);
                    let fits = |event: &HeldEvent| shapes.matches_pattern(event, &pattern);
                    entries.extract_if(from.., |entry| entry.event().is_some_and(fits)).next();
                }
            }
        }
        entries.append(&mut events);
        entries.sort_by_key(JournalEntry::time);
        for event in derived {
            let end = entries.partition_point(|entry| entry.time() <= event.time);
            let start = entries.partition_point(|entry| entry.time() < event.time);
            let is_origin = |it: &HeldEvent| shapes.same_time_and_sensor(it, &event);
            let origin = (start..end).find(|at| entries[*at].event().is_some_and(is_origin));
            entries.insert(origin.map_or(end, |at| at + 1), JournalEntry::Event(event));
        }
        Ok(entries)
    }

    /// Restores the snapshot of the segment `first`, and runs `entries` again up to the time `to`.
    /// Each entry runs under the version of the rules that was in force for it.
    fn rerun(
        &mut self,
        first: &JournalSegment,
        entries: &[JournalEntry],
        to: Timestamp,
    ) -> anyhow::Result<()> {
        let start = first.start.clock.or(entries.first().map(JournalEntry::time)).unwrap_or(to);
        let mut earlier = self.earlier_rules(first.change)?;
        let mut driver = self.with_rules(&mut earlier);
        driver.entity.timeline.position = first.start;
        driver.entity_rules().load(start, postcard::from_bytes(&first.state)?)?;
        driver.take_snapshot();

        for entry in entries {
            let mut driver = self.with_rules(&mut earlier);
            match *entry {
                JournalEntry::Event(ref event) => driver.run_stored(event, EntityDriver::run_event),
                JournalEntry::SilenceReport(ref report) => {
                    driver.run_stored(report, EntityDriver::run_silence_report)
                }
                JournalEntry::Edit { time, change } => {
                    driver.run_silence(time);
                    let saved = driver.entity_rules().save();
                    let before = earlier.take().context("its rules are no longer known")?;
                    earlier = self.earlier_rules(change)?;
                    let mut driver = self.with_rules(&mut earlier);
                    driver.entity_rules().load_edited(time, &saved, &before)?;
                    driver.apply_edit(&PastRules::of(&before).versions(), change);
                }
            }
        }
        self.with_rules(&mut earlier).run_silence(to);
        Ok(())
    }

    /// Fresh engines for the rules that were in force after the change with this number. `None` if
    /// those rules are the current ones.
    fn earlier_rules(&self, change: u64) -> anyhow::Result<Option<Deployment>> {
        let past = self.partition.past.iter().find(|past| past.last_change() >= change);
        let mut earlier = past.map(|past| past.instantiate(change)).transpose()?;
        earlier.iter_mut().for_each(|it| it.set_attributes(self.rules.attributes().clone()));
        Ok(earlier)
    }

    /// A driver for the same entity that uses the `earlier` rules (in whose engines the entity has
    /// clock id 0), or the current rules if `earlier` is `None`.
    fn with_rules<'v>(&'v mut self, earlier: &'v mut Option<Deployment>) -> EntityDriver<'v> {
        let Self { clock_id, entity, partition, rules, results, diff } = self;
        let (clock_id, rules) = earlier.as_mut().map_or((*clock_id, &mut **rules), |it| (0, it));
        EntityDriver { clock_id, entity, partition, rules, results, diff: diff.as_deref_mut() }
    }

    /// Records an edit of the rules in the journal, and migrates the entity's alarm conditions to
    /// the new rules. The engines have already been migrated. `before` has each rule set's name and
    /// former version, and `change` is the edit's change number.
    pub(super) fn apply_edit(&mut self, before: &[(String, u64)], change: u64) {
        let timeline = &mut self.entity.timeline;
        let time = timeline.position.clock.unwrap_or_default();
        timeline.journal.add_entry(JournalEntry::Edit { time, change });
        self.on_clock(|rules| rules.migrate_alarms(time, before));
    }
}
