//! Warnings about rules that are valid, but seldom mean what they seem to.

use portent_event::{Field, Type, Value};
use portent_plan::{
    AggregateFunction, Bitwise, ExpiryPolicy, Expr, Input, MatchSpec, Op, Placement, Rule,
};

use crate::analyze::{Environment, StatementContext};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::Parsed;
use crate::syntax::ast::{self, ConditionRule, ExprKind, Pattern, PatternKind, Select};

/// Common names of a field that identifies an entity. Each also matches with `id` after it.
const ENTITY_WORDS: [&str; 13] = [
    "vehicle", "truck", "car", "trip", "device", "machine", "asset", "entity", "sensor", "mac",
    "account", "card", "customer",
];

pub(crate) fn has_entity_name(field: &Field) -> bool {
    let name = field.name.to_lowercase();
    ENTITY_WORDS.contains(&name.strip_suffix("id").unwrap_or(&name).trim_end_matches('_'))
}

fn has_time_name(field: &Field) -> bool {
    let name = field.name.to_lowercase();
    name == "ts" || name.contains("time") || name.contains("date")
}

/// Warns of a boolean `|` whose operands may be null, since one null operand makes it null.
pub(crate) fn warn_of_null_in_or(cx: StatementContext, op: Bitwise, args: &[Expr], span: Span) {
    let is_logical_or = op == Bitwise::Or && args[0].ty == Type::Bool;
    let has_own_warning = |arg: &Expr| arg.op == Op::Bitwise(Bitwise::Or);
    if is_logical_or && args.iter().any(may_be_null) && !args.iter().any(has_own_warning) {
        let message = "`|` is null if any operand is null, even when another is true";
        cx.warn("null-silences", span, message, "write `or`, which is true if any operand is");
    }
}

/// Warns of a comparison with null, or of a field with itself.
pub(crate) fn warn_of_pointless_comparison(
    cx: StatementContext,
    args: &[Expr],
    written: &[ast::Expr],
    span: Span,
) {
    if written.iter().any(|side| matches!(side.kind, ExprKind::Literal(Value::Null, _))) {
        let message = "a comparison with null is never true";
        cx.warn("null-comparison", span, message, "write `is null` or `is not null`");
    } else if let (ExprKind::Name(name), Op::Field(_)) = (&written[0].kind, &args[0].op)
            && args[0] == args[1]
            // Allow comparing a double with itself, which is the usual test for NaN.
            && args[0].ty != Type::Double
    {
        let help = format!("name the other event, as in `{name} = a.{name}`");
        cx.warn("self-comparison", span, "this compares a field with itself", &help);
    }
}

/// Warns of `group by 1`, which in SQL would mean the first column.
pub(crate) fn warn_of_numbered_key(cx: StatementContext, key: &ast::Expr) {
    if let ExprKind::Literal(Value::Int(_), _) = key.kind {
        let message = "this is a constant, not a column's number, so there is one group";
        cx.warn("mixed-entities", key.span, message, "write the column's expression");
    }
}

/// Warns of a sequence whose steps may come from different entities.
pub(crate) fn warn_of_untied_steps(cx: StatementContext, select: &Select, draft: &Rule) {
    let (ast::StreamSource::Pattern(written), MatchSpec::Pattern(pattern), Placement::Shared(_)) =
        (&select.from.source, &draft.matching, &draft.placement)
    else {
        return;
    };
    let steps = &draft.inputs[..pattern.atoms.len()];
    let is_sequence = matches!(written.kind, PatternKind::FollowedBy(_));
    let is_tied = cx.context.is_some()
        || select.filter.is_some()
        || pattern.atoms.iter().any(|atom| !atom.conditions.is_empty());
    if is_sequence
        && steps.len() > 1
        && !is_tied
        && let Some(Field { name, .. }) = common_entity_field(cx, steps)
    {
        let message = format!("one `{name}` can take the steps of another's attempt");
        let help = format!("tie the later steps to the first, as in `b=B({name} = a.{name})`");
        cx.warn("mixed-entities", written.span, &message, &help);
    }
}

