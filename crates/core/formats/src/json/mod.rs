//! JSON's grammar: validating, scanning and splitting JSON text, wherever it occurs.

pub(crate) mod document;
pub(crate) mod lenient;
pub(crate) mod scalar;
pub(crate) mod skeleton;
pub(crate) mod word;
