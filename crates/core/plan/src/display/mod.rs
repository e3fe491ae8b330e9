//! Prints a rule's plan as an indented tree, like a database's `EXPLAIN`: each operator is above
//! the operators that feed it.

mod expr;

use std::fmt::Display;

use portent_event::Period;

use self::expr::{ExprPrinter, Names, is_true};
use crate::expr::Expr;
use crate::join::{Effect, Join, MergeAction, Probe};
use crate::output::{OutputClause, OutputInterval, StreamSelector};
use crate::pattern::{Binding, Node, Pattern, Steps};
use crate::program::Program;
use crate::recognize::Recognize;
use crate::rule::{MatchSpec, Placement, Rule};
use crate::store::{StoreKind, Write};
use crate::window::{BatchWindow, ExpiryPolicy, SortKey, WindowBuffer};

impl Program {
    /// A rule's logical plan, as an indented tree with no trailing newline. The text is for people
    /// to read, and may change between releases.
    pub fn display_rule(&self, rule: usize) -> impl Display {
        let Some(rule) = self.rules.get(rule) else { return format!("no rule {rule}") };
        let mut tree = TreePrinter { exprs: ExprPrinter::new(self, rule), lines: Vec::new() };
        tree.rule(rule);
        tree.lines.join("\n")
    }
}

/// Collects the lines of the tree. Most methods add the lines for the rule part they are named for.
struct TreePrinter<'p> {
    exprs: ExprPrinter<'p>,
    lines: Vec<String>,
}

impl<'p> TreePrinter<'p> {
    /// Adds the line `title: detail; detail`, leaving out the empty details.
    fn line(&mut self, depth: usize, title: &str, details: &[String]) {
        let details = Vec::from_iter(details.iter().filter(|it| !it.is_empty()).cloned());
        let colon = if details.is_empty() { "" } else { ": " };
        self.lines.push(format!("{}{title}{colon}{}", "  ".repeat(depth), details.join("; ")));
    }

    fn rule(&mut self, rule: &'p Rule) {
        let placement = match &rule.placement {
            Placement::Stateless => "stateless".to_owned(),
            Placement::PerKey(fields) => format!("per key ({})", fields.join(", ")),
            Placement::Shared(_) => "shared".to_owned(),
        };
        let context = rule.stores.context.as_ref().map(|it| &it.label);
        let store = rule.stores.own.as_ref().map(|store| match &store.kind {
            StoreKind::Context(_) => "Context".to_owned(),
            other => format!("{other:?}"),
        });
        let details = [placement, optional("context", context), optional("store", store)];
        self.line(0, &format!("Rule {}", rule.name), &details);
        let mut depth = 1;
        for (title, details) in self.pipeline(rule) {
            if details.iter().any(|detail| !detail.is_empty()) {
                self.line(depth, title, &details);
                depth += 1;
            }
        }
        match &rule.matching {
            MatchSpec::Stream => rule.inputs.iter().take(1).for_each(|_| self.input(depth, 0, &[])),
            MatchSpec::Pattern(pattern) => {
                self.line(depth, "Pattern", &[]);
                self.node(depth + 1, pattern, pattern.root);
            }
            MatchSpec::Steps(steps) => self.steps(depth, steps),
            MatchSpec::Join(join) => self.join(depth, join),
            MatchSpec::Recognize(recognize) => self.recognize(depth, recognize),
        }
        for input in rule.matching.matched_input_count()..rule.inputs.len() {
            self.input(1, input, &["only creates the key's state".to_owned()]);
        }
        let stores = [("reads", &rule.stores.reads), ("writes", &rule.stores.writes)];
        let stores = stores.map(|(verb, ids)| {
            let others = ids.iter().filter_map(|id| self.exprs.store_rule(*id));
            let names = others.map(|it| &*it.name).filter(|name| *name != rule.name);
            prefixed(verb, Vec::from_iter(names).join(", "))
        });
        if stores.iter().any(|it| !it.is_empty()) {
            self.line(1, "Statement's stores", &stores);
        }
    }

