//! What a pattern is waiting for.

use super::{Operator, Pattern, Tree};
use crate::source::Wait;

impl Pattern {
    pub(super) fn waiting_nodes(&self, tree: &Tree) -> Vec<Wait> {
        let operator = |node: usize| &self.operators[tree[node].operator()];
        let wait = |node: usize| {
            let step = match operator(node) {
                Operator::Atom(step) => Some(*step),
                Operator::Interval(_) => None,
                _ => return None,
            };
            let above =
                || std::iter::successors(tree[node].parent.get(), |node| tree[*node].parent.get());
            Some(Wait {
                step,
                row: tree[node].row.clone(),
                taken: 0,
                is_forbidden: above().any(|node| matches!(operator(node), Operator::Not(_))),
                due: tree.timers.due(node),
                deadline: above().filter_map(|node| tree.timers.due(node)).min(),
            })
        };
        let mut alive = Vec::from_iter(tree.alive());
        alive.sort_unstable();
        alive.into_iter().filter_map(|handle| wait(handle.node)).collect()
    }
}
