//! Reads whole files and streams. Unlike in a message, one row may help to interpret another, for
//! example by showing the date order.

pub(crate) mod decoder;
pub(crate) mod event_builder;
pub(crate) mod event_plan;
pub(crate) mod input;
pub(crate) mod order;
pub(crate) mod pipeline;
pub(crate) mod reading_builder;
pub(crate) mod records;
pub(crate) mod spans;
pub(crate) mod text_table;