    /// The title and the details of each operator that runs after the rule's [`MatchSpec`], last
    /// operator first. An operator with no details is not in use.
    fn pipeline(
        &self,
        Rule { matching, windowing, output, .. }: &'p Rule,
    ) -> Vec<(&'static str, Vec<String>)> {
        let mut exprs = self.exprs.clone();
        if let Some(Join { effect: Some(Effect::Modify(_)), .. }) = matching.as_join() {
            exprs.fields = Names::of_fields(&output.columns);
        }
        exprs.accumulators =
            windowing.accumulators.iter().map(|it| (it, exprs.aggregate_args(it))).collect();
        let insert = output.insert.map(|insert| {
            vec![exprs.program.schemas[insert.ty].name.clone(), streams(insert.streams)]
        });
        let write = output.write.as_ref().map(|write| match write {
            Write::Insert(target, from) => {
                vec![
                    optional("insert into", target.store.as_ref().map(|it| &it.label)),
                    streams(*from),
                ]
            }
            Write::Upsert { table, .. } => vec![format!("upsert into {}", table.label)],
            Write::Begin { context, .. } => vec![format!("begin a partition of {}", context.label)],
            Write::End(context) => vec![format!("end the partition of {}", context.label)],
        });
        let columns = output.columns.iter().zip(&output.values).map(|(column, value)| {
            let value = exprs.expr(value);
            let is_named = column.name.is_empty() || column.name == value;
            if is_named { value } else { format!("{value} as {}", column.name) }
        });
        let columns = Vec::from_iter(columns).join(", ");
        let accumulators = exprs.accumulators.iter().map(|(spec, value)| {
            format!("{:?}{}({value})", spec.kind, if spec.ever { "Ever" } else { "" })
        });
        let rollup_levels = Some(windowing.rollup_levels.len()).filter(|count| *count > 0);
        let aggregate = vec![
            Vec::from_iter(accumulators).join(", "),
            prefixed("group by", exprs.list(&windowing.group_by)),
            optional("rollup levels", rollup_levels),
        ];
        let buffers = windowing.windows.buffers.iter().map(|it| buffer(&exprs, it));
        let windows = Vec::from_iter(buffers).join(" union ");
        vec![
            ("Insert into", insert.unwrap_or_default()),
            ("Write", write.unwrap_or_default()),
            ("Output", output.clause.iter().flat_map(|it| output_clause(&exprs, it)).collect()),
            ("Select", vec![columns, streams(output.streams), flag("per group", output.per_group)]),
            ("Having", vec![exprs.list(&output.having)]),
            ("Aggregate", aggregate),
            ("Filter", vec![exprs.list(windowing.filter.iter().filter(|it| !is_true(it)))]),
            (
                "Window",
                vec![windows, prefixed("for each", exprs.list(&windowing.windows.group_by))],
            ),
        ]
    }

