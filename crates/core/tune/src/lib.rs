//! Scores rules against labelled history, and finds better values for their `@tune` variables.
//!
//! It reads no clock, and its results depend on the seed but not on the number of threads.
//!
//! ```
//! use std::ops::ControlFlow;
//!
//! use portent_event::{Batch, Timestamp, Value};
//! use portent_tune::{History, Label, Labels, RuleSet, TuneOptions, tune};
//!
//! let text = "create schema Tank(litres double);
//!     @tune(min=0, max=100) create constant variable double reserve = 90;
//!     select * from Tank(litres < reserve);";
//! let rules = RuleSet::new(text, &Default::default())?;
//!
//! let (tank, mut events) = (rules.schemas().find("Tank").unwrap(), Batch::default());
//! for (time, litres) in [(1, 80.0), (2, 60.0), (3, 20.0)] {
//!     events.push_event(Timestamp::from_millis(time), tank, [Value::from(litres)]);
//! }
//! let empty = Timestamp::from_millis(3);
//! let labels = Labels::from_iter([Label::new(empty, empty)]);
//!
//! let history = History { events: &events, labels: &labels };
//! let go_on = &mut |_| ControlFlow::Continue(());
//! let tuning = tune(&rules, history, None, &TuneOptions::default(), go_on)?;
//! assert_eq!(tuning.train.sample.f1, 1.0);
//! assert!(tuning.tuned_rules.contains("reserve = 40.0;"));
//! # Ok::<(), portent_tune::Error>(())
//! ```
//!
//! | task | modules |
//! | --- | --- |
//! | which rules, events and labels count | `rules`, `target`, `labels`, `entities`, `timeline` |
//! | alarms to scores | `backtest`, `delivered`, `objective` |
//! | a point to its score | `parameters`, `space`, `problem`, `sweep` |
//! | the choice of points | `shape`, `search`, `recommend` |
//! | the result | `tuning`, `verdict`, `report` |

mod backtest;
mod delivered;
mod entities;
mod error;
mod labels;
mod objective;
mod options;
mod parameters;
mod problem;
mod recommend;
mod report;
mod rules;
mod search;
mod shape;
mod space;
mod sweep;
mod target;
#[cfg(test)]
mod tests;
mod timeline;
mod tuning;
mod verdict;

pub use backtest::{Backtest, Delay, Score, ScoredEpisode, backtest, backtest_while};
pub use delivered::{DeliveredBacktest, backtest_delivered};
pub use error::Error;
pub use labels::{History, Label, Labels};
pub use objective::{Objective, ScoringUnit};
pub use options::{MAX_EVALUATIONS, Method, TuneOptions};
pub use parameters::{Parameters, Setting};
pub use rules::RuleSet;
pub use target::Scoring;
pub use tuning::{HoldOut, Progress, Tuning, tune};
pub use verdict::TuningVerdict;
