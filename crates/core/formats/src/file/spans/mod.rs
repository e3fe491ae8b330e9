//! Tables of time intervals, such as the labels of known incidents.

pub(crate) mod header;
pub(crate) mod table;
