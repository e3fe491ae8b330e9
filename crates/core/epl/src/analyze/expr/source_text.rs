//! Records the source text of a rule's conditions, so that evidence can quote them. Each text comes
//! with expressions for the condition and its operands (*terms*), so that evidence can show their
//! values too.

use portent_plan::{Clause, ConditionText, Expr, OutputSpec, SourceText, StepText};

use crate::analyze::scope::{ClauseKind, Tag};
use crate::analyze::{ExprChecker, RulePlanner};
use crate::syntax::ast::{self, ExprKind, Filter, InfixOp};
use crate::syntax::shortened;

/// The most conditions of one clause whose text is kept.
const MAX_CONDITIONS: usize = 32;

/// The most operands of one condition whose values evidence shows.
const MAX_TERMS: usize = 8;

/// No condition texts are recorded for a statement with more expression nodes than this, since
/// recording them means checking each operand again.
const MAX_QUOTED_SIZE: usize = 10_000;

impl ExprChecker<'_, '_> {
    /// Splits conditions at each `and`, and returns each part's text and operands. The conditions
    /// must have been checked already.
    pub(crate) fn condition_texts<'e>(
        &mut self,
        written: impl IntoIterator<Item = &'e ast::Expr>,
        clause: Clause,
    ) -> Vec<ConditionText> {
        let kind = match clause {
            Clause::Filter | Clause::Pattern => ClauseKind::Filter,
            Clause::Where => ClauseKind::Where,
            Clause::Having => ClauseKind::Select,
        };
        let mut parts = Vec::new();
        if self.size <= MAX_QUOTED_SIZE {
            written.into_iter().for_each(|condition| find_conjuncts(condition, &mut parts));
        }
        let with_text = |part: &ast::Expr| {
            let (text, test) = self.recheck(part, kind)?;
            let (mut operands, mut terms) = (Vec::new(), Vec::new());
            find_terms(part, &mut operands);
            for term in operands.into_iter().filter_map(|term| self.recheck(term, kind)) {
                if !terms.contains(&term) {
                    terms.push(term);
                }
            }
            terms.truncate(MAX_TERMS);
            Some(ConditionText { clause, text, test, terms })
        };
        parts.into_iter().take(MAX_CONDITIONS).filter_map(with_text).collect()
    }

    /// Checks an expression a second time, without diagnostics, and returns it with its source
    /// text. `None` if it is not a value, such as a tag.
    fn recheck(&mut self, written: &ast::Expr, kind: ClauseKind) -> Option<(String, Expr)> {
        let value = self.without_diagnostics(|it| it.in_clause(kind, |it| it.expr(written)));
        Some((self.cx.quote(written.span), value.ok()?))
    }
}

impl RulePlanner<'_, '_> {
    /// Records the text of the step whose event is in scope.
    pub(crate) fn record_step_text(&mut self, written: &Filter) {
        let Filter { ty, conditions, alias } = written;
        let label = alias.iter().map(|tag| format!("{}=", tag.text)).collect::<String>() + &ty.text;
        let filter = conditions.first().zip(conditions.last());
        let filter =
            filter.map(|(first, last)| format!("({})", self.cx.quote(first.span.to(last.span))));
        let mut conditions = self.exprs.condition_texts(conditions, Clause::Filter);
        let member = self.exprs.scope.context_member();
        conditions.extend(member.iter().flat_map(|member| &member.conditions).cloned());
        let text = shortened(label.clone() + &filter.unwrap_or_default());
        self.text.steps.push(StepText { name: shortened(label), text, conditions });
    }

    /// Records, for evidence, which slots of a join's row hold which fields of each stream.
    pub(crate) fn record_part_names(&mut self) {
        let part = |(number, tag): (usize, &Tag)| {
            let own = self.row().slots.iter().filter(|(tagged, _)| tagged.tag == number);
            let named = own.filter_map(|(tagged, slot)| {
                Some((self.cx.fields(tag.ty)[tagged.field?].name.clone(), *slot))
            });
            (shortened(tag.name.to_owned()), named.collect())
        };
        self.text.parts = self.row().tags.iter().enumerate().map(part).collect();
    }
}

/// Every expression that is evaluated for a result: the select list, `having`, `order by`, and the
/// copies of `having` that are kept for evidence.
pub(crate) fn results_mut<'r>(
    output: &'r mut OutputSpec,
    text: &'r mut SourceText,
) -> impl Iterator<Item = &'r mut Expr> {
    let texts = text.having.iter_mut().flat_map(ConditionText::exprs_mut);
    let order = output.clause.iter_mut().flat_map(|it| &mut it.order).map(|key| &mut key.value);
    output.values.iter_mut().chain(&mut output.having).chain(order).chain(texts)
}

fn find_conjuncts<'e>(condition: &'e ast::Expr, found: &mut Vec<&'e ast::Expr>) {
    match &condition.kind {
        ExprKind::Operator(InfixOp::And, parts) => {
            parts.iter().for_each(|part| find_conjuncts(part, found));
        }
        _ => found.push(condition),
    }
}

/// Collects the values that a condition compares, and the operands of any arithmetic in them, in
/// written order.
fn find_terms<'e>(expr: &'e ast::Expr, found: &mut Vec<&'e ast::Expr>) {
    let operands = match &expr.kind {
        ExprKind::Operator(_, operands) | ExprKind::Test { operands, .. } => operands.as_slice(),
        ExprKind::Not(operand) | ExprKind::Negate(operand) => std::slice::from_ref(&**operand),
        _ => &[],
    };
    for operand in operands {
        let is_value = match operand.kind {
            ExprKind::Operator(operator, _) => {
                matches!(operator, InfixOp::Arithmetic(_) | InfixOp::Concat)
            }
            ExprKind::Literal(..) | ExprKind::Test { .. } | ExprKind::Not(_) => false,
            _ => true,
        };
        // Collect up to twice as many terms as evidence shows, since duplicates are dropped later.
        if is_value && found.len() < 2 * MAX_TERMS {
            found.push(operand);
        }
        find_terms(operand, found);
    }
}
