//! Compiles expressions to closures. Numbers and conditions have their own closure types, so that
//! intermediate results need not be wrapped in a [`Value`](portent_event::Value).

/// Expands to a `match` on the enum value `$op` that builds a separate closure for each variant.
/// The closure sees its variant as the constant `OP`, and so need not branch on it at run time.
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
pub(crate) use self::stores::{StoreAccess, StoreAllowance, StoreVersion, StoreView};
pub(crate) use self::text_set::TextSet;
pub(crate) use self::thresholds::HavingPrecheck;
pub(crate) use self::value::{CompiledExpr, key_of};
