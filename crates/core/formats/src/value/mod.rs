//! Turns cells into values: converts them to a field's type, or infers a type if there is no
//! schema.

pub(crate) mod convert;
pub(crate) mod decimal_marks;
pub(crate) mod infer;
pub(crate) mod number;
pub(crate) mod units;
