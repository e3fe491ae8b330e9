//! Contexts whose partitions begin and end.
//!
//! Each level of one is a store of its partitions, a rule inside it that ends them, and rules
//! outside it that begin them.

use portent_event::{EventType, Field, Type, Value};
use portent_plan::{
    self as plan, Arithmetic, DataWindows, ExpiryPolicy, Expr, Form, Function, Op, OutputSpec,
    StoreKind, StoreRef, WindowSpec, Write,
};

use super::context::{Context, Member, numbered};
use super::expr::arithmetic;
use super::scope::{Owner, Place, Scope};
use super::store::every_field;
use super::table::holding;
use super::{Check, Checker, Draft, Reported, all};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{
    self, Division, Edge, ExprKind, Filter, Level, Name, PatternKind, Statement,
};

/// Each level goes through those inside it as it begins and ends.
const MAX_LEVELS: usize = 8;

#[derive(Clone)]
pub(super) struct Lifetimes {
    /// That of the innermost level.
    pub(super) store: StoreRef,
    /// What an event of a type must meet to belong to a partition.
    pub(super) conditions: Vec<(EventType, Expr)>,
    /// The fields of the events that began it, as the context's own conditions read them.
    pub(super) tagged: Vec<(String, usize)>,
    /// Those of the events that end it.
    pub(super) ending: Vec<Field>,
}

/// How a level tells its partitions apart.
#[derive(Default)]
struct Plan {
    /// The fields of which no two partitions have the same values. With none, any number may.
    identity: Option<Vec<Field>>,
    at_once: Vec<Vec<Value>>,
    /// Their first columns are the identity.
    starters: Vec<Draft>,
    conditions: Vec<(EventType, Expr)>,
}

fn is(left: Expr, right: Expr) -> Expr {
    Expr::new(Op::Is, vec![left, right], Type::Bool)
}

/// Where a pattern begins a partition, that is so only if partitions overlap and the event has a tag.
fn sees_first_event(level: &Level) -> bool {
    let Some(Edge { source: ast::Source::Pattern(pattern), inclusive: None }) =
        level.starts.first()
    else {
        return true;
    };
    matches!(level.division, Division::Overlapping(_)) && ends_with_tag(pattern)
}

fn ends_with_tag(pattern: &ast::Pattern) -> bool {
    match &pattern.kind {
        PatternKind::Filter(filter) => filter.alias.is_some(),
        PatternKind::Interval(_) | PatternKind::Not(_) => false,
        PatternKind::FollowedBy(parts) => parts.last().is_some_and(ends_with_tag),
        PatternKind::And(parts) | PatternKind::Or(parts) => parts.iter().any(ends_with_tag),
        PatternKind::Repeat { until: Some(child), .. }
        | PatternKind::Repeat { child, .. }
        | PatternKind::Every { child, .. }
        | PatternKind::Within { child, .. }
        | PatternKind::While { child, .. } => ends_with_tag(child),
    }
}

