//! Decides which rules keep their state through an edit. The engine, the matcher, the console's dry
//! run and why queries all ask here, and so agree.

use hashbrown::HashMap;
use portent_plan::{Program, Rule};

use super::encoding::encoded;
use super::fingerprint::{REST_OF_STATE, StateFingerprint};
use crate::context::Options;
use crate::physical::PhysicalPlan;

/// Which rules of one version of a program keep their state in the next.
pub struct Carryover {
    /// The rule that takes over each old rule's state, by the old rule's number. `None` if none
    /// does.
    pub(super) successors: Vec<Option<Successor>>,
    kept: Vec<String>,
}

/// The rule that takes over an old rule's state.
#[derive(Clone, Copy)]
pub(super) struct Successor {
    pub(super) rule: usize,
    /// Whether a pattern's thresholds have changed, so that its waiting steps must be indexed
    /// again.
    pub(super) has_new_thresholds: bool,
}

impl Carryover {
    /// A rule keeps its state if the new version has one of the same name with no [`reset_reason`].
    pub fn between(old: &Program, new: &Program) -> Self {
        let numbers: HashMap<&str, usize> =
            new.rules().iter().map(|rule| &*rule.name).zip(0..).collect();
        let successors = Vec::from_iter(old.rules().iter().map(|before| {
            let rule = *numbers.get(&*before.name)?;
            let after = &new.rules()[rule];
            let has_new_thresholds = encoded(&before.matching) != encoded(&after.matching);
            let keeps_state = reset_reason((old, before), (new, after)).is_none();
            keeps_state.then_some(Successor { rule, has_new_thresholds })
        }));
        let mut kept =
            Vec::from_iter(successors.iter().flatten().map(|it| new.rule_name(it.rule).to_owned()));
        kept.sort_unstable();
        Self { successors, kept }
    }

    /// Whether the rule of this name keeps its state.
    pub fn keeps(&self, rule: &str) -> bool {
        self.kept.binary_search_by(|kept| kept.as_str().cmp(rule)).is_ok()
    }
}

/// The part of a rule that an edit has changed so that it cannot keep its state, in words for
/// users, such as "its window". `None` if it keeps its state.
pub fn reset_reason(old: (&Program, &Rule), new: (&Program, &Rule)) -> Option<&'static str> {
    let difference =
        StateFingerprint::new(old.0, old.1).difference(&StateFingerprint::new(new.0, new.1));
    // For example, the new select list needs a batch's rows, and only its aggregates were kept.
    let algorithm = |rule| PhysicalPlan::choose(rule, &Options::default()).window.chosen;
    difference.or_else(|| (algorithm(old.1) != algorithm(new.1)).then_some(REST_OF_STATE))
}
