//! What each pattern operator does when it starts, when an operand matches, and when one fails.
//!
//! A node tells its parent either that it has matched, and whether that was its last match, or that
//! it has failed for good. Either may end the node's ancestors and so the node itself. Code that
//! continues after such a call must first check that the node is still alive.

use portent_event::{Period, Timestamp, Value};
use portent_plan::ListBinding;
use smallvec::{SmallVec, smallvec};

use super::tree::{NodeHandle, Place, Tree};
use super::{Atom, CompiledNode, Distinct, Pattern, Repeat};
use crate::collections::SharedRow;
use crate::expr::{Env, NumberExpr, key_of};
use crate::operator::key_context::{AttemptProgress, KeyContext, MatchSignal};

/// How often a repeat may restart its operand with no event or time in between, before it fails.
const MAX_INSTANT_REPEATS: usize = 100;

/// The deepest recursion allowed in starting nodes. A node that matches as soon as it starts, such
/// as a zero-length timer, starts the next node recursively.
const MAX_DEPTH: usize = 500;

/// The `count` of an `every` node while it is starting its operand.
const STARTING: usize = 1;
/// The `count` of an `every` node whose operand has matched while it was being started.
const MATCHED_AT_ONCE: usize = 2;

/// Applies one event or one instant's timers to a key's tree.
pub(super) struct TreeUpdate<'r, 'v> {
    pub(super) pattern: &'r Pattern,
    pub(super) tree: &'r mut Tree,
    pub(super) cx: &'r mut KeyContext<'v>,
    /// The progress of the attempt that has just matched, until the match reaches the tree's root.
    firing: Option<AttemptProgress>,
    /// How many restarts of a repeat's operand are currently nested. See [`MAX_INSTANT_REPEATS`].
    instant_repeats: usize,
    /// The current recursion depth in starting nodes. See [`MAX_DEPTH`].
    depth: usize,
    /// Whether this update has set any timer. [`Pattern::evict`] returns it.
    pub(super) has_set_timer: bool,
}

impl<'r, 'v> TreeUpdate<'r, 'v> {
    pub(super) fn new(
        pattern: &'r Pattern,
        tree: &'r mut Tree,
        cx: &'r mut KeyContext<'v>,
    ) -> Self {
        cx.scratch.advanced.clear();
        Self { pattern, tree, cx, firing: None, instant_repeats: 0, depth: 0, has_set_timer: false }
    }