impl<'a> Checker<'a> {
    pub(super) fn with_lifetimes(
        &mut self,
        statement: &'a Statement,
        name: &'a Name,
        levels: &'a [Level],
    ) -> Check<Context<'a>> {
        if let Some(extra) = levels.get(MAX_LEVELS) {
            let message = format!("contexts may be nested {MAX_LEVELS} deep at most");
            return Err(self.report(
                Diagnostic::error("limit", extra.span, message).help("use `group by` for the rest"),
            ));
        }
        self.refuse_duplicates("a context", levels.iter().flat_map(|level| &level.name))?;
        let outermost = self.level(statement, name, None, &levels[0])?;
        levels[1..]
            .iter()
            .try_fold(outermost, |outer, level| self.level(statement, name, Some(&outer), level))
    }

    fn level(
        &mut self,
        statement: &'a Statement,
        name: &'a Name,
        outer: Option<&Context<'a>>,
        level: &'a Level,
    ) -> Check<Context<'a>> {
        let mut keys = outer.map(|outer| outer.keys.clone()).unwrap_or_default();
        keys.push(Field::new("", Type::Long));
        let scope = Scope::within(self, statement, outer);
        let Plan { identity, mut at_once, starters, mut conditions } =
            scope.division(level, keys.len())?;

        let mut fields = identity.clone().unwrap_or_default();
        let times = fields.len();
        fields.extend(["startTime", "endTime"].map(|name| Field::new(name, Type::Long)));
        for field in starters.iter().flat_map(|draft| &draft.output.columns[times..]) {
            if !fields.contains(field) {
                fields.push(field.clone());
            }
        }
        self.refuse_extra_fields(keys.len() + fields.len(), level.span)?;
        at_once.iter_mut().for_each(|row| row.resize(fields.len(), Value::Null));
        let restarts = matches!(level.division, Division::OneAtATime);
        let is_keyed = matches!(level.division, Division::Keys(_));
        let kind = StoreKind::Context(plan::ContextSpec {
            at_once,
            times,
            length_ms: scope.length_ms(level),
            restarts,
            is_keyed,
        });
        let windows = identity.map_or_else(DataWindows::default, |it| {
            holding(ExpiryPolicy::FirstUnique(every_field(&it).values))
        });
        let prefix = level.name.as_ref().map(|name| format!("{}.", name.text)).unwrap_or_default();
        let label = Name {
            text: format!("{}.{prefix}", name.text).trim_end_matches('.').into(),
            span: name.span,
        };
        let (store, holder) = scope.named_store(&label, kind, &fields, windows);
        scope.will_change(&store);

        let inherited = outer.and_then(|outer| outer.lifetimes.clone());
        let (earlier, mut tagged) =
            inherited.map(|it| (it.conditions, it.tagged)).unwrap_or_default();
        conditions.extend(earlier);
        tagged.extend(
            fields.iter().map(|field| field.name.clone()).zip(keys.len()..).skip(times + 2),
        );
        keys.extend(
            fields
                .iter()
                .map(|field| Field::new(format!("{prefix}{}", field.name), field.ty.clone())),
        );
        let lifetimes =
            Some(Lifetimes { store: store.clone(), conditions, tagged, ending: Vec::new() });
        let mut context = Context {
            name: &name.text,
            keys,
            members: Vec::new(),
            lifetimes,
            key_names: Vec::new(),
        };

        let rule = format!("context:{}", label.text);
        self.add_hidden(rule.clone(), holder, level.span)?;
        if let Some(end) = &level.end {
            let mut draft = Scope::within(self, statement, Some(&context))
                .edge(&end.source, |_| Ok(Vec::new()))?;
            draft.output.write = Some(Write::End(store.clone()));
            let ending = draft
                .output
                .columns
                .iter()
                .map(|it| Field::new(format!("{prefix}{}", it.name), it.ty.clone()));
            context
                .lifetimes
                .iter_mut()
                .for_each(|lifetimes| lifetimes.ending.extend(ending.clone()));
            self.add_hidden(format!("{rule}:end"), draft, level.span)?;
        }
        let sees_event = sees_first_event(level);
        for mut draft in starters {
            let OutputSpec { columns, values, .. } = draft.output;
            let value = |(slot, field): (usize, &Field)| {
                let column = if slot < times {
                    Some(slot)
                } else {
                    columns.iter().position(|it| it == field)
                };
                column.map_or_else(
                    || Expr::constant(Value::Null, field.ty.clone()),
                    |it| values[it].clone(),
                )
            };
            let write = Some(Write::Begin { context: store.clone(), sees_event });
            draft.output = OutputSpec {
                write,
                ..OutputSpec::plain(fields.clone(), fields.iter().enumerate().map(value).collect())
            };
            self.add_hidden(format!("{rule}:start"), draft, level.span)?;
        }
        Ok(context)
    }
}

