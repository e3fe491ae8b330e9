//! Limits on the compiler's work and memory for a whole file, which bound the cost even of
//! statements that expand one another. Work is counted in expression *nodes*.

use portent_event::Type;
use portent_plan::{Expr, Rule};

use crate::analyze::{Check, Environment, Reported};
use crate::diagnostic::{Diagnostic, MAX_ERRORS, Span};

/// The limit on the compiler's work for one file, counted in expression nodes.
const MAX_NODES: usize = 2_000_000;

/// For [`MAX_NODES`], searching this many declarations for a name counts as one node.
const NAMES_SEARCHED_PER_NODE: usize = 512;

/// The most fields in an event type or a select list.
const MAX_FIELDS: usize = 4_096;

/// How deeply events and arrays may be nested in a schema.
const MAX_NESTING: usize = 16;

/// For the limit on work, this many bytes of a string or a compiled regex count as one node.
pub(crate) const BYTES_PER_NODE: usize = 64;

impl Environment<'_> {
    /// Fails once the file has exceeded the limit on nodes or on errors.
    pub(crate) fn check_limits(&self) -> Check<()> {
        let within_limit =
            self.nodes_spent.get() <= MAX_NODES && self.error_count.get() < MAX_ERRORS;
        within_limit.then_some(()).ok_or(Reported)
    }

    /// Adds `nodes` to the count of the compiler's work, and fails if that exceeds the limit.
    pub(crate) fn spend(&self, nodes: usize, span: Span) -> Check<()> {
        self.check_limits()?;
        self.nodes_spent.update(|spent| spent + nodes);
        self.last_spent_on.set(span);
        self.check_limits()
    }

    /// Like [`Self::spend`], for nodes that may each need a search of all declarations.
    pub(crate) fn spend_on_names(&self, nodes: usize, span: Span) -> Check<()> {
        let declared = self.variables.len() + self.declarations.len();
        self.spend(nodes * (1 + declared / NAMES_SEARCHED_PER_NODE), span)
    }

    /// Reports an error if the limit on nodes was exceeded. This is left to the end of analysis,
    /// since `without_diagnostics` might discard an error that was reported earlier.
    pub(crate) fn report_node_limit(&self) {
        if self.nodes_spent.get() > MAX_NODES {
            let message = format!("by here, the rules have more than {MAX_NODES} nodes");
            let error = Diagnostic::error("limit", self.last_spent_on.get(), message);
            self.report(error.help("split them into sets"));
        }
    }

    /// Adds to the file's work the size of a rule's filters and columns. These may have been copied
    /// from a context or a type, and so be much larger than the rule's text.
    pub(crate) fn spend_on_copies(&self, rule: &Rule, span: Span) -> Check<()> {
        let filters = rule.inputs.iter().flat_map(|input| input.filter.iter().chain(&input.guard));
        let filters = filters.chain(&rule.windowing.filter);
        let texts = rule.text.steps.iter().flat_map(|step| &step.conditions);
        let terms =
            texts.flat_map(|part| part.terms.iter().map(|term| &term.1).chain([&part.test]));
        let columns =
            rule.output.columns.iter().map(|column| 1 + column.name.len() / BYTES_PER_NODE);
        self.spend(filters.chain(terms).flat_map(Expr::walk).count() + columns.sum::<usize>(), span)
    }

    /// Fails if a flattened field is nested more than [`MAX_NESTING`] deep.
    pub(crate) fn refuse_deep_field(&self, name: &str, ty: &Type, span: Span) -> Check<()> {
        self.spend(1 + name.len() / BYTES_PER_NODE, span)?;
        let lists = std::iter::successors(Some(ty), |ty| {
            if let Type::List(item) = ty { Some(&**item) } else { None }
        });
        if name.matches('.').count() + lists.count() <= MAX_NESTING {
            return Ok(());
        }
        let message = format!("events and arrays may be nested {MAX_NESTING} deep at most");
        self.fail("limit", span, message, "flatten the schema")
    }

    /// Fails if `count` exceeds [`MAX_FIELDS`].
    pub(crate) fn refuse_extra_fields(&self, count: usize, span: Span) -> Check<()> {
        if count <= MAX_FIELDS {
            return Ok(());
        }
        let message = format!("a type or a select list may have {MAX_FIELDS} fields at most");
        self.fail("limit", span, message, "keep those that rules read")
    }
}