    /// A printer for expressions on the events of one input.
    fn on_input(&self, input: usize) -> ExprPrinter<'p> {
        let input = self.exprs.rule.inputs.get(input);
        self.exprs.with_fields(input.map(|it| self.exprs.event_names(it.ty)).unwrap_or_default())
    }

    /// Adds the line for the rule's input with this number, with `extra` details at its end.
    fn input(&mut self, depth: usize, number: usize, extra: &[String]) {
        let exprs = self.on_input(number);
        let Some(input) = exprs.rule.inputs.get(number) else { return };
        let label = exprs.rule.text.steps.get(number).map(|step| &step.name);
        let label = label.unwrap_or(&exprs.program.schemas[input.ty].name);
        let key = input.key.iter().flatten().map(|slot| exprs.fields.get(*slot));
        let measured = exprs.rule.measured_filter().map_or(&[][..], |it| &it.conditions);
        let details = [
            prefixed("filter", exprs.conjunction(&input.filter)),
            prefixed("guard", exprs.conjunction(&input.guard)),
            prefixed("measured filter", exprs.conjunction(measured)),
            prefixed("key", Vec::from_iter(key).join(", ")),
            flag("to every key", input.key.is_none()),
        ];
        self.line(depth, &format!("Input {label}"), &[&details, extra].concat());
    }

    /// Adds the lines for a node of the pattern and all below it.
    fn node(&mut self, depth: usize, pattern: &Pattern, node: usize) {
        let exprs = &self.exprs;
        let duration = |ms: &Expr| match ms.as_const().and_then(|it| it.as_double()) {
            Some(ms) => period(Period::from_millis(ms.round() as i64)),
            None => format!("({}) msec", exprs.expr(ms)),
        };
        let (title, details) = match &pattern.nodes[node] {
            Node::Atom(atom) => {
                let conditions = self.on_input(*atom).conjunction(&pattern.atoms[*atom].conditions);
                return self.input(depth, *atom, &[prefixed("where", conditions)]);
            }
            Node::Attempt { child, .. } => return self.node(depth, pattern, *child),
            Node::Interval(ms) => ("Interval", vec![duration(ms)]),
            Node::Every { distinct: None, .. } => ("Every", vec![]),
            Node::Every { distinct: Some(it), .. } => (
                "Every distinct",
                vec![exprs.list(&it.keys), optional("for", it.expiry.map(period))],
            ),
            Node::Not(_) => ("Not", vec![]),
            Node::FollowedBy(_) => ("Followed by", vec![]),
            Node::And(_) => ("And", vec![]),
            Node::Or(_) => ("Or", vec![]),
            Node::Within { period, max, .. } => {
                ("Within", vec![duration(period), optional("at most", *max)])
            }
            Node::While { condition, .. } => ("While", vec![exprs.expr(condition)]),
            Node::Repeat { min, max, until, .. } => {
                let until = flag("until the second operand", until.is_some());
                ("Repeat", vec![format!("at least {min}"), optional("at most", *max), until])
            }
        };
        self.line(depth, title, &details);
        for child in pattern.nodes[node].children() {
            self.node(depth + 1, pattern, child);
        }
    }

    /// Adds the lines for a `CONDITION` and its steps.
    fn steps(&mut self, depth: usize, Steps { steps, links, within, .. }: &Steps) {
        let links = Vec::from_iter(links.iter().map(|(_, condition)| condition.clone()));
        let links = prefixed("where", self.exprs.conjunction(&links));
        self.line(depth, "Steps", &[optional("within", within.map(period)), links]);
        for (number, step) in steps.iter().enumerate() {
            let earlier = (0..number).filter(|other| step.after & 1 << other != 0);
            let earlier = Vec::from_iter(earlier.map(|other| self.exprs.tag(other)));
            self.input(depth + 1, number, &[prefixed("after", earlier.join(", "))]);
        }
    }

    /// Adds the lines for a join or an `on` statement, and for its sides.
    fn join(&mut self, depth: usize, join: &'p Join) {
        let exprs = self.exprs.clone();
        let assign = |name: &str, value| format!("{name} = {}", exprs.expr(value));
        let (title, details) = match &join.effect {
            None if join.sides.len() == 1 => ("Read store", vec![]),
            None if join.links.is_empty() => ("Join", vec![]),
            None => ("Outer join", vec![]),
            Some(Effect::Select) => ("On select", vec![]),
            Some(Effect::SelectAndDelete) => ("On select and delete", vec![]),
            Some(Effect::Set(all)) => (
                "On set",
                all.iter().map(|(store, _, value)| assign(&store.label, value)).collect(),
            ),
            Some(Effect::Modify(_)) => ("On merge", vec![]),
        };
        self.line(depth, title, &details);
        let branches = if let Some(Effect::Modify(all)) = &join.effect { &all[..] } else { &[] };
        for branch in branches {
            let actions = branch.actions.iter().map(|(action, condition)| {
                let action = match action {
                    MergeAction::Delete => "delete".to_owned(),
                    MergeAction::Update(all) => {
                        let names = Names::of_fields(&exprs.rule.output.columns);
                        let all =
                            all.iter().map(|(field, _, value)| assign(&names.get(*field), value));
                        format!("update {}", Vec::from_iter(all).join(", "))
                    }
                    MergeAction::Insert(target, values) => {
                        let name = target.as_ref().map(|it| &exprs.program.schemas[it.ty].name);
                        format!("insert {}({})", optional("into", name), exprs.list(values))
                    }
                };
                action + &prefixed(" where", exprs.list(condition))
            });
            let not = if branch.is_matched { "" } else { "not " };
            let title =
                format!("When {not}matched{}", prefixed(" and", exprs.list(&branch.condition)));
            self.line(depth + 1, &title, &Vec::from_iter(actions));
        }
        for (number, side) in join.sides.iter().enumerate() {
            let filter =
                exprs.with_fields(exprs.store_names(&side.store)).conjunction(&side.filter);
            let details = [prefixed("filter", filter), flag("passive", !side.drives)];
            self.line(depth + 1, &format!("Store {}", exprs.store_name(&side.store)), &details);
            let inner = join.probe_orders.get(number).into_iter().flatten().map(|it| (it, false));
            let outer =
                join.links.get(number).into_iter().flatten().map(|it| (&it.probe, it.is_optional));
            for (Probe { side, index, key, conditions, .. }, is_optional) in inner.chain(outer) {
                let store = &join.sides[*side].store;
                let key = prefixed("index", exprs.index_terms(store, *index, key).join(" and "));
                let conditions = prefixed("where", exprs.conjunction(conditions));
                let title = format!("Probe {}", exprs.store_name(store));
                self.line(depth + 2, &title, &[key, conditions, flag("optional", is_optional)]);
            }
        }
    }

    /// Adds the lines for a `match_recognize`. The plan has no names for its variables, so they are
    /// printed as `v0`, `v1`, ….
    fn recognize(&mut self, depth: usize, recognize: &'p Recognize) {
        let mut on_event = self.on_input(0);
        on_event.name_priors("prev", &recognize.previous);
        for capture in &recognize.captures {
            let binding = Binding { field: capture.field, slot: capture.slot };
            on_event.bound.name_bindings(
                &format!("v{}", capture.variable),
                &on_event.fields,
                &[binding],
            );
        }
        let mut on_match = on_event.with_fields(on_event.bound.clone());
        for (variable, spec) in &recognize.accumulators {
            on_match
                .accumulators
                .push((spec, format!("v{variable}: {}", on_event.aggregate_args(spec))));
        }
        let details = [
            prefixed("partition by", on_event.list(&recognize.partition)),
            prefixed("measures", on_match.list(&recognize.measures)),
            format!("skip {:?}", recognize.skip),
            flag("all matches", recognize.all_matches),
            optional("interval", recognize.interval.map(period)),
            flag("or terminated", recognize.or_terminated),
            optional("within", recognize.within.map(period)),
            optional("length", recognize.length),
        ];
        self.line(depth, "Recognize", &details);
        for (number, position) in recognize.automaton.positions.iter().enumerate() {
            let condition = recognize.conditions.get(position.variable).into_iter().flatten();
            let details = [
                format!("v{}{}", position.variable, prefixed(" as", on_event.list(condition))),
                flag("start", recognize.automaton.starts.contains(&number)),
                prefixed(
                    "next",
                    Vec::from_iter(position.next.iter().map(usize::to_string)).join(", "),
                ),
                flag("final", position.is_final),
            ];
            self.line(depth + 1, &format!("Position {number}"), &details);
        }
        self.input(depth + 1, 0, &[]);
    }
}

