//! Whole files and streams, in which one row may help to read another.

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
