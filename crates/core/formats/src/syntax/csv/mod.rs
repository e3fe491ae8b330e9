//! Parses CSV, in the dialects that spreadsheets, databases and data loggers write.

pub(crate) mod header;
pub(crate) mod other_rows;
pub(crate) mod split;
pub(crate) mod table;
