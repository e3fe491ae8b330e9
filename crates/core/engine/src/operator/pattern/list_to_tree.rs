//! Converts an attempt list that has grown too long into the equivalent pattern tree.

use super::CompiledNode;
use super::linear::LinearPattern;
use super::list::LinearAttempt;
use super::tree::{Place, TrackedAttempt};
use super::update::TreeUpdate;
use crate::collections::SharedRow;
use crate::expr::Env;

impl TreeUpdate<'_, '_> {
    /// Adds to the tree the nodes that represent one attempt from a list.
    pub(super) fn adopt(&mut self, linear: &LinearPattern, attempt: &LinearAttempt) {
        let opener = &self.pattern.atoms[attempt.taken.trailing_zeros() as usize];
        let branch = opener.opens.expect("an attempt's first step opens its branch");
        let row = linear.row(attempt, linear.completed_legs(attempt), self.cx.key, self.cx.rows);
        self.cx.budget.attempts -= 1;
        self.resume((linear, attempt, &row), branch, (None, 0));
    }

    /// Adds a node for `operator`, and its descendants down to the steps that the attempt awaits.
    fn resume(
        &mut self,
        whole @ (linear, attempt, row): (&LinearPattern, &LinearAttempt, &SharedRow),
        operator: usize,
        place: Place,
    ) {
        let node = self.add(operator, place, row).node;
        // Serial numbers order nodes by age. The node that `@limit(attempts)` counts as the attempt
        // keeps the attempt's serial, so that eviction order is unchanged. The other nodes get new
        // serials, so that waiting steps keep the list's order.
        if self.pattern.counted[operator] {
            self.tree[node].serial = attempt.serial;
        }
        let operands = match self.operator(node) {
            CompiledNode::Atom(step) => {
                let env = &Env { bound: row, ..self.cx.env() };
                return self.pattern.enqueue(self.tree, node, *step, env);
            }
            CompiledNode::FollowedBy(operands) => operands,
            CompiledNode::And(operands) => {
                self.tree[node].count = attempt.awaited.count_ones() as usize;
                for (position, step) in operands.iter().map(|it| linear.under[*it]).enumerate() {
                    if attempt.taken & step != 0 {
                        let steps = linear.completed_legs(attempt) | step;
                        let row = linear.row(attempt, steps, self.cx.key, self.cx.rows);
                        self.tree[node].matches.record_operand_match(position, operands.len());
                        self.tree[node].matches.push(position, &row);
                    }
                }
                operands
            }
            CompiledNode::Within { child, .. } => {
                self.tree.timers.reset(node, attempt.deadline(), attempt.serial);
                std::slice::from_ref(child)
            }
            CompiledNode::Attempt { child, .. } => {
                if let Some(progress) = linear.progress(attempt) {
                    let row = linear.row(attempt, attempt.taken, self.cx.key, self.cx.rows);
                    self.tree.track(node, TrackedAttempt { progress, row });
                }
                std::slice::from_ref(child)
            }
            _ => unreachable!("a linear pattern has no other operators"),
        };
        for (position, &operand) in operands.iter().enumerate() {
            if linear.under[operand] & attempt.awaited != 0 {
                self.resume(whole, operand, (Some(node), position));
            }
        }
    }
}
