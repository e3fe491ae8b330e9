//! The fast path from a JSON line that fits a [template](crate::syntax::templates) to an event.

use portent_event::{Batch, EventType, Field, Timestamp, Type, Value};

use crate::json::scalar::{Content, Scalar};
use crate::schema::layout::{FieldColumns, Layout};
use crate::value::convert;

/// How to build an event from JSON lines that have the same keys and type name.
pub(crate) struct EventPlan {
    ty: EventType,
    pub(crate) time_column: usize,
    /// For each field, the index of its column (`None` if the lines lack it) and its type.
    fields: Box<[(Option<usize>, Type)]>,
}

impl EventPlan {
    /// Creates the plan, or returns `None` if any field needs more than a copy of a column's value.
    pub(crate) fn new(
        ty: EventType,
        fields: &[Field],
        FieldColumns { columns, nested, .. }: &FieldColumns,
        layout: &Layout,
    ) -> Option<Self> {
        let fields: Box<_> =
            columns.iter().zip(fields).map(|(&column, field)| (column, field.ty.clone())).collect();
        let time_column = layout.time.main;
        let is_copy = |(column, ty): &(Option<usize>, Type)| match *column {
            Some(column) if column == time_column => matches!(ty, Type::Long | Type::Double),
            Some(column) => Some(column) != layout.ty,
            None => true,
        };
        let needs_more =
            !layout.time.is_simple() || !nested.is_empty() || layout.ty == Some(time_column);
        (!needs_more && fields.iter().all(is_copy)).then_some(Self { ty, time_column, fields })
    }

    /// Appends the line's event. Returns `None`, appending nothing, if a value needs conversion.
    #[inline(always)]
    pub(crate) fn apply(
        &self,
        time: Timestamp,
        line: &str,
        scalars: &[Scalar],
        batch: &mut Batch,
    ) -> Option<()> {
        let fields = self.fields.iter();
        if !fields.clone().all(|(column, ty)| column.is_none_or(|at| fits(&scalars[at], ty))) {
            return None;
        }
        let values = fields
            .map(|(column, ty)| column.map_or(Value::Null, |at| value(&scalars[at], ty, line)));
        batch.push_event(time, self.ty, values);
        Some(())
    }
}

/// Whether a field of type `ty` can take the scalar without parsing its text. The common pairs are
/// tested first, which is faster than a jump table.
#[inline(always)]
fn fits(scalar: &Scalar, ty: &Type) -> bool {
    match scalar.content {
        Content::String if matches!(ty, Type::Text) => true,
        Content::Integer(_) if matches!(ty, Type::Long) => true,
        Content::Double(_) if matches!(ty, Type::Double) => true,
        _ => fits_otherwise(scalar, ty),
    }
}

/// The less common cases of [`fits`].
#[inline(never)]
fn fits_otherwise(scalar: &Scalar, ty: &Type) -> bool {
    match (scalar.content, ty) {
        (Content::Integer(number), Type::Int) => convert::fits_int(number),
        (Content::Null, _)
        | (Content::False | Content::True, Type::Bool)
        | (Content::Integer(_), Type::Double) => true,
        _ => false,
    }
}

/// Converts a scalar in `line` to a value of type `ty`. [`fits`] must be true for the pair.
#[inline(always)]
fn value(scalar: &Scalar, ty: &Type, line: &str) -> Value {
    match scalar.content {
        Content::String => scalar.text(line).into(),
        Content::Integer(number) if matches!(ty, Type::Double) => (number as f64).into(),
        Content::Integer(number) => number.into(),
        Content::Double(number) => number.into(),
        Content::False => false.into(),
        Content::True => true.into(),
        Content::Null | Content::OtherNumber => Value::Null,
    }
}
