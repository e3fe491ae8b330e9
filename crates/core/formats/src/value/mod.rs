//! Cells to values: converted to a field's type, or inferred without one.

pub(crate) mod convert;
pub(crate) mod decimal_marks;
pub(crate) mod infer;
pub(crate) mod number;
pub(crate) mod units;
