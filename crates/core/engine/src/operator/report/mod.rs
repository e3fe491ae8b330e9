//! What a rule reports besides its results: evidence, verdicts on alarm conditions, lost state and
//! margins for the forecaster. None of it changes a result.

pub(crate) mod criterion;
pub(crate) mod evidence;
pub(crate) mod lineage;
pub(crate) mod loss;
pub(crate) mod margins;
