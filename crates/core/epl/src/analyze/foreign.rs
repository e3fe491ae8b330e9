//! Error advice for names that Portent lacks, but that users may know from Java, SQL or Esper.

use portent_event::Type;

use crate::diagnostic::{Diagnostic, Span};

/// Function names from other languages, each list with Portent's equivalent.
const FUNCTIONS: [(&[&str], &str); 11] = [
    (&["average", "mean"], "avg"),
    (&["std", "stdev"], "stddev"),
    (&["lag"], "prior"),
    (&["ifnull", "nvl"], "coalesce"),
    (&["now"], "current_timestamp"),
    (&["power"], "Math.pow"),
    (&["upper"], "text.toUpperCase()"),
    (&["lower"], "text.toLowerCase()"),
    (&["len", "length"], "text.length()"),
    (&["substr", "substring"], "text.substring(from, to)"),
    (&["concat"], "a || b"),
];

/// The names of types in SQL and Java, with what to write instead.
const TYPES: [(&[&str], &str); 4] = [
    (&["text", "varchar", "str", "char", "character"], "write `string`"),
    (&["number", "numeric", "real", "decimal", "bigdecimal"], "write `double`"),
    (&["bigint", "biginteger"], "write `long`"),
    (
        &["date", "datetime", "timestamp", "calendar", "localdatetime", "zoneddatetime"],
        "a time is a `long` of epoch milliseconds, or a `string`",
    ),
];

/// The Java classes that Esper rules commonly call, and `java`, which begins a qualified name.
const CLASSES: [&str; 10] = [
    "Boolean",
    "Character",
    "Double",
    "Float",
    "Integer",
    "Long",
    "Objects",
    "String",
    "System",
    "java",
];

fn look_up(table: &[(&[&str], &'static str)], name: &str) -> Option<&'static str> {
    let is_listed = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    table.iter().find(|(names, _)| is_listed(names)).map(|(_, ours)| *ours)
}

/// Portent's equivalent of a function name from another language.
pub(crate) fn function_advice(name: &str) -> Option<&'static str> {
    look_up(&FUNCTIONS, name)
}

/// Advice on what to write instead of a type name from SQL or Java.
pub(crate) fn type_advice(name: &str) -> Option<&'static str> {
    look_up(&TYPES, name)
}

/// The error for an unknown name, if it is that of a Java class.
pub(crate) fn java_class_error(name: &str, span: Span) -> Option<Diagnostic> {
    CLASSES.contains(&name).then(|| {
        Diagnostic::unsupported(span, "Java classes other than `Math`")
            .help("write `Math.abs(x)` with no package, and convert with `cast(x, type)`")
    })
}

/// The error for an unknown method. Esper can call any Java method, so the error says "unsupported"
/// rather than "unknown".
pub(crate) fn unknown_method_error(name: &str, receiver: &Type, span: Span) -> Diagnostic {
    let help = match receiver {
        Type::Text => "compare with `like` or `regexp`, and convert with `cast(x, type)`",
        Type::List(_) => {
            "a list has `countOf()`, `firstOf()` and `lastOf()`; for the rest, use an aggregate"
        }
        Type::Long => {
            "times have no methods; `Math.floor(ms / 3600000) % 24` is the hour in UTC, \
             and `cast(x, type)` converts"
        }
        _ => "use a `Math` function, or convert with `cast(x, type)`",
    };
    Diagnostic::unsupported(span, &format!("the method `{name}`")).help(help)
}
