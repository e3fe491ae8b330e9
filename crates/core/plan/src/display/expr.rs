//! Prints expressions in infix form, and recovers the names of the slots that they read.

use std::collections::BTreeMap;

use portent_event::{EventType, Field, Type, Value};

use crate::expr::aggregate::{AccumulatorKind, AccumulatorSpec, AggregateFunction};
use crate::expr::function::{CallForm, Function};
use crate::expr::lookup::{Lookup, LookupForm, StoreRef};
use crate::expr::operator::{Arithmetic, java_text};
use crate::expr::{Expr, Op, Previous};
use crate::join::{Effect, Join};
use crate::pattern::{Binding, Node};
use crate::program::Program;
use crate::rule::{MatchSpec, Rule};
use crate::window::Prior;

/// The display name of each slot of a row. A slot that has no name is printed as its number, as in
/// `$3`.
#[derive(Clone, Default)]
pub(super) struct Names(BTreeMap<usize, String>);

impl Names {
    pub(super) fn get(&self, slot: usize) -> String {
        self.0.get(&slot).cloned().unwrap_or_else(|| format!("${slot}"))
    }

    pub(super) fn of_fields(fields: &[Field]) -> Self {
        Self(fields.iter().map(|field| field.name.clone()).enumerate().collect())
    }

    /// Gives the name `tag.field` to each slot that `bindings` fill. `source` has the names of the
    /// fields that they copy.
    pub(super) fn name_bindings(&mut self, tag: &str, source: &Self, bindings: &[Binding]) {
        for Binding { field, slot } in bindings {
            let name = field.map_or(tag.to_owned(), |it| format!("{tag}.{}", source.get(it)));
            self.0.insert(*slot, name);
        }
    }
}

/// Prints one rule's expressions, with the slot names that apply at one operator of the rule.
#[derive(Clone)]
pub(super) struct ExprPrinter<'p> {
    pub(super) program: &'p Program,
    pub(super) rule: &'p Rule,
    /// The names of the slots that [`Op::Field`] reads.
    pub(super) fields: Names,
    /// The names of the slots that [`Op::Bound`] reads.
    pub(super) bound: Names,
    /// The names of the slots that [`Op::LookupField`] reads.
    found: Names,
    /// The accumulators that [`Op::Aggregate`] refers to, each with its printed arguments.
    pub(super) accumulators: Vec<(&'p AccumulatorSpec, String)>,
}

impl<'p> ExprPrinter<'p> {
    /// A printer for expressions on the rows that the rule's [`MatchSpec`] produces.
    pub(super) fn new(program: &'p Program, rule: &'p Rule) -> Self {
        let (fields, bound, found, accumulators) = Default::default();
        let mut printer = Self { program, rule, fields, bound, found, accumulators };
        printer.fields = printer.row_names();
        printer.bound = printer.fields.clone();
        printer.name_priors("prior", &rule.windowing.priors);
        printer
    }

    /// A copy of the printer that uses `fields` as the names of the [`Op::Field`] slots.
    pub(super) fn with_fields(&self, fields: Names) -> Self {
        Self { fields, ..self.clone() }
    }

    pub(super) fn event_names(&self, ty: EventType) -> Names {
        Names::of_fields(&self.program.schemas[ty].fields)
    }

    /// Names each slot that holds a value from an earlier row after the call that reads it, such as
    /// `prior(1, x)`.
    pub(super) fn name_priors(&mut self, function: &str, priors: &[Prior]) {
        for Prior { back, value, slot } in priors {
            self.fields.0.insert(*slot, format!("{function}({back}, {})", self.expr(value)));
        }
    }

    /// The name that a pattern gives a step, as `a` in `a=Door`, or else the step's event type.
    pub(super) fn tag(&self, step: usize) -> String {
        let label = self.rule.text.steps.get(step).and_then(|it| it.name.split('=').next());
        label.map_or_else(|| format!("step{step}"), str::to_owned)
    }