impl<'a> Scope<'_, 'a> {
    /// `first` is where the level's identity begins in the key.
    fn division(&self, level: &'a Level, first: usize) -> Check<Plan> {
        let mut plan =
            Plan { at_once: Vec::from_iter(level.starts_now.then(Vec::new)), ..Plan::default() };
        let distinct = match &level.division {
            Division::Keys(partitions) => return self.by_keys(level, partitions, first),
            Division::Categories(filter, categories) => {
                return self.by_categories(filter, categories, first);
            }
            Division::Hashes(members, count, at_once) => {
                return self.by_hashes(members, count, *at_once, first);
            }
            Division::OneAtATime => Some(&[][..]),
            Division::Overlapping(keys) => Some(&keys[..]).filter(|keys| !keys.is_empty()),
        };
        let keys = distinct.unwrap_or_default();
        for start in &level.starts {
            let identity = |scope: &mut Self| all(keys.iter().map(|key| scope.expr(key)));
            let draft = self.sibling().edge(&start.source, identity)?;
            if let Some(span) = start.inclusive.filter(|_| draft.inputs.len() > 1) {
                return Err(self.report(Diagnostic::unsupported(
                    span,
                    "`@inclusive` on a pattern of several events",
                )));
            }
            plan.starters.push(draft);
        }
        let columns = plan.starters.first().map_or(&[][..], |draft| &draft.output.columns);
        plan.identity = distinct.map(|keys| columns[..keys.len()].to_vec());
        Ok(plan)
    }

    fn by_keys(
        &self,
        level: &'a Level,
        partitions: &'a [ast::Partition],
        first: usize,
    ) -> Check<Plan> {
        let (members, keys) = self.checker.members(self.statement, self.context, partitions)?;
        let mut plan = Plan { identity: Some(numbered(&keys)), ..Plan::default() };
        let key_of = |Member { ty, key, .. }: &Member| {
            Vec::from_iter(
                key.iter()
                    .map(|&slot| Expr::leaf(Op::Field(slot), self.fields(*ty)[slot].ty.clone())),
            )
        };
        for member in &members {
            let parts = key_of(member).into_iter().zip(first..);
            let tied = parts.map(|(own, part)| is(Expr::leaf(Op::Key(part), own.ty.clone()), own));
            plan.conditions.extend(tied.chain(member.filter.clone()).map(|it| (member.ty, it)));
        }
        let initiators = all(level.starts.iter().map(|start| match &start.source {
            ast::Source::Stream(filter) => Ok(filter),
            ast::Source::Pattern(pattern) => Err(self.not_partitioned(pattern.span)),
        }))?;
        let own =
            partitions.iter().map(|partition| &partition.filter).filter(|_| initiators.is_empty());
        for filter in initiators.iter().copied().chain(own) {
            let ty = self.checker.event_type(&filter.ty)?;
            let member = members
                .iter()
                .find(|member| member.ty == ty)
                .ok_or_else(|| self.not_partitioned(filter.ty.span))?;
            let mut draft = self.sibling().edge_at(filter, |_| Ok(key_of(member)))?;
            draft.inputs[0].guard.extend(member.filter.iter().cloned());
            plan.starters.push(draft);
        }
        Ok(plan)
    }

    fn not_partitioned(&self, span: Span) -> Reported {
        let error = Diagnostic::error("unknown-context", span, "this has no key");
        self.report(error.help("initiate by a type that `partition by` lists"))
    }

    fn by_categories(
        &self,
        filter: &'a Filter,
        categories: &[(Name, ast::Expr)],
        first: usize,
    ) -> Check<Plan> {
        self.checker.refuse_duplicates("a category", categories.iter().map(|(label, _)| label))?;
        let mut scope = self.sibling();
        let ty = scope.enter_stream(filter)?;
        let arms = all(categories.iter().map(|(label, condition)| {
            Ok([
                Expr::constant(label.text.as_str(), Type::Text),
                scope.typed(condition, &Type::Bool)?,
            ])
        }))?;
        let args = [
            &[Expr::leaf(Op::Key(first), Type::Text)],
            arms.as_flattened(),
            &[Expr::constant(false, Type::Bool)],
        ]
        .concat();
        let mut conditions = scope.conjuncts(&filter.conditions, Place::Filter)?;
        conditions.push(Expr::new(Op::Case, args, Type::Bool));
        Ok(Plan {
            identity: Some(vec![Field::new("label", Type::Text)]),
            at_once: categories.iter().map(|(label, _)| vec![label.text.as_str().into()]).collect(),
            starters: Vec::new(),
            conditions: conditions.into_iter().map(|condition| (ty, condition)).collect(),
        })
    }

    fn by_hashes(
        &self,
        members: &'a [(ast::Expr, Filter)],
        count: &ast::Expr,
        at_once: bool,
        first: usize,
    ) -> Check<Plan> {
        let (span, count) = (count.span, self.sibling().count(count, 1, "the granularity")?);
        let at_once = if at_once { count } else { 0 };
        self.checker.spend(at_once.min(usize::MAX / 2), span)?;
        let at_once = (0..at_once as i64).map(|bucket| vec![bucket.into()]).collect();
        let count = Expr::constant(count as i64, Type::Long);
        let mut plan =
            Plan { identity: Some(vec![Field::new("id", Type::Long)]), at_once, ..Plan::default() };
        for (hash, filter) in members {
            let bucket = |scope: &mut Self| {
                let rest = arithmetic(
                    Arithmetic::Remainder,
                    scope.typed(hash, &Type::Long)?,
                    count.clone(),
                );
                Ok(vec![Expr::new(
                    Op::Call(Function::named(Form::Math, "abs")),
                    vec![rest],
                    Type::Long,
                )])
            };
            let draft = self.sibling().edge_at(filter, bucket)?;
            let tied = is(Expr::leaf(Op::Key(first), Type::Long), draft.output.values[0].clone());
            let input = &draft.inputs[0];
            plan.conditions
                .extend(input.filter.iter().cloned().chain([tied]).map(|it| (input.ty, it)));
            plan.starters.push(draft);
        }
        Ok(plan)
    }

    /// If a fixed period ends each partition.
    fn length_ms(&self, level: &Level) -> Option<i64> {
        let ast::Source::Pattern(pattern) = &level.end.as_ref()?.source else { return None };
        let PatternKind::Interval(period @ ast::Expr { kind: ExprKind::Period(_), .. }) =
            &pattern.kind
        else {
            return None;
        };
        let length = self.sibling().quietly(|scope| scope.milliseconds(period)).ok()?;
        Some(length.as_const()?.as_double()?.round() as i64)
    }

    /// A rule whose columns are the identity, and then the fields of the events that have names.
    fn edge(
        mut self,
        source: &'a ast::Source,
        identity: impl FnOnce(&mut Self) -> Check<Vec<Expr>>,
    ) -> Check<Draft> {
        let (inputs, pattern) = self.source(source)?;
        self.beginning(inputs?, pattern, identity)
    }

    fn edge_at(
        mut self,
        filter: &'a Filter,
        identity: impl FnOnce(&mut Self) -> Check<Vec<Expr>>,
    ) -> Check<Draft> {
        self.enter_row_stream(filter)?;
        let input = self.stream_input(filter)?;
        self.beginning(vec![input], None, identity)
    }

    fn beginning(
        mut self,
        inputs: Vec<plan::Input>,
        pattern: Option<plan::Pattern>,
        identity: impl FnOnce(&mut Self) -> Check<Vec<Expr>>,
    ) -> Check<Draft> {
        self.place = Place::Row("a context");
        let (mut values, span) = (identity(&mut self)?, self.statement.keyword);
        let mut fields =
            Vec::from_iter(values.iter().map(|value| Field::new("", value.ty.clone())));
        let tagged = match self.event {
            Some((ty, Some(alias))) => self.fields_of(Owner::Event(ty), &format!("{alias}."), span),
            Some(_) => Vec::new(),
            None => self.wildcard(None, span)?,
        };
        for column in tagged {
            fields.push(Field::new(column.name.text, column.value.ty.clone()));
            values.push(column.value);
        }
        let source = self.bound(pattern);
        let stage = WindowSpec { width: self.width, ..WindowSpec::default() };
        let mut draft = self.draft(inputs, source, stage, OutputSpec::plain(fields, values));
        self.place_store(&mut draft);
        Ok(draft)
    }
}