/// A field that tells entities apart, that every step has, and that no step's filter reads.
fn common_entity_field<'c>(cx: StatementContext<'c, '_>, steps: &[Input]) -> Option<&'c Field> {
    let is_free_in = |step: &Input, field: &Field| {
        let slot = cx.fields(step.ty).iter().position(|own| own == field);
        slot.is_some_and(|slot| step.filter.iter().flat_map(Expr::fields).all(|s| s != slot))
    };
    cx.fields(steps[0].ty)
        .iter()
        .find(|field| is_entity(cx, field) && steps.iter().all(|step| is_free_in(step, field)))
}

pub(crate) fn warn_of_missing_time_limit(cx: StatementContext, pattern: &Pattern) {
    if let Some(span) = ineffective_guard(pattern) {
        let message = "this time limit has no effect: `every` starts over each time it runs out";
        let help = "put `every` inside the guard: `(every …) where timer:within(…)`";
        cx.warn("no-time-limit", span, message, help);
    } else if let Some(span) = endless_wait(pattern) {
        let message =
            "this has no time limit, so an attempt can wait, and take up memory, for ever";
        cx.warn("no-time-limit", span, message, "limit it with `(…) where timer:within(5 min)`");
    }
}

/// Warns of a `CONDITION` that has no `WITHIN`, or no `PARTITION BY`.
pub(crate) fn warn_of_loose_condition(
    cx: StatementContext,
    written: &ConditionRule,
    steps: &[Input],
) {
    let span = cx.statement.keyword;
    if written.within.is_none() {
        let message =
            "this has no time limit, so an attempt waits until its first step comes again";
        cx.warn("no-time-limit", span, message, "add `WITHIN 5 min` before `ACTION`");
    }
    if written.keys.is_empty()
        && let Some(Field { name, .. }) = common_entity_field(cx, steps)
    {
        let message = format!("every `{name}` shares this rule's one attempt");
        let help = format!("add `PARTITION BY {name}` before `ACTION`");
        cx.warn("mixed-entities", span, &message, &help);
    }
}

/// Whether a field identifies the entity: it is the key field or, if no key field is set, has a
/// name in [`ENTITY_WORDS`].
fn is_entity(cx: StatementContext, field: &Field) -> bool {
    match &cx.env.options.key_field {
        Some(key) => field.name == *key,
        None => has_entity_name(field),
    }
}

/// Warns of a window or an aggregate that mixes the events of different entities.
pub(crate) fn warn_of_mixed_entities(cx: StatementContext, select: &Select, draft: &Rule) {
    let (MatchSpec::Stream, Placement::Shared(_), Some(window)) =
        (&draft.matching, &draft.placement, select.from.windows.parts.first())
    else {
        return;
    };
    let Rule { windowing, output, inputs, .. } = draft;
    if cx.context.is_some() {
        return;
    }
    let fields = cx.fields(inputs[0].ty);
    let name = |keys: &[Expr]| Some(&fields.get(keys.first()?.as_field()?)?.name);
    let compares_rows = !windowing.accumulators.is_empty()
        || output.result_exprs().chain(&windowing.filter).any(Expr::uses_prev);
    let counted =
        windowing.windows.policies().any(|policy| matches!(policy, ExpiryPolicy::Length(_)));
    let (message, help) = match (name(&windowing.windows.group_by), name(&windowing.group_by)) {
        (Some(key), _) if !windowing.grouped && !windowing.accumulators.is_empty() => (
            format!("`groupwin` keeps a window for each `{key}`, but the aggregates mix them all"),
            format!("add `group by {key}`"),
        ),
        (None, Some(key)) if counted && windowing.rollup_levels.is_empty() => (
            format!("every `{key}` shares this window, so a busy one pushes the others out"),
            format!("put `#groupwin({key})` before it"),
        ),
        (None, None)
            if compares_rows
                && !windowing.grouped
                && (!output.per_group || output.having.is_some()) =>
        {
            let Some(Field { name: key, .. }) = unpinned_entity(cx, draft) else { return };
            let help = format!("put `#groupwin({key})` before it, and add `group by {key}`");
            (format!("this window mixes the events of every `{key}`"), help)
        }
        _ => return,
    };
    cx.warn("mixed-entities", window.span, &message, &help);
}

