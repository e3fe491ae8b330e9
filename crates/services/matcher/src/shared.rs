//! The shared stage: merges the events that all partitions of the local stage forward into time
//! order, and runs the rules across entities.
//!
//! Each local partition also sends a **marker** for every change of the rules, which gives the
//! change its position among the events.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use portent_event::{Event, Reading, Readings, Value};
use portent_proto::TableWriter;
use portent_proto::control::v1::Change;
use portent_proto::event::v1::{Clock, ForwardEntry, ForwardLog, ForwardedEvents, Stamp};
use portent_proto::state::v1::SharedState;
use portent_runtime::streams::SHARED_MATCHER;
use portent_runtime::{Merge, Outbox, PartitionInfo, Stage, StageError, StageInput};
use prost::Message;

use crate::deployment::Deployment;
use crate::early_removal::EarlyRemovals;
use crate::outages::Outages;
use crate::partition_id::PartitionId;
use crate::results::Results;

pub(crate) struct SharedStage {
    deployment: Deployment,
    /// Removals of rule sets that are applied ahead of their place in the input.
    early_removals: EarlyRemovals,
    /// Whether the installation uses the live clock or the replay clock.
    clock: Clock,
    /// Holds forwarded events and markers until every local partition's watermark has passed them.
    merge: Merge<MergeItem>,
    /// Changes that have arrived and have not taken effect. A change takes effect when `merge`
    /// releases its first marker.
    changes: VecDeque<Change>,
    /// The highest change number among the markers that the merge has released.
    due_change: u64,
    outages: Outages,
}

/// An item that [`SharedStage::merge`] puts in order.
enum MergeItem {
    Event {
        target: Arc<TargetGroup>,
        reading: Reading,
        values: Box<[Value]>,
    },
    /// The marker of the change with this number.
    DueChange(u64),
}

/// The group of rules that an event is forwarded to.
#[derive(PartialEq)]
struct TargetGroup {
    rule_set: String,
    group: String,
}

impl SharedStage {
    pub(crate) fn open(place: PartitionInfo, saved: Bytes) -> anyhow::Result<Self> {
        let partition_id = PartitionId::of(SHARED_MATCHER, place);
        let saved = SharedState::decode(saved)?;
        let mut shared = Self {
            outages: Outages::restore(&saved),
            early_removals: EarlyRemovals::default(),
            clock: saved.clock(),
            deployment: Deployment::restore(partition_id, saved.deployment.unwrap_or_default())?,
            merge: Merge::new(partition_id.partitions, saved.watermarks),
            changes: saved.changes.into(),
            due_change: saved.due_change,
        };
        for entry in saved.held {
            shared.add_to_merge(entry)?;
        }
        Ok(shared)
    }

    /// Adds an entry's events and marker to the merge, and notes its change, outage and broker
    /// types. Returns how many events it had.
    fn add_to_merge(&mut self, entry: ForwardEntry) -> Result<usize, StageError> {
        let mut count = 0;
        for ForwardedEvents { rule_set, group, events } in entry.groups {
            let target = Arc::new(TargetGroup { rule_set, group });
            let mut readings = Readings::default();
            events.unwrap_or_default().read_into(&mut readings)?;
            for (reading, values) in readings.iter() {
                let (target, values) = (target.clone(), values.into());
                let item = MergeItem::Event { target, reading: reading.clone(), values };
                self.merge.add(Stamp::of(reading), item);
            }
            count += readings.len();
        }
        if let Some(watermark) = entry.watermark.filter(|_| entry.due_change > self.due_change) {
            self.merge.add(watermark, MergeItem::DueChange(entry.due_change));
        }
        self.changes.extend(entry.change);
        self.outages.broker_types.extend(entry.broker_types);
        entry.outage.into_iter().for_each(|outage| self.outages.add(outage));
        Ok(count)
    }

    fn handle_entry(
        &mut self,
        entry: ForwardEntry,
        results: &mut Results,
        outbox: &mut Outbox,
    ) -> Result<usize, StageError> {
        let (source, watermark) = (entry.source, entry.watermark);
        if entry.clock() != Clock::Unspecified {
            self.clock = entry.clock();
        }
        let count = self.add_to_merge(entry)?;
        if let Some(watermark) = watermark {
            self.merge.advance_watermark(source, watermark);
        }
        self.apply_due_changes(results, outbox)?;
        while !self.awaits_change()
            && let Some((stamp, item)) = self.merge.release()
        {
            self.advance(stamp, results);
            match item {
                MergeItem::Event { target, reading, values } => {
                    self.run(&target, &reading, &values, results)
                }
                MergeItem::DueChange(number) => {
                    self.due_change = self.due_change.max(number);
                    self.apply_due_changes(results, outbox)?;
                }
            }
        }
        if !self.awaits_change() {
            self.advance(self.merge.watermark(), results);
        }
        Ok(count)
    }

    /// Whether a change is due but has not arrived. Another partition's marker may be released
    /// before this partition's local stage has sent the change in full.
    fn awaits_change(&self) -> bool {
        self.due_change > self.deployment.change_number && self.changes.is_empty()
    }

