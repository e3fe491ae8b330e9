//! Compiles expressions to closures, one kind for each type of result, so that numbers and
//! conditions are never wrapped in a [`Value`](portent_event::Value) on the way.

/// Makes one closure for each of an operator's variants, with the variant as the constant `OP`, so
/// that the closure need not branch on it.
macro_rules! specialised {
    ($op:ident: $kind:ident::{$($variant:ident),+} => $closure:expr) => {
        match $op {
            $($kind::$variant => {
                const OP: $kind = $kind::$variant;
                Box::new($closure)
            })+
        }
    };
}

mod accumulator;
mod env;
mod field;
mod lookup;
mod number;
mod predicate;
mod stores;
mod text_set;
mod thresholds;
mod value;

pub(crate) use self::accumulator::Accumulator;
pub(crate) use self::env::{Env, WindowHistory};
pub(crate) use self::field::{Accepted, FieldPredicate};
pub(crate) use self::number::NumberExpr;
pub(crate) use self::predicate::{Predicate, passes};
pub(crate) use self::stores::{StoreAllowance, StoreSource, StoreVersion, StoreView};
pub(crate) use self::text_set::TextSet;
pub(crate) use self::thresholds::HavingPrecheck;
pub(crate) use self::value::{CompiledExpr, key_of};
