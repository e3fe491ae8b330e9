//! Connects an engine's matches and verdicts to the alarms' life cycle in `portent-alarm`.

pub(crate) mod rules;
pub(crate) mod run;
