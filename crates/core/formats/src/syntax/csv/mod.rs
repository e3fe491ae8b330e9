//! CSV, as spreadsheets, databases and data loggers write it.

pub(crate) mod header;
pub(crate) mod other_rows;
pub(crate) mod split;
pub(crate) mod table;
