//! The life cycle of alarms. `docs/guides/alarms.md` is the manual.
//!
//! The crate has two halves, and neither reads a clock. An entity's [`Conditions`] run beside its
//! rules, on event time, and turn matches and readings into [`Transition`]s. A [`Board`] applies
//! transitions and their corrections, and adds what operators need: ids, acknowledgement and
//! shelving.
//!
//! ```
//! use portent_alarm::{Conditions, Kind, Signal, Transition, Verdict};
//! use portent_event::Timestamp;
//!
//! let (mut conditions, mut kinds) = (Conditions::default(), Vec::new());
//! let mut note = |transition: Transition<()>| kinds.push(transition.kind);
//! let signal = Signal { verdict: Some(Verdict::Abnormal), level: 4, ..Signal::default() };
//! for time in (0..9).map(|second| Timestamp::from_millis(1_000 * second)) {
//!     conditions.handle_match("theft", signal.clone(), time, || (), &mut note);
//! }
//! conditions.advance(Timestamp::from_millis(3_600_000), &mut note);
//! assert_eq!(kinds, [Kind::Raised, Kind::Ended]);
//! ```

mod board;
mod conditions;
mod fleet;
mod share;
mod signal;
#[cfg(test)]
mod tests;
mod transition;

pub use board::{
    Action, Alarm, Board, BoardFormat1, Change, Identity, Match, Origin, State, Update,
};
pub use conditions::Conditions;
pub use fleet::FleetConditions;
pub use share::over_share;
pub use signal::{Basis, Clearance, KeyPattern, Policy, ScopedVerdict, Signal, Verdict};
pub use transition::{Episode, Kind, Reason, Subject, Transition};
