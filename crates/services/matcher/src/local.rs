//! The local stage: runs the local rules (which look at each entity separately), and forwards
//! events to the shared stage, which runs the rules across entities.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use opentelemetry::metrics::Counter;
use portent_engine::Engine;
use portent_event::{Reading, Readings, Record, Timestamp, Value};
use portent_formats::Mapping;
use portent_proto::TableWriter;
use portent_proto::control::v1::{Change, change};
use portent_proto::event::v1::{
    Attributes, Clock, EventBatch, EventEntry, EventLog, ForwardEntry, ForwardLog, ForwardedEvents,
    Outage, Stamp, event_entry,
};
use portent_proto::state::v1::LocalState;
use portent_runtime::streams::{FORWARDED, LOCAL_MATCHER};
use portent_runtime::{Outbox, PartitionInfo, Stage, StageError, StageInput, telemetry};
use prost::Message;

use crate::census::Census;
use crate::deployment::Deployment;
use crate::early_removal::EarlyRemovals;
use crate::live::{EventKind, EventTime, LiveMatcher};
use crate::partition_id::PartitionId;
use crate::past::PastRules;
use crate::reporter::RunTrigger;
use crate::results::Results;

static UNUSED_EVENTS: LazyLock<Counter<u64>> = LazyLock::new(|| {
    telemetry::counter("portent.unused_events", "Events of a type that no rule set declares")
});

static BAD_VALUES: LazyLock<Counter<u64>> = LazyLock::new(|| {
    telemetry::counter("portent.bad_values", "Values read as null for not fitting their type")
});

#[derive(Default)]
pub(crate) struct LocalStage {
    partition_id: PartitionId,
    deployment: Deployment,
    /// Removals of rule sets that are applied ahead of their place in the input.
    early_removals: EarlyRemovals,
    /// Whether the installation uses the live clock or the replay clock.
    clock: Clock,
    /// The entities' clocks, buffers and journals. Used only on the live clock.
    live: LiveMatcher,
    /// Which event types and fields have arrived, compared with those that the rules read.
    census: Census,
    /// When NATS stored the current input message.
    stored_ms: i64,
    /// Whether the current batch came through the MQTT broker.
    is_from_broker: bool,
    /// The declared event types that have come through the MQTT broker.
    broker_types: BTreeSet<String>,
    /// Those of `broker_types` that the shared stage has not been told of yet.
    new_broker_types: Vec<String>,
    /// Every event forwarded from now on has a greater stamp.
    watermark: Stamp,
    /// The events that wait to be forwarded, keyed by target partition, index of the rule set and
    /// index of the rule group.
    to_forward: BTreeMap<(u32, usize, usize), TableWriter>,
    /// A reusable buffer for a batch's events.
    events: Readings,
    /// The clock ids of the entities in the current chunk, for prefetching. An id may be wrong.
    clock_ids: Vec<usize>,
    /// How many events of undeclared types have yet to be added to [`UNUSED_EVENTS`].
    unused_events: u64,
}

impl LocalStage {
    pub(crate) fn open(place: PartitionInfo, saved: Bytes) -> anyhow::Result<Self> {
        let partition_id = PartitionId::of(LOCAL_MATCHER, place);
        let mut saved = LocalState::decode(saved)?;
        let mut deployment =
            Deployment::restore(partition_id, saved.deployment.take().unwrap_or_default())?;
        let attributes = saved.attributes.take().unwrap_or_default();
        deployment.set_attributes(Arc::new(attributes.try_into()?));
        let census = Census::restore(saved.census.take().unwrap_or_default(), &deployment);
        deployment.census = Some(census.report());
        Ok(Self {
            partition_id,
            clock: saved.clock(),
            broker_types: saved.broker_types.drain(..).collect(),
            watermark: saved.watermark.unwrap_or(Stamp::START),
            live: LiveMatcher::restore(saved, &deployment)?,
            deployment,
            census,
            ..Self::default()
        })
    }

    /// Runs a batch through the local rules, and forwards its events. Returns how many it had.
    fn run_batch(
        &mut self,
        mut batch: EventBatch,
        results: &mut Results,
        outbox: &mut Outbox,
    ) -> Result<usize, StageError> {
        let mut events = std::mem::take(&mut self.events);
        events.clear();
        batch.events.take().unwrap_or_default().read_into(&mut events)?;
        self.clock = batch.clock();
        self.is_from_broker = batch.is_from_broker;
        let watermark = match self.clock {
            Clock::Replay => self.run_replay(&events, batch.watermark, results),
            _ => self.run_live(&events, batch, results, outbox)?,
        };
        if let unused @ 1.. = std::mem::take(&mut self.unused_events) {
            UNUSED_EVENTS.add(unused, &[]);
        }
        self.census.end_batch();
        self.forward(watermark, outbox);
        self.events = events;
        Ok(self.events.len())
    }

