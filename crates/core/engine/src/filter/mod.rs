//! Finds the rule inputs that an event satisfies, without trying each of them.
//!
//! Filters are hashed on their equalities with constants. Those that then share a bucket are
//! sorted by a numeric bound. Only the conditions that remain are evaluated.

mod bucket;
mod hit;
mod index;

pub(crate) use self::hit::{Hit, NO_HINT, sort_hits};
pub(crate) use self::index::FilterIndex;
