//! The type that builds one rule's plan. Its methods are in `statement`, `source` and `clause`.

use portent_plan::{Input, MatchSpec, OutputSpec, Rule, SourceText, StoreDeps, WindowSpec};

use crate::analyze::scope::{ClauseKind, RowLayout};
use crate::analyze::symbols::Context;
use crate::analyze::{Environment, ExprChecker, StatementContext};
use crate::syntax::ast::Statement;

/// Builds the plan of one rule, from its source and its clauses.
pub(crate) struct RulePlanner<'c, 'a> {
    pub(crate) cx: StatementContext<'c, 'a>,
    pub(crate) exprs: ExprChecker<'c, 'a>,
    /// The source text of the rule's parts, for evidence and why queries.
    pub(crate) text: SourceText,
}

impl<'c, 'a> RulePlanner<'c, 'a> {
    /// A planner for a rule in an EPL context. Records a dynamic context's store as being read.
    pub(crate) fn within(
        env: &'c Environment<'a>,
        statement: &'a Statement,
        context: Option<&'c Context<'a>>,
    ) -> Self {
        let cx = StatementContext { env, statement, context };
        let dynamic = context.and_then(|context| context.dynamic.as_ref());
        env.stores.borrow_mut().statement.reads.extend(dynamic.map(|it| it.store.id));
        Self { cx, exprs: ExprChecker::new(cx), text: SourceText::default() }
    }

    /// A planner for another rule of the same statement, such as one that holds a subquery's store.
    /// It continues from the expression depth of `outer`, so that the depth limit covers both.
    pub(crate) fn nested_in(outer: &ExprChecker<'c, 'a>) -> Self {
        let mut planner = Self::within(outer.cx.env, outer.cx.statement, outer.cx.context);
        planner.exprs.depth = outer.depth;
        planner
    }

    /// A planner for another rule of the same statement.
    pub(crate) fn sibling(&self) -> Self {
        Self::nested_in(&self.exprs)
    }

    /// Like [`ExprChecker::in_clause`], for work that needs the whole planner.
    pub(crate) fn in_clause<T>(
        &mut self,
        clause: ClauseKind,
        inside: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = std::mem::replace(&mut self.exprs.scope.clause, clause);
        let result = inside(self);
        self.exprs.scope.clause = outer;
        result
    }

    pub(crate) fn row(&self) -> &RowLayout<'a> {
        &self.exprs.scope.row
    }

    pub(crate) fn row_mut(&mut self) -> &mut RowLayout<'a> {
        &mut self.exprs.scope.row
    }

    /// Builds a *draft*: a rule that has no name or placement yet.
    pub(crate) fn draft(
        &self,
        inputs: Vec<Input>,
        matching: MatchSpec,
        windowing: WindowSpec,
        output: OutputSpec,
    ) -> Rule {
        let dynamic = self.cx.context.and_then(|context| context.dynamic.as_ref());
        let stores =
            StoreDeps { context: dynamic.map(|it| it.store.clone()), ..StoreDeps::default() };
        let text =
            SourceText { accumulators: self.exprs.accumulator_texts.clone(), ..self.text.clone() };
        Rule { matching, windowing, text, stores, ..Rule::stateless("", inputs, output) }
    }
}
