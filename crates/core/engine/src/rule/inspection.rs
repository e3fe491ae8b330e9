//! Shows a witness or an inquiry what a rule holds.

use portent_event::{Timestamp, Value};
use portent_plan::StepSet;

use super::Rule;
use crate::evidence::Witness;
use crate::output::Turn;
use crate::source::{Signal, Source, SourceState, Wait};

impl Rule {
    pub(crate) fn appoint(&mut self, witness: Witness) {
        self.stage.appoint(witness);
    }

    pub(crate) fn witness(&mut self) -> Option<&mut Witness> {
        self.stage.witness()
    }

    /// Tells the witness of an event that has completed a match, for as long as that takes.
    pub(super) fn pass_on_witnessed(
        &mut self,
        slot: usize,
        event: &[Value],
        steps: StepSet,
        turn: &mut Turn,
    ) {
        let completes = self.signals.iter().any(|signal| matches!(signal, Signal::Complete(..)));
        if let Some(witness) = self.witness().filter(|_| completes) {
            let step = steps.trailing_zeros() as usize;
            witness.completion = Some(witness.event(step, event, Some(turn.now)));
        }
        self.pass_on_signals(slot, event, turn);
        if let Some(witness) = self.witness() {
            witness.completion = None;
        }
    }

    pub(crate) fn has_key(&self, key: &[Value]) -> bool {
        self.state.instances.find(key).is_some()
    }

    /// The step that opened a key's attempt at a `CONDITION`.
    pub(crate) fn opener(&self, key: &[Value]) -> Option<usize> {
        let instances = &self.state.instances;
        let SourceState::Steps(open) = &instances[instances.find(key)?].source else { return None };
        open.as_ref().as_ref().map(|attempt| attempt.opened_by)
    }

    /// Each key, oldest first, with its slot.
    fn keys(&self, is_wanted: impl Fn(&[Value]) -> bool) -> Vec<(usize, &[Value])> {
        let instances = &self.state.instances;
        let keys = instances.slots().map(|slot| (slot, instances.key(slot)));
        let mut keys = Vec::from_iter(keys.filter(|(_, key)| is_wanted(key)));
        keys.sort_unstable_by_key(|(slot, _)| instances.birth(*slot));
        keys
    }

    /// What the wanted keys are waiting for.
    pub(crate) fn waits(&self, is_wanted: impl Fn(&[Value]) -> bool) -> Vec<(&[Value], Wait)> {
        let mut all = Vec::new();
        for (slot, key) in self.keys(is_wanted) {
            let waits = match (&self.source, &self.state.instances[slot].source) {
                (Source::Pattern(pattern), SourceState::Pattern(state)) => {
                    pattern.waits(state, key)
                }
                (Source::Steps(steps), SourceState::Steps(open)) => steps.waits(open),
                _ => Vec::new(),
            };
            all.extend(waits.into_iter().map(|wait| (key, wait)));
        }
        all
    }

    /// Shows `visit` each row in a window at this time, with its key and when its batch ends.
    pub(crate) fn visit_rows(
        &self,
        now: Timestamp,
        mut visit: impl FnMut(&[Value], Timestamp, &[Value], Option<Timestamp>),
    ) {
        for (slot, key) in self.keys(|_| true) {
            let state = &self.state.instances[slot].stage;
            self.stage.visit_rows(state, now, &mut |time, row, due| visit(key, time, row, due));
        }
    }
}