    /// The rule that holds the store with this id.
    pub(super) fn store_rule(&self, id: usize) -> Option<&'p Rule> {
        let holds = |rule: &&Rule| rule.stores.own.as_ref().is_some_and(|own| own.id == id);
        self.program.rules.iter().find(holds)
    }

    pub(super) fn store_name(&self, store: &'p StoreRef) -> &'p str {
        self.store_rule(store.id).map_or(&store.label, |rule| &rule.name)
    }

    /// The names of the slots of a store's rows.
    pub(super) fn store_names(&self, store: &StoreRef) -> Names {
        let names = |rule| Self { rule, ..self.clone() }.row_names();
        self.store_rule(store.id).map(names).unwrap_or_default()
    }

    /// The slot names for a row looked up in `store`. A `row.` prefix sets them apart from the
    /// rule's own fields.
    fn found_names(&self, store: &StoreRef) -> Names {
        let names = self.store_names(store).0.into_iter();
        Names(names.map(|(slot, name)| (slot, format!("row.{name}"))).collect())
    }

    /// Prints a search of a store's index for `key`, as one equality for each part of the key.
    pub(super) fn index_terms(&self, store: &StoreRef, index: usize, key: &[Expr]) -> Vec<String> {
        let own = self.store_rule(store.id).and_then(|rule| rule.stores.own.as_ref());
        let parts = own.and_then(|own| own.indexes.get(index)).into_iter().flatten();
        let on_store = self.with_fields(self.found_names(store));
        let term = |(own, value)| format!("{} = {}", on_store.operand(own), self.operand(value));
        parts.zip(key).map(term).collect()
    }

    /// The names of the slots of the rows that the rule's [`MatchSpec`] produces.
    fn row_names(&self) -> Names {
        let Rule { inputs, matching, output, text, .. } = self.rule;
        let mut names = Names::default();
        let bindings = match matching {
            MatchSpec::Stream => {
                let of_event = inputs.first().map(|input| self.event_names(input.ty));
                return of_event.unwrap_or_else(|| Names::of_fields(&output.columns));
            }
            MatchSpec::Join(join) => return self.join_names(join),
            MatchSpec::Recognize(_) => {
                let measures = text.parts.iter().flat_map(|(_, measures)| measures);
                return Names(measures.map(|(name, slot)| (*slot, name.clone())).collect());
            }
            MatchSpec::Pattern(it) => Vec::from_iter(it.atoms.iter().map(|atom| &atom.bindings)),
            MatchSpec::Steps(it) => Vec::from_iter(it.steps.iter().map(|step| &step.bindings)),
        };
        for (step, (input, bindings)) in inputs.iter().zip(bindings).enumerate() {
            names.name_bindings(&self.tag(step), &self.event_names(input.ty), bindings);
        }
        let nodes = if let MatchSpec::Pattern(pattern) = matching { &*pattern.nodes } else { &[] };
        for node in nodes {
            let Node::Repeat { lists, .. } = node else { continue };
            lists.iter().for_each(|it| _ = names.0.insert(it.list, names.get(it.item)));
        }
        names
    }

    /// The names of the slots of a joined row.
    fn join_names(&self, join: &Join) -> Names {
        if let ([side], None) = (&join.sides[..], &join.effect) {
            return self.store_names(&side.store);
        }
        let mut names = Names::default();
        for side in &join.sides {
            names.name_bindings(&side.store.label, &self.store_names(&side.store), &side.bindings);
        }
        for (tag, fields) in &self.rule.text.parts {
            names.0.extend(fields.iter().map(|(name, slot)| (*slot, format!("{tag}.{name}"))));
        }
        if let Some(Effect::Set(assignments)) = &join.effect {
            names.0.extend(assignments.iter().map(|(store, slot, _)| (*slot, store.label.clone())));
        }
        names
    }

    /// The names of the parts of a rule's key. In a context whose partitions begin and end, the key
    /// is that of the context's store, then the partition's id, then the partition's values.
    fn key_names(&self, rule: &Rule) -> Vec<String> {
        let store = rule.stores.context.as_ref().and_then(|it| self.store_rule(it.id));
        let Some(store) = store else { return rule.key_fields().to_vec() };
        let row = store.output.columns.iter().map(|column| format!("context.{}", column.name));
        self.key_names(store).into_iter().chain(["context.id".to_owned()]).chain(row).collect()
    }

    /// Prints expressions, separated by commas.
    pub(super) fn list<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> String {
        Vec::from_iter(exprs.into_iter().map(|expr| self.expr(expr))).join(", ")
    }

    /// Prints conditions, joined by `and`.
    pub(super) fn conjunction(&self, conditions: &[Expr]) -> String {
        self.infix(conditions, " and ", if conditions.len() > 1 { 2 } else { 0 })
    }

    /// Joins operands, with parentheses around those that bind no tighter than `level`.
    fn infix(&self, operands: &[Expr], separator: &str, level: u8) -> String {
        let operand = |expr| match precedence(expr) <= level {
            true => format!("({})", self.expr(expr)),
            false => self.expr(expr),
        };
        Vec::from_iter(operands.iter().map(operand)).join(separator)
    }

    /// Prints one side of a comparison, in parentheses if it needs them.
    fn operand(&self, expr: &Expr) -> String {
        self.infix(std::slice::from_ref(expr), "", 4)
    }

    pub(super) fn expr(&self, expr: &Expr) -> String {
        let args = &expr.args[..];
        let infix = |symbol: &str| self.infix(args, &format!(" {symbol} "), precedence(expr));
        let level =
            if matches!(expr.op, Op::Case | Op::Previous(_)) { 0 } else { precedence(expr).min(6) };
        let arg = |n: usize| self.infix(args.get(n..=n).unwrap_or_default(), "", level);
        let rest = || self.list(args.iter().skip(1));
        let or_slot =
            |name: Option<String>, kind, n| name.unwrap_or_else(|| format!("{kind}[{n}]"));
        match &expr.op {
            Op::Const(value) => literal(value),
            Op::Variable(n, _) => {
                or_slot(self.program.variables.get(*n).map(|it| it.name.clone()), "variable", n)
            }
            Op::Field(slot) => self.fields.get(*slot),
            Op::Bound(slot) => self.bound.get(*slot),
            Op::LookupField(slot) => self.found.get(*slot),
            Op::Key(n) => or_slot(self.key_names(self.rule).into_iter().nth(*n), "key", n),
            Op::GroupKey(n) => {
                let key = self.rule.windowing.group_by.get(*n);
                key.map_or_else(|| "rollup_level".to_owned(), |key| self.operand(key))
            }
            Op::TerminatingField(n) => format!("terminating_event[{n}]"),
            Op::Now => "current_timestamp".to_owned(),
            Op::Aggregate { accumulator: n, function } => {
                let printed = |(spec, value): &(&AccumulatorSpec, String)| {
                    self.aggregate(spec, *function, value, args)
                };
                or_slot(self.accumulators.get(*n).map(printed), "aggregate", n)
            }
            Op::Previous(Previous::FromNewest) => format!("prev({}, {})", rest(), arg(0)),
            Op::Previous(Previous::FromOldest) => format!("prevtail({}, {})", rest(), arg(0)),
            Op::Previous(Previous::Count) => format!("prevcount({})", arg(0)),
            Op::Previous(Previous::All) => format!("prevwindow({})", arg(0)),
            Op::And => self.conjunction(args),
            Op::Or => infix("or"),
            Op::Not => format!("not {}", arg(0)),
            Op::Arithmetic(operator) => infix(operator.symbol()),
            Op::Bitwise(operator) => infix(operator.symbol()),
            Op::Compare(operator) => infix(operator.symbol()),
            Op::Is => infix("is"),
            Op::Concat => infix("||"),
            Op::Like { .. } => infix("like"),
            Op::Regexp(pattern) => {
                format!("{} regexp {}", arg(0), literal(&pattern.as_str().into()))
            }
            Op::In => format!("{} in ({})", arg(0), rest()),
            Op::Between { bounds, negated } => {
                let not = if *negated { "not " } else { "" };
                let open = if bounds.includes_low { '[' } else { '(' };
                let close = if bounds.includes_high { ']' } else { ')' };
                format!("{} {not}in {open}{}:{}{close}", arg(0), arg(1), arg(2))
            }
            Op::Quantified { comparison, is_any, .. } => {
                let quantifier = if *is_any { "any" } else { "all" };
                format!("{} {} {quantifier}({})", arg(0), comparison.symbol(), rest())
            }
            Op::Case => {
                let arm = |n| format!(" when {} then {}", arg(n), arg(n + 1));
                let last = args.len().saturating_sub(1);
                let arms = String::from_iter((1..last).step_by(2).map(arm));
                let subject =
                    if args.first().is_some_and(is_true) { "" } else { &format!(" {}", arg(0)) };
                format!("case{subject}{arms} else {} end", arg(last))
            }
            Op::Cast if is_widening(expr) => self.list(args),
            Op::Cast => format!("cast({}, {})", self.list(args), expr.ty),
            Op::Item => format!("{}[{}]", arg(0), rest()),
            Op::Array => format!("{{{}}}", self.list(args)),
            Op::Call(function) => {
                let is = |form| Function::all(form).any(|known| known == *function);
                match function.name() {
                    name if is(CallForm::Method) => format!("{}.{name}({})", arg(0), rest()),
                    name if is(CallForm::Math) => format!("Math.{name}({})", self.list(args)),
                    name => format!("{name}({})", self.list(args)),
                }
            }
            Op::Lookup(lookup) => self.lookup(lookup, args),
        }
    }

    /// Prints the arguments of an aggregate call, such as `distinct x, filter: y > 0`.
    pub(super) fn aggregate_args(&self, spec: &AccumulatorSpec) -> String {
        let distinct = if spec.distinct { "distinct " } else { "" };
        let value = if is_true(&spec.value) { "*".to_owned() } else { self.expr(&spec.value) };
        let named = |name, expr: &Option<Expr>| {
            expr.as_ref().map(|it| format!(", {name}: {}", self.expr(it))).unwrap_or_default()
        };
        let extras = named("select", &spec.payload) + &named("filter", &spec.filter);
        format!("{distinct}{value}{extras}")
    }

    /// Prints a call such as `avg(x)`. `value` is its printed argument, and `index` is the optional
    /// second argument of `first` or `last`.
    fn aggregate(
        &self,
        spec: &AccumulatorSpec,
        function: AggregateFunction,
        value: &str,
        index: &[Expr],
    ) -> String {
        use AggregateFunction as F;
        let name = match function {
            F::Count => "count",
            F::Sum => "sum",
            F::Mean => "avg",
            F::StdDev => "stddev",
            F::Min => "min",
            F::Max => "max",
            F::Payload if spec.kind == AccumulatorKind::Min => "minby",
            F::Payload => "maxby",
            F::First => "first",
            F::Last => "last",
            F::Window => "window",
            F::Median => "median",
            F::MeanDeviation => "avedev",
        };
        let index = String::from_iter(index.iter().map(|it| format!(", {}", self.expr(it))));
        format!("{name}{}({value}{index})", if spec.ever { "ever" } else { "" })
    }

    /// Prints a lookup in a store as a subquery.
    fn lookup(&self, Lookup { store, index, keys, form, .. }: &Lookup, args: &[Expr]) -> String {
        let (key, rest) = args.split_at_checked(*keys).unwrap_or_default();
        let (condition, rest) = rest.split_at_checked(1).unwrap_or_default();
        let inside = Self { found: self.found_names(store), ..self.clone() };
        let mut terms = self.index_terms(store, *index, key);
        if !condition.iter().all(is_true) {
            terms.push(inside.infix(condition, "", u8::from(!terms.is_empty())));
        }
        let filter = if terms.is_empty() { "" } else { " where " };
        let from = format!("from {}{filter}{}", self.store_name(store), terms.join(" and "));
        match form {
            LookupForm::Exists => format!("exists (select * {from})"),
            LookupForm::List => format!("(select window({}) {from})", inside.list(rest)),
            LookupForm::Scalar => {
                let default = rest.get(1).filter(|it| it.as_const() != Some(&Value::Null));
                let default = default.map(|it| format!(" else {}", self.expr(it)));
                format!(
                    "(select {} {from}{})",
                    inside.list(rest.first()),
                    default.unwrap_or_default()
                )
            }
            LookupForm::Aggregate(spec, function)
            | LookupForm::AggregateTable(_, spec, function) => {
                let value = self.with_fields(inside.found).aggregate_args(spec);
                format!("(select {} {from})", self.aggregate(spec, *function, &value, rest))
            }
        }
    }
}

