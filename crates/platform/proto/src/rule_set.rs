//! How a stored set of rules is run.

use crate::control::v1::RuleSet;

/// A set whose name ends in this is a shadow: its rules run, and raise no alarms. As that goes with
/// the name, no edit or rollback can silence a real set or arm a draft.
pub const SHADOW_SUFFIX: &str = ":shadow";

/// Whether the set of this name is a shadow.
pub fn is_shadow(rule_set: &str) -> bool {
    rule_set.ends_with(SHADOW_SUFFIX)
}

impl RuleSet {
    /// What its text is compiled with.
    pub fn options(&self) -> portent_epl::Options {
        let mut options = portent_epl::Options::default();
        options.key_field = Some(self.key_field.clone()).filter(|field| !field.is_empty());
        options.variables =
            self.variables.iter().map(|v| (v.name.clone(), v.value.clone())).collect();
        options.raises_no_alarms = is_shadow(&self.name);
        options
    }
}
