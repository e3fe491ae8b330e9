//! `@limit`

use portent_event::Type;
use portent_plan::{Budget, Placement, Rule};

use super::scope::Scope;
use super::{Check, Checker};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Annotation, Expr, Statement};

/// The engine numbers keys and attempts in 32 bits.
const MAX_VALUE: i64 = 100_000_000;

impl<'a> Checker<'a> {
    pub(super) fn budget(
        &self,
        statement: &'a Statement,
        annotation: &'a Annotation,
    ) -> Check<Budget> {
        let amount = |expr: &Expr| {
            let mut scope = Scope::without_context(self, statement);
            let value = scope.constant(expr, &Type::Long, "a limit")?.as_int();
            let value = value.filter(|value| (1..=MAX_VALUE).contains(value));
            value.map(|value| value as usize).ok_or_else(|| {
                let message = format!("a limit is from 1 to {MAX_VALUE}");
                let error = Diagnostic::error("annotation", expr.span, message);
                self.report(error.help("write `@limit(keys=5000000)`"))
            })
        };
        let period = |expr: &Expr| {
            let text = Scope::without_context(self, statement).constant(expr, &Type::Text, "it")?;
            self.period_in(statement, &text).ok_or_else(|| {
                let error = Diagnostic::error("annotation", expr.span, "`idle` takes a period");
                self.report(error.help("write `idle='7 days'`"))
            })
        };
        let known = ["idle", "keys", "attempts", "state_mib", "steps", "output_mib"];
        let [idle, given @ ..] = self.arguments(annotation, known)?;
        let [keys, attempts, state_mib, steps, output_mib] =
            given.map(|expr| expr.map(amount).transpose());
        let (usual, bytes) = (Budget::default(), |mib: usize| mib.saturating_mul(1 << 20));
        Ok(Budget {
            idle: idle.map(period).transpose()?,
            keys: keys?.unwrap_or(usual.keys),
            attempts: attempts?.unwrap_or(usual.attempts),
            state_bytes: state_mib?.map_or(usual.state_bytes, bytes),
            steps: steps?.map_or(usual.steps, |steps| steps as u64),
            output_bytes: output_mib?.map_or(usual.output_bytes, bytes),
        })
    }

    /// Gives it to the rules from the `first` on.
    pub(super) fn set_budget(&mut self, first: usize, budget: Budget, span: Span) -> Check<()> {
        self.rules[first..].iter_mut().for_each(|rule| rule.budget = budget);
        let has_keys = |rule: &Rule| matches!(rule.placement, Placement::PerKey(_));
        if budget.idle.is_none() || self.rules[first..].iter().all(has_keys) {
            return Ok(());
        }
        let error =
            Diagnostic::error("annotation", span, "`idle` needs a rule with a state for each key");
        Err(self.report(error.help("put the rule in a context, or limit it with `keys`")))
    }
}
