//! Saves, restores and repartitions the live clock's state.

use std::collections::BTreeMap;

use portent_event::{Readings, Timestamp};
use portent_proto::state::v1::{self as state, LocalState};
use portent_runtime::streams::partition_of;

use super::LiveMatcher;
use super::arrivals::ArrivalStats;
use super::entities::{EntityTable, LiveEntity};
use super::fleet_delay::FleetDelay;
use super::partition_state::PartitionState;
use super::position::EntityPosition;
use super::reorder::LateChange;
use super::wall_clock::WallClock;
use crate::deployment::Deployment;
use crate::encoding::encode;
use crate::entity_clock::ClockMoves;
use crate::group::DeployedGroup;
use crate::past::PastRules;

impl LiveMatcher {
    pub(crate) fn save(&self) -> LocalState {
        LocalState {
            timelines: encode(&(&self.partition, self.entities.slots())).into(),
            past: self.partition.past.iter().map(PastRules::save).collect(),
            ..LocalState::default()
        }
    }

    pub(crate) fn restore(saved: LocalState, rules: &Deployment) -> anyhow::Result<Self> {
        let mut live = if saved.timelines.is_empty() {
            Self::migrate_format_1(&saved, rules)?
        } else {
            let (partition, entities) = postcard::from_bytes(&saved.timelines)?;
            Self { partition, entities: EntityTable::from_slots(entities), unscheduled: None }
        };
        for past in saved.past {
            let change = past.change;
            match PastRules::restore(rules.partition_id, past) {
                Ok(past) => live.partition.past.push_back(past),
                Err(error) => {
                    tracing::warn!("late events cannot go back before change {change}: {error:#}");
                    live.drop_through_change(change);
                    live.partition.past.clear();
                }
            }
        }
        if rules.has_lost_rules() {
            // Some rules' state could not be restored, so the journals' snapshots of it cannot be
            // either. Drop all journals.
            live.drop_through_change(u64::MAX);
            for LiveEntity { timeline, .. } in live.entities.iter_mut() {
                let time = timeline.position.clock.unwrap_or_default();
                for (set, alarms) in rules.sets.values().zip(&mut timeline.alarms) {
                    let runners = set.groups.iter().filter_map(DeployedGroup::runner);
                    runners.for_each(|runner| runner.note_lost_rules(alarms, time));
                }
            }
        }
        live.recount();
        Ok(live)
    }

    /// Reads a checkpoint of format 1, an older layout that counted time without outages. That
    /// format had no journals, so any late events in it will run as a backlog.
    fn migrate_format_1(saved: &LocalState, rules: &Deployment) -> anyhow::Result<Self> {
        let state::LiveClock { arrival_ms, downtime_ms, grace_ms, latest_event_ms, heard_ms } =
            saved.live.unwrap_or_default();
        let wall_at = |uptime_ms| WallClock::at(uptime_ms + downtime_ms, downtime_ms, grace_ms);
        let mut slots = Vec::new();
        for state::Entity { name, lane: clock_id, clock, .. } in &saved.entities {
            let (clock_id, clock) = (*clock_id as usize, clock.unwrap_or_default());
            let latest = Timestamp::from_millis(clock.latest_ms);
            let mut entity = LiveEntity::new(name.as_str().into());
            entity.arrivals =
                ArrivalStats::from_latest_event(latest, clock.shift_ms, &wall_at(clock.heard_ms));
            entity.timeline.position = EntityPosition::at(rules.entity_now(clock_id), latest);
            slots.resize(slots.len().max(clock_id + 1), None);
            slots[clock_id] = Some(entity);
        }
        let uptime_ms = arrival_ms - downtime_ms;
        let partition = PartitionState {
            wall: wall_at(uptime_ms),
            fleet: FleetDelay::resume(latest_event_ms, uptime_ms - heard_ms),
            retired: saved.retired.iter().cloned().collect(),
            ..PartitionState::default()
        };
        let mut live =
            Self { partition, entities: EntityTable::from_slots(slots), unscheduled: None };
        for state::Backlog { entity, events, .. } in &saved.backlogs {
            let mut readings = Readings::default();
            events.clone().unwrap_or_default().read_into(&mut readings)?;
            let clock_id = live.entities.find_or_add(&entity.as_str().into());
            let PartitionState { shapes, wall, .. } = &mut live.partition;
            let buffer = live.entities.get_mut(clock_id).buffer.get_or_insert_default();
            for (reading, values) in readings.iter() {
                let late = LateChange::Event(shapes.store_event(reading, values));
                buffer.add_late(late, wall.grace_ms(), wall.grace_ms(), wall.now_ms);
            }
        }
        Ok(live)
    }

    /// Redistributes the entities among a new number of partitions. Also returns, for each old
    /// partition, the new partition and clock id of each of its entity clocks.
    pub(crate) fn repartition(old: Vec<Self>, partitions: u32) -> (Vec<Self>, Vec<ClockMoves>) {
        let furthest = old.iter().map(|live| &live.partition).max_by_key(|it| it.wall.now_ms);
        let mut partition = PartitionState {
            wall: furthest.map(|it| it.wall.clone()).unwrap_or_default(),
            ..PartitionState::default()
        };
        let mut past = BTreeMap::new();
        for live in &old {
            let PartitionState { wall, fleet, shapes, retired, past: own, .. } = &live.partition;
            partition.wall.merge(wall);
            partition.fleet.merge(fleet);
            partition.shapes.merge(shapes);
            partition.retired.extend(retired.iter().cloned());
            past.extend(own.iter().map(|past| (past.last_change(), past.clone())));
        }
        partition.past = past.into_values().collect();
        let blank = |_| Self { partition: partition.clone(), ..Self::default() };
        let mut targets = Vec::from_iter((0..partitions).map(blank));
        let redistribute = |live: Self| {
            let mut moves = |mut entity: LiveEntity| {
                entity.arrivals.rebase_downtime(&live.partition.wall, &partition.wall);
                let home = partition_of(entity.name.as_str(), partitions) as usize;
                if !entity.name.is_empty() {
                    return vec![(home, targets[home].entities.add(entity))];
                }
                let find_or_add = |(number, target): (usize, &mut Self)| {
                    (number, target.merge_nameless(&entity, number == home))
                };
                targets.iter_mut().enumerate().map(find_or_add).collect()
            };
            let entities = live.entities.into_slots().into_iter();
            entities.map(|it| it.map_or_else(Vec::new, &mut moves)).collect()
        };
        let clock_moves = old.into_iter().map(redistribute).collect();
        (targets, clock_moves)
    }

    /// Merges `old`, an old partition's entry for the events without an entity, into this
    /// partition's entry, and returns its clock id. Every new partition needs the entry's clock,
    /// since it may get keys that run on it. Only one (`takes_alarms`) gets the alarm conditions.
    fn merge_nameless(&mut self, old: &LiveEntity, takes_alarms: bool) -> usize {
        let clock_id = self.entities.find_or_add(&old.name);
        let own = self.entities.get_mut(clock_id);
        if old.timeline.position.clock > own.timeline.position.clock {
            (own.arrivals, own.timeline.position) = (old.arrivals.clone(), old.timeline.position);
        }
        if takes_alarms {
            let alarms = &mut own.timeline.alarms;
            alarms.resize_with(alarms.len().max(old.timeline.alarms.len()), Default::default);
            for (own, old) in alarms.iter_mut().zip(old.timeline.alarms.clone()) {
                own.merge(old);
            }
        }
        clock_id
    }
}