    /// Runs a batch on the replay clock. Returns the watermark.
    fn run_replay(&mut self, batch: &Readings, end: Option<Stamp>, results: &mut Results) -> Stamp {
        self.for_each_in_chunks(batch, |this, position, (reading, values)| {
            let time = this.deployment.advance(reading.time, results);
            for set in this.deployment.sets.values_mut() {
                let event @ Some(_) = set.chunk.get(position).and_then(|it| it.event) else {
                    continue;
                };
                let (record, trigger) = (Record { time, event }, RunTrigger::Event(reading));
                let runners = set.groups.iter_mut().filter_map(|group| group.runner_mut());
                runners.for_each(|runner| runner.run(record, Some(position), trigger, results));
            }
            this.route(position, (reading, values), EventTime { time, is_prompt: true }, results);
        });
        if let Some(end) = end {
            self.deployment.advance(end.time(), results);
        }
        end.unwrap_or(Stamp::START)
    }

    /// Runs a batch on the live clock. Returns the watermark.
    fn run_live(
        &mut self,
        events: &Readings,
        mut batch: EventBatch,
        results: &mut Results,
        outbox: &mut Outbox,
    ) -> Result<Stamp, StageError> {
        let mut voided = Readings::default();
        batch.voided.take().unwrap_or_default().read_into(&mut voided)?;
        let before_ms = self.live.now_ms();
        let paused_ms = self.live.begin_batch(&batch, events.len());
        let to_ms = self.live.now_ms();
        results.log_clock_advance(before_ms, to_ms, paused_ms);
        self.forward_outages(&batch, before_ms..to_ms, outbox);
        if self.deployment.sets.is_empty() {
            self.unused_events += events.len() as u64;
            let shapes = events.iter().filter_map(|(reading, _)| reading.shape.as_ref());
            shapes.for_each(|shape| self.census.count_unread(shape, false, self.stored_ms));
        } else {
            for event in voided.iter() {
                self.live.handle(EventKind::Withdrawal, event, &mut self.deployment, results);
            }
            let mut rest = events.len();
            self.for_each_in_chunks(events, |this, position, event| {
                rest -= 1;
                let kind = if batch.is_roll_call {
                    EventKind::SilenceReport(position)
                } else if rest < batch.belated_rows as usize {
                    EventKind::LateDerived
                } else {
                    EventKind::Event(position)
                };
                let event_time = this.live.handle(kind, event, &mut this.deployment, results);
                this.route(position, event, event_time, results);
            });
        }
        self.live.end_batch(before_ms, &mut self.deployment, results);
        let mut forwarding = self.deployment.groups().filter(|group| group.router().is_some());
        let needs_broker = || forwarding.any(|group| group.reads_any(&self.broker_types));
        Ok(self.live.watermark(self.watermark, needs_broker))
    }

    /// Splits `events` into chunks, lets each rule set prepare a chunk, and then calls `run` for
    /// each event with its index in the chunk.
    #[inline]
    fn for_each_in_chunks(
        &mut self,
        events: &Readings,
        mut run: impl FnMut(&mut Self, usize, (&Reading, &[Value])),
    ) {
        let mut rest = events.iter();
        while rest.len() > 0 {
            let next = rest.clone().take(Engine::MAX_PREPARED);
            self.live
                .prefetch(next.clone().map(|(reading, _)| &reading.entity), &mut self.clock_ids);
            for set in self.deployment.sets.values_mut() {
                set.prepare_chunk(next.clone(), &self.clock_ids);
            }
            for (position, reading) in (0..Engine::MAX_PREPARED).zip(&mut rest) {
                run(self, position, reading);
            }
        }
    }

