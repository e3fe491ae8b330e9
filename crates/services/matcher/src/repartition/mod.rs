//! Redistributes the stages' saved states among a new number of partitions.

pub(crate) mod local;
mod rules;
pub(crate) mod shared;
