//! Forecasts whether and when rules will fire, from the progress of their open attempts.
//!
//! This is the mechanism of Terroso-Sáenz, González-Vidal and Skarmeta, *Towards anticipate
//! detection of complex event processing rules with probabilistic modelling*, with the repairs
//! that `docs/internals/algorithms.md` lists. The paper's syntax analyser is part of the rule
//! compiler, its model generator is a graph of counts for each rule, and its prediction maker is
//! [`Forecaster`].
//!
//! The learned method adds what the paper leaves to future work: time limits, the events' fields,
//! and window rules.

pub mod cascade;
mod encoding;
mod field_estimators;
mod forecaster;
mod graph;
mod learn;
mod life_table;
pub mod model;
mod scorecard;
mod threshold;
mod trend;
mod waits;

pub use encoding::UnreadableModel;
pub use forecaster::{Forecaster, ForecasterOutput, Options};
pub use graph::Edge;
pub use model::{AttemptUpdate, Estimate, ForecastMethod, Reason};
pub use scorecard::{CalibrationBin, Scorecard};