    /// Counts an event in `census`, and queues it for the rules across entities. Makes a dead
    /// letter if the event, or one of its values, does not fit a rule set's schema.
    #[inline]
    fn route(
        &mut self,
        position: usize,
        (reading, values): (&Reading, &[Value]),
        EventTime { time, is_prompt }: EventTime,
        results: &mut Results,
    ) {
        let (mut is_declared, mut is_read) = (false, false);
        for (set_index, (name, set)) in self.deployment.sets.iter_mut().enumerate() {
            let Some(event) = set.chunk.get(position).and_then(|record| record.event) else {
                if let Err(mismatch) = set.binder.bind(reading, values, &mut Vec::new()) {
                    results.reject(name, mismatch, (reading, values));
                    (is_declared, is_read) = (true, true);
                }
                continue;
            };
            is_declared = true;
            while let Some((_, bad)) = set.bad_values.pop_if(|(at, _)| *at == position) {
                BAD_VALUES.add(1, &[]);
                self.census.count_bad(set_index, &bad);
                if !bad.is_marker {
                    let problem = bad.problem.to_message(Mapping::describe_hint);
                    results.reject(name, format!("a field is null: {problem}"), (reading, values));
                }
            }
            if self.is_from_broker
                && let name = &*set.program().schemas()[event.ty].name
                && !self.broker_types.contains(name)
            {
                self.broker_types.insert(name.to_owned());
                self.new_broker_types.push(name.to_owned());
            }
            is_read |=
                reading.shape.iter().any(|it| self.census.count(set_index, event, (it, values)));
            for (group_index, group) in set.groups.iter_mut().enumerate() {
                let Some((target, shape)) = group.route(event, time) else { continue };
                let mut copy = Reading::new(reading.time, shape);
                (copy.entity, copy.number) = (reading.entity.clone(), reading.number);
                if self.clock != Clock::Replay {
                    // On the live clock, break ties between equal times by this partition's number,
                    // so that the order of events does not depend on which partition is quicker.
                    copy.number = self.partition_id.partition.into();
                    copy.time = time.max(Timestamp::from_millis(self.watermark.time_ms + 1));
                    if copy.time > time {
                        self.live.count_missed(name, &group.name, time);
                        // The watermark has passed the event. If it arrived promptly, its device's
                        // clock is merely behind, so forward it dated just after the watermark.
                        // Otherwise drop it.
                        if !is_prompt {
                            continue;
                        }
                    }
                }
                let table = self.to_forward.entry((target, set_index, group_index)).or_default();
                table.push(&copy, event.values);
            }
        }
        self.unused_events += u64::from(!is_declared);
        if let (false, Some(shape)) = (is_read, &reading.shape) {
            self.census.count_unread(shape, is_declared, self.stored_ms);
        }
    }

    /// Tells the shared stage of any outages in `span_ms`, the wall time since the previous batch.
    fn forward_outages(&self, batch: &EventBatch, span_ms: Range<i64>, outbox: &mut Outbox) {
        if batch.paused_ms <= 0 || self.deployment.groups().all(|group| group.router().is_none()) {
            return;
        }
        let start_of_last = |ms: i64| span_ms.end.saturating_sub(ms.max(0)).max(span_ms.start);
        let broker_down_ms = start_of_last(batch.paused_ms);
        let all_down_ms = start_of_last(batch.paused_ms.saturating_sub(batch.broker_only_ms));
        let parts = [(broker_down_ms, all_down_ms, true), (all_down_ms, span_ms.end, false)];
        for (from_ms, to_ms, is_broker_only) in parts.into_iter().filter(|it| it.0 < it.1) {
            let outage = Some(Outage { from_ms, to_ms, is_broker_only });
            let entry = ForwardEntry { outage, ..Default::default() };
            self.send(self.partition_id.partition, entry, outbox);
        }
    }

    /// Sends the shared stage any new broker types, the events that [`Self::route`] has queued, and
    /// the watermark if it has advanced.
    fn forward(&mut self, watermark: Stamp, outbox: &mut Outbox) {
        let broker_types = std::mem::take(&mut self.new_broker_types);
        for target in (0..self.partition_id.partitions).filter(|_| !broker_types.is_empty()) {
            let broker_types = broker_types.clone();
            self.send(target, ForwardEntry { broker_types, ..ForwardEntry::default() }, outbox);
        }
        let mut by_target: BTreeMap<u32, Vec<ForwardedEvents>> = BTreeMap::new();
        if watermark > self.watermark {
            self.watermark = watermark;
            let routers = self.deployment.groups().filter_map(|group| group.router());
            by_target.extend(routers.flat_map(|router| router.targets()).map(|t| (t, Vec::new())));
        }
        let sets: Vec<_> = self.deployment.sets.iter().collect();
        for ((target, set, group), table) in std::mem::take(&mut self.to_forward) {
            let (rule_set, group) = (sets[set].0.clone(), sets[set].1.groups[group].name.clone());
            let events = ForwardedEvents { rule_set, group, events: Some(table.finish()) };
            by_target.entry(target).or_default().push(events);
        }
        for (target, groups) in by_target {
            self.send(target, ForwardEntry { groups, ..self.entry() }, outbox);
        }
    }

