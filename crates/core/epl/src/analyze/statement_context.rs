//! Bundles what is needed to plan a statement: the environment, the statement and its EPL context.

use portent_event::{EventType, Field};

use crate::analyze::symbols::Context;
use crate::analyze::{Check, Environment, Reported};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Grouping, Statement, StatementKind};
use crate::syntax::quote;

#[derive(Clone, Copy)]
pub(crate) struct StatementContext<'c, 'a> {
    pub(crate) env: &'c Environment<'a>,
    pub(crate) statement: &'a Statement,
    /// The EPL context that the statement's rules run in.
    pub(crate) context: Option<&'c Context<'a>>,
}

impl<'c> StatementContext<'c, '_> {
    pub(crate) fn report(&self, diagnostic: Diagnostic) -> Reported {
        self.env.report(diagnostic)
    }

    /// Reports an error with a suggested fix, and returns `Err`.
    pub(crate) fn fail<T>(
        &self,
        code: &'static str,
        span: Span,
        message: impl Into<String>,
        help: &str,
    ) -> Check<T> {
        self.env.fail(code, span, message, help)
    }

    /// Reports that Portent does not support `feature`, a part of EPL, and returns `Err`.
    pub(crate) fn unsupported<T>(&self, span: Span, feature: &str) -> Check<T> {
        Err(self.report(Diagnostic::unsupported(span, feature)))
    }

    /// Like [`Self::unsupported`], with advice on what to write instead.
    pub(crate) fn unsupported_with<T>(&self, span: Span, feature: &str, help: &str) -> Check<T> {
        Err(self.report(Diagnostic::unsupported(span, feature).help(help)))
    }

    pub(crate) fn fields(&self, ty: EventType) -> &'c [Field] {
        &self.env.schemas[ty].fields
    }

    pub(crate) fn warn(&self, code: &'static str, span: Span, message: &str, help: &str) {
        self.report(Diagnostic::warning(code, span, message).help(help));
    }

    /// Reports a call with the wrong arguments. `usage` is an example of a correct call.
    pub(crate) fn wrong_arguments(&self, span: Span, usage: &str) -> Reported {
        let name = usage.split('(').next().unwrap_or(usage);
        let message = format!("`{name}` does not take these arguments");
        self.report(Diagnostic::error("arguments", span, message).help(format!("write `{usage}`")))
    }

    /// The source text of a span, condensed to one line.
    pub(crate) fn quote(&self, span: Span) -> String {
        quote(&self.env.source[span.start..span.end])
    }

    /// Whether the statement has a `rollup`, a `cube` or `grouping sets`.
    pub(crate) fn has_rollup(&self) -> bool {
        let StatementKind::Select(select) = &self.statement.kind else { return false };
        select.group_by.iter().any(|grouping| !matches!(grouping, Grouping::Key(_)))
    }
}
