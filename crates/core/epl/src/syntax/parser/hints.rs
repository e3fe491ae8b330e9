//! Suggested fixes for syntax errors: advice on a common mistake, or else an example of the
//! construct being parsed.
//!
//! Each constant is the example that is shown for a syntax error in the construct of that name.

use super::{Parse, Parser};
use crate::diagnostic::nearest;
use crate::syntax::lexer::TokenKind;

/// The example for `on … update` and `on … delete`.
pub(super) const MODIFY: &str = "on A as a update W as w set x = a.x where w.key = a.key";
pub(super) const ANNOTATION: &str = "@name('fuel_theft')";
pub(super) const CONDITION: &str =
    "CONDITION A(x > 1) AS a -> B AND C PARTITION BY key WITHIN 2 min ACTION new D(a.x)";
pub(super) const CONTEXT: &str = "create context PerKey partition by key from A, key from B";
pub(super) const EXPRESSION: &str = "create expression twice { x => 2 * x }";
pub(super) const INDEX: &str = "create index ByKey on W(key)";
pub(super) const MERGE: &str = "on A as a merge W as w where w.key = a.key \
    when matched then update set x = a.x when not matched then insert select key, x";
pub(super) const OUTPUT: &str = "output first every 5 min";
pub(super) const PATTERN: &str =
    "pattern [every a=A -> b=B(key = a.key) where timer:within(5 min)]";
pub(super) const RECOGNIZE: &str = "match_recognize (partition by key measures A.x as x \
    pattern (A B+) define B as B.x > A.x)";
pub(super) const SCHEMA: &str = "create schema Tank(vehicle string, `fuel level` double)";
pub(super) const SELECT: &str =
    "select key, avg(x) as y from A(x > 1)#time(5 sec) as a where … group by key having …";
pub(super) const SET: &str = "on A set total = total + x";
/// The example for `on … select`, and for an `on` statement with `insert into` branches.
pub(super) const SPLIT: &str = "on A insert into B select * where x > 1 insert into C select *";
pub(super) const TABLE: &str = "create table Totals(key string primary key, total sum(double))";
pub(super) const VARIABLE: &str = "create constant variable double threshold = 10";
pub(super) const WINDOW: &str = "create window Latest#unique(key) as A";

impl Parser<'_> {
    /// Runs the parser `inside`. If it fails with a syntax error that has no help text yet, adds
    /// the example `form` as the help.
    pub(super) fn with_example<T>(
        &mut self,
        form: &str,
        inside: impl FnOnce(&mut Self) -> Parse<T>,
    ) -> Parse<T> {
        inside(self).map_err(|error| {
            let explains_itself =
                error.code() != "syntax" || matches!(self.peek().kind, TokenKind::Invalid(_));
            if explains_itself { error } else { error.or_help(format!("the form is: {form}")) }
        })
    }

    /// Advice on what the author probably meant by the unexpected next token. `None` without a good
    /// guess.
    pub(super) fn hint(&self) -> Option<String> {
        let (found, next) = (self.peek(), self.ahead(1));
        let before = &self.tokens[self.position.saturating_sub(1)];
        let could_be = |text| self.tried.contains(&text);
        let touches = before.span.end == found.span.start && found.span.end == next.span.start;
        let hint = match found.text.to_lowercase().as_str() {
            "==" => "write `=` to compare",
            "&&" => "write `and`",
            "!" => "write `not`",
            "=>" if could_be("->") => "write `->`",
            "=>" => "write `>=`",
            "<" if before.is("=") => "write `<=`",
            "?" => "write `case when … then … else … end`",
            "-" if next.is("-") => "comments start with `//`",
            "#" if could_be("select") => "comments start with `//`",
            "," if touches && before.is_number() && next.is_number() => {
                "write a number with a decimal point, and no other separator"
            }
            "from" | ")" if before.is(",") => "remove the `,` before it",
            "not" if next.is("null") => "write `is not null`",
            "as" if could_be("->") && could_be("]") => "a step's tag comes first, as in `a=Type`",
            _ if [before, found].iter().all(|it| matches!(it.kind, TokenKind::Text(_))) => {
                r"write a quote inside a string as `\'`, and join strings with `||`"
            }
            _ => return Some(format!("did you mean `{}`?", nearest(found.text, &self.tried)?)),
        };
        Some(hint.to_owned())
    }
}
