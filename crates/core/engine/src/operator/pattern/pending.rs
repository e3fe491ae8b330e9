//! Lists the steps and timers that a pattern tree is waiting for, for why queries.

use super::tree::Tree;
use super::{CompiledNode, Pattern};
use crate::operator::key_context::PendingStep;

impl Pattern {
    pub(super) fn waiting_nodes(&self, tree: &Tree) -> Vec<PendingStep> {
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
