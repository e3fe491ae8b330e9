//! The declarations that a statement can see, and the reporting of diagnostics.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use portent_event::{EventType, Schemas};

use crate::analyze::store::registry::StoreRegistry;
use crate::analyze::symbols::{Context, DeclaredVariable, NamedStore};
use crate::analyze::{Check, Reported, try_all};
use crate::diagnostic::{Diagnostic, MAX_ERRORS, Severity, Span, nearest};
use crate::options::Options;
use crate::syntax::ast::{ExprDeclaration, Filter, Name};

/// What the statements so far have declared, and the diagnostics so far.
///
/// Only the `Analyzer` adds declarations. Planning a statement borrows the environment, and so the
/// parts that planning changes are in cells.
#[derive(Default)]
pub(crate) struct Environment<'a> {
    pub(crate) source: &'a str,
    pub(crate) options: Options,
    pub(crate) schemas: Schemas,
    pub(crate) variables: Vec<DeclaredVariable<'a>>,
    /// The expressions that `create expression` has declared.
    pub(crate) declarations: Vec<&'a ExprDeclaration>,
    pub(crate) contexts: Vec<Context<'a>>,
    pub(crate) named_stores: Vec<NamedStore<'a>>,
    pub(crate) stores: RefCell<StoreRegistry>,
    /// Names whose declaration had an error. Uses of these names report no further error.
    pub(crate) broken_names: HashSet<&'a str>,
    pub(crate) diagnostics: RefCell<Vec<Diagnostic>>,
    pub(crate) error_count: Cell<usize>,
    /// The compiler's work on this file so far, counted in expression nodes. See `limits.rs`.
    pub(crate) nodes_spent: Cell<usize>,
    /// The source span whose work was last added to `nodes_spent`, for the limit's error.
    pub(crate) last_spent_on: Cell<Span>,
}

impl<'a> Environment<'a> {
    pub(crate) fn report(&self, diagnostic: Diagnostic) -> Reported {
        if self.error_count.get() < MAX_ERRORS {
            self.error_count
                .update(|errors| errors + usize::from(diagnostic.severity() == Severity::Error));
            self.diagnostics.borrow_mut().push(diagnostic);
        }
        Reported
    }

    /// Reports an error with a suggested fix, and returns `Err`.
    pub(crate) fn fail<T>(
        &self,
        code: &'static str,
        span: Span,
        message: impl Into<String>,
        help: &str,
    ) -> Check<T> {
        Err(self.report(Diagnostic::error(code, span, message).help(help)))
    }

    /// Reports an unknown name, unless its declaration already has an error.
    pub(crate) fn report_unknown(&self, name: &str, diagnostic: Diagnostic) -> Reported {
        if self.broken_names.contains(name) { Reported } else { self.report(diagnostic) }
    }

    pub(crate) fn report_duplicate(&self, kind: &str, Name { text, span }: &Name) -> Reported {
        let message = format!("there is already {kind} named `{text}`");
        self.report(Diagnostic::error("duplicate-name", *span, message).help("rename one of them"))
    }

    pub(crate) fn refuse_duplicates<'n>(
        &self,
        kind: &str,
        names: impl IntoIterator<Item = &'n Name>,
    ) -> Check<()> {
        let mut seen = HashSet::new();
        let repeated = names.into_iter().filter(|name| !seen.insert(&name.text));
        try_all(repeated.map(|name| Err::<(), _>(self.report_duplicate(kind, name)))).map(drop)
    }

    pub(crate) fn event_type(&self, Name { text, span }: &Name) -> Check<EventType> {
        self.spend(1, *span)?;
        self.schemas.find(text).ok_or_else(|| {
            let declare = format!("declare it before this rule: `create schema {text}(…);`");
            let message = format!("there is no event type `{text}`");
            let error = Diagnostic::error("unknown-type", *span, message);
            let known: Vec<&str> = self.schemas.iter().map(|(_, s)| s.name.as_str()).collect();
            let misspelt = nearest(text, &known).is_some();
            let error = if misspelt { error.suggest(text, known) } else { error.help(declare) };
            self.report_unknown(text, error)
        })
    }

    pub(crate) fn find_context(&self, Name { text, span }: &Name) -> Check<&Context<'a>> {
        self.contexts.iter().find(|context| context.name == text).ok_or_else(|| {
            let message = format!("there is no context `{text}`");
            let help = format!("declare it first: `create context {text} partition by … from …;`");
            let error = Diagnostic::error("unknown-context", *span, message).help(help);
            self.report_unknown(text, error.suggest(text, self.contexts.iter().map(|it| it.name)))
        })
    }

    pub(crate) fn field_slot(&self, ty: EventType, name: &str, span: Span) -> Check<usize> {
        self.spend(1, span)?;
        let schema = &self.schemas[ty];
        schema.slot(name).ok_or_else(|| {
            let message = format!("`{}` has no field `{name}`", schema.name);
            let known = schema.fields.iter().map(|field| field.name.as_str());
            self.report(Diagnostic::error("unknown-field", span, message).suggest(name, known))
        })
    }

    pub(crate) fn named_store(&self, ty: EventType) -> Option<&NamedStore<'a>> {
        self.named_stores.iter().find(|named| named.ty == ty)
    }

    /// The named window or table that a stream reads. `None` for a stream of events.
    pub(crate) fn store_read_by(&self, filter: &Filter) -> Option<&NamedStore<'a>> {
        self.named_store(self.schemas.find(&filter.ty.text)?)
    }

    pub(crate) fn find_store(&self, name: &Name) -> Check<&NamedStore<'a>> {
        self.named_store(self.event_type(name)?).ok_or_else(|| {
            let message = format!("`{}` is neither a named window nor a table", name.text);
            let help =
                format!("keep its events in one: `create window W#keepall as {};`", name.text);
            self.report(Diagnostic::error("type-mismatch", name.span, message).help(help))
        })
    }
}
