//! One key's state in a pattern: an attempt list or a tree.

use portent_event::{Period, Timestamp, Value};
use portent_plan::StepSet;
use serde::{Deserialize, Serialize};

use super::linear::LinearPattern;
use super::list::{AttemptList, LinearAttempt};
use super::tree::{NodeHandle, Tree};
use super::update::TreeUpdate;
use super::{CompiledNode, Pattern};
use crate::collections::prefetch;
use crate::operator::key_context::{KeyContext, PendingStep};

#[derive(Serialize, Deserialize)]
pub(crate) enum PatternState {
    List(AttemptList),
    Tree(Box<Tree>),
}

impl Pattern {
    /// The state of a key that has not been started.
    pub(crate) fn fresh(&self) -> PatternState {
        match self.starts_as_list {
            true => PatternState::List(AttemptList::default()),
            false => PatternState::Tree(Box::new(Tree::new(self.atoms.len()))),
        }
    }

    /// Whether this pattern can continue from a restored state.
    pub(crate) fn can_run(&self, state: &PatternState) -> bool {
        matches!(state, PatternState::Tree(_)) || self.linear.is_some()
    }

    fn linear(&self) -> &LinearPattern {
        self.linear.as_ref().expect("only a linear pattern makes or restores a list")
    }

    /// Starts a new key's pattern tree, unless [`Pattern::restarts`] makes that unnecessary.
    #[inline]
    pub(crate) fn start(&self, state: &mut PatternState, cx: &mut KeyContext) {
        if let (false, PatternState::Tree(tree)) = (self.restarts, state) {
            TreeUpdate::new(self, tree, cx).start_root();
        }
    }

    /// Offers an event to the `steps` whose filters it has passed.
    #[inline]
    pub(crate) fn offer(
        &self,
        state: &mut PatternState,
        event: &[Value],
        steps: StepSet,
        cx: &mut KeyContext,
    ) {
        match state {
            PatternState::Tree(tree) => {
                self.offer_tree(tree, event, steps, cx);
                self.shrink(state, cx);
            }
            PatternState::List(list) => {
                let linear = self.linear();
                if !self.offer_list((linear, list), event, steps, cx) {
                    let mut tree = Box::new(Tree::new(self.atoms.len()));
                    let mut update = TreeUpdate::new(self, &mut tree, cx);
                    list.iter().for_each(|attempt| update.adopt(linear, attempt));
                    *state = PatternState::Tree(tree);
                }
            }
        }
    }

    /// Replaces an empty tree with an empty list, since the next new key reuses this state and
    /// should start with a list. A rule without a key keeps its tree, which it is likely to need
    /// again.
    fn shrink(&self, state: &mut PatternState, cx: &KeyContext) {
        if self.starts_as_list && !cx.key.is_empty() && self.is_idle(state) {
            *state = self.fresh();
        }
    }

    pub(crate) fn fire_timers(&self, state: &mut PatternState, cx: &mut KeyContext) {
        let now = cx.now;
        match state {
            PatternState::List(list) => {
                list.end_where(|attempt| attempt.deadline().is_some_and(|due| due <= now), cx);
            }
            PatternState::Tree(tree) => {
                let mut update = TreeUpdate::new(self, tree, cx);
                while let Some(node) = update.tree.timers.first_due(now)
                    && !update.cx.budget.is_exhausted()
                {
                    update.time_out(node);
                }
                self.shrink(state, cx);
            }
        }
    }

    /// Whether the state equals that of a newly started key, so that the key can be dropped.
    #[inline]
    pub(crate) fn is_idle(&self, state: &PatternState) -> bool {
        match state {
            PatternState::List(list) => list.is_empty(),
            PatternState::Tree(tree) => self.restarts && tree.is_empty(),
        }
    }

    /// A handle for each open attempt.
    pub(crate) fn attempts(&self, state: &PatternState) -> impl Iterator<Item = NodeHandle> {
        let (list, tree) = match state {
            PatternState::List(list) => (Some(list.iter().map(LinearAttempt::handle)), None),
            PatternState::Tree(tree) => (None, Some(self.counted_nodes(tree))),
        };
        list.into_iter().flatten().chain(tree.into_iter().flatten())
    }

    /// Ends one attempt as if its time limit had run out. Returns true if that set a new timer, as
    /// when an enclosing `every` restarts.
    pub(crate) fn evict(
        &self,
        state: &mut PatternState,
        attempt: NodeHandle,
        cx: &mut KeyContext,
    ) -> bool {
        match state {
            PatternState::List(list) => {
                list.end_where(|it| it.handle() == attempt, cx);
                false
            }
            PatternState::Tree(tree) => {
                let mut update = TreeUpdate::new(self, tree, cx);
                if update.tree.is_alive(attempt) {
                    update.fail(attempt.node);
                }
                update.has_set_timer
            }
        }
    }

    /// Ends every attempt, and returns their number.
    pub(crate) fn abandon(&self, state: &mut PatternState, cx: &mut KeyContext) -> usize {
        match state {
            PatternState::List(list) => list.end_where(|_| true, cx),
            PatternState::Tree(tree) => self.stop_every_node(tree, cx),
        }
    }

    /// The steps and timers that are awaited, oldest first. The opening steps of `every a -> …`
    /// branches, which always wait, are left out.
    pub(crate) fn pending_steps(&self, state: &PatternState, key: &[Value]) -> Vec<PendingStep> {
        match state {
            PatternState::List(list) => self.linear().pending_steps(list, key, self.unbound.len()),
            PatternState::Tree(tree) => self.waiting_nodes(tree),
        }
    }

    /// The steps and timers that a tree's nodes wait for, oldest first.
    fn waiting_nodes(&self, tree: &Tree) -> Vec<PendingStep> {
        let operator = |node: usize| &self.operators[tree[node].operator()];
        let wait = |node: usize| {
            let step = match operator(node) {
                CompiledNode::Atom(step) => Some(*step),
                CompiledNode::Interval(_) => None,
                _ => return None,
            };
            let above =
                || std::iter::successors(tree[node].parent.get(), |node| tree[*node].parent.get());
            Some(PendingStep {
                step,
                row: tree[node].row.clone(),
                taken: 0,
                is_forbidden: above().any(|node| matches!(operator(node), CompiledNode::Not(_))),
                due: tree.timers.due(node),
                deadline: above().filter_map(|node| tree.timers.due(node)).min(),
            })
        };
        let mut alive = Vec::from_iter(tree.alive());
        alive.sort_unstable();
        alive.into_iter().filter_map(|handle| wait(handle.node)).collect()
    }
}

impl PatternState {
    #[inline]
    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        match self {
            Self::List(list) => list.next_due(),
            Self::Tree(tree) => tree.timers.next_due(),
        }
    }

    pub(crate) fn postpone_timers(&mut self, length: Period) {
        match self {
            Self::List(list) => list.postpone(length),
            Self::Tree(tree) => tree.timers.postpone(length),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::List(list) => list.bytes(),
            Self::Tree(tree) => tree.bytes(),
        }
    }

    /// Prefetches the list's first attempt, or the `Tree` struct.
    #[inline]
    pub(crate) fn prefetch(&self) {
        match self {
            Self::List(list) => list.prefetch(0),
            Self::Tree(tree) => prefetch(&**tree),
        }
    }

    /// Prefetches the list's second attempt, or the tree's nodes and timers. Call it a little after
    /// [`Self::prefetch`], which loads the pointers to them.
    #[inline]
    pub(crate) fn prefetch_further(&self) {
        match self {
            Self::List(list) => list.prefetch(1),
            Self::Tree(tree) => tree.prefetch(),
        }
    }
}
