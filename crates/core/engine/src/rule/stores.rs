//! A rule that is a store, or that follows some.

use portent_event::Value;
use portent_plan::Budget;

use super::Rule;
use crate::aggregate::LaneState;
use crate::containers::Key;
use crate::join::Join;
use crate::meter::{Excess, Meter};
use crate::output::Turn;
use crate::source::Source;
use crate::stage::{Happening, Shelf, ShelfState};

impl Rule {
    pub(crate) fn shelf(&self, key: &[Value]) -> Option<&ShelfState> {
        self.state.instances[self.state.instances.find(key)?].stage.shelf()
    }

    pub(crate) fn tally(&self, key: &[Value], group: &[Value]) -> Option<&[LaneState]> {
        self.state.instances[self.state.instances.find(key)?].stage.lanes(group)
    }

    /// The id of the row that has the key of this one, in a table.
    pub(crate) fn rival(&self, key: &[Value], row: &[Value]) -> Option<u64> {
        self.stage.shelf()?.rival(self.shelf(key)?, row)
    }

    /// Builds what a checkpoint leaves out.
    pub(crate) fn restore_indexes(&mut self) {
        self.router.iter_mut().for_each(|router| router.clear());
        for slot in Vec::from_iter(self.state.instances.slots()) {
            let (key, instance) = self.state.instances.entry(slot);
            self.router.iter_mut().for_each(|router| router.set(slot, key, true));
            self.stage
                .shelf()
                .iter()
                .zip(instance.stage.shelf_mut())
                .for_each(|(it, state)| it.reindex(state));
        }
    }

    #[inline]
    pub(super) fn note_change(&mut self, slot: usize) {
        let (key, instance) = self.state.instances.entry(slot);
        if instance.stage.shelf_mut().is_some_and(ShelfState::enlist) {
            self.changed.push(key.into());
        }
    }

    /// The keys whose rows have changed.
    pub(crate) fn changed(&self) -> impl Iterator<Item = (&Key, &ShelfState)> {
        self.changed
            .iter()
            .filter_map(|key| Some((key, self.shelf(key).filter(|it| it.has_changed())?)))
    }

    /// The slot of a key, which it gets if it may. A context's partitions must have begun.
    fn slot_for(&mut self, key: &[Value], turn: &Turn) -> Option<usize> {
        let found = self.state.instances.find(key).inspect(|&slot| {
            self.state.instances.touch(slot);
            self.state.instances[slot].last_event = turn.now;
        });
        let may_add = self.router.is_none() && !self.is_suspended();
        found.or_else(|| may_add.then(|| self.add_instance(key, turn.setting())))
    }

    pub(crate) fn edit(
        &mut self,
        key: &[Value],
        turn: &mut Turn,
        work: impl FnOnce(&Shelf, &mut ShelfState, &mut Meter),
    ) {
        let Some(slot) = self.slot_for(key, turn) else { return };
        if let Some((shelf, state)) =
            self.stage.shelf().zip(self.state.instances[slot].stage.shelf_mut())
        {
            work(shelf, state, &mut self.state.meter);
        }
        self.note_change(slot);
        self.end_turn_for(slot, turn);
    }

    /// Ends the change under way.
    pub(crate) fn commit(&mut self) {
        while let Some(key) = self.changed.pop() {
            let Some(slot) = self.state.instances.find(&key) else { continue };
            self.stage
                .shelf()
                .iter()
                .zip(self.state.instances[slot].stage.shelf_mut())
                .for_each(|(it, state)| it.commit(state));
            self.settle(slot);
        }
    }

    pub(crate) fn join(&self) -> Option<&Join> {
        if let Source::Join(join) = &self.source { Some(join) } else { None }
    }

    /// Takes the change in its stores, or if it is an `on` statement, that row of its trigger.
    pub(crate) fn follow(&mut self, key: &[Value], trigger: Option<usize>, turn: &mut Turn) {
        let (Some(slot), Source::Join(join)) = (self.slot_for(key, turn), &self.source) else {
            return;
        };
        let delta = match trigger {
            Some(position) => join.trigger(position, key, turn),
            None => join.delta(&turn.env(key, &[])),
        };
        self.stage.apply(
            &mut self.state.instances[slot].stage,
            key,
            Happening::Change(delta),
            &mut self.state.meter,
            turn,
        );
        self.end_turn_for(slot, turn);
    }

    /// Has a new state take the rows that its stores hold already.
    pub(crate) fn prime(&mut self, key: &[Value], turn: &mut Turn) {
        if let Some(slot) = self.join().is_some().then(|| self.slot_for(key, turn)).flatten() {
            self.stage.apply(
                &mut self.state.instances[slot].stage,
                key,
                Happening::Start,
                &mut self.state.meter,
                turn,
            );
            self.settle(slot);
        }
    }

    pub(crate) fn has_state(&self) -> bool {
        !self.state.instances.is_empty()
    }

    /// Has an `into table` start a group afresh, as its row has been deleted.
    pub(crate) fn forget_group(&mut self, key: &[Value], group: &[Value]) {
        if let Some(slot) = self.state.instances.find(key) {
            self.stage.forget_group(&mut self.state.instances[slot].stage, group);
        }
    }

    fn end_turn_for(&mut self, slot: usize, turn: &mut Turn) {
        self.report_lost_part(slot, turn);
        self.settle(slot);
        if self.state.meter.end_turn() {
            self.review(turn);
        }
    }

    /// How many more steps it may take before it gives up on the event at hand.
    pub(crate) fn steps_left(&self) -> usize {
        self.state.meter.steps_left()
    }

    /// How much the rows that a join makes of one change may take, and the limit that says so.
    pub(crate) fn joined_bytes(&self) -> (usize, Excess) {
        let Budget { state_bytes, output_bytes, .. } = self.budget;
        match self.room_bytes.is_some() && output_bytes < state_bytes {
            true => (output_bytes, Excess::Output { mebibytes: output_bytes >> 20 }),
            false => (state_bytes, Excess::State { mebibytes: state_bytes >> 20 }),
        }
    }

    /// Counts the rows of stores that it has looked at.
    pub(crate) fn charge(&mut self, rows: usize, turn: &mut Turn) {
        self.state.meter.spend(rows);
        if self.state.meter.is_spent() && !self.is_suspended() {
            self.review(turn);
        }
    }
}
