//! Handles the time order of a file's records: drops those with wrong dates, and rejects or sorts
//! unordered input.

pub(crate) mod check;
pub(crate) mod sorter;
pub(crate) mod validator;
pub(crate) mod wrong_dates;
