//! Checks and applies `@limit`, which changes a rule's budget.

use portent_event::Type;
use portent_plan::{Budget, Placement, Rule};

use crate::analyze::annotation::AnnotationReader;
use crate::analyze::{Analyzer, Check};
use crate::diagnostic::Span;
use crate::syntax::ast::{Annotation, Expr};

/// The highest value that `@limit` accepts. The engine numbers keys and attempts in 32 bits.
const MAX_VALUE: i64 = 100_000_000;

impl<'a> AnnotationReader<'_, 'a> {
    /// The budget that a `@limit` gives, with defaults for the arguments that it omits.
    pub(crate) fn budget(&self, annotation: &'a Annotation) -> Check<Budget> {
        let amount = |expr: &Expr| {
            let value = self.constant(expr, &Type::Long, "a limit")?.as_int();
            let value = value.filter(|value| (1..=MAX_VALUE).contains(value));
            value.map(|value| value as usize).ok_or_else(|| {
                let message = format!("a limit is from 1 to {MAX_VALUE}");
                self.report_with_example(expr.span, &message, "@limit(keys=5000000)")
            })
        };
        let period = |expr: &Expr| {
            let text = self.constant(expr, &Type::Text, "it")?;
            let faulty =
                || self.report_with_example(expr.span, "`idle` takes a period", "idle='7 days'");
            self.parse_period_text(&text).ok_or_else(faulty)
        };
        let known = ["idle", "keys", "attempts", "state_mib", "steps", "output_mib"];
        let [idle, given @ ..] = self.arguments(annotation, known)?;
        let [keys, attempts, state_mib, steps, output_mib] =
            given.map(|expr| expr.map(amount).transpose());
        let default = Budget::default();
        let bytes = |mib: usize| mib.saturating_mul(1 << 20);
        Ok(Budget {
            idle: idle.map(period).transpose()?,
            keys: keys?.unwrap_or(default.keys),
            attempts: attempts?.unwrap_or(default.attempts),
            state_bytes: state_mib?.map_or(default.state_bytes, bytes),
            work_steps: steps?.map_or(default.work_steps, |steps| steps as u64),
            output_bytes: output_mib?.map_or(default.output_bytes, bytes),
        })
    }
}

impl Analyzer<'_> {
    /// Sets the budget of a statement's rules, `self.rules[first..]`. Fails if `idle` lacks a key.
    pub(crate) fn set_budget(&mut self, first: usize, budget: Budget, span: Span) -> Check<()> {
        self.rules[first..].iter_mut().for_each(|rule| rule.budget = budget);
        let has_keys = |rule: &Rule| matches!(rule.placement, Placement::PerKey(_));
        if budget.idle.is_none() || self.rules[first..].iter().all(has_keys) {
            return Ok(());
        }
        let help = "put the rule in a context, or limit it with `keys`";
        self.env.fail("annotation", span, "`idle` needs a rule with a state for each key", help)
    }
}
