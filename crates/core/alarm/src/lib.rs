//! The life cycle of alarms. `docs/alarms.md` is its manual.
//!
//! A [`Board`] takes matches, operators' actions and the time, and says how its alarms change. It
//! reads no clock, so the alarm sink, its successor after a crash and a backtest all agree.
//!
//! ```
//! use portent_alarm::{Board, Change, Match, Reason, Signal, Update, Verdict};
//! use portent_event::Timestamp;
//!
//! let (mut board, mut changes) = (Board::default(), Vec::new());
//! let mut note = |update: Update<()>| changes.push(update.change);
//! let signal = Signal { verdict: Some(Verdict::Abnormal), level: 4, ..Signal::default() };
//! for time in (0..9).map(|second| Timestamp::from_millis(1_000 * second)) {
//!     board.advance(time, &mut note);
//!     board.handle_match(Match { time, signal: signal.clone(), ..Match::default() }, &mut note);
//! }
//! board.advance(Timestamp::from_millis(3_600_000), &mut note);
//! assert_eq!(changes, [Change::Raised, Change::Cleared(Reason::Lapsed)]);
//! ```

mod alarm;
mod board;
mod point;
mod signal;
#[cfg(test)]
mod tests;

pub use alarm::{Action, Alarm, Change, Identity, Reason, State, Update};
pub use board::Board;
pub use signal::{Clearance, Match, Policy, Signal, Verdict};
