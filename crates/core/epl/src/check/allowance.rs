//! What a whole file may ask of the compiler, however its statements multiply one another.

use portent_event::Type;
use portent_plan::{Expr, Rule};

use super::{Check, Checker, Reported};
use crate::diagnostic::{Diagnostic, MAX_ERRORS, Span};

const MAX_NODES: usize = 2_000_000;
const NAMES_SEARCHED_A_NODE: usize = 512;
const MAX_FIELDS: usize = 4_096;
const MAX_NESTING: usize = 16;

/// Text and compiled regular expressions count as the nodes that would take as much memory.
pub(super) const BYTES_A_NODE: usize = 64;

impl Checker<'_> {
    /// Fails once the rest of the file is not worth checking.
    pub(super) fn goes_on(&self) -> Check<()> {
        let has_room = self.nodes.get() <= MAX_NODES && self.errors.get() < MAX_ERRORS;
        has_room.then_some(()).ok_or(Reported)
    }

    pub(super) fn spend(&self, nodes: usize, span: Span) -> Check<()> {
        self.goes_on()?;
        self.nodes.update(|spent| spent + nodes);
        self.last_spent_on.set(span);
        self.goes_on()
    }

    /// As [`Self::spend`], for nodes that may each be looked for among all that is declared.
    pub(super) fn spend_on_names(&self, nodes: usize, span: Span) -> Check<()> {
        let declared = self.variables.len() + self.declarations.len();
        self.spend(nodes * (1 + declared / NAMES_SEARCHED_A_NODE), span)
    }

    /// At the end, as the last nodes may have been spent where errors are not kept.
    pub(super) fn report_excess(&self) {
        if self.nodes.get() > MAX_NODES {
            let message = format!("by here, the rules have more than {MAX_NODES} nodes");
            let error = Diagnostic::error("limit", self.last_spent_on.get(), message);
            self.report(error.help("split them into sets"));
        }
    }

    /// Counts what a rule copies from elsewhere: a context's filter, or a type's fields.
    pub(super) fn spend_on_copies(&self, rule: &Rule, span: Span) -> Check<()> {
        let filters = rule
            .inputs
            .iter()
            .flat_map(|input| input.filter.iter().chain(&input.guard))
            .chain(&rule.windowing.filter);
        let worded = rule.text.steps.iter().flat_map(|step| &step.conditions);
        let terms =
            worded.flat_map(|part| part.terms.iter().map(|term| &term.1).chain([&part.test]));
        let columns = rule.output.columns.iter().map(|column| 1 + column.name.len() / BYTES_A_NODE);
        self.spend(filters.chain(terms).flat_map(Expr::walk).count() + columns.sum::<usize>(), span)
    }

    pub(super) fn refuse_deep_field(&self, name: &str, ty: &Type, span: Span) -> Check<()> {
        self.spend(1 + name.len() / BYTES_A_NODE, span)?;
        let lists = std::iter::successors(Some(ty), |ty| {
            if let Type::List(item) = ty { Some(&**item) } else { None }
        });
        if name.matches('.').count() + lists.count() <= MAX_NESTING {
            return Ok(());
        }
        let message = format!("events and arrays may be nested {MAX_NESTING} deep at most");
        Err(self.report(Diagnostic::error("limit", span, message).help("flatten the schema")))
    }

    pub(super) fn refuse_extra_fields(&self, count: usize, span: Span) -> Check<()> {
        if count <= MAX_FIELDS {
            return Ok(());
        }
        let message = format!("a type or a select list may have {MAX_FIELDS} fields at most");
        Err(self
            .report(Diagnostic::error("limit", span, message).help("keep those that rules read")))
    }
}
