//! Rules that can match because nothing has come.

use super::{Limit, Node, Rule, Source};

/// How a rule notices a lack of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// In its pattern a `timer:interval` races an event, by way of `not`, `or` or `until`.
    Awaited,
    /// Time empties a sliding window of its.
    Counted,
}

impl Rule {
    pub fn silence(&self) -> Option<Silence> {
        let races = |node: &Node| {
            matches!(node, Node::Not(_) | Node::Or(_) | Node::Repeat { until: Some(_), .. })
        };
        if let Source::Pattern(pattern) = &self.source
            && pattern.nodes.iter().any(races)
            && pattern.nodes.iter().any(|node| matches!(node, Node::Interval(_)))
        {
            return Some(Silence::Awaited);
        }
        let windows = &self.stage.windows;
        let runs_dry = |limit: &Limit| matches!(limit, Limit::Time(_) | Limit::Silence(_));
        (windows.batch().is_none() && windows.limits().any(runs_dry)).then_some(Silence::Counted)
    }
}
