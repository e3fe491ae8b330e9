//! The options of a compilation.

/// Settings that apply to a compilation, besides the rule text.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Overrides of variables' declared values, as pairs of name and value text.
    pub variables: Vec<(String, String)>,
    /// The field that names an event's entity, where that is known.
    pub key_field: Option<String>,
    /// If set, the rules match as usual, but raise no alarms or early warnings.
    pub raises_no_alarms: bool,
    /// Variables that are not folded into constants, so that the threshold tuner can find them in
    /// the plan. They cannot be used where a constant is required.
    pub unfolded: Vec<String>,
}
