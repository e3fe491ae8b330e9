//! Parquet, read one batch of rows (a frame) at a time.
//!
//! A row whose values already fit their fields is copied. Any other row is converted to cells, and
//! takes the same path as a row of text.

pub(crate) mod dictionary;
pub(crate) mod durations;
pub(crate) mod error;
pub(crate) mod file;
pub(crate) mod frames;
pub(crate) mod leaf;
pub(crate) mod rows;
pub(crate) mod scalar;
pub(crate) mod schema;
