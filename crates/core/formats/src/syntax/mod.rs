//! The input formats. Each is parsed into rows of cells, with a layout that names the columns and
//! says which hold the time and the event type.

pub(crate) mod csv;
pub(crate) mod detect;
pub(crate) mod format;
pub(crate) mod json_lines;
pub(crate) mod line_protocol;
pub(crate) mod parquet;
pub(crate) mod parser;
pub(crate) mod row;
pub(crate) mod templates;