/// How tightly an expression binds its operands. Higher is tighter.
fn precedence(expr: &Expr) -> u8 {
    match &expr.op {
        Op::Cast if is_widening(expr) => precedence(&expr.args[0]),
        Op::And if expr.args.len() == 1 => precedence(&expr.args[0]),
        Op::Or => 1,
        Op::And => 2,
        Op::Bitwise(_) | Op::Not => 3,
        Op::Compare(_) | Op::Is | Op::In | Op::Like { .. } | Op::Regexp(_) => 4,
        Op::Between { .. } | Op::Quantified { .. } => 4,
        Op::Concat | Op::Arithmetic(Arithmetic::Add | Arithmetic::Subtract) => 5,
        Op::Arithmetic(_) => 6,
        _ => 7,
    }
}

/// Whether a cast only widens a number. EPL does that implicitly, so it is not printed.
fn is_widening(cast: &Expr) -> bool {
    matches!(
        (&cast.args[..], &cast.ty),
        ([Expr { ty: Type::Int | Type::Long, .. }], Type::Double)
            | ([Expr { ty: Type::Int, .. }], Type::Long)
    )
}

pub(super) fn is_true(expr: &Expr) -> bool {
    expr.as_const().and_then(Value::as_bool) == Some(true)
}

/// Prints a value as an EPL literal.
fn literal(value: &Value) -> String {
    match (value.as_str(), value.as_list()) {
        (Some(text), _) => format!("'{}'", text.escape_debug()),
        (_, Some(items)) => format!("{{{}}}", Vec::from_iter(items.iter().map(literal)).join(", ")),
        _ => java_text(value).unwrap_or_else(|| "null".to_owned()),
    }
}