    /// Applies a change of the rules, and passes it on to the shared stage. The partition with the
    /// same number gets the whole change. Every partition gets a marker of the watermark at which
    /// the change takes effect.
    fn apply(
        &mut self,
        change: Change,
        results: &mut Results,
        outbox: &mut Outbox,
    ) -> anyhow::Result<()> {
        let in_full = ForwardEntry { change: Some(change.clone()), ..ForwardEntry::default() };
        self.send(self.partition_id.partition, in_full, outbox);
        for target in 0..self.partition_id.partitions {
            self.send(target, ForwardEntry { due_change: change.number, ..self.entry() }, outbox);
        }
        let clock_ms = match self.clock {
            Clock::Live => Some(self.live.now_ms()),
            _ => self.deployment.now().map(Timestamp::millis),
        };
        if let Some(since_ms) = change.restate_since_ms {
            let all = self.deployment.conditions().chain(self.live.conditions(&self.deployment));
            results.restate(since_ms, clock_ms, all);
        }
        let edited = match &change.kind {
            Some(change::Kind::RuleSet(set)) => Some(set.name.clone()),
            _ => None,
        };
        let before = (edited.is_some() && self.clock == Clock::Live)
            .then(|| PastRules::of(&self.deployment));
        self.deployment.apply(change, clock_ms, results, outbox)?;
        edited.into_iter().for_each(|set| self.census.apply_edit(&set, &self.deployment));
        before.into_iter().for_each(|it| self.live.apply_edit(it, &mut self.deployment, results));
        Ok(())
    }

    /// Replaces the entities' attributes. If a correction reruns events that have already arrived,
    /// they still see the old attributes.
    fn set_attributes(&mut self, next: Attributes) -> Result<(), StageError> {
        let next = portent_formats::Attributes::try_from(next)?;
        let present = self.deployment.attributes();
        if (&next.listed, &next.unlisted) != (&present.listed, &present.unlisted) {
            let next = present.replaced_by(next, self.live.latest_times());
            self.deployment.set_attributes(Arc::new(next));
        }
        Ok(())
    }

    /// An entry for the shared stage, with this partition's watermark and clock.
    fn entry(&self) -> ForwardEntry {
        let (source, watermark) = (self.partition_id.partition, Some(self.watermark));
        ForwardEntry { source, watermark, clock: self.clock.into(), ..ForwardEntry::default() }
    }

    /// Sends an entry to the partition `target` of the shared stage.
    fn send(&self, target: u32, entry: ForwardEntry, outbox: &mut Outbox) {
        let subject = FORWARDED.subject(target, self.partition_id.partition);
        outbox.send(subject, &ForwardLog { entries: vec![entry] });
    }
}

impl Stage for LocalStage {
    fn handle(&mut self, input: &StageInput, outbox: &mut Outbox) -> Result<usize, StageError> {
        let entries = EventLog::decode(input.payload.clone())?.entries;
        let mut results = self.deployment.begin_message(input);
        self.stored_ms = input.stored_ms;
        for removal in self.early_removals.take(self.deployment.change_number) {
            self.apply(removal, &mut results, outbox)?;
        }
        let counts = entries.into_iter().map(|EventEntry { kind, retired, attributes }| {
            attributes.map_or(Ok(()), |attributes| self.set_attributes(attributes))?;
            if let Some(retired) = retired {
                self.live.set_retired(retired.entities);
            }
            match kind {
                Some(event_entry::Kind::Batch(batch)) => {
                    self.run_batch(batch, &mut results, outbox)
                }
                Some(event_entry::Kind::Change(mut change)) => {
                    self.early_removals.blank_if_removed(&mut change);
                    Ok(self.apply(change, &mut results, outbox).map(|()| 0)?)
                }
                None => Ok(0),
            }
        });
        let events = counts.sum();
        self.deployment.end_message(input, &mut results);
        self.live.close_evicted_alarms(&mut self.deployment, &mut results);
        results.needs_report |= self.census.take_changed();
        if results.needs_report {
            self.deployment.census = Some(self.census.report());
        }
        let watermark = (self.clock == Clock::Replay).then_some(self.watermark);
        self.deployment.send_results(results, watermark, outbox);
        events
    }

    fn save(&self) -> Vec<u8> {
        let state = LocalState {
            deployment: Some(self.deployment.save()),
            watermark: Some(self.watermark),
            clock: self.clock.into(),
            census: Some(self.census.save()),
            broker_types: self.broker_types.iter().cloned().collect(),
            attributes: Some((&**self.deployment.attributes()).into()),
            ..self.live.save()
        };
        state.encode_to_vec()
    }

    fn scan_for_remedy(&mut self, payload: Bytes) -> Option<bool> {
        let entries = EventLog::decode(payload).unwrap_or_default().entries;
        let changes = entries.into_iter().filter_map(|entry| match entry.kind? {
            event_entry::Kind::Change(change) => Some(change),
            event_entry::Kind::Batch(_) => None,
        });
        Some(self.early_removals.scan(changes))
    }

    fn announce(&mut self, outbox: &mut Outbox) {
        self.deployment.report(outbox);
    }
}
