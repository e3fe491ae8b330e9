//! Recognises the rules that can match because no event has come.

use crate::pattern::Node;
use crate::rule::{MatchSpec, Rule};
use crate::window::ExpiryPolicy;

/// How a rule notices a lack of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AbsenceKind {
    /// The rule's pattern races a `timer:interval` against an event, using `not`, `or` or `until`.
    Pattern,
    /// One of the rule's sliding windows can become empty just because time passes.
    Window,
}

impl Rule {
    /// How the rule can match on a lack of events, if it can.
    pub fn absence_kind(&self) -> Option<AbsenceKind> {
        let races = |node: &Node| {
            matches!(node, Node::Not(_) | Node::Or(_) | Node::Repeat { until: Some(_), .. })
        };
        if let MatchSpec::Pattern(pattern) = &self.matching
            && pattern.nodes.iter().any(races)
            && pattern.nodes.iter().any(|node| matches!(node, Node::Interval(_)))
        {
            return Some(AbsenceKind::Pattern);
        }
        let windows = &self.windowing.windows;
        (windows.batch().is_none() && windows.policies().any(ExpiryPolicy::empties_with_time))
            .then_some(AbsenceKind::Window)
    }
}
