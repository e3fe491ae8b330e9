//! The inputs of an expression.

use portent_event::{Timestamp, Value};

use super::history::WindowHistory;
use super::stores::StoreView;
use crate::aggregate::Accumulators;

/// Everything that an expression can read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Env<'a> {
    pub(crate) now: Timestamp,
    pub(crate) row: &'a [Value],
    pub(crate) bound: &'a [Value],
    pub(crate) key: &'a [Value],
    pub(crate) group_key: &'a [Value],
    pub(crate) accumulators: Accumulators<'a>,
    /// The window, for `prev`. `None` for rows that are leaving, whose `prev` is null.
    pub(crate) history: Option<&'a WindowHistory<'a>>,
    /// `None` in a program without stores.
    pub(crate) stores: Option<&'a StoreView<'a>>,
}

/// A compiled expression with a result of type `T`.
pub(super) type Closure<T> = Box<dyn Fn(&Env) -> T + Send + Sync>;
