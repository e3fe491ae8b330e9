//! Plans *dynamic* contexts: those whose context partitions begin and end.
//!
//! Contexts may be nested, and each *level* of nesting is planned separately. It gets a store that
//! holds its open partitions, a rule that runs inside those partitions and ends them, and rules
//! that run in the enclosing level and begin them.

use portent_event::{EventType, Field, Type, Value};
use portent_plan::{
    Arithmetic, CallForm, ContextSpec, DataWindows, ExpiryPolicy, Expr, Function, Input, Op,
    OutputSpec, Pattern, Rule, StoreKind, WindowSpec, Write,
};

use crate::analyze::build::{arithmetic, bool_constant, field_value, is, null, single_window};
use crate::analyze::clause::select_list::Column;
use crate::analyze::scope::{ClauseKind, EventRef};
use crate::analyze::statement::context::numbered_keys;
use crate::analyze::symbols::{Context, DynamicContext, KeyedType};
use crate::analyze::{Analyzer, Check, Reported, RulePlanner, try_all};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{
    self, Boundary, ContextLevel, ExprKind, Filter, Name, Partitioning, PatternKind, Statement,
};

/// The deepest nesting of contexts. Beginning or ending a partition visits every level inside it.
const MAX_LEVELS: usize = 8;

/// How one level of a context begins its partitions and tells them apart.
#[derive(Default)]
struct LevelPlan {
    /// The fields that identify a partition: no two open partitions have the same values for them.
    /// With `None`, every start opens another partition.
    identity: Option<Vec<Field>>,
    /// For each partition that is open from the start, its values of the `identity` fields.
    initial: Vec<Vec<Value>>,
    /// The rules that begin partitions. Their first columns are the `identity` fields.
    starters: Vec<Rule>,
    /// The conditions under which an event of each type belongs to a partition.
    conditions: Vec<(EventType, Expr)>,
}

/// Whether a new partition receives the event that began it. It does, unless a pattern without
/// `@inclusive` begins it. In that case it does only if partitions may overlap and the pattern's
/// last event has a tag.
fn sees_first_event(level: &ContextLevel) -> bool {
    let Some(Boundary { source: ast::StreamSource::Pattern(pattern), inclusive: None }) =
        level.starts.first()
    else {
        return true;
    };
    matches!(level.partitioning, Partitioning::Overlapping(_)) && ends_with_tag(pattern)
}

/// Whether the event that completes the pattern may have a tag.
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

