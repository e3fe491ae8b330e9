//! Tracks the progress of a pattern tree's attempts, for the forecaster.

use portent_event::{Timestamp, Value};
use portent_plan::StepSet;

use super::CompiledNode;
use super::tree::TrackedAttempt;
use super::update::TreeUpdate;
use crate::context::AttemptId;
use crate::operator::key_context::{AttemptProgress, MatchSignal};

impl TreeUpdate<'_, '_> {
    /// If progress is reported, starts tracking the attempt at `node`, with the steps in `taken`.
    pub(super) fn begin_attempt(&mut self, node: usize, taken: StepSet) {
        if !self.pattern.reports_progress {
            return;
        }
        let progress = AttemptProgress { id: AttemptId::default(), taken: 0, deadline: None };
        self.tree.track(node, TrackedAttempt { progress, row: self.tree[node].row.clone() });
        if taken != 0 {
            self.advance(node, taken);
        }
    }

    /// The nearest node at or above `node` whose attempt is tracked, if there is one.
    fn attempt_above(&self, node: usize) -> Option<usize> {
        if self.tree.attempts.is_empty() {
            return None;
        }
        let mut ancestors = std::iter::successors(Some(node), |node| self.tree[*node].parent.get());
        ancestors.find(|node| self.tree.attempts.get(*node).is_some_and(Option::is_some))
    }

    /// Records that the attempt at `node` has taken `steps`, and queues it for
    /// [`Self::report_progress`]. The attempt gets its id with its first step.
    fn advance(&mut self, node: usize, steps: StepSet) {
        let handle = self.tree.handle(node);
        let Some(TrackedAttempt { progress, .. }) = &mut self.tree.attempts[node] else { return };
        if progress.taken == 0 {
            progress.id = self.cx.open_attempt();
        }
        progress.taken |= steps;
        self.cx.scratch.advanced.push(handle);
    }

    /// Records that `event` has taken a step, in the tracked attempt above the node `atom`.
    pub(super) fn note_step(&mut self, atom: usize, step: usize, event: &[Value]) {
        let Some(node) = self.attempt_above(atom) else { return };
        self.advance(node, 1 << step);
        if let Some(attempt) = &mut self.tree.attempts[node] {
            let row = self.cx.rows.bind(&attempt.row, &self.pattern.atoms[step].bindings, event);
            self.cx.rows.recycle(std::mem::replace(&mut attempt.row, row));
        }
    }

    /// Records `due`, when the time limit at node `guard` runs out, as a deadline of the enclosing
    /// attempt. Does nothing unless the plan lists that limit among the attempt's deadlines.
    pub(super) fn note_deadline(&mut self, guard: usize, due: Timestamp) {
        if let Some(node) = self.attempt_above(guard)
            && let CompiledNode::Attempt { deadlines, .. } = self.operator(node)
            && deadlines.contains(&self.tree[guard].operator())
            && let Some(TrackedAttempt { progress, .. }) = &mut self.tree.attempts[node]
        {
            progress.deadline = Some(progress.deadline.map_or(due, |set| set.min(due)));
        }
    }

    /// Stops tracking the attempt at `node`, and returns its progress. `None` if the node has no
    /// tracked attempt, or the attempt has taken no step.
    pub(super) fn end_attempt(&mut self, node: usize) -> Option<AttemptProgress> {
        let TrackedAttempt { progress, row } = self.tree.attempts.get_mut(node)?.take()?;
        self.cx.rows.recycle(row);
        (progress.taken != 0).then_some(progress)
    }

    /// Reports, once each, the attempts that the event has advanced and not ended.
    pub(super) fn report_progress(&mut self) {
        self.cx.scratch.advanced.sort_unstable();
        self.cx.scratch.advanced.dedup();
        for handle in self.cx.scratch.advanced.drain(..).filter(|it| self.tree.is_alive(*it)) {
            if let Some(TrackedAttempt { progress, row }) = &self.tree.attempts[handle.node] {
                self.cx.signals.push(MatchSignal::Advanced(row.clone(), *progress));
            }
        }
    }
}
