//! The general stage, for rows that come from stores or results that are held back.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashSet;
use portent_event::{Timestamp, Value};
use portent_plan::{self as plan, RemovalOrder};
use serde::{Deserialize, Serialize};

use super::delivery::{Delivery, DeliveryState, Standing};
use super::general::{General, GeneralState};
use super::groups::Change;
use super::pane::Entry;
use super::projection::Projection;
use super::{Outlet, earliest};
use crate::aggregate::LaneState;
use crate::eval::Env;
use crate::join::{Delta, Ids, Join, Joined};
use crate::ties::Moment;

/// About what a row takes in the tree of those that are counted.
const BYTES_A_ROW: usize = 96;

/// What happens to a state, besides a row or a timer.
pub(crate) enum Happening {
    /// It is new.
    Start,
    Change(Delta),
    /// Its partition ends.
    End,
}

type Step = fn(&Delivery, &mut DeliveryState, &Standing, &Env, &mut Outlet);

pub(super) struct Extended {
    general: General,
    join: Option<Arc<Join>>,
    /// Whether the groups have the join's rows, and whether they know each by its id.
    has_rows: bool,
    counts_rows: bool,
    delivery: Option<Delivery>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ExtendedState {
    general: GeneralState,
    /// The id and the marks of each row of the join that the groups have.
    counted: BTreeMap<Ids, (u64, u64)>,
    delivery: Option<DeliveryState>,
}

impl ExtendedState {
    pub(super) fn items(&self) -> usize {
        self.general.items()
    }

    pub(super) fn bytes(&self) -> usize {
        self.general.bytes()
            + self.counted.len() * BYTES_A_ROW
            + self.delivery.as_ref().map_or(0, DeliveryState::bytes)
    }

    pub(super) fn lanes(&self, group: &[Value]) -> Option<&[LaneState]> {
        self.general.groups.find(group).map(|group| &*group.lanes)
    }
}

impl Extended {
    pub(super) fn new(rule: &plan::Rule, join: Option<Arc<Join>>) -> Self {
        let has_groups = rule.windowing.grouped || !rule.windowing.accumulators.is_empty();
        let has_rows = has_groups && join.as_ref().is_some_and(|join| !join.is_unidirectional);
        Self {
            general: General::new(rule),
            has_rows,
            counts_rows: has_rows && rule.windowing.removal_order == RemovalOrder::AnyOrder,
            join,
            delivery: rule.output.clause.as_ref().map(|plan| Delivery::new(rule, plan)),
        }
    }

    pub(super) fn fresh(&self, now: Timestamp) -> ExtendedState {
        let delivery = self.delivery.as_ref().map(|delivery| delivery.fresh(now));
        ExtendedState { general: self.general.fresh(now), counted: BTreeMap::new(), delivery }
    }

    pub(super) fn is_idle(&self, state: &ExtendedState) -> bool {
        let delivery = self.delivery.as_ref().zip(state.delivery.as_ref());
        self.general.is_idle(&state.general)
            && state.counted.is_empty()
            && delivery.is_none_or(|(it, state)| it.is_idle(state))
    }

    pub(super) fn next_due(&self, state: &ExtendedState) -> Option<Timestamp> {
        earliest(
            self.general.next_due(&state.general),
            state.delivery.as_ref().and_then(DeliveryState::next_due),
        )
    }

    pub(super) fn arrive(&mut self, state: &mut ExtendedState, env: &Env, outlet: &mut Outlet) {
        self.general.arrive(&mut state.general, env, outlet);
        self.deliver(state, Delivery::take, env, outlet);
    }

    pub(super) fn fire_timers(
        &mut self,
        state: &mut ExtendedState,
        env: &Env,
        outlet: &mut Outlet,
    ) {
        self.general.fire_timers(&mut state.general, env, outlet);
        self.deliver(state, Delivery::take, env, outlet);
        self.deliver(state, Delivery::fire_timers, env, outlet);
    }

