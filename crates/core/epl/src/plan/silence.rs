//! Rules that can match because nothing has come.

use super::{Limit, Node, Rule, Source};

/// How a rule notices a lack of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// Its pattern has a `not` and a `timer:interval`.
    Awaited,
    /// Its `having` is tested again as time empties a sliding window.
    Counted,
}

impl Rule {
    pub fn silence(&self) -> Option<Silence> {
        if let Source::Pattern(pattern) = &self.source
            && pattern.nodes.iter().any(|node| matches!(node, Node::Not(_)))
            && pattern.nodes.iter().any(|node| matches!(node, Node::Interval(_)))
        {
            return Some(Silence::Awaited);
        }
        let mut limits = self.stage.windows.limits();
        let runs_dry = limits.any(|limit| matches!(limit, Limit::Time(_) | Limit::Silence(_)));
        let is_judged = self.output.having.is_some() && matches!(self.source, Source::Stream);
        (runs_dry && is_judged).then_some(Silence::Counted)
    }
}
