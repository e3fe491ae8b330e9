//! Turns a chain that has grown long into the tree that its events would have built.

use super::Operator;
use super::attempt::Attempt;
use super::chain::Link;
use super::course::Course;
use super::run::Run;
use crate::containers::SharedRow;
use crate::eval::Env;

impl Run<'_, '_> {
    pub(super) fn adopt(&mut self, course: &Course, attempt: &Link) {
        let opener = &self.pattern.atoms[attempt.taken.trailing_zeros() as usize];
        let branch = opener.opens.expect("an attempt's first step opens its branch");
        let row = course.row(attempt, course.behind(attempt), self.visit.key, self.visit.rows);
        self.visit.meter.attempts -= 1;
        self.resume((course, attempt, &row), branch, None, 0);
    }

    fn resume(
        &mut self,
        whole @ (course, attempt, row): (&Course, &Link, &SharedRow),
        operator: usize,
        parent: Option<usize>,
        place: usize,
    ) {
        let node = self.add(operator, parent, place, row).node;
        // The attempt keeps its age, while its steps wait in the order of the chain.
        if self.pattern.counted[operator] {
            self.tree[node].serial = attempt.serial;
        }
        let operands = match self.operator(node) {
            Operator::Atom(step) => {
                let env = &Env { bound: row, ..self.visit.env() };
                return self.pattern.queue(self.tree, node, *step, env);
            }
            Operator::FollowedBy(operands) => operands,
            Operator::And(operands) => {
                self.tree[node].count = attempt.awaited.count_ones() as usize;
                for (place, step) in operands.iter().map(|it| course.under[*it]).enumerate() {
                    if attempt.taken & step != 0 {
                        let steps = course.behind(attempt) | step;
                        let row = course.row(attempt, steps, self.visit.key, self.visit.rows);
                        self.tree[node].matches.completes(place, operands.len());
                        self.tree[node].matches.push(place, &row);
                    }
                }
                operands
            }
            Operator::Within { child, .. } => {
                self.tree.timers.reset(node, attempt.deadline(), attempt.serial);
                std::slice::from_ref(child)
            }
            Operator::Attempt { child, .. } => {
                if let Some(progress) = course.progress(attempt) {
                    let row = course.row(attempt, attempt.taken, self.visit.key, self.visit.rows);
                    self.tree.follow(node, Attempt { progress, row });
                }
                std::slice::from_ref(child)
            }
            _ => unreachable!("a course has no other operators"),
        };
        for (place, &operand) in operands.iter().enumerate() {
            if course.under[operand] & attempt.awaited != 0 {
                self.resume(whole, operand, Some(node), place);
            }
        }
    }
}
