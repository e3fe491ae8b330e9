//! Runs a plan over events: records go in, and matches and the progress of attempts come out.
//!
//! The engine is a deterministic state machine. It reads no clock and does no I/O.
//!
//! ```
//! use portent_engine::{Engine, Output};
//! use portent_event::{Batch, Timestamp, Value};
//!
//! let source = "create schema Tank(litres double); select * from Tank(litres < 5);";
//! let program = portent_epl::compile(source, &Default::default()).program.unwrap();
//! let tank = program.schemas().find("Tank").unwrap();
//! let mut batch = Batch::default();
//! batch.push_event(Timestamp::from_millis(1_000), tank, [Value::from(3.5)]);
//!
//! let mut engine = Engine::new(&program, &Default::default());
//! let mut matches = Vec::new();
//! engine.handle_batch(&batch, &mut |output| {
//!     if let Output::Match(row) = output {
//!         matches.push(row.values.to_vec());
//!     }
//! });
//! assert_eq!(matches, [[Value::from(3.5)]]);
//! ```
//!
//! # In a service
//!
//! The methods of [`Engine`] under "Entity clocks", "Entities", "Room" and "Checkpoints" let a
//! service run each entity on its own time, rewind one entity to correct it, bound memory, and
//! survive restarts and edits. [`OutputBudget`] bounds the results of one message, and
//! [`Prefilter`] tells which events are worth sending to an engine in another process.
//!
//! # Layers
//!
//! Each module imports only those above it in this table, which `tests/imports` checks.
//!
//! | module | holds |
//! | --- | --- |
//! | `collections` | containers that reuse their memory |
//! | `aggregate` | the state behind aggregate functions |
//! | `expr` | compiled expressions |
//! | `filter` | the index that finds the rules that an event is for |
//! | `context` | what operators are given and give: time, output, budget |
//! | `operator` | patterns, `match_recognize`, joins, windows and the select list |
//! | `physical` | the choice of algorithms for a rule |
//! | `rule` | one running rule: its keys, timers and limits |
//! | `exec` | the clock and the scheduler |
//! | `state` | checkpoints, edits and repartitioning |
//! | `alarms` | the link to the alarms' life cycle |
//! | `why` | explanations of what a rule made of past events |

mod aggregate;
mod alarms;
mod collections;
mod context;
mod exec;
mod expr;
mod filter;
mod operator;
mod physical;
mod rule;
mod state;
mod why;

pub use alarms::rules::{AlarmRules, AlarmsInDoubt};
pub use alarms::run::AlarmRun;
pub use collections::prefetch;
pub use context::{
    Advance, AttemptId, ConditionVerdict, Evicted, Evidence, EvidenceCondition, EvidenceReading,
    ExceededLimit, Fault, Loss, Margins, Options, Outcome, Output, Row, RuleUsage, Suspension,
};
pub use exec::engine::Engine;
pub use exec::output_budget::OutputBudget;
pub use exec::prefilter::Prefilter;
pub use operator::matching::MatchAlgorithm;
pub use operator::window::operator::WindowAlgorithm;
pub use physical::{Choice, PhysicalPlan};
pub use state::carryover::{Carryover, reset_reason};
pub use state::checkpoint::RestoreError;
pub use state::entity::snapshot_without_rules;
pub use why::explanation::{Explanation, Finding, FindingKind};
pub use why::query::{WhyError, WhyQuery, WhyRequest};
