//! The first stage: runs the local rules, and forwards what the others need.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::Bytes;
use opentelemetry::metrics::Counter;
use portent_engine::Engine;
use portent_event::{Reading, Readings, Timestamp, Value};
use portent_proto::TableWriter;
use portent_proto::control::v1::Change;
use portent_proto::event::v1::{
    Clock, EventBatch, EventEntry, EventLog, ForwardEntry, ForwardLog, ForwardedEvents, Outage,
    Stamp, event_entry,
};
use portent_proto::state::v1::LocalState;
use portent_runtime::streams::FORWARDED;
use portent_runtime::{Input, Outbox, Stage, StageError, telemetry};
use prost::Message;

use crate::Place;
use crate::deployment::Deployment;
use crate::group::Moment;
use crate::live::Live;
use crate::reporter::Cause;
use crate::results::Results;

static UNUSED: LazyLock<Counter<u64>> = LazyLock::new(|| {
    telemetry::counter("portent.unused_events", "Events of a type that no rule set declares")
});

pub(crate) struct Local {
    place: Place,
    deployment: Deployment,
    clock: Clock,
    live: Live,
    /// Whatever is forwarded from now on has a greater stamp.
    watermark: Stamp,
    /// By target, and then by the positions of the set and of the group.
    forwarded: BTreeMap<(u32, usize, usize), TableWriter>,
    events: Readings,
    /// Those of the readings that are foreseen.
    lanes: Vec<usize>,
    /// Events that have yet to be counted as such.
    unused: u64,
}

impl Local {
    pub(crate) fn open(place: Place, saved: Bytes) -> anyhow::Result<Self> {
        let mut saved = LocalState::decode(saved)?;
        Ok(Self {
            place,
            clock: saved.clock(),
            live: Live::restore(&mut saved)?,
            watermark: saved.watermark.unwrap_or(Stamp::START),
            deployment: Deployment::restore(place, saved.deployment.unwrap_or_default())?,
            forwarded: BTreeMap::new(),
            events: Readings::default(),
            lanes: Vec::new(),
            unused: 0,
        })
    }

