//! Time order: dropping wrong dates, and rejecting or sorting unordered input.

pub(crate) mod check;
pub(crate) mod sorter;
pub(crate) mod validator;
pub(crate) mod wrong_dates;