/// Prints each part of an output clause. A part that is absent is an empty string.
fn output_clause(exprs: &ExprPrinter, clause: &OutputClause) -> [String; 7] {
    let interval = |interval| match interval {
        OutputInterval::Rows(count) => format!("{count} events"),
        OutputInterval::Time(time) => period(time),
    };
    let rate = clause.rate.map(|rate| {
        format!("{:?}", rate.mode).to_lowercase() + &optional(" every", rate.every.map(interval))
    });
    [
        optional("after", clause.after.map(interval)),
        rate.unwrap_or_default(),
        flag("when terminated", clause.rate.is_some_and(|rate| rate.when_terminated)),
        flag("distinct", clause.distinct),
        prefixed("order by", sort_keys(exprs, &clause.order)),
        optional("limit", clause.limit),
        optional("offset", Some(clause.offset).filter(|offset| *offset > 0)),
    ]
}

/// Prints the windows of one buffer as EPL, such as `#time(5 min)#length(3)`.
fn buffer(exprs: &ExprPrinter, WindowBuffer { policies, batch }: &WindowBuffer) -> String {
    let policies = policies.iter().map(|policy| match policy {
        ExpiryPolicy::Length(count) => format!("#length({count})"),
        ExpiryPolicy::Time(time) => format!("#time({})", period(*time)),
        ExpiryPolicy::ExternalTime(clock, time) => {
            format!("#ext_timed({}, {})", exprs.expr(clock), period(*time))
        }
        ExpiryPolicy::Inactivity(time) => format!("#time_accum({})", period(*time)),
        ExpiryPolicy::FirstLength(count) => format!("#firstlength({count})"),
        ExpiryPolicy::FirstTime(time) => format!("#firsttime({})", period(*time)),
        ExpiryPolicy::Unique(keys) => format!("#unique({})", exprs.list(keys)),
        ExpiryPolicy::FirstUnique(keys) => format!("#firstunique({})", exprs.list(keys)),
        ExpiryPolicy::Sort(count, keys) => format!("#sort({count}, {})", sort_keys(exprs, keys)),
    });
    let batch = batch.as_ref().map(|batch: &BatchWindow| {
        let args = [
            optional("length", batch.length),
            optional("time", batch.period.map(period)),
            prefixed("clock", exprs.list(&batch.clock)),
            optional("origin", batch.origin.map(|origin| origin.millis())),
            flag("force update", batch.force_update),
            flag("start eager", batch.start_eager),
        ];
        format!(
            "#batch({})",
            Vec::from_iter(args.into_iter().filter(|it| !it.is_empty())).join(", ")
        )
    });
    let text = String::from_iter(policies.chain(batch));
    if text.is_empty() { "#keepall".to_owned() } else { text }
}

