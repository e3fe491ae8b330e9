//! Shadow rule sets, which run without raising alarms.

/// A rule set whose name ends in this suffix is a shadow. A suffix is used rather than a stored
/// flag, so that no edit or rollback can silence a real set or make a shadow raise alarms.
pub const SHADOW_SUFFIX: &str = ":shadow";

/// Whether the rule set with this name is a shadow.
pub fn is_shadow(rule_set: &str) -> bool {
    rule_set.ends_with(SHADOW_SUFFIX)
}
