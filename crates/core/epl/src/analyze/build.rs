//! Shorthands for building common parts of a plan.

use portent_event::{Field, Type, Value};
use portent_plan::{Arithmetic, Expr, Op};

pub(crate) fn null(ty: &Type) -> Expr {
    Expr::constant(Value::Null, ty.clone())
}

/// The constant `true` or `false`.
pub(crate) fn truth(value: bool) -> Expr {
    Expr::constant(value, Type::Bool)
}

pub(crate) fn field_value(slot: usize, field: &Field) -> Expr {
    Expr::leaf(Op::Field(slot), field.ty.clone())
}

/// Applies an arithmetic operator to two operands of one type.
pub(crate) fn arithmetic(op: Arithmetic, left: Expr, right: Expr) -> Expr {
    let ty = left.ty.clone();
    Expr::new(Op::Arithmetic(op), vec![left, right], ty)
}

/// Equality in which null equals null.
pub(crate) fn is(left: Expr, right: Expr) -> Expr {
    Expr::new(Op::Is, vec![left, right], Type::Bool)
}

/// Whether a condition is true, taking null as false.
pub(crate) fn is_true(condition: Expr) -> Expr {
    is(condition, truth(true))
}

pub(crate) fn is_null(value: &Expr) -> Expr {
    is(value.clone(), null(&value.ty))
}