    pub(super) fn conclude(&mut self, state: &mut ExtendedState, env: &Env, outlet: &mut Outlet) {
        self.deliver(state, Delivery::conclude, env, outlet);
    }

    pub(super) fn forget_group(&self, state: &mut ExtendedState, key: &[Value]) {
        if self.join.is_none() {
            self.general.forget_group(&mut state.general, key);
        }
    }

    fn deliver(&self, state: &mut ExtendedState, step: Step, env: &Env, outlet: &mut Outlet) {
        if let Some((delivery, held)) = self.delivery.as_ref().zip(state.delivery.as_mut()) {
            let (join, is_changing) = (self.join.as_deref(), !outlet.tray().is_empty());
            step(
                delivery,
                held,
                &Standing { stage: &self.general, state: &state.general, join, is_changing },
                env,
                outlet,
            );
        }
    }

    /// Takes rows that come and go together.
    pub(super) fn apply(
        &mut self,
        state: &mut ExtendedState,
        delta: Delta,
        env: &Env,
        outlet: &mut Outlet,
    ) {
        if self.join.as_ref().is_some_and(|join| join.is_unidirectional) {
            state.general.groups = self.general.grouping.fresh();
        } else if delta.entered.is_empty() && delta.left.is_empty() {
            return;
        }
        self.change(state, delta, env, outlet);
        self.deliver(state, Delivery::take, env, outlet);
    }

    /// Gives a new state the rows that its stores hold already, as after an edit.
    pub(super) fn prime(&mut self, state: &mut ExtendedState, env: &Env, outlet: &mut Outlet) {
        let Some(join) = self.join.as_ref().filter(|_| self.has_rows) else {
            return;
        };
        let delta = Delta { entered: join.whole(env, Moment::Before), left: Vec::new() };
        if delta.entered.is_empty() {
            return;
        } else if self.delivery.is_none() {
            let out = &mut Projection::default();
            return self.change(
                state,
                delta,
                env,
                &mut Outlet { out, meter: outlet.meter, turn: outlet.turn },
            );
        }
        self.change(state, delta, env, outlet);
        self.delivery
            .iter()
            .zip(&mut state.delivery)
            .for_each(|(it, held)| it.take_quietly(held, outlet));
    }

    fn change(&mut self, state: &mut ExtendedState, delta: Delta, env: &Env, outlet: &mut Outlet) {
        let Delta { entered, left } = delta;
        outlet.meter.spend(entered.len() + left.len());
        // A row may come and go in one change, as when a sort window refuses it.
        let gone =
            HashSet::<&Ids>::from_iter(left.iter().filter(|_| self.counts_rows).map(|it| &it.ids));
        let entry =
            |(id, marks), row: &[Value]| Entry { id, time: env.now, marks, row: row.into() };
        let grouping = &mut self.general.grouping;
        let mut leaving = Vec::from_iter(left.iter().map(|Joined { ids, row }| {
            let uncounted = || (0, grouping.marks_for(&Env { row, ..*env }));
            entry(state.counted.remove(ids).unwrap_or_else(uncounted), row)
        }));
        let GeneralState { arrivals, groups, .. } = &mut state.general;
        let mut entering = Vec::from_iter(
            entered
                .iter()
                .zip(*arrivals + 1..)
                .map(|(it, id)| entry((if gone.contains(&it.ids) { 0 } else { id }, 0), &it.row)),
        );
        *arrivals += entering.len() as u64;
        grouping.deliver(groups, env, Change::Rows(&mut entering), &mut leaving, outlet);
        if self.counts_rows {
            let counted = entered.into_iter().zip(entering).filter(|(_, entry)| entry.id != 0);
            state.counted.extend(counted.map(|(it, entry)| (it.ids, (entry.id, entry.marks))));
        } else {
            self.general.limit_groups(&mut state.general, env, outlet);
        }
    }
}
