//! Turns a row's cells into an instant: finds the columns that hold the time, and parses them.

pub(crate) mod arrival;
pub(crate) mod columns;
pub(crate) mod date;
pub(crate) mod date_order;
pub(crate) mod epoch;
pub(crate) mod notation;
pub(crate) mod parser;
pub(crate) mod parts;
pub(crate) mod repeated_hour;
pub(crate) mod unused_column;
pub(crate) mod zone;
