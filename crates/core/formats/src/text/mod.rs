//! Turns a stream of bytes into lines of UTF-8 text.

pub(crate) mod decoder;
pub(crate) mod json_array;
pub(crate) mod json_output;
pub(crate) mod lines;
pub(crate) mod read_ahead;
pub(crate) mod stream;
