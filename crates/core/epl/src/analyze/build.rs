//! Shorthands for building common parts of a plan.

use portent_event::{Field, Type, Value};
use portent_plan::{
    Arithmetic, DataWindows, ExpiryPolicy, Expr, Lookup, LookupForm, Op, StepSet, StoreRef,
    WindowBuffer,
};

pub(crate) fn null(ty: &Type) -> Expr {
    Expr::constant(Value::Null, ty.clone())
}

pub(crate) fn bool_constant(value: bool) -> Expr {
    Expr::constant(value, Type::Bool)
}

/// An expression that reads `field`, which is in `slot` of the row.
pub(crate) fn field_value(slot: usize, field: &Field) -> Expr {
    Expr::leaf(Op::Field(slot), field.ty.clone())
}

/// Applies an arithmetic operator to two operands of one type.
pub(crate) fn arithmetic(op: Arithmetic, left: Expr, right: Expr) -> Expr {
    let ty = left.ty.clone();
    Expr::new(Op::Arithmetic(op), vec![left, right], ty)
}

/// Builds `left is right`, an equality in which null equals null.
pub(crate) fn is(left: Expr, right: Expr) -> Expr {
    Expr::new(Op::Is, vec![left, right], Type::Bool)
}

/// Builds `condition is true`, which is false rather than null for a null condition.
pub(crate) fn is_true(condition: Expr) -> Expr {
    is(condition, bool_constant(true))
}

pub(crate) fn is_null(value: &Expr) -> Expr {
    is(value.clone(), null(&value.ty))
}

pub(crate) fn step_set(steps: impl IntoIterator<Item = usize>) -> StepSet {
    steps.into_iter().fold(0, |set, step| set | 1 << step)
}

/// A [`DataWindows`] that consists of one window with this expiry policy.
pub(crate) fn single_window(policy: ExpiryPolicy) -> DataWindows {
    let buffers = vec![WindowBuffer { policies: vec![policy], batch: None }];
    DataWindows { group_by: Vec::new(), buffers }
}

/// Builds an expression that looks up `key` in a store's index, and reads `slot` of the row that it
/// finds. Gives `default` if there is no such row.
pub(crate) fn row_value(
    store: StoreRef,
    index: usize,
    key: Vec<Expr>,
    slot: usize,
    default: Expr,
) -> Expr {
    let lookup =
        Lookup { store, index, keys: key.len(), finds_null: true, form: LookupForm::Scalar };
    let ty = default.ty.clone();
    let rest = [bool_constant(true), Expr::leaf(Op::LookupField(slot), ty.clone()), default];
    Expr::new(Op::Lookup(Box::new(lookup)), key.into_iter().chain(rest).collect(), ty)
}
