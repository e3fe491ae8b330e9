//! Rules that can match because nothing has come.

use super::{ExpiryPolicy, MatchSpec, Node, Rule};

/// How a rule notices a lack of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AbsenceKind {
    /// In its pattern a `timer:interval` races an event, by way of `not`, `or` or `until`.
    Pattern,
    /// Time empties a sliding window of its.
    Window,
}

impl Rule {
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
        let runs_dry = |limit: &ExpiryPolicy| {
            matches!(limit, ExpiryPolicy::Time(_) | ExpiryPolicy::Inactivity(_))
        };
        (windows.batch().is_none() && windows.policies().any(runs_dry))
            .then_some(AbsenceKind::Window)
    }
}
