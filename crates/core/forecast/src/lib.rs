//! Turns the progress of open attempts into probabilities.
//!
//! This is the mechanism of Terroso-Sáenz, González-Vidal and Skarmeta, *Towards anticipate
//! detection of complex event processing rules with probabilistic modelling*, with the repairs
//! that `docs/forecasts.md` lists. The paper's syntax analyser is part of the rule compiler, its
//! model generator is a graph of counts for each rule, and its prediction maker is [`Forecaster`].

mod forecaster;
mod graph;
/// Shared with the predictor service. It changes freely and is no part of the interface.
#[doc(hidden)]
pub mod model;
mod scorecard;
mod waits;

pub use forecaster::{Forecast, Forecaster, Options, Report};
pub use graph::Edge;
pub use scorecard::Scorecard;
