//! Compares topic filters, so that no message arrives through two subscriptions and counts twice.

use anyhow::{bail, ensure};

/// The wildcard syntax of a protocol's topic filters.
pub(crate) struct FilterSyntax {
    /// The command-line flag that gives such filters, for error messages.
    flag: &'static str,
    separator: char,
    /// The wildcard that matches one level of a topic.
    one_level: &'static str,
    /// The wildcard that matches all remaining levels.
    rest: &'static str,
    /// Whether the multi-level wildcard also matches zero levels.
    rest_may_be_empty: bool,
}

pub(crate) const MQTT: FilterSyntax = FilterSyntax {
    flag: "--mqtt-topic",
    separator: '/',
    one_level: "+",
    rest: "#",
    rest_may_be_empty: true,
};

pub(crate) const NATS: FilterSyntax = FilterSyntax {
    flag: "--nats-subject",
    separator: '.',
    one_level: "*",
    rest: ">",
    rest_may_be_empty: false,
};

impl FilterSyntax {
    /// Drops each filter that another covers. Fails if two filters overlap only in part.
    pub(crate) fn disjoint(&self, filters: Vec<String>) -> anyhow::Result<Vec<String>> {
        let mut kept: Vec<String> = Vec::new();
        for filter in filters {
            let goes_on = filter.split(self.separator).rev().skip(1).any(|it| it == self.rest);
            ensure!(!goes_on, "{filter:?} goes on after its {}", self.rest);
            if !kept.iter().any(|wider| self.covers(wider, &filter)) {
                kept.retain(|narrower| !self.covers(&filter, narrower));
                kept.push(filter);
            }
        }
        for (index, a) in kept.iter().enumerate() {
            if let Some(b) = kept[..index].iter().find(|b| self.overlap(a, b)) {
                let flag = self.flag;
                bail!(
                    "{a:?} and {b:?} would bring some messages twice; add a {flag} that covers both"
                );
            }
        }
        Ok(kept)
    }

    /// Whether `wide` matches every topic that `narrow` does.
    pub(crate) fn covers(&self, wide: &str, narrow: &str) -> bool {
        let mut narrow = narrow.split(self.separator);
        for level in wide.split(self.separator) {
            match narrow.next() {
                other if level == self.rest => return other.is_some() || self.rest_may_be_empty,
                Some(other) if other == level || level == self.one_level && other != self.rest => {}
                _ => return false,
            }
        }
        narrow.next().is_none()
    }

    /// Whether any topic matches both filters.
    pub(crate) fn overlap(&self, a: &str, b: &str) -> bool {
        let (mut a, mut b) = (a.split(self.separator), b.split(self.separator));
        loop {
            match (a.next(), b.next()) {
                (None, None) => return true,
                (Some(level), None) | (None, Some(level)) => {
                    return level == self.rest && self.rest_may_be_empty;
                }
                (Some(a), Some(b)) if a == self.rest || b == self.rest => return true,
                (Some(a), Some(b)) if a == b || a == self.one_level || b == self.one_level => {}
                _ => return false,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs [`FilterSyntax::disjoint`] on space-separated filters. `None` if it fails.
    fn disjoint(syntax: &FilterSyntax, filters: &str) -> Option<String> {
        Some(syntax.disjoint(filters.split(' ').map(String::from).collect()).ok()?.join(" "))
    }

    #[test]
    fn covered_filters_are_dropped_and_partly_overlapping_ones_are_refused() {
        assert_eq!(disjoint(&MQTT, "a/+/x a a/# a/b b/+ b/+").unwrap(), "a/# b/+");
        assert_eq!(disjoint(&NATS, "a.*.x a a.> a.b").unwrap(), "a a.>");
        assert_eq!(disjoint(&MQTT, "a/+/x a/b/+ a/+/+").unwrap(), "a/+/+");
        assert_eq!(disjoint(&NATS, "a.* *.b.>").unwrap(), "a.* *.b.>");
        for filters in ["a/+/x a/b/+", "a/+ +/b/#", "a/#/b"] {
            assert_eq!(disjoint(&MQTT, filters), None, "{filters}");
        }
    }
}
