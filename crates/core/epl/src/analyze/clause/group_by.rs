//! Plans `group by`, including `rollup`, `cube` and `grouping sets`. Here, *rollup* covers all
//! three. Each *level* of a rollup groups by one subset of the keys.

use portent_plan::{Expr, Op, OutputSpec};

use crate::analyze::expr::source_text::results_mut;
use crate::analyze::{Check, RulePlanner, lint, try_all};
use crate::syntax::ast::{self, Grouping};

/// How many keys a rollup or a cube may have. A cube has a level for every subset of them.
const MAX_ROLLUP_KEYS: usize = 10;

impl RulePlanner<'_, '_> {
    /// Records the keys of `group by`. For a rollup, returns its levels, each a bit set of the keys
    /// that it leaves out.
    pub(crate) fn group_by(&mut self, groupings: &[Grouping]) -> Check<Vec<u32>> {
        let mut levels = vec![0];
        for grouping in groupings {
            let choices = match grouping {
                Grouping::Key(key) => vec![self.key_set(std::slice::from_ref(key))?],
                Grouping::Sets(sets) => self.key_sets(sets)?,
                Grouping::Rollup(sets) => {
                    let sets = self.key_sets(sets)?;
                    let prefixes = (0..=sets.len()).rev().map(|n| &sets[..n]);
                    prefixes.map(|prefix| prefix.iter().fold(0, |all, set| all | set)).collect()
                }
                Grouping::Cube(sets) => {
                    let sets = self.key_sets(sets)?;
                    sets.iter().fold(vec![0], |levels, set| pairwise_unions(&levels, &[*set, 0]))
                }
            };
            levels = pairwise_unions(&levels, &choices);
        }
        if !self.cx.has_rollup() {
            return Ok(Vec::new());
        }
        let every_key = (1 << self.exprs.group_by.len()) - 1;
        Ok(levels.into_iter().map(|kept| every_key & !kept).collect())
    }

    fn key_sets(&mut self, sets: &[Vec<ast::Expr>]) -> Check<Vec<u32>> {
        try_all(sets.iter().map(|set| self.key_set(set)))
    }

    /// Adds keys to the rule's `group by`. Returns their positions as a bit set if the rule has a
    /// rollup, or else 0.
    fn key_set(&mut self, keys: &[ast::Expr]) -> Check<u32> {
        let mut set = 0;
        for (key, source) in self.exprs.operands(keys)? {
            lint::warn_of_numbered_key(self.cx, source);
            let group_by = &self.exprs.group_by;
            let position = group_by.iter().position(|it| *it == key).unwrap_or(group_by.len());
            if self.cx.has_rollup() {
                if position == MAX_ROLLUP_KEYS {
                    let message = format!("a rollup may have {MAX_ROLLUP_KEYS} keys at most");
                    return self.cx.fail("limit", source.span, message, "split the rule in two");
                }
                set |= 1 << position;
            }
            if position == self.exprs.group_by.len() {
                self.exprs.group_by.push(key);
            }
        }
        Ok(set)
    }

    /// Rewrites a rollup's results to read the `group by` keys from the group's key rather than
    /// from a row, so that a key is null at the levels that leave it out.
    pub(crate) fn read_keys_by_level(&mut self, output: &mut OutputSpec) -> Check<()> {
        if !output.per_group {
            let message = "a rollup's results may use only its keys and aggregates";
            let help = "remove the other fields";
            return self.cx.fail("misplaced", self.cx.statement.keyword, message, help);
        }
        let group_key = &mut |expr: &Expr| {
            let position = self.exprs.group_by.iter().position(|key| key == expr)?;
            Some(Expr::leaf(Op::GroupKey(position), expr.ty.clone()))
        };
        results_mut(output, &mut self.text).for_each(|expr| expr.replace(group_key));
        Ok(())
    }
}

/// Every distinct union of a set from `left` and a set from `right`.
fn pairwise_unions(left: &[u32], right: &[u32]) -> Vec<u32> {
    let mut sets = Vec::new();
    for set in left.iter().flat_map(|a| right.iter().map(move |b| a | b)) {
        if !sets.contains(&set) {
            sets.push(set);
        }
    }
    sets
}
