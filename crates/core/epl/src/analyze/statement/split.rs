//! Plans *splits*: statements of the form `on … insert into … insert into …`, which send each event
//! to one or more streams. Each `insert into` is a *branch*.

use portent_event::Type;
use portent_plan::{Clause, Expr, Op, Rule, WindowSpec};

use crate::analyze::annotation::Annotations;
use crate::analyze::build::{bool_constant, is_true};
use crate::analyze::scope::ClauseKind;
use crate::analyze::{Analyzer, Check, RulePlanner, try_all};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, Column, Split, SplitBranch, Statement};

impl<'a> Analyzer<'a> {
    /// Plans each branch as its own rule. A split with an `@name` gets one more rule, of that name,
    /// whose matches are the events that no branch accepts.
    pub(crate) fn split(
        &mut self,
        statement: &'a Statement,
        split: &'a Split,
        annotations: &Annotations,
    ) -> Check<()> {
        let Split { source, branches, output_all } = split;
        for (position, branch) in branches.iter().enumerate() {
            let excluded = if *output_all { &[] } else { &branches[..position] };
            let mut draft = self.planner(statement)?.branch(source, Some(branch), excluded)?;
            let ast::Insert { ty, streams, .. } = &branch.insert;
            self.insert_into(statement, ty, *streams, &mut draft.output)?;
            self.add_rule(statement, None, false, draft)?;
        }
        let Some(name) = &annotations.name else { return Ok(()) };
        let draft = self.planner(statement)?.branch(source, None, branches)?;
        self.add_rule(statement, Some(name), true, draft)
    }
}

impl<'a> RulePlanner<'_, 'a> {
    /// Plans the rule for one branch. It selects the rows of `source` that meet the branch's
    /// `where`, except those that meet the `where` of a branch in `excluded`. If `branch` is
    /// `None`, it selects all fields of every row that is not excluded.
    fn branch(
        mut self,
        source: &'a ast::StreamSource,
        branch: Option<&SplitBranch>,
        excluded: &[SplitBranch],
    ) -> Check<Rule> {
        let (inputs, pattern) = self.source(source)?;
        self.exprs.scope.clause = ClauseKind::Row("a split");
        let inputs = inputs?;
        let everything = [Column::Wildcard(None, Span::default())];
        let columns = self.columns(branch.map_or(&everything, |branch| &branch.columns));
        let condition = self.taken_by(branch);
        let mut columns = columns?;
        branch.iter().try_for_each(|branch| self.rename(&mut columns, &branch.insert))?;
        let output = self.output(columns, branch.map(|branch| &branch.insert.ty))?;
        let mut conditions =
            try_all(excluded.iter().map(|it| Ok(is_true(self.taken_by(Some(it))?).negated())))?;
        conditions.push(condition?);
        let written = branch.and_then(|branch| branch.filter.as_ref());
        self.text.filter = self.exprs.condition_texts(written, Clause::Where);
        let matching = self.finish_matching(pattern);
        let filter = Some(Expr::new(Op::And, conditions, Type::Bool));
        let windowing = WindowSpec { width: self.row().width, filter, ..WindowSpec::default() };
        let mut draft = self.draft(inputs, matching, windowing, output);
        self.placer().place_state(&mut draft).map(|()| draft)
    }

    /// The condition under which a branch takes a row: its `where`, or else `true`.
    fn taken_by(&mut self, branch: Option<&SplitBranch>) -> Check<Expr> {
        let written = branch.and_then(|branch| branch.filter.as_ref());
        written.map_or(Ok(bool_constant(true)), |it| self.exprs.typed(it, &Type::Bool))
    }
}
