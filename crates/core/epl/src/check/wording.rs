//! Keeps the text of a rule's conditions, with the means to evaluate their parts.

use portent_plan::{Clause, ConditionText, Expr, OutputSpec, SourceText, StepText};

use super::scope::{Place, Scope, Tag};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, ExprKind, Filter, Operator};
use crate::syntax::{quote, shortened};

const MAX_CONDITIONS: usize = 32;
const MAX_TERMS: usize = 8;

/// Each term is planned once more, so a statement with more nodes than this goes without.
const MAX_SIZE: usize = 10_000;

impl Scope<'_, '_> {
    pub(super) fn quote(&self, span: Span) -> String {
        quote(&self.checker.source[span.start..span.end])
    }

    /// The parts of conditions that have been checked in this place already.
    pub(super) fn word<'e>(
        &mut self,
        written: impl IntoIterator<Item = &'e ast::Expr>,
        clause: Clause,
    ) -> Vec<ConditionText> {
        let place = match clause {
            Clause::Filter | Clause::Pattern => Place::Filter,
            Clause::Where => Place::Where,
            Clause::Having => Place::Select,
        };
        let mut parts = Vec::new();
        if self.size <= MAX_SIZE {
            written.into_iter().for_each(|condition| find_conjuncts(condition, &mut parts));
        }
        let word = |part: &ast::Expr| {
            let (text, test) = self.plan_again(part, place)?;
            let (mut operands, mut terms) = (Vec::new(), Vec::new());
            find_terms(part, &mut operands);
            for term in operands.into_iter().filter_map(|term| self.plan_again(term, place)) {
                if !terms.contains(&term) {
                    terms.push(term);
                }
            }
            terms.truncate(MAX_TERMS);
            Some(ConditionText { clause, text, test, terms })
        };
        parts.into_iter().take(MAX_CONDITIONS).filter_map(word).collect()
    }

    /// Adds the step whose event is in scope.
    pub(super) fn word_step(&mut self, written: &Filter) {
        let Filter { ty, conditions, alias } = written;
        let label = alias.iter().map(|tag| format!("{}=", tag.text)).collect::<String>() + &ty.text;
        let filter = conditions.first().zip(conditions.last());
        let filter =
            filter.map(|(first, last)| format!("({})", self.quote(first.span.to(last.span))));
        let mut conditions = self.word(conditions, Clause::Filter);
        let member = self.context.zip(self.event).and_then(|(context, (ty, _))| context.member(ty));
        conditions.extend(member.iter().flat_map(|member| &member.conditions).cloned());
        let text = shortened(label.clone() + &filter.unwrap_or_default());
        self.wording.steps.push(StepText { label: shortened(label), text, conditions });
    }

    /// Whatever there is to say of it has been said. None for what is no value, such as a tag.
    fn plan_again(&mut self, written: &ast::Expr, place: Place) -> Option<(String, Expr)> {
        let value = self.quietly(|scope| scope.at(place, |scope| scope.expr(written))).ok()?;
        Some((self.quote(written.span), value))
    }

    /// For what is also checked elsewhere.
    pub(super) fn quietly<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (size, reported) = (self.size, self.checker.diagnostics.borrow().len());
        let errors = self.checker.errors.get();
        let done = work(self);
        self.size = size;
        self.checker.errors.set(errors);
        self.checker.diagnostics.borrow_mut().truncate(reported);
        done
    }

    /// Names the slots of a join's row.
    pub(super) fn word_parts(&mut self) {
        let part = |(number, tag): (usize, &Tag)| {
            let own = self.slots.iter().filter(|(held, _)| held.tag == number);
            let named = own.filter_map(|(held, slot)| {
                Some((self.fields(tag.ty)[held.field?].name.clone(), *slot))
            });
            (shortened(tag.name.to_owned()), named.collect())
        };
        self.wording.parts = self.tags.iter().enumerate().map(part).collect();
    }
}

/// Every expression that is evaluated for a result.
pub(super) fn results_mut<'r>(
    output: &'r mut OutputSpec,
    wording: &'r mut SourceText,
) -> impl Iterator<Item = &'r mut Expr> {
    let worded = wording.having.iter_mut().flat_map(ConditionText::exprs_mut);
    let order = output.clause.iter_mut().flat_map(|it| &mut it.order).map(|key| &mut key.value);
    output.values.iter_mut().chain(&mut output.having).chain(order).chain(worded)
}

fn find_conjuncts<'e>(condition: &'e ast::Expr, found: &mut Vec<&'e ast::Expr>) {
    match &condition.kind {
        ExprKind::Operator(Operator::And, parts) => {
            parts.iter().for_each(|part| find_conjuncts(part, found));
        }
        _ => found.push(condition),
    }
}

/// What is compared, and the operands of any arithmetic in it, in written order.
fn find_terms<'e>(expr: &'e ast::Expr, found: &mut Vec<&'e ast::Expr>) {
    let operands = match &expr.kind {
        ExprKind::Operator(_, operands) | ExprKind::Test { operands, .. } => operands.as_slice(),
        ExprKind::Not(operand) | ExprKind::Negate(operand) => std::slice::from_ref(&**operand),
        _ => &[],
    };
    for operand in operands {
        let is_value = match operand.kind {
            ExprKind::Operator(operator, _) => {
                matches!(operator, Operator::Arithmetic(_) | Operator::Concat)
            }
            ExprKind::Literal(..) | ExprKind::Test { .. } | ExprKind::Not(_) => false,
            _ => true,
        };
        // Some will prove to be repeats.
        if is_value && found.len() < 2 * MAX_TERMS {
            found.push(operand);
        }
        find_terms(operand, found);
    }
}
