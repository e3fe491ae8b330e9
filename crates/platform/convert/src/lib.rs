//! Conversions between protobuf messages and the types of the compiler, the engine and the tuner.
//!
//! They are kept out of `portent-proto`, so that the runtime and the services that run no rules do
//! not depend on those crates.

mod datasets;
mod evidence;

use portent_proto::control::v1::RuleSet;
use portent_proto::is_shadow;

pub use datasets::{bind_dataset, ground_truth, label_message};
pub use evidence::{evidence_message, explanation_message};

/// The options with which a stored rule set's text is compiled.
pub fn compile_options(set: &RuleSet) -> portent_epl::Options {
    let mut options = portent_epl::Options::default();
    options.key_field = Some(set.key_field.clone()).filter(|field| !field.is_empty());
    options.variables = set.variables.iter().map(|v| (v.name.clone(), v.value.clone())).collect();
    options.raises_no_alarms = is_shadow(&set.name);
    options
}