/// Finds a field that seems to identify the entity, unless the filter limits it to fixed values.
fn unpinned_entity<'c>(cx: StatementContext<'c, '_>, rule: &Rule) -> Option<&'c Field> {
    let Rule { inputs, output, .. } = rule;
    let pinned = |slot| {
        inputs[0].filter.iter().any(|condition| {
            condition.as_key_equality().is_some_and(|(field, _)| field == slot)
                || (condition.op == Op::In && condition.args[0].as_field() == Some(slot))
        })
    };
    let may_be_entity = |slot, field: &Field| {
        let selected = output.values.iter().any(|value| value.as_field() == Some(slot));
        let is_name = field.ty == Type::Text && !has_time_name(field);
        cx.env.options.key_field.is_none() && selected && is_name
    };
    let free = || cx.fields(inputs[0].ty).iter().enumerate().filter(|(slot, _)| !pinned(*slot));
    let by_name = free().find(|(_, field)| is_entity(cx, field));
    by_name
        .or_else(|| free().find(|(slot, field)| may_be_entity(*slot, field)))
        .map(|(_, field)| field)
}

fn may_be_null(expr: &Expr) -> bool {
    match &expr.op {
        Op::Const(value) => value.is_null(),
        Op::Is
        | Op::Between { .. }
        | Op::Now
        | Op::Aggregate { function: AggregateFunction::Count, .. } => false,
        op => !op.is_pure() || expr.args.iter().any(may_be_null),
    }
}

/// Whether a pattern is sure to end by itself, matched or not.
fn always_ends(pattern: &Pattern) -> bool {
    match &pattern.kind {
        PatternKind::Filter(_) | PatternKind::Every { .. } | PatternKind::Not(_) => false,
        PatternKind::Interval(_) | PatternKind::Within { .. } => true,
        PatternKind::While { child, .. } => always_ends(child),
        PatternKind::Repeat { child, until, .. } => always_ends(until.as_ref().unwrap_or(child)),
        PatternKind::FollowedBy(children) => children.iter().all(always_ends),
        PatternKind::Or(children) => children.iter().any(always_ends),
        PatternKind::And(children) => {
            let times_out =
                |it: &Pattern| matches!(&it.kind, PatternKind::Not(timer) if always_ends(timer));
            children.iter().all(|it| is_negated(it) || always_ends(it))
                || children.iter().any(times_out)
        }
    }
}

fn is_negated(pattern: &Pattern) -> bool {
    matches!(pattern.kind, PatternKind::Not(_))
}

/// The first part of a pattern on which an attempt may wait without end, if there is one.
fn endless_wait(pattern: &Pattern) -> Option<Span> {
    match &pattern.kind {
        _ if always_ends(pattern) => None,
        PatternKind::FollowedBy(children) => endless_wait(&children[0])
            .or(children[1..].iter().find(|child| !always_ends(child)).map(|child| child.span)),
        PatternKind::And(all) if all.iter().filter(|it| !is_negated(it)).count() > 1 => {
            Some(pattern.span)
        }
        PatternKind::And(all) | PatternKind::Or(all) => all.iter().find_map(endless_wait),
        PatternKind::Every { child, .. } | PatternKind::While { child, .. } => endless_wait(child),
        PatternKind::Repeat { .. } => Some(pattern.span),
        _ => None,
    }
}

/// Finds a step written `every X where timer:within(…)`. Its time limit has no effect, since
/// `every` starts over each time the limit runs out.
fn ineffective_guard(pattern: &Pattern) -> Option<Span> {
    match &pattern.kind {
        PatternKind::Every { child, .. } => match &child.kind {
            PatternKind::Within { child, .. } if matches!(child.kind, PatternKind::Filter(_)) => {
                Some(pattern.span)
            }
            _ => ineffective_guard(child),
        },
        PatternKind::FollowedBy(children)
        | PatternKind::And(children)
        | PatternKind::Or(children) => children.iter().find_map(ineffective_guard),
        _ => None,
    }
}

pub(crate) fn warn_of_empty_file(env: &Environment, parsed: &Parsed) {
    if parsed.statements.is_empty() && parsed.errors.is_empty() {
        let warning = Diagnostic::warning("empty", Span::default(), "there are no statements here");
        env.report(warning.help("start with `create schema Type(field double);`"));
    }
}
