//! Decides which rules keep their state through an edit. The engine, the matcher, the console's dry
//! run and why queries all use this module, so that they agree.

use hashbrown::{HashMap, HashSet};
use portent_plan::{Program, Rule};

use super::encoding::encoded;
use super::fingerprint::{REST_OF_STATE, StateFingerprint};
use crate::context::Options;
use crate::physical::PhysicalPlan;

/// Which rules of one version of a program keep their state in the next.
pub struct Carryover {
    /// Indexed by old rule number: the new rule that takes over the state, or `None` to drop it.
    pub(super) successors: Vec<Option<Successor>>,
    /// The names of the rules that keep their state.
    kept: HashSet<String>,
}

/// The rule that takes over an old rule's state.
#[derive(Clone, Copy)]
pub(super) struct Successor {
    /// The rule's number in the new program.
    pub(super) rule: usize,
    /// Whether the constants in a pattern's conditions have changed. Open attempts are indexed by
    /// the values that they wait for, and must then be indexed again.
    pub(super) has_new_thresholds: bool,
}

impl Successor {
    /// `plan` is the new rule, and `old_matching` is the old rule's encoded `MatchSpec`.
    pub(super) fn new(rule: usize, plan: &Rule, old_matching: &[u8]) -> Self {
        Self { rule, has_new_thresholds: old_matching != encoded(&plan.matching) }
    }
}

impl Carryover {
    /// Compares two versions of a program. A rule keeps its state if `new` has a rule of the same
    /// name, and the pair has no [`reset_reason`].
    pub fn between(old: &Program, new: &Program) -> Self {
        let numbers = rule_numbers_by_name(new);
        let successors = Vec::from_iter(old.rules().iter().map(|before| {
            let rule = *numbers.get(&*before.name)?;
            let after = &new.rules()[rule];
            let keeps_state = reset_reason((old, before), (new, after)).is_none();
            keeps_state.then(|| Successor::new(rule, after, &encoded(&before.matching)))
        }));
        let kept =
            successors.iter().flatten().map(|it| new.rule_name(it.rule).to_owned()).collect();
        Self { successors, kept }
    }

    /// Whether the rule of this name keeps its state.
    pub fn keeps(&self, rule: &str) -> bool {
        self.kept.contains(rule)
    }
}

pub(super) fn rule_numbers_by_name(program: &Program) -> HashMap<&str, usize> {
    program.rules().iter().map(|rule| &*rule.name).zip(0..).collect()
}

/// The part of a rule that an edit has changed so that it cannot keep its state, in words for
/// users, such as "its window". `None` if it keeps its state.
pub fn reset_reason(old: (&Program, &Rule), new: (&Program, &Rule)) -> Option<&'static str> {
    let difference =
        StateFingerprint::new(old.0, old.1).difference(&StateFingerprint::new(new.0, new.1));
    // An edit that changes the window algorithm also resets the rule. For example, a new select
    // list may need a batch's rows, where the old algorithm kept only their aggregates.
    let algorithm = |rule| PhysicalPlan::choose(rule, &Options::default()).window.chosen;
    difference.or_else(|| (algorithm(old.1) != algorithm(new.1)).then_some(REST_OF_STATE))
}