    /// Returns how many events the batch had.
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
        let watermark = match self.clock {
            Clock::Replay => self.run_in_order(&events, batch.watermark, results),
            _ => self.run_live(&events, &batch, results, outbox),
        };
        if let unused @ 1.. = std::mem::take(&mut self.unused) {
            UNUSED.add(unused, &[]);
        }
        self.forward(watermark, outbox);
        self.events = events;
        Ok(self.events.len())
    }

    /// Returns the watermark.
    fn run_in_order(
        &mut self,
        events: &Readings,
        end: Option<Stamp>,
        results: &mut Results,
    ) -> Stamp {
        self.with_foresight(events, |this, position, (reading, values)| {
            let now = this.deployment.advance(reading.time, results);
            this.run_event(position, (reading, values), now, results);
        });
        if let Some(end) = end {
            self.deployment.advance(end.time(), results);
        }
        end.unwrap_or(Stamp::START)
    }

    /// Returns the watermark.
    fn run_live(
        &mut self,
        events: &Readings,
        batch: &EventBatch,
        results: &mut Results,
        outbox: &mut Outbox,
    ) -> Stamp {
        let paused_ms = self.live.tick(batch, &mut self.deployment, results);
        if paused_ms > 0 && self.deployment.groups().any(|group| group.router().is_some()) {
            let to_ms = self.live.clock.arrival_ms();
            let outage = Some(Outage { from_ms: to_ms - paused_ms, to_ms });
            self.send(self.place.partition, ForwardEntry { outage, ..Default::default() }, outbox);
        }
        self.with_foresight(events, |this, position, (reading, values)| {
            let now = if batch.is_roll_call {
                Some(this.live.place_report(reading))
            } else {
                this.live.place(reading, values, &mut this.deployment, results)
            };
            if let Some(now) = now
                && let Some(due) = this.run_event(position, (reading, values), now, results)
            {
                this.live.wake_by(now, due);
            }
        });
        if let Some(time) = self.live.clock.foremost() {
            self.deployment.note_time(time, results);
        }
        self.live.clock.watermark()
    }

    /// Gives `run` each reading with its position among those that the rules have foreseen.
    #[inline]
    fn with_foresight(
        &mut self,
        events: &Readings,
        mut run: impl FnMut(&mut Self, usize, (&Reading, &[Value])),
    ) {
        let mut rest = events.iter();
        while rest.len() > 0 {
            let next = rest.clone().take(Engine::FORESEEN);
            self.live
                .entities
                .foresee(next.clone().map(|(reading, _)| &reading.entity), &mut self.lanes);
            self.deployment
                .sets
                .values_mut()
                .for_each(|set| set.foresee(next.clone(), &self.lanes));
            for (position, reading) in (0..Engine::FORESEEN).zip(&mut rest) {
                run(self, position, reading);
            }
        }
    }

    /// Returns when the first timer of the entity's lane is due, if it has one.
    #[inline]
    fn run_event(
        &mut self,
        position: usize,
        (reading, values): (&Reading, &[Value]),
        now: Moment,
        results: &mut Results,
    ) -> Option<Timestamp> {
        let (mut is_declared, mut due) = (false, None);
        for (set_index, (name, set)) in self.deployment.sets.iter_mut().enumerate() {
            let event = set.foreseen.get(position).and_then(|record| record.event);
            is_declared |= event.is_some();
            if event.is_none()
                && let Err(mismatch) = set.binder.bind(reading, values, &mut Vec::new())
            {
                results.reject(name, mismatch, reading, values);
                is_declared = true;
            }
            for (group_index, group) in set.groups.iter_mut().enumerate() {
                if let Some(event) = event {
                    group.run_foreseen(now, (position, event), Cause::Event(reading), results);
                }
                let own = now.lane.and_then(|lane| group.next_due_in(lane));
                due = due.into_iter().chain(own).min();
                if let Some(event) = event
                    && let Some((target, shape)) = group.route(event, now.time)
                {
                    let mut copy = Reading::new(reading.time, shape);
                    if self.clock == Clock::Replay {
                        copy.number = reading.number;
                    } else {
                        // Ties are then broken alike, whichever partition is the quicker.
                        copy.number = self.place.partition.into();
                        // An event that the watermark has passed is late, and takes the next place.
                        copy.time =
                            now.time.max(Timestamp::from_millis(self.watermark.time_ms + 1));
                    }
                    let table = self.forwarded.entry((target, set_index, group_index)).or_default();
                    table.push(&copy, event.values);
                }
            }
        }
        self.unused += u64::from(!is_declared);
        due
    }

    /// Sends the events that have been routed, and the watermark if it has moved.
    fn forward(&mut self, watermark: Stamp, outbox: &mut Outbox) {
        let mut by_target: BTreeMap<u32, Vec<ForwardedEvents>> = BTreeMap::new();
        if watermark > self.watermark {
            self.watermark = watermark;
            let routers = self.deployment.groups().filter_map(|group| group.router());
            by_target.extend(routers.flat_map(|router| router.targets()).map(|t| (t, Vec::new())));
        }
        let sets: Vec<_> = self.deployment.sets.iter().collect();
        for ((target, set, group), table) in std::mem::take(&mut self.forwarded) {
            let (rule_set, group) = (sets[set].0.clone(), sets[set].1.groups[group].name.clone());
            let events = ForwardedEvents { rule_set, group, events: Some(table.finish()) };
            by_target.entry(target).or_default().push(events);
        }
        for (target, groups) in by_target {
            self.send(target, ForwardEntry { groups, ..self.entry() }, outbox);
        }
    }

    fn apply(
        &mut self,
        change: Change,
        results: &mut Results,
        outbox: &mut Outbox,
    ) -> anyhow::Result<()> {
        let in_full = ForwardEntry { change: Some(change.clone()), ..ForwardEntry::default() };
        self.send(self.place.partition, in_full, outbox);
        for target in 0..self.place.partitions {
            self.send(target, ForwardEntry { due_change: change.number, ..self.entry() }, outbox);
        }
        let clock_ms = match self.clock {
            Clock::Live => Some(self.live.clock.arrival_ms()),
            _ => self.deployment.now().map(Timestamp::millis),
        };
        self.deployment.apply(change, clock_ms, results, outbox)
    }

    fn entry(&self) -> ForwardEntry {
        ForwardEntry {
            source: self.place.partition,
            watermark: Some(self.watermark),
            clock: self.clock.into(),
            ..ForwardEntry::default()
        }
    }

    fn send(&self, target: u32, entry: ForwardEntry, outbox: &mut Outbox) {
        let subject = FORWARDED.subject(target, self.place.partition);
        outbox.send(subject, &ForwardLog { entries: vec![entry] });
    }
}

impl Stage for Local {
    fn handle(&mut self, input: &Input, outbox: &mut Outbox) -> Result<usize, StageError> {
        let entries = EventLog::decode(input.payload.clone())?.entries;
        let mut results = Results::new(self.place, input);
        let counts = entries.into_iter().map(|EventEntry { kind, retired }| {
            if let Some(retired) = retired {
                self.live.retired = retired.entities.into_iter().collect();
            }
            match kind {
                Some(event_entry::Kind::Batch(batch)) => {
                    self.run_batch(batch, &mut results, outbox)
                }
                Some(event_entry::Kind::Change(change)) => {
                    Ok(self.apply(change, &mut results, outbox).map(|()| 0)?)
                }
                None => Ok(0),
            }
        });
        let events = counts.sum();
        let watermark = (self.clock == Clock::Replay).then_some(self.watermark);
        results.send(watermark, &mut self.deployment, outbox);
        events
    }

    fn save(&self) -> Vec<u8> {
        let state = LocalState {
            deployment: Some(self.deployment.save()),
            watermark: Some(self.watermark),
            clock: self.clock.into(),
            ..self.live.save()
        };
        state.encode_to_vec()
    }

    fn announce(&mut self, outbox: &mut Outbox) {
        self.deployment.report(outbox);
    }
}
