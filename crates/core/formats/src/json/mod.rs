//! Validates, scans and splits JSON text, whether it is a line, a message or the content of a cell.

pub(crate) mod document;
pub(crate) mod lenient;
pub(crate) mod scalar;
pub(crate) mod skeleton;
pub(crate) mod word;
