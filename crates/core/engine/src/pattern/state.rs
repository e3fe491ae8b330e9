//! One key's share of a pattern, in either of its forms.

use portent_event::{Period, Timestamp, Value};
use portent_plan::StepSet;
use serde::{Deserialize, Serialize};

use super::chain::{Chain, Link};
use super::run::Run;
use super::{Handle, Pattern, Tree};
use crate::containers::prefetch;
use crate::source::{Visit, Wait};

#[derive(Serialize, Deserialize)]
pub(crate) enum PatternState {
    Chain(Chain),
    Tree(Box<Tree>),
}

impl Pattern {
    pub(crate) fn blank(&self) -> PatternState {
        match self.course {
            Some(_) => PatternState::Chain(Chain::default()),
            None => PatternState::Tree(Box::new(Tree::new(self.atoms.len()))),
        }
    }

    #[inline]
    pub(crate) fn start(&self, state: &mut PatternState, visit: &mut Visit) {
        if let (false, PatternState::Tree(tree)) = (self.restarts, state) {
            Run::new(self, tree, visit).start_root();
        }
    }

    #[inline]
    pub(crate) fn offer(
        &self,
        state: &mut PatternState,
        event: &[Value],
        steps: StepSet,
        visit: &mut Visit,
    ) {
        match (&mut *state, &self.course) {
            (PatternState::Tree(tree), _) => {
                self.offer_tree(tree, event, steps, visit);
                self.shrink(state, visit);
            }
            (PatternState::Chain(chain), course) => {
                let course = course.as_ref().expect("only a course has chains");
                if !self.offer_chain((course, chain), event, steps, visit) {
                    let mut tree = Box::new(Tree::new(self.atoms.len()));
                    let mut run = Run::new(self, &mut tree, visit);
                    chain.iter().for_each(|attempt| run.adopt(course, attempt));
                    *state = PatternState::Tree(tree);
                }
            }
        }
    }

    /// Or the tree would pass to the next new key. A rule's only key is likely to need it again.
    fn shrink(&self, state: &mut PatternState, visit: &Visit) {
        if self.course.is_some() && !visit.key.is_empty() && self.is_idle(state) {
            *state = self.blank();
        }
    }

    pub(crate) fn fire_timers(&self, state: &mut PatternState, visit: &mut Visit) {
        let now = visit.now;
        match state {
            PatternState::Chain(chain) => {
                chain.end(|attempt| attempt.deadline().is_some_and(|due| due <= now), visit);
            }
            PatternState::Tree(tree) => {
                let mut run = Run::new(self, tree, visit);
                while let Some(node) = run.tree.timers.first_due(now)
                    && !run.visit.meter.is_spent()
                {
                    run.time_out(node);
                }
                self.shrink(state, visit);
            }
        }
    }

    #[inline]
    pub(crate) fn is_idle(&self, state: &PatternState) -> bool {
        match state {
            PatternState::Chain(chain) => chain.is_empty(),
            PatternState::Tree(tree) => self.restarts && tree.is_empty(),
        }
    }

    pub(crate) fn attempts(&self, state: &PatternState) -> impl Iterator<Item = Handle> {
        let (chain, tree) = match state {
            PatternState::Chain(chain) => (Some(chain.iter().map(Link::handle)), None),
            PatternState::Tree(tree) => (None, Some(self.counted_nodes(tree))),
        };
        chain.into_iter().flatten().chain(tree.into_iter().flatten())
    }

    /// Says whether that has set a new timer.
    pub(crate) fn evict(
        &self,
        state: &mut PatternState,
        attempt: Handle,
        visit: &mut Visit,
    ) -> bool {
        match state {
            PatternState::Chain(chain) => {
                chain.end(|it| it.handle() == attempt, visit);
                false
            }
            PatternState::Tree(tree) => self.evict_node(tree, attempt, visit),
        }
    }

    /// Ends every attempt, and returns their number.
    pub(crate) fn abandon(&self, state: &mut PatternState, visit: &mut Visit) -> usize {
        match state {
            PatternState::Chain(chain) => chain.end(|_| true, visit),
            PatternState::Tree(tree) => self.stop_every_node(tree, visit),
        }
    }

    /// Oldest first. The steps that open the branches of a pattern that restarts are not among them.
    pub(crate) fn waits(&self, state: &PatternState, key: &[Value]) -> Vec<Wait> {
        match (state, &self.course) {
            (PatternState::Chain(chain), Some(course)) => {
                course.waits(chain, key, self.unbound.len())
            }
            (PatternState::Chain(_), None) => Vec::new(),
            (PatternState::Tree(tree), _) => self.waiting_nodes(tree),
        }
    }
}

impl PatternState {
    #[inline]
    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        match self {
            Self::Chain(chain) => chain.next_due(),
            Self::Tree(tree) => tree.timers.next_due(),
        }
    }

    pub(crate) fn postpone(&mut self, length: Period) {
        match self {
            Self::Chain(chain) => chain.postpone(length),
            Self::Tree(tree) => tree.timers.postpone(length),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Chain(chain) => chain.bytes(),
            Self::Tree(tree) => tree.bytes(),
        }
    }

    #[inline]
    pub(crate) fn prefetch(&self) {
        match self {
            Self::Chain(chain) => chain.prefetch(0),
            Self::Tree(tree) => prefetch(&**tree),
        }
    }

    #[inline]
    pub(crate) fn prefetch_further(&self) {
        match self {
            Self::Chain(chain) => chain.prefetch(1),
            Self::Tree(tree) => tree.prefetch(),
        }
    }
}