/// Prints sort keys as in an `order by`.
fn sort_keys(exprs: &ExprPrinter, keys: &[SortKey]) -> String {
    let key = |key: &SortKey| exprs.expr(&key.value) + &flag(" desc", key.descending);
    Vec::from_iter(keys.iter().map(key)).join(", ")
}

/// Prints `rstream` or `irstream`, or nothing for the default, the insert stream.
fn streams(streams: StreamSelector) -> String {
    flag("rstream", streams == StreamSelector::Remove)
        + &flag("irstream", streams == StreamSelector::Both)
}

/// Prints a period in the largest unit that divides it.
fn period(period: Period) -> String {
    let units = [("day", 86_400_000), ("hour", 3_600_000), ("min", 60_000), ("sec", 1_000)];
    let ms = period.millis();
    let fits = |(_, unit_ms): &(&str, i64)| ms != 0 && ms % unit_ms == 0;
    let (unit, unit_ms) = units.into_iter().find(fits).unwrap_or(("msec", 1));
    format!("{} {unit}", ms / unit_ms)
}

/// Returns `word` followed by `text`, or an empty string if `text` is empty.
fn prefixed(word: &str, text: String) -> String {
    if text.is_empty() { text } else { format!("{word} {text}") }
}

/// Returns `word` followed by `value`, or an empty string if there is no value.
fn optional(word: &str, value: Option<impl Display>) -> String {
    value.map(|value| format!("{word} {value}")).unwrap_or_default()
}

/// Returns `word` if `is_set`, and otherwise an empty string.
fn flag(word: &str, is_set: bool) -> String {
    if is_set { word.to_owned() } else { String::new() }
}
