//! What operators are given and what they give: time, output, evidence and their budget.

pub(crate) mod attempt_id;
mod budget;
pub(crate) mod evidence;
mod mutation;
pub(crate) mod options;
pub(crate) mod output;
mod rule_context;
pub(crate) mod usage;

pub(crate) use self::attempt_id::{AttemptId, AttemptIds, digest_of};
pub(crate) use self::budget::BudgetTracker;
pub(crate) use self::evidence::{Evidence, EvidenceCondition, EvidenceReading, MAX_READINGS};
pub(crate) use self::mutation::{StoreEdit, StoreMutation};
pub(crate) use self::options::Options;
pub(crate) use self::output::{
    Advance, ConditionVerdict, Fault, Loss, Margins, Outcome, Output, Row, pending_columns,
};
pub(crate) use self::rule_context::{RuleContext, WatchedRules};
pub(crate) use self::usage::{ExceededLimit, Suspension, Usage};
