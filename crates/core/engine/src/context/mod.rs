//! The types through which operators interact with the rest of the engine: their context and
//! budget, and the output and evidence that they produce.

mod attempt_id;
mod budget;
mod evidence;
mod mutation;
mod options;
mod output;
mod rule_context;
mod usage;

pub(crate) use self::attempt_id::{AttemptIds, digest_of};
pub(crate) use self::budget::BudgetTracker;
pub(crate) use self::evidence::MAX_READINGS;
pub(crate) use self::mutation::{StoreEdit, StoreMutation};
pub(crate) use self::output::{Sink, pending_columns};
pub(crate) use self::rule_context::{RuleContext, WatchedRules};

pub use self::attempt_id::AttemptId;
pub use self::evidence::{Evidence, EvidenceCondition, EvidenceReading};
pub use self::options::Options;
pub use self::output::{Advance, ConditionVerdict, Fault, Loss, Margins, Outcome, Output, Row};
pub use self::usage::{Evicted, ExceededLimit, RuleUsage, Suspension};
