//! The physical plan: which algorithms run a rule, and why. Every such choice is made here.
//!
//! A specialised algorithm is used wherever it fits. Where it does not, its constructor returns the
//! reason. The choice changes no match. A restored key stays on the algorithm that wrote its state.

use std::fmt;

use portent_plan::{MatchSpec, Placement, Rule, StoreKind};

use crate::context::Options;
use crate::operator::matching::MatchAlgorithm;
use crate::operator::pattern::linear::LinearPattern;
use crate::operator::recognize::bitset::BitsetNfa;
use crate::operator::window::operator::WindowAlgorithm;
use crate::operator::window::sliding::SlidingAggregate;
use crate::operator::window::tumbling::TumblingAggregate;

/// The reason for every choice that [`Options::general_operators`] has overruled.
const FORCED_REASON: &str = "the general operators were asked for";

/// The algorithms with which an engine runs one rule. `Display` writes a line for each choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PhysicalPlan {
    /// How events become rows.
    pub matching: Choice<MatchAlgorithm>,
    /// How rows are windowed and aggregated.
    pub window: Choice<WindowAlgorithm>,
    /// Whether events that only update an existing key skip the general routing.
    pub fast_path: Choice<bool>,
}

/// A decision of the planner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice<T> {
    /// What was chosen.
    pub chosen: T,
    /// The property of the rule that decided the choice.
    pub because: &'static str,
}

impl PhysicalPlan {
    /// The plan that an engine with these options uses for a rule's new keys.
    pub fn choose(rule: &Rule, options: &Options) -> Self {
        let matching = Choice::new(choose_matching(rule, options));
        let window = Choice::new(choose_window(rule, options));
        let fast_path = Choice::new(choose_fast_path(rule, matching.chosen, window.chosen));
        Self { matching, window, fast_path }
    }
}

impl<T> Choice<T> {
    fn new((chosen, because): (T, &'static str)) -> Self {
        Self { chosen, because }
    }
}

fn choose_matching(rule: &Rule, options: &Options) -> (MatchAlgorithm, &'static str) {
    use MatchAlgorithm as A;
    match &rule.matching {
        MatchSpec::Stream => (A::Passthrough, "each event is a row"),
        MatchSpec::Steps(_) => (A::Condition, "the rule is a `CONDITION`"),
        MatchSpec::Join(_) => (A::HashJoin, "the rows come from stores"),
        MatchSpec::Pattern(pattern) => match LinearPattern::new(pattern, &rule.inputs) {
            Err(reason) => (A::PatternTree, reason),
            Ok(_) if options.general_operators => (A::PatternTree, FORCED_REASON),
            Ok(_) => (A::LinearPattern, "the pattern is a plain sequence after `every`"),
        },
        MatchSpec::Recognize(recognize) => match BitsetNfa::new(recognize) {
            Err(reason) => (A::Nfa, reason),
            Ok(_) if options.general_operators => (A::Nfa, FORCED_REASON),
            Ok(_) if options.progress && rule.forecast().is_some() => {
                (A::Nfa, "each attempt is forecast")
            }
            Ok(_) => (
                A::BitsetNfa,
                "the earliest match wins, and definitions read only the row and `prev`",
            ),
        },
    }
}

fn choose_window(rule: &Rule, options: &Options) -> (WindowAlgorithm, &'static str) {
    use WindowAlgorithm as A;
    let has_state = rule.windowing.has_state() || rule.output.per_group;
    match (&rule.stores.own, &rule.matching) {
        (Some(store), _) if store.kind != StoreKind::AggregateTable => {
            (A::IndexedTable, "other rules read the rows")
        }
        (Some(_), _) => (A::ExtendedWindow, "other rules read the aggregates"),
        (_, MatchSpec::Join(_)) => {
            (A::ExtendedWindow, "a change in a store may bring many rows at once")
        }
        _ if rule.output.clause.is_some() => {
            (A::ExtendedWindow, "there is an `output`, `order by`, `limit` or `distinct`")
        }
        _ if rule.stores.aggregates_into.is_some() => {
            (A::ExtendedWindow, "the aggregates go into a table")
        }
        (_, MatchSpec::Recognize(_)) if has_state => {
            (A::ExtendedWindow, "the matches of `match_recognize` are windowed or aggregated")
        }
        _ if !has_state => (A::Filter, "the rows need no further window or aggregate"),
        _ => {
            const SLIDING_REASON: &str =
                "the window is by length or time, and any aggregates are of numbers";
            let specialised = match rule.windowing.windows.batch() {
                Some(_) => TumblingAggregate::new(rule)
                    .map(|_| (A::TumblingAggregate, "only the aggregates of a batch are shown")),
                None => SlidingAggregate::new(rule).map(|_| (A::SlidingAggregate, SLIDING_REASON)),
            };
            match specialised {
                Err(reason) => (A::GeneralWindow, reason),
                Ok(_) if options.general_operators => (A::GeneralWindow, FORCED_REASON),
                Ok(choice) => choice,
            }
        }
    }
}

fn choose_fast_path(
    rule: &Rule,
    matching: MatchAlgorithm,
    window: WindowAlgorithm,
) -> (bool, &'static str) {
    let slides =
        matching == MatchAlgorithm::Passthrough && window == WindowAlgorithm::SlidingAggregate;
    let has_simple_key = match &*rule.inputs {
        [input] if matches!(rule.placement, Placement::PerKey(_)) => {
            matches!(input.key.as_deref(), Some([_]))
        }
        inputs => inputs.len() == 1,
    };
    if !slides && matching != MatchAlgorithm::BitsetNfa {
        (false, "it is for a sliding aggregate over one stream, or a bit-set NFA")
    } else if slides && !rule.windowing.priors.is_empty() {
        (false, "the rule uses `prior`")
    } else if !has_simple_key {
        (false, "the rule has several inputs, or a key of several fields")
    } else if !rule.stores.is_empty() {
        (false, "the rule uses stores")
    } else if rule.measured_filter().is_some() {
        (false, "the rule's filter is forecast")
    } else if rule.budget.idle.is_some() {
        (false, "each event moves the timer of `@limit(idle)`")
    } else {
        (true, "most events set no timer and add no key")
    }
}

impl fmt::Display for PhysicalPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { matching, window, fast_path } = self;
        writeln!(f, "match: {:?}, as {}", matching.chosen, matching.because)?;
        writeln!(f, "window: {:?}, as {}", window.chosen, window.because)?;
        let answer = if fast_path.chosen { "yes" } else { "no" };
        write!(f, "fast path: {answer}, as {}", fast_path.because)
    }
}
