//! Plans the `from` clause, which says where a rule's rows come from.

pub(crate) mod automaton;
pub(crate) mod join;
mod pattern;
mod probe;
mod recognize;
pub(crate) mod window;

use portent_event::EventType;
use portent_plan::{Expr, Input, MatchSpec, Op, Pattern};

use crate::analyze::scope::ClauseKind;
use crate::analyze::{Check, RulePlanner};
use crate::syntax::ast::{self, Filter};

impl<'a> RulePlanner<'_, 'a> {
    /// Plans a stream or a pattern. An error in a stream's filter is returned in the inner result,
    /// so that the caller can still check the other clauses.
    pub(crate) fn source(
        &mut self,
        source: &'a ast::StreamSource,
    ) -> Check<(Check<Vec<Input>>, Option<Pattern>)> {
        match source {
            ast::StreamSource::Stream(filter) => {
                self.enter_row_stream(filter)?;
                Ok((self.stream_input(filter).map(|input| vec![input]), None))
            }
            ast::StreamSource::Pattern(pattern) => {
                self.text.pattern = self.cx.quote(pattern.span);
                let (inputs, pattern) = self.pattern(pattern)?;
                Ok((Ok(inputs), Some(pattern)))
            }
        }
    }

    /// The rule's `MatchSpec`: its pattern, or else a plain stream. Call this after all expressions
    /// are checked, when it is known which fields they read.
    pub(crate) fn finish_matching(&mut self, pattern: Option<Pattern>) -> MatchSpec {
        pattern.map_or(MatchSpec::Stream, |pattern| {
            MatchSpec::Pattern(self.row_mut().bind_pattern(pattern))
        })
    }

    /// Puts a stream's event in scope, and lays out the rule's row as that event's fields.
    pub(crate) fn enter_row_stream(&mut self, filter: &'a Filter) -> Check<()> {
        let ty = self.exprs.scope.enter_stream(filter)?;
        self.row_mut().width = self.cx.fields(ty).len();
        Ok(())
    }

    /// Plans the input for the stream that is in scope, and records its source text. Under a
    /// context, the input gets the context's key and filter.
    pub(crate) fn stream_input(&mut self, written: &Filter) -> Check<Input> {
        let (ty, _) = self.exprs.scope.event.expect("a stream has been entered");
        if self.cx.env.named_store(ty).is_some_and(|named| named.table.is_some()) {
            let message = format!("`{}` is a table, and gives no events", written.ty.text);
            let help = "join it, or read it in a subquery";
            return self.cx.fail("type-mismatch", written.ty.span, message, help);
        }
        let mut filter = self.exprs.conjuncts(&written.conditions, ClauseKind::Filter)?;
        self.record_step_text(written);
        filter.extend(self.partition_conditions(ty));
        let member = self.cx.context.map(|context| context.member(ty));
        if let Some(Some(member)) = member {
            let own_key = &mut |expr: &Expr| match expr.op {
                Op::Key(part) => Some(Expr::leaf(Op::Field(member.key[part]), expr.ty.clone())),
                _ => None,
            };
            filter.iter_mut().for_each(|condition| condition.replace(own_key));
            filter.extend(member.filter.iter().cloned());
        }
        let key = member.map_or(Some(Vec::new()), |member| member.map(|member| member.key.clone()));
        let is_dynamic = self.cx.context.is_some_and(|context| context.dynamic.is_some());
        let is_guard = |it: &mut Expr| {
            it.bound_slots().next().is_none()
                && (it.reads_stores() || (is_dynamic && it.contains(|op| matches!(op, Op::Key(_)))))
        };
        let guard = filter.extract_if(.., is_guard).collect();
        Ok(Input { guard, ..Input::new(ty, filter, key) })
    }

    /// The conditions under which an event of type `ty` belongs to a context partition. Empty
    /// unless the context is dynamic, with partitions that begin and end.
    pub(crate) fn partition_conditions(&self, ty: EventType) -> Vec<Expr> {
        let dynamic = self.cx.context.iter().flat_map(|context| &context.dynamic);
        let all = dynamic.flat_map(|dynamic| &dynamic.conditions);
        all.filter(|(of, _)| *of == ty).map(|(_, condition)| condition.clone()).collect()
    }
}