impl<'a> Analyzer<'a> {
    pub(crate) fn dynamic_context(
        &mut self,
        statement: &'a Statement,
        name: &'a Name,
        levels: &'a [ContextLevel],
    ) -> Check<Context<'a>> {
        if let Some(extra) = levels.get(MAX_LEVELS) {
            let message = format!("contexts may be nested {MAX_LEVELS} deep at most");
            return self.env.fail("limit", extra.span, message, "use `group by` for the rest");
        }
        self.env.refuse_duplicates("a context", levels.iter().flat_map(|level| &level.name))?;
        let outermost = self.add_context_level(statement, name, None, &levels[0])?;
        let nest = |outer, level| self.add_context_level(statement, name, Some(&outer), level);
        levels[1..].iter().try_fold(outermost, nest)
    }

    /// Adds the rules of one level of nesting. Returns the [`Context`] for rules that run inside
    /// that level.
    fn add_context_level(
        &mut self,
        statement: &'a Statement,
        name: &'a Name,
        outer: Option<&Context<'a>>,
        level: &'a ContextLevel,
    ) -> Check<Context<'a>> {
        let mut keys = outer.map(|outer| outer.keys.clone()).unwrap_or_default();
        keys.push(Field::new("", Type::Long));
        let planner = RulePlanner::within(&self.env, statement, outer);
        let LevelPlan { identity, mut initial, starters, mut conditions } =
            planner.partitioning(level, keys.len())?;

        let mut fields = identity.clone().unwrap_or_default();
        // A partition's row in the store has the identifying fields, then its start and end times,
        // and then the fields of tagged events. `start` is the slot of the start time.
        let start = fields.len();
        fields.extend(["startTime", "endTime"].map(|name| Field::new(name, Type::Long)));
        for field in starters.iter().flat_map(|draft| &draft.output.columns[start..]) {
            if !fields.contains(field) {
                fields.push(field.clone());
            }
        }
        self.env.refuse_extra_fields(keys.len() + fields.len(), level.span)?;
        initial.iter_mut().for_each(|row| row.resize(fields.len(), Value::Null));
        let restarts = matches!(level.partitioning, Partitioning::OneAtATime);
        let is_keyed = matches!(level.partitioning, Partitioning::Keys(_));
        let length_ms = planner.length_ms(level);
        let spec = ContextSpec { initial, start_slot: start, length_ms, restarts, is_keyed };
        let windows = identity.map_or_else(DataWindows::default, |it| {
            single_window(ExpiryPolicy::FirstUnique(OutputSpec::of_fields(&it).values))
        });
        let prefix = level.name.as_ref().map(|name| format!("{}.", name.text)).unwrap_or_default();
        let text = format!("{}.{prefix}", name.text).trim_end_matches('.').into();
        let label = Name { text, span: name.span };
        let (store, store_rule) =
            planner.named_store_rule(&label, StoreKind::Context(spec), &fields, windows);
        planner.cx.record_write(&store);

        let inherited = outer.and_then(|outer| outer.dynamic.clone());
        let (earlier, mut tagged) =
            inherited.map(|it| (it.conditions, it.tagged)).unwrap_or_default();
        conditions.extend(earlier);
        tagged.extend(fields.iter().map(|it| it.name.clone()).zip(keys.len()..).skip(start + 2));
        let prefixed = |it: &Field| Field::new(format!("{prefix}{}", it.name), it.ty.clone());
        keys.extend(fields.iter().map(prefixed));
        let dynamic =
            Some(DynamicContext { store: store.clone(), conditions, tagged, ending: Vec::new() });
        let mut context =
            Context { name: &name.text, keys, members: Vec::new(), dynamic, key_names: Vec::new() };

        let rule = format!("context:{}", label.text);
        self.add_hidden(rule.clone(), store_rule, level.span)?;
        if let Some(end) = &level.end {
            let mut draft = RulePlanner::within(&self.env, statement, Some(&context))
                .boundary_rule(&end.source, &[])?;
            draft.output.write = Some(Write::End(store.clone()));
            let ending = draft.output.columns.iter().map(prefixed);
            context.dynamic.iter_mut().for_each(|dynamic| dynamic.ending.extend(ending.clone()));
            self.add_hidden(format!("{rule}:end"), draft, level.span)?;
        }
        let sees_event = sees_first_event(level);
        for mut draft in starters {
            let OutputSpec { columns, values, .. } = draft.output;
            let value = |(slot, field): (usize, &Field)| {
                let by_name = columns.iter().position(|it| it == field);
                let column = if slot < start { Some(slot) } else { by_name };
                column.map_or_else(|| null(&field.ty), |it| values[it].clone())
            };
            let write = Some(Write::Begin { context: store.clone(), sees_event });
            let values = fields.iter().enumerate().map(value).collect();
            draft.output = OutputSpec { write, ..OutputSpec::plain(fields.clone(), values) };
            self.add_hidden(format!("{rule}:start"), draft, level.span)?;
        }
        Ok(context)
    }
}

