//! Checks the functions that read earlier rows: `prior`, and the `prev` family.

use portent_event::Type;
use portent_plan::{ExpiryPolicy, Expr, Op, Previous, Prior, WindowBuffer};

use crate::analyze::scope::ClauseKind;
use crate::analyze::{Check, ExprChecker};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, ExprKind};

impl ExprChecker<'_, '_> {
    /// Reports an error if `prev` or `prior` is used where there are no earlier rows to read.
    fn require_earlier_rows(&self, name: &str, span: Span) -> Check<()> {
        let clause = match self.scope.clause {
            _ if self.is_composed || self.scope.subquery_row.is_some() => {
                let feature = format!("`{name}` in a join, a subquery or on a named window");
                return self.cx.unsupported(span, &feature);
            }
            ClauseKind::Filter => "a filter",
            ClauseKind::Row(clause) => clause,
            ClauseKind::Where | ClauseKind::Select | ClauseKind::AggregateArgument => return Ok(()),
        };
        let message = format!("`{name}` cannot be used in {clause}");
        self.cx.fail("misplaced", span, message, "move it to `where` or `select`")
    }

    /// Checks a call of `prev`, `prevtail`, `prevcount` or `prevwindow`, which read window rows.
    pub(crate) fn previous(
        &mut self,
        kind: Previous,
        name: &str,
        args: &[ast::Expr],
        span: Span,
    ) -> Check<Expr> {
        self.require_earlier_rows(name, span)?;

        let parts = |it: &WindowBuffer| it.policies.len() + usize::from(it.batch.is_some());
        if !matches!(&self.windows.buffers[..], [buffer] if parts(buffer) <= 1)
            || !self.windows.policies().all(ExpiryPolicy::supports_prev)
        {
            let message = format!("`{name}` needs one window that holds rows in order");
            let help = "add one such as `#length(2)`, or use `prior(1, …)`, which needs none";
            return self.cx.fail("window-required", span, message, help);
        }
        let indexed = matches!(kind, Previous::FromNewest | Previous::FromOldest);
        let (index, value) = match args {
            [value] => (None, value),
            // Like Esper, accept `prev(value, index)` too, if the index is a literal.
            [value, index @ ast::Expr { kind: ExprKind::Literal(..), .. }] | [index, value]
                if indexed =>
            {
                (Some(index), value)
            }
            _ => return Err(self.cx.wrong_arguments(span, &format!("{name}(value)"))),
        };
        let value =
            self.in_clause(ClauseKind::Row("`prev`"), |this| match this.event_ref(value)? {
                Some(event) if kind == Previous::Count => Ok(this.scope.read(event, None)),
                _ => this.expr(value),
            })?;
        let default = Expr::constant(i64::from(kind == Previous::FromNewest), Type::Long);
        let index = index.map_or(Ok(default), |index| self.typed(index, &Type::Long))?;
        let ty = match kind {
            Previous::Count => Type::Long,
            Previous::All => Type::List(Box::new(value.ty.clone())),
            _ => value.ty.clone(),
        };
        Ok(Expr::new(Op::Previous(kind), vec![value, index], ty))
    }

    /// Checks a call of `prior`, and reserves an extra slot in each row for its value.
    pub(crate) fn prior(&mut self, back: &ast::Expr, value: &ast::Expr, span: Span) -> Check<Expr> {
        self.require_earlier_rows("prior", span)?;
        if self.windows.batch().is_some() && !self.windows.group_by.is_empty() {
            return self.cx.unsupported(span, "`prior` on grouped batches");
        }
        let back = self.constant_count(back, 0, "the distance of `prior`");
        let value = self.in_clause(ClauseKind::Row("`prior`"), |this| this.expr(value))?;
        let back = back?;
        if back == 0 {
            return Ok(value);
        }
        let ty = value.ty.clone();
        let known = self.priors.iter().find(|prior| prior.back == back && prior.value == value);
        let slot = known.map(|prior| prior.slot).unwrap_or_else(|| {
            let slot = self.scope.row.claim_slot();
            self.priors.push(Prior { back, value, slot });
            slot
        });
        Ok(Expr::leaf(Op::Field(slot), ty))
    }

    /// Checks `prev` in a `define` of `match_recognize`, where it reads the earlier rows of the
    /// `partition by` group whether they matched or not.
    pub(crate) fn prev_in_definition(&mut self, args: &[ast::Expr], span: Span) -> Check<Expr> {
        let (value, back) = match args {
            [value] => (value, 1),
            [value, back @ ast::Expr { kind: ExprKind::Literal(..), .. }] | [back, value] => {
                (value, self.constant_count(back, 0, "the distance of `prev`")?)
            }
            _ => return Err(self.cx.wrong_arguments(span, "prev(value, 2)")),
        };
        let value = self.in_clause(ClauseKind::Row("`prev`"), |this| {
            let tags = std::mem::take(&mut this.scope.row.tags);
            let value = this.expr(value);
            this.scope.row.tags = tags;
            value
        })?;
        if back == 0 {
            return Ok(value);
        }
        let width = self.scope.event.map_or(0, |(ty, _)| self.cx.fields(ty).len());
        let (slot, ty) = (width + self.priors.len(), value.ty.clone());
        self.priors.push(Prior { back, value, slot });
        Ok(Expr::leaf(Op::Field(slot), ty))
    }
}
