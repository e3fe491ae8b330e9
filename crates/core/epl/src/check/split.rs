//! `on … insert into … insert into …`

use portent_event::Type;
use portent_plan::{Clause, Expr, Op, WindowSpec};

use super::annotation::Annotations;
use super::expr::is_true;
use super::scope::{Place, Scope};
use super::{Check, Checker, Draft, all};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, Branch, Column, Split, Statement};

impl<'a> Checker<'a> {
    /// Plans each branch as a rule of its own. A named split reports the events that no branch took.
    pub(super) fn split(
        &mut self,
        statement: &'a Statement,
        split: &'a Split,
        annotations: &Annotations,
    ) -> Check<()> {
        let Split { source, branches, output_all } = split;
        for (position, branch) in branches.iter().enumerate() {
            let excluded = if *output_all { &[] } else { &branches[..position] };
            let mut draft = Scope::new(self, statement)?.branch(source, Some(branch), excluded)?;
            self.insert_into(
                statement,
                &branch.insert.ty,
                branch.insert.streams,
                &mut draft.output,
            )?;
            self.add_rule(statement, None, false, draft)?;
        }
        let Some(name) = &annotations.name else { return Ok(()) };
        let draft = Scope::new(self, statement)?.branch(source, None, branches)?;
        self.add_rule(statement, Some(name), true, draft)
    }
}

impl<'a> Scope<'_, 'a> {
    /// A rule that passes on the rows of `source` that none of `excluded` takes.
    fn branch(
        mut self,
        source: &'a ast::Source,
        branch: Option<&Branch>,
        excluded: &[Branch],
    ) -> Check<Draft> {
        let (inputs, pattern) = self.source(source)?;
        self.place = Place::Row("a split");
        let (inputs, everything) = (inputs?, [Column::Wildcard(None, Span::default())]);
        let columns = self.columns(branch.map_or(&everything, |branch| &branch.columns));
        let condition = self.taken_by(branch);
        let mut columns = columns?;
        branch.iter().try_for_each(|branch| self.rename(&mut columns, &branch.insert))?;
        let output = self.output(columns, branch.map(|branch| &branch.insert.ty))?;
        let mut conditions =
            all(excluded.iter().map(|it| Ok(is_true(self.taken_by(Some(it))?).negated())))?;
        conditions.push(condition?);
        self.wording.filter =
            self.word(branch.and_then(|branch| branch.filter.as_ref()), Clause::Where);
        let (source, filter) =
            (self.bound(pattern), Some(Expr::new(Op::And, conditions, Type::Bool)));
        let mut draft = self.draft(
            inputs,
            source,
            WindowSpec { width: self.width, filter, ..WindowSpec::default() },
            output,
        );
        self.place_state(&mut draft).map(|()| draft)
    }

    fn taken_by(&mut self, branch: Option<&Branch>) -> Check<Expr> {
        let written = branch.and_then(|branch| branch.filter.as_ref());
        written.map_or(Ok(Expr::constant(true, Type::Bool)), |it| self.typed(it, &Type::Bool))
    }
}