    /// The pattern operator that a live node is an instance of.
    pub(super) fn operator(&self, node: usize) -> &'r CompiledNode {
        &self.pattern.operators[self.tree[node].operator()]
    }

    fn env<'e>(&self, bound: &'e [Value]) -> Env<'e>
    where
        'v: 'e,
    {
        Env { bound, ..self.cx.env() }
    }

    pub(super) fn start_root(&mut self) {
        let row = self.cx.rows.nulls();
        self.start(self.pattern.root, (None, 0), &row);
    }

    /// Adds a node for an operator, with `row` as what is bound so far, and starts it. It may match
    /// or fail at once.
    fn start(&mut self, operator: usize, place: Place, row: &SharedRow) -> NodeHandle {
        let handle = self.add(operator, place, row);
        let node = handle.node;
        self.depth += 1;
        match self.operator(node) {
            _ if self.depth > MAX_DEPTH => self.cx.budget.note_too_deep(),
            _ if self.cx.budget.is_exhausted() => {}
            CompiledNode::Atom(step) => {
                let env = &self.env(row);
                self.pattern.enqueue(self.tree, node, *step, env);
            }
            CompiledNode::Interval(period) => match self.set_timer(node, period) {
                Some(due) if due <= self.cx.now => self.succeed(node, row, true),
                Some(_) => {}
                None => self.fail(node),
            },
            CompiledNode::Every { child, .. } => self.start_every_operand(node, *child),
            CompiledNode::Not(child) => {
                self.start(*child, (Some(node), 0), row);
                if self.tree.is_alive(handle) {
                    self.succeed(node, row, false);
                }
            }
            CompiledNode::FollowedBy(children) => self.start_operands(handle, &children[..1], row),
            CompiledNode::And(children) => {
                // For `and`, `count` is the number of operands that have yet to give their last
                // match. A `not` never gives a last match, and is left out.
                self.tree[node].count =
                    children.iter().filter(|child| !self.is_negation(**child)).count();
                self.start_operands(handle, children, row);
            }
            CompiledNode::Or(children) => {
                // For `or`, `count` is the number of operands that have not failed.
                self.tree[node].count = children.len();
                self.start_operands(handle, children, row);
            }
            CompiledNode::Within { child, period, .. } => match self.set_timer(node, period) {
                Some(due) if due > self.cx.now => {
                    self.note_deadline(node, due);
                    self.start_operands(handle, &[*child], row);
                }
                _ => self.fail(node),
            },
            CompiledNode::While { child, .. } => self.start_operands(handle, &[*child], row),
            // Start the `until` operand first, so that an event which satisfies both it and the
            // repeated operand ends the repeat.
            CompiledNode::Repeat(Repeat { child, until: Some(until), .. }) => {
                self.start_operands(handle, &[*until, *child], row)
            }
            CompiledNode::Repeat(repeat) => self.start_operands(handle, &[repeat.child], row),
            CompiledNode::Attempt { child, taken, .. } => {
                self.begin_attempt(node, *taken);
                self.start_operands(handle, &[*child], row);
            }
        }
        self.depth -= 1;
        handle
    }

    /// Adds a node without starting it. If the operator's nodes count as open attempts, the rule's
    /// count of attempts goes up.
    pub(super) fn add(&mut self, operator: usize, place: Place, row: &SharedRow) -> NodeHandle {
        self.cx.budget.attempts += usize::from(self.pattern.counted[operator]);
        self.tree.add(operator, place, row, self.cx.budget.charge_step())
    }

    fn start_operands(&mut self, parent: NodeHandle, operands: &[usize], row: &SharedRow) {
        for (position, operand) in operands.iter().enumerate() {
            if self.tree.is_alive(parent) {
                self.start(*operand, (Some(parent.node), position), row);
            }
        }
    }

    /// Starts the operand of an `every` node. An operand that matches as soon as it starts would
    /// restart endlessly, so it is stopped instead.
    fn start_every_operand(&mut self, every: usize, operand: usize) {
        self.tree[every].count = STARTING;
        let child = self.start(operand, (Some(every), 0), &self.tree[every].row.clone());
        let has_matched = std::mem::take(&mut self.tree[every].count) == MATCHED_AT_ONCE;
        if has_matched && self.tree.is_alive(child) {
            self.stop(child.node);
        }
    }

    fn is_negation(&self, operator: usize) -> bool {
        matches!(self.pattern.operators[operator], CompiledNode::Not(_))
    }

    /// Sets a node's timer, and returns its due time. `None` if the period is null.
    fn set_timer(&mut self, node: usize, period_ms: &NumberExpr) -> Option<Timestamp> {
        let period =
            Period::from_millis(period_ms.get(&self.env(&self.tree[node].row))?.round() as i64);
        let due = self.cx.now + period;
        self.has_set_timer = true;
        self.tree.timers.reset(node, Some(due), self.tree[node].serial);
        Some(due)
    }

    /// Opens an attempt on an `every atom -> …` branch, whose opening `step` the event has
    /// satisfied. The `every` and its atom have no live nodes.
    pub(super) fn open_branch(&mut self, step: usize, event: &[Value]) {
        let Atom { bindings, opens: Some(branch), .. } = &self.pattern.atoms[step] else { return };
        let nothing = self.cx.rows.nulls();
        let row = self.cx.rows.bind(&nothing, bindings, event);
        self.cx.rows.recycle(nothing);
        match &self.pattern.operators[*branch] {
            CompiledNode::FollowedBy(children) => {
                let sequence =
                    (children.len() > 2).then(|| self.add(*branch, (None, 0), &row).node);
                self.start(children[1], (sequence, 1), &row);
            }
            _ => self.cx.signals.push(MatchSignal::Complete(row.clone(), None)),
        }
        self.cx.rows.recycle(row);
    }

    /// Makes the waiting node `atom` match `event`, unless the node has ended in the meantime.
    pub(super) fn take_step(&mut self, atom: NodeHandle, step: usize, event: &[Value]) {
        if !self.tree.is_alive(atom) {
            return;
        }
        let bindings = &self.pattern.atoms[step].bindings;
        let row = self.cx.rows.bind(&self.tree[atom.node].row, bindings, event);
        self.note_step(atom.node, step, event);
        // If the atom is the direct operand of `every`, keep it waiting instead of ending and
        // restarting it.
        let parent = self.tree[atom.node].parent.get().map(|parent| self.operator(parent));
        let stays = matches!(parent, Some(CompiledNode::Every { .. }));
        self.succeed(atom.node, &row, !stays);
        self.cx.rows.recycle(row);
    }

    /// Fires a node's timer. A `timer:interval` node then matches, and a `timer:within` node fails.
    pub(super) fn time_out(&mut self, node: usize) {
        if let CompiledNode::Interval(_) = self.operator(node) {
            let row = self.tree[node].row.clone();
            self.succeed(node, &row, true);
            self.cx.rows.recycle(row);
        } else {
            self.fail(node);
        }
    }

    /// Removes a node and all under it, without telling its parent.
    pub(super) fn stop(&mut self, node: usize) {
        while let Some(child) = self.tree[node].first_child.get() {
            self.stop(child);
        }
        if let Some(progress) = self.end_attempt(node) {
            self.cx.signals.push(MatchSignal::Failed(progress));
        }
        self.cx.budget.attempts -= usize::from(self.pattern.counted[self.tree[node].operator()]);
        self.tree.remove(node, self.cx.rows);
    }

    /// Tells a node's parent that the node has matched. `last` means that it will not match again.
    fn succeed(&mut self, node: usize, row: &SharedRow, last: bool) {
        let live = &self.tree[node];
        let (parent, operand, position) = (live.parent.get(), live.operator(), live.position());
        if last {
            self.stop(node);
        }
        match parent {
            Some(parent) => self.operand_matched(parent, operand, position, row, last),
            None => self.cx.signals.push(MatchSignal::Complete(row.clone(), self.firing.take())),
        }
    }

    /// Removes a node that can never match, and tells its parent, which may restart it or fail too.
    pub(super) fn fail(&mut self, node: usize) {
        let parent = self.tree[node].parent.get();
        self.stop(node);
        let Some(parent) = parent else { return };
        match self.operator(parent) {
            CompiledNode::Every { .. } if self.tree[parent].count != 0 => {}
            CompiledNode::Every { child, .. } => {
                self.tree[parent].seen = None;
                self.start_every_operand(parent, *child);
            }
            CompiledNode::Not(_) => {}
            CompiledNode::FollowedBy(_) if self.tree[parent].first_child.get().is_some() => {}
            CompiledNode::Or(_) if self.tree[parent].count > 1 => self.tree[parent].count -= 1,
            _ => self.fail(parent),
        }
    }

    /// Handles a match of one of a node's operands. `last` means that it is the operand's last.
    fn operand_matched(
        &mut self,
        node: usize,
        operand: usize,
        position: usize,
        row: &SharedRow,
        last: bool,
    ) {
        match self.operator(node) {
            CompiledNode::Every { .. } if self.tree[node].count != 0 => {
                self.tree[node].count = MATCHED_AT_ONCE
            }
            CompiledNode::Every { child, distinct } => {
                let is_new = distinct.as_ref().is_none_or(|it| self.remember_key(node, it, row));
                if !matches!(self.pattern.operators[*child], CompiledNode::Atom(_)) {
                    self.start_every_operand(node, *child);
                }
                if is_new {
                    self.succeed(node, row, false);
                }
            }
            CompiledNode::Not(_) if last => self.fail(node),
            CompiledNode::Not(_) => {}
            CompiledNode::FollowedBy(children) => match children.get(position + 1) {
                Some(next) => _ = self.start(*next, (Some(node), position + 1), row),
                None => self.succeed(node, row, self.tree[node].first_child.get().is_none()),
            },
            CompiledNode::And(children) => {
                self.and_matched(node, children.len(), operand, position, row, last)
            }
            CompiledNode::Within { max: Some(max), .. } => {
                // For `timer:withinmax`, `count` is the number of matches so far.
                self.tree[node].count += 1;
                if self.tree[node].count > *max {
                    self.fail(node)
                } else {
                    self.succeed(node, row, last)
                }
            }
            CompiledNode::Or(_) | CompiledNode::Within { .. } => self.succeed(node, row, last),
            CompiledNode::While { condition, .. } => match condition.get(&self.env(row)) {
                Some(true) => self.succeed(node, row, last),
                Some(false) => self.fail(node),
                None => {}
            },
            CompiledNode::Repeat(Repeat { child, min, lists, .. }) if operand != *child => {
                if self.tree[node].count < *min {
                    self.fail(node)
                } else {
                    self.complete_repeat(node, lists, row)
                }
            }
            CompiledNode::Repeat(Repeat { child, min, max, lists, .. }) => {
                // For a repeat, `count` is the number of repetitions so far.
                self.tree[node].count += 1;
                if max.is_none_or(|max| self.tree[node].count <= max) && !lists.is_empty() {
                    self.tree[node].matches.push(position, row);
                }
                if Some(*min) == *max && self.tree[node].count == *min {
                    self.complete_repeat(node, lists, row);
                } else if last {
                    self.repeat_again(node, *child);
                }
            }
            CompiledNode::Attempt { .. } => {
                self.firing = self.end_attempt(node);
                self.succeed(node, row, last);
            }
            CompiledNode::Atom(_) | CompiledNode::Interval(_) => {
                unreachable!("these have no operands")
            }
        }
    }

    /// Remembers a row's key in an `every-distinct` node, and returns true if the key is new. Also
    /// drops expired keys, and evicts keys beyond the limit.
    fn remember_key(&mut self, every: usize, (keys, expiry): &Distinct, row: &[Value]) -> bool {
        let key = key_of(keys, &self.env(row));
        let now = self.cx.now;
        let seen = self.tree[every].seen.get_or_insert_default();
        while let Some(expired) = seen.timers().first_due(now) {
            seen.remove(expired);
        }
        if let Some(slot) = seen.find(&key) {
            seen.touch(slot);
            return false;
        }
        let slot = seen.add(&key, || ());
        seen.set_timer(slot, expiry.map(|expiry| now + expiry));
        if seen.len() > self.pattern.max_keys {
            self.cx.budget.count_evicted_parts(seen.shrink_to(self.pattern.max_keys));
        }
        true
    }

    /// Handles a match of one operand of an `and` node. Once every operand has matched, the node
    /// matches once for each way to combine `row` with a match of every other operand.
    fn and_matched(
        &mut self,
        node: usize,
        operands: usize,
        operand: usize,
        position: usize,
        row: &SharedRow,
        last: bool,
    ) {
        let open_here = usize::from(!self.is_negation(operand));
        let live = &mut self.tree[node];
        let others_may_match = live.count > open_here;
        live.count -= open_here * usize::from(last);
        let ended = live.count == 0;
        let complete = live.matches.record_operand_match(position, operands);
        if others_may_match || !complete {
            live.matches.push(position, row);
        }
        if !complete {
            return;
        }
        let mut combined: SmallVec<[SharedRow; 2]> = smallvec![row.clone()];
        for other in (0..operands).filter(|other| *other != position) {
            self.cx.budget.charge(combined.len() * self.tree[node].matches.of_operand(other).len());
            if self.cx.budget.is_exhausted() {
                return;
            }
            for partial in std::mem::take(&mut combined) {
                let combine =
                    |more: &SharedRow| self.cx.rows.derive(&partial, |row| overlay(row, more));
                combined.extend(self.tree[node].matches.of_operand(other).map(combine));
                self.cx.rows.recycle(partial);
            }
        }
        let handle = self.tree.handle(node);
        let count = combined.len();
        for (index, row) in combined.into_iter().enumerate() {
            if self.tree.is_alive(handle) {
                self.succeed(node, &row, ended && index + 1 == count);
            }
            self.cx.rows.recycle(row);
        }
    }

    /// Starts a repeat's operand again. Fails the repeat instead if the operand keeps matching as
    /// soon as it starts.
    fn repeat_again(&mut self, node: usize, operand: usize) {
        if self.instant_repeats == MAX_INSTANT_REPEATS {
            return self.fail(node);
        }
        self.instant_repeats += 1;
        self.start(operand, (Some(node), 0), &self.tree[node].row.clone());
        self.instant_repeats -= 1;
    }

    /// Makes a repeat node match. Each of `lists` in its row gets the values that the repetitions
    /// have bound, or null if they bound none.
    fn complete_repeat(&mut self, node: usize, lists: &[ListBinding], row: &SharedRow) {
        let matches = &self.tree[node].matches;
        let row = self.cx.rows.derive(row, |row| {
            for ListBinding { present, item, list } in lists {
                let bound = matches.all().filter(|repetition| !repetition[*present].is_null());
                let items: Vec<Value> = bound.map(|repetition| repetition[*item].clone()).collect();
                row[*list] = (!items.is_empty()).then_some(items).into();
            }
        });
        self.succeed(node, &row, true);
        self.cx.rows.recycle(row);
    }
}

/// Fills the nulls in `row` with the values of `other`. This merges the matches of an `and`'s
/// operands, which start from the same row and bind different positions.
fn overlay(row: &mut [Value], other: &[Value]) {
    for (slot, value) in row.iter_mut().zip(other).filter(|(slot, _)| slot.is_null()) {
        *slot = value.clone();
    }
}