    /// The stamp up to which the rules have run.
    fn reached_stamp(&self) -> Stamp {
        let stopped = self.deployment.now().filter(|_| self.awaits_change());
        stopped.map_or(self.merge.watermark(), |now| Stamp { time_ms: now.millis(), number: 0 })
    }

    /// Advances the rules' clock to a stamp's time, through any outages.
    fn advance(&mut self, stamp: Stamp, results: &mut Results) {
        if stamp != Stamp::START {
            self.outages.advance(stamp.time(), &mut self.deployment, results);
        }
    }

    fn apply_due_changes(
        &mut self,
        results: &mut Results,
        outbox: &mut Outbox,
    ) -> anyhow::Result<()> {
        while let Some(mut change) =
            self.changes.pop_front_if(|change| change.number <= self.due_change)
        {
            self.early_removals.blank_if_removed(&mut change);
            self.apply_change(change, results, outbox)?;
        }
        Ok(())
    }

    fn apply_change(
        &mut self,
        change: Change,
        results: &mut Results,
        outbox: &mut Outbox,
    ) -> anyhow::Result<()> {
        let clock_ms = self.deployment.now().map(|now| now.millis());
        if let Some(since_ms) = change.restate_since_ms {
            results.restate(since_ms, clock_ms, self.deployment.conditions());
        }
        self.deployment.apply(change, clock_ms, results, outbox)
    }

    /// Runs one event in the rule group that it was forwarded to. The event is dropped if an edit
    /// has since removed that group.
    fn run(
        &mut self,
        target: &TargetGroup,
        reading: &Reading,
        values: &[Value],
        results: &mut Results,
    ) {
        let Deployment { sets, bound, .. } = &mut self.deployment;
        let Some(set) = sets.get_mut(&target.rule_set) else { return };
        let group = set.groups.iter_mut().find(|group| group.name == target.group);
        let Some(runner) = group.and_then(|group| group.runner_mut()) else { return };
        match set.binder.bind(reading, values, bound) {
            Ok(Some(ty)) => runner.run_forwarded(reading, Event { ty, values: bound }, results),
            Ok(None) => {}
            Err(mismatch) => results.reject(&target.rule_set, mismatch, (reading, values)),
        }
    }

    /// The items that wait in `merge`, encoded for a checkpoint. Consecutive events for one rule
    /// group share one table.
    fn save_held(&self) -> Vec<ForwardEntry> {
        let (mut entries, mut table) = (Vec::new(), TableWriter::default());
        let mut items = self.merge.buffered().peekable();
        while let Some((stamp, item)) = items.next() {
            let mut entry = ForwardEntry::default();
            match item {
                MergeItem::DueChange(number) => {
                    (entry.due_change, entry.watermark) = (*number, Some(stamp))
                }
                MergeItem::Event { target, reading, values } => {
                    table.push(reading, values);
                    if let Some((_, MergeItem::Event { target: next, .. })) = items.peek()
                        && next == target
                    {
                        continue;
                    }
                    let (rule_set, group) = (target.rule_set.clone(), target.group.clone());
                    let events = Some(table.take());
                    entry.groups.push(ForwardedEvents { rule_set, group, events });
                }
            }
            entries.push(entry);
        }
        entries
    }
}

impl Stage for SharedStage {
    fn handle(&mut self, input: &StageInput, outbox: &mut Outbox) -> Result<usize, StageError> {
        let entries = ForwardLog::decode(input.payload.clone())?.entries;
        let mut results = self.deployment.begin_message(input);
        let before = self.reached_stamp();
        self.deployment.update_sizes();
        for removal in self.early_removals.take(self.deployment.change_number) {
            self.apply_change(removal, &mut results, outbox)?;
        }
        let events =
            entries.into_iter().map(|entry| self.handle_entry(entry, &mut results, outbox)).sum();
        self.deployment.end_message(input, &mut results);
        let watermark = self.reached_stamp();
        if watermark > before && self.clock != Clock::Replay {
            results.log_clock_advance(before.time_ms, watermark.time_ms, 0);
        }
        if watermark > before || !results.is_empty() {
            let watermark = (self.clock == Clock::Replay).then_some(watermark);
            self.deployment.send_results(results, watermark, outbox);
        }
        events
    }

    fn save(&self) -> Vec<u8> {
        let state = SharedState {
            deployment: Some(self.deployment.save()),
            watermarks: self.merge.watermarks().clone(),
            held: self.save_held(),
            changes: self.changes.iter().cloned().collect(),
            due_change: self.due_change,
            clock: self.clock.into(),
            ..self.outages.save()
        };
        state.encode_to_vec()
    }

    fn scan_for_remedy(&mut self, payload: Bytes) -> Option<bool> {
        let entries = ForwardLog::decode(payload).unwrap_or_default().entries;
        Some(self.early_removals.scan(entries.into_iter().filter_map(|entry| entry.change)))
    }

    fn announce(&mut self, outbox: &mut Outbox) {
        self.deployment.report(outbox);
    }
}
