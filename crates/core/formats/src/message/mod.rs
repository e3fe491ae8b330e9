//! Decodes devices' messages into readings.
//!
//! A message is split into pieces: lines, array elements or rows. Each piece gives readings or is
//! rejected. Nothing learned from one piece is applied to another, except that their order resolves
//! local times in the hour that repeats when clocks go back.

pub(crate) mod body;
pub(crate) mod cloud_event;
pub(crate) mod collector;
pub(crate) mod decoder;
pub(crate) mod envelope;
pub(crate) mod flat_json;
pub(crate) mod mapped_file;
pub(crate) mod mapper;
pub(crate) mod parser;
pub(crate) mod payload;
pub(crate) mod reading_plan;
pub(crate) mod senml;
pub(crate) mod tabular;
