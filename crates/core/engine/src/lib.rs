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

mod aggregate;
mod alarm_rules;
mod alarm_run;
mod attempt_id;
mod batches;
mod blind;
mod checkpoint;
mod containers;
mod engine;
mod entity_state;
mod eval;
mod evidence;
mod foresight;
mod index;
mod inquiry;
mod join;
mod judge;
mod lanes;
mod layout;
mod look_ahead;
mod loss;
mod meter;
mod openers;
mod output;
mod output_meter;
mod pattern;
mod recognize;
mod regroup;
mod room;
mod rule;
mod sieve;
mod source;
mod stage;
mod steps;
mod stretch;
mod ties;
mod watch;

pub use alarm_rules::{AlarmRules, Doubt};
pub use alarm_run::AlarmRun;
pub use attempt_id::AttemptId;
pub use checkpoint::RestoreError;
pub use engine::{Engine, Options};
pub use evidence::{Condition, Evidence, Reading};
pub use inquiry::{Account, Finding, FindingKind, Inquiry, Question, Unanswerable};
pub use meter::{Evicted, Excess, Suspension, Usage};
pub use output::{Advance, Fault, Gauge, Judgement, Loss, Outcome, Output, Row};
// Shared with the matcher. They change freely and are no part of the interface.
#[doc(hidden)]
pub use {
    containers::prefetch,
    entity_state::{Succession, without_rules},
    layout::{Layout, layout},
    output_meter::OutputMeter,
    sieve::Sieve,
};
