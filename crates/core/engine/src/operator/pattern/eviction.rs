//! Decides which nodes of a pattern tree count as open attempts, for `@limit(attempts)`, and ends
//! them early.

use portent_plan::{self as plan, Node};

use super::Pattern;
use super::tree::{NodeHandle, Tree};
use super::update::TreeUpdate;
use crate::operator::key_context::KeyContext;

/// For each pattern operator, whether each of its live nodes counts as an open attempt.
///
/// The `b` of `a -> b` counts. If that `->` is itself inside the right-hand side of another, `b`
/// counts only when `a` can match more than once. Otherwise `b` just continues the attempt that the
/// outer `->` has already counted.
pub(super) fn counted_operators(plan: &plan::Pattern) -> Vec<bool> {
    let mut counted = vec![false; plan.nodes.len()];
    mark_counted(plan, plan.root, false, &mut counted);
    counted
}

/// Fills in `counted` for the operators below `node`. `is_inside` says that `node` is within an
/// operand that follows a `->`. Returns true if the node can match more than once.
fn mark_counted(plan: &plan::Pattern, node: usize, is_inside: bool, counted: &mut [bool]) -> bool {
    let mut repeats = false;
    for (position, child) in plan.nodes[node].children().into_iter().enumerate() {
        let follows = position > 0 && matches!(plan.nodes[node], Node::FollowedBy(_));
        counted[child] = follows && (repeats || !is_inside);
        repeats |= mark_counted(plan, child, is_inside || follows, counted);
    }
    repeats || matches!(plan.nodes[node], Node::Every { .. })
}

impl Pattern {
    /// The live nodes that count as open attempts.
    pub(super) fn counted_nodes(&self, tree: &Tree) -> impl Iterator<Item = NodeHandle> {
        tree.alive().filter(|handle| self.counted[tree[handle.node].operator()])
    }

    /// Stops the whole tree, and returns the number of attempts that this ended.
    pub(super) fn stop_every_node(&self, tree: &mut Tree, cx: &mut KeyContext) -> usize {
        let is_root = |handle: &NodeHandle| tree[handle.node].parent.get().is_none();
        let mut roots: Vec<NodeHandle> = tree.alive().filter(is_root).collect();
        roots.sort_unstable();
        let open = cx.budget.attempts;
        let mut update = TreeUpdate::new(self, tree, cx);
        roots.into_iter().for_each(|root| update.stop(root.node));
        open - cx.budget.attempts
    }
}
