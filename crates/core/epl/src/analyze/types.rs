//! The names of the types, and which types convert implicitly.

use portent_event::Type;

use crate::analyze::{Check, Environment, foreign};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::Name;

/// Each name that EPL accepts for a type. Error messages suggest only the first five.
const NAMES: [(&str, Type); 10] = [
    ("string", Type::Text),
    ("boolean", Type::Bool),
    ("int", Type::Int),
    ("long", Type::Long),
    ("double", Type::Double),
    ("bool", Type::Bool),
    ("integer", Type::Int),
    ("short", Type::Int),
    ("byte", Type::Int),
    ("float", Type::Double),
];

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    NAMES.into_iter().map(|(name, _)| name)
}

/// A numeric type's rank in the order `int`, `long`, `double`. `None` if it is not numeric.
fn numeric_rank(ty: &Type) -> Option<u8> {
    match ty {
        Type::Int => Some(0),
        Type::Long => Some(1),
        Type::Double => Some(2),
        _ => None,
    }
}

pub(crate) fn is_number(ty: &Type) -> bool {
    numeric_rank(ty).is_some()
}

/// Whether a value of type `from` converts implicitly to type `to`.
pub(crate) fn widens(from: &Type, to: &Type) -> bool {
    from == to
        || *from == Type::Null
        || numeric_rank(from).zip(numeric_rank(to)).is_some_and(|(a, b)| a < b)
}

/// Whichever of the two types the other converts to implicitly. `None` if neither does.
pub(crate) fn common_type<'t>(a: &'t Type, b: &'t Type) -> Option<&'t Type> {
    if widens(a, b) { Some(b) } else { widens(b, a).then_some(a) }
}

pub(crate) fn is_type_name(text: &str) -> bool {
    NAMES.iter().any(|(name, _)| name.eq_ignore_ascii_case(text))
}

/// A type as error messages name it: "an int", "a string".
pub(crate) fn described(ty: &Type) -> String {
    match ty {
        Type::Null => "null".to_owned(),
        Type::Int => "an int".to_owned(),
        Type::List(_) => "a list".to_owned(),
        other => format!("a {other}"),
    }
}

impl Environment<'_> {
    /// The built-in type with this name. Reports an error if there is none.
    pub(crate) fn named_type(&self, Name { text, span }: &Name) -> Check<Type> {
        if let Some((_, ty)) = NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            return Ok(ty.clone());
        }
        let error = Diagnostic::error("unknown-type", *span, format!("there is no type `{text}`"));
        Err(self.report(match (self.schemas.find(text), foreign::type_advice(text)) {
            (Some(_), _) => Diagnostic::unsupported(*span, "an event type here"),
            (None, Some(advice)) => error.help(advice),
            (None, None) => error.suggest(text, names().take(5)),
        }))
    }
}