impl<'a> RulePlanner<'_, 'a> {
    /// Plans how a level begins its partitions. `first` is the position, in the context partition's
    /// key, of this level's first identifying field.
    fn partitioning(&self, level: &'a ContextLevel, first: usize) -> Check<LevelPlan> {
        let initial = Vec::from_iter(level.starts_now.then(Vec::new));
        let mut plan = LevelPlan { initial, ..LevelPlan::default() };
        let distinct = match &level.partitioning {
            Partitioning::Keys(partitions) => return self.by_keys(level, partitions, first),
            Partitioning::Categories(filter, categories) => {
                return self.by_categories(filter, categories, first);
            }
            Partitioning::Hashes(members, count, initial) => {
                return self.by_hashes(members, count, *initial, first);
            }
            Partitioning::OneAtATime => Some(&[][..]),
            Partitioning::Overlapping(keys) => Some(&keys[..]).filter(|keys| !keys.is_empty()),
        };
        let keys = distinct.unwrap_or_default();
        for start in &level.starts {
            let draft = self.sibling().boundary_rule(&start.source, keys)?;
            if let Some(span) = start.inclusive.filter(|_| draft.inputs.len() > 1) {
                return self.cx.unsupported(span, "`@inclusive` on a pattern of several events");
            }
            plan.starters.push(draft);
        }
        let columns = plan.starters.first().map_or(&[][..], |draft| &draft.output.columns);
        plan.identity = distinct.map(|keys| columns[..keys.len()].to_vec());
        Ok(plan)
    }

    /// Plans a level that has a partition for each `partition by` key.
    fn by_keys(
        &self,
        level: &'a ContextLevel,
        partitions: &'a [ast::PartitionItem],
        first: usize,
    ) -> Check<LevelPlan> {
        let (members, keys) =
            self.cx.env.keyed_types(self.cx.statement, self.cx.context, partitions)?;
        let mut plan = LevelPlan { identity: Some(numbered_keys(&keys)), ..LevelPlan::default() };
        let key_of = |KeyedType { ty, key, .. }: &KeyedType| {
            Vec::from_iter(key.iter().map(|&slot| field_value(slot, &self.cx.fields(*ty)[slot])))
        };
        for member in &members {
            let parts = key_of(member).into_iter().zip(first..);
            let tied = parts.map(|(own, part)| is(Expr::leaf(Op::Key(part), own.ty.clone()), own));
            plan.conditions.extend(tied.chain(member.filter.clone()).map(|it| (member.ty, it)));
        }
        let initiators = try_all(level.starts.iter().map(|start| match &start.source {
            ast::StreamSource::Stream(filter) => Ok(filter),
            ast::StreamSource::Pattern(pattern) => Err(self.report_keyless(pattern.span)),
        }))?;
        let own =
            partitions.iter().map(|partition| &partition.filter).filter(|_| initiators.is_empty());
        for filter in initiators.iter().copied().chain(own) {
            let ty = self.cx.env.event_type(&filter.ty)?;
            let member = members.iter().find(|member| member.ty == ty);
            let member = member.ok_or_else(|| self.report_keyless(filter.ty.span))?;
            let mut draft = self.sibling().stream_boundary_rule(filter, |_| Ok(key_of(member)))?;
            draft.inputs[0].guard.extend(member.filter.iter().cloned());
            plan.starters.push(draft);
        }
        Ok(plan)
    }

    /// Reports that `initiated by` names a pattern, or a type that `partition by` does not list.
    fn report_keyless(&self, span: Span) -> Reported {
        let error = Diagnostic::error("unknown-context", span, "this has no key");
        self.cx.report(error.help("initiate by a type that `partition by` lists"))
    }

    /// Plans a level that has a fixed partition for each `group … as label`.
    fn by_categories(
        &self,
        filter: &'a Filter,
        categories: &[(Name, ast::Expr)],
        first: usize,
    ) -> Check<LevelPlan> {
        self.cx.env.refuse_duplicates("a category", categories.iter().map(|(label, _)| label))?;
        let mut planner = self.sibling();
        let ty = planner.exprs.scope.enter_stream(filter)?;
        let arms = try_all(categories.iter().map(|(label, condition)| {
            let label = Expr::constant(label.text.as_str(), Type::Text);
            Ok([label, planner.exprs.typed(condition, &Type::Bool)?])
        }))?;
        let subject = Expr::leaf(Op::Key(first), Type::Text);
        let args = [&[subject], arms.as_flattened(), &[bool_constant(false)]].concat();
        let mut conditions = planner.exprs.conjuncts(&filter.conditions, ClauseKind::Filter)?;
        conditions.push(Expr::new(Op::Case, args, Type::Bool));
        Ok(LevelPlan {
            identity: Some(vec![Field::new("label", Type::Text)]),
            initial: categories.iter().map(|(label, _)| vec![label.text.as_str().into()]).collect(),
            starters: Vec::new(),
            conditions: conditions.into_iter().map(|condition| (ty, condition)).collect(),
        })
    }

    /// Plans a level that spreads events over `count` partitions by a hash. With `initial`, they
    /// are all open from the start.
    fn by_hashes(
        &self,
        members: &'a [(ast::Expr, Filter)],
        count: &ast::Expr,
        initial: bool,
        first: usize,
    ) -> Check<LevelPlan> {
        let (span, count) =
            (count.span, self.sibling().exprs.constant_count(count, 1, "the granularity")?);
        let initial = if initial { count } else { 0 };
        self.cx.env.spend(initial.min(usize::MAX / 2), span)?;
        let initial = (0..initial as i64).map(|bucket| vec![bucket.into()]).collect();
        let count = Expr::constant(count as i64, Type::Long);
        let identity = Some(vec![Field::new("id", Type::Long)]);
        let mut plan = LevelPlan { identity, initial, ..LevelPlan::default() };
        for (hash, filter) in members {
            let bucket = |planner: &mut Self| {
                let hash = planner.exprs.typed(hash, &Type::Long)?;
                let rest = arithmetic(Arithmetic::Remainder, hash, count.clone());
                let abs = Op::Call(Function::named(CallForm::Math, "abs"));
                Ok(vec![Expr::new(abs, vec![rest], Type::Long)])
            };
            let draft = self.sibling().stream_boundary_rule(filter, bucket)?;
            let tied = is(Expr::leaf(Op::Key(first), Type::Long), draft.output.values[0].clone());
            let input = &draft.inputs[0];
            plan.conditions
                .extend(input.filter.iter().cloned().chain([tied]).map(|it| (input.ty, it)));
            plan.starters.push(draft);
        }
        Ok(plan)
    }

    /// How long each partition lasts, if a fixed period ends it.
    fn length_ms(&self, level: &ContextLevel) -> Option<i64> {
        let ast::StreamSource::Pattern(pattern) = &level.end.as_ref()?.source else { return None };
        let PatternKind::Interval(period) = &pattern.kind else { return None };
        let ExprKind::Period(_) = period.kind else { return None };
        let length = self.sibling().exprs.without_diagnostics(|it| it.milliseconds(period)).ok()?;
        Some(length.as_const()?.as_double()?.round() as i64)
    }

    /// Plans a rule whose matches begin or end partitions. Its columns are `keys`, followed by the
    /// fields of the tagged events.
    fn boundary_rule(mut self, source: &'a ast::StreamSource, keys: &[ast::Expr]) -> Check<Rule> {
        let (inputs, pattern) = self.source(source)?;
        let identity = |it: &mut Self| try_all(keys.iter().map(|key| it.exprs.expr(key)));
        self.finish_boundary_rule(inputs?, pattern, identity)
    }

    /// Like [`Self::boundary_rule`], but for a plain stream. `identity` builds the leading columns,
    /// which identify the partition.
    fn stream_boundary_rule(
        mut self,
        filter: &'a Filter,
        identity: impl FnOnce(&mut Self) -> Check<Vec<Expr>>,
    ) -> Check<Rule> {
        self.enter_row_stream(filter)?;
        let input = self.stream_input(filter)?;
        self.finish_boundary_rule(vec![input], None, identity)
    }

    /// Builds a rule that begins or ends partitions, from inputs that are already planned.
    fn finish_boundary_rule(
        mut self,
        inputs: Vec<Input>,
        pattern: Option<Pattern>,
        identity: impl FnOnce(&mut Self) -> Check<Vec<Expr>>,
    ) -> Check<Rule> {
        self.exprs.scope.clause = ClauseKind::Row("a context");
        let span = self.cx.statement.keyword;
        let unnamed = |value: Expr| (Field::new("", value.ty.clone()), value);
        let identity = identity(&mut self)?.into_iter().map(unnamed);
        let tagged = match self.exprs.scope.event {
            Some((ty, Some(alias))) => {
                self.fields_of(EventRef::Event(ty), &format!("{alias}."), span)
            }
            Some(_) => Vec::new(),
            None => self.wildcard(None, span)?,
        };
        let (fields, values) = identity.chain(tagged.into_iter().map(Column::into_field)).unzip();
        let matching = self.finish_matching(pattern);
        let windowing = WindowSpec { width: self.row().width, ..WindowSpec::default() };
        let mut draft = self.draft(inputs, matching, windowing, OutputSpec::plain(fields, values));
        self.placer().place_store(&mut draft);
        Ok(draft)
    }
}
