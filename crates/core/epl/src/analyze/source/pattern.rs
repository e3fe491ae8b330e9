//! Checks and plans `pattern [...]`: its operators, its tags, and how its attempts are indexed.
//!
//! A *tag* names a step's event, like `a` in `a=A`. An *atom* is one step's event filter.

use portent_event::{EventType, Type};
use portent_plan::{
    Atom, Clause, Comparison, Distinct, Expr, Input, MAX_STEPS, Node, Op, Pattern, StepSet,
};

use crate::analyze::build::step_set;
use crate::analyze::scope::Tag;
use crate::analyze::{Check, RulePlanner, StatementContext, lint, try_all};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, Count, ExprKind, Filter, Name, PatternKind};

/// Builds a pattern's tree of nodes, with an input for each atom (a step's filter).
struct PatternBuilder<'s, 'c, 'a> {
    planner: &'s mut RulePlanner<'c, 'a>,
    pattern: Pattern,
    inputs: Vec<Input>,
    /// The distinct branches of the filter index that Esper would build, in order of first use.
    /// Each is an event type and, if the condition compares a field, that field's slot and the
    /// operator. See [`Self::index_path`].
    shapes: Vec<(EventType, Option<(usize, Comparison)>)>,
    /// Each step's [`Self::index_path`]. An event is offered to steps in the order of their paths.
    paths: Vec<Vec<usize>>,
    /// The steps that can have been taken by the time the current node starts.
    earlier: StepSet,
    /// Becomes `Err` when the limit on steps is exceeded, so that the error is reported only once.
    within_limit: Check<()>,
}

impl<'a> RulePlanner<'_, 'a> {
    /// Checks a pattern, and returns it with an input for each atom.
    pub(crate) fn pattern(&mut self, written: &'a ast::Pattern) -> Check<(Vec<Input>, Pattern)> {
        let mut builder = PatternBuilder {
            planner: self,
            pattern: Pattern::default(),
            inputs: Vec::new(),
            shapes: Vec::new(),
            paths: Vec::new(),
            earlier: 0,
            within_limit: Ok(()),
        };
        builder.pattern.root = builder.node(written, true)?;
        let PatternBuilder { inputs, mut pattern, paths, .. } = builder;
        for (atom, path) in pattern.atoms.iter_mut().zip(&paths) {
            atom.rank = paths.iter().filter(|other| *other < path).count();
        }
        lint::warn_of_missing_time_limit(self.cx, written);
        Ok((inputs, pattern))
    }
}

impl StatementContext<'_, '_> {
    /// Fails if the step's number is beyond the limit of [`MAX_STEPS`] steps.
    pub(crate) fn refuse_extra_step(&self, step: usize, span: Span) -> Check<()> {
        if step < MAX_STEPS {
            return Ok(());
        }
        let message = format!("a rule may have {MAX_STEPS} steps at most");
        self.fail("limit", span, message, "split the rule in two")
    }
}

impl<'a> PatternBuilder<'_, '_, 'a> {
    /// Adds a node and its subtree, and returns the node's index. `opens` is true if the node is
    /// active from the start of the pattern, before any event.
    fn node(&mut self, written: &'a ast::Pattern, opens: bool) -> Check<usize> {
        let node = match &written.kind {
            PatternKind::Filter(filter) => Node::Atom(self.atom(filter, opens)?),
            PatternKind::Interval(period) => {
                Node::Interval(self.planner.exprs.milliseconds(period)?)
            }
            PatternKind::Not(child) => Node::Not(self.node(child, opens)?),
            PatternKind::Every { child, distinct } => {
                Node::Every { child: self.node(child, opens)?, distinct: self.distinct(distinct)? }
            }
            PatternKind::FollowedBy(children) => {
                let node = |(n, child)| self.node(child, opens && n == 0);
                Node::FollowedBy(try_all(children.iter().enumerate().map(node))?)
            }
            PatternKind::And(children) => Node::And(self.parallel_operands(children, opens)?),
            PatternKind::Or(children) => Node::Or(self.parallel_operands(children, opens)?),
            PatternKind::Within { child, period, max } => {
                let child = self.node(child, opens)?;
                let period = self.planner.exprs.milliseconds(period)?;
                let count = |max| self.planner.exprs.constant_count(max, 0, "the most matches");
                Node::Within { child, period, max: max.as_ref().map(count).transpose()? }
            }
            PatternKind::While { child, condition } => self.guard(child, condition, opens)?,
            PatternKind::Repeat { child, count, until } => {
                self.repeat(child, count, until.as_deref(), written.span, opens)?
            }
        };
        self.pattern.nodes.push(node);
        Ok(self.pattern.nodes.len() - 1)
    }

    /// Builds `child while (condition)`.
    fn guard(&mut self, child: &'a ast::Pattern, written: &ast::Expr, opens: bool) -> Check<Node> {
        let child = self.node(child, opens)?;
        let condition = self.planner.exprs.typed(written, &Type::Bool)?;
        if let Node::Atom(step) = self.pattern.nodes[child] {
            let parts = self.planner.exprs.condition_texts([written], Clause::Pattern);
            self.planner.text.links.extend(parts.into_iter().map(|part| (1 << step, part)));
        }
        Ok(Node::While { child, condition })
    }

    /// Adds operands that start together, and so cannot see one another's events.
    fn parallel_operands(
        &mut self,
        operands: impl IntoIterator<Item = &'a ast::Pattern>,
        opens: bool,
    ) -> Check<Vec<usize>> {
        let (before, mut after) = (self.earlier, self.earlier);
        let nodes = try_all(operands.into_iter().map(|operand| {
            self.earlier = before;
            let node = self.node(operand, opens);
            after |= self.earlier;
            node
        }));
        self.earlier = after;
        nodes
    }

    /// Checks the arguments of `every-distinct`: its keys, optionally followed by an expiry period.
    /// `None` for a plain `every`.
    fn distinct(&mut self, args: &[ast::Expr]) -> Check<Option<Distinct>> {
        let (keys, expiry) = match args {
            [] => return Ok(None),
            [keys @ .., last @ ast::Expr { kind: ExprKind::Period(_), .. }] => {
                (keys, Some(self.planner.exprs.period(last, "the expiry")?))
            }
            keys => (keys, None),
        };
        let keys = try_all(keys.iter().map(|key| self.planner.exprs.expr(key)))?;
        Ok(Some(Distinct { keys, expiry }))
    }

    fn repeat(
        &mut self,
        child: &'a ast::Pattern,
        count: &Count,
        until: Option<&'a ast::Pattern>,
        span: Span,
        opens: bool,
    ) -> Check<Node> {
        let (min, max) = self.planner.exprs.repeat_bounds(count)?;
        let children = self.parallel_operands([child].into_iter().chain(until), opens)?;
        let steps = step_set(self.pattern.atoms_under(children[0]));
        let repeated = |tag: &Tag| tag.steps & steps != 0;
        let at_other_depth = |tag: &Tag| tag.repeated_by.is_some() || tag.steps & !steps != 0;
        if self.planner.row().tags.iter().any(|tag| repeated(tag) && at_other_depth(tag)) {
            let feature = "a tag that is used at two depths of repeat";
            let help = "give each step a tag of its own";
            return self.planner.cx.unsupported_with(child.span, feature, help);
        }
        for tag in self.planner.row_mut().tags.iter_mut().filter(|tag| repeated(tag)) {
            tag.repeated_by = Some(self.pattern.nodes.len());
        }
        if until.is_none() && max != Some(min) {
            let help = "add `until …` to end it, or repeat an exact number of times, as in `[3]`";
            return self.planner.cx.fail("pattern", span, "nothing ends this repeat", help);
        }
        let until = children.get(1).copied();
        Ok(Node::Repeat { child: children[0], until, min, max, lists: Vec::new() })
    }

    /// Checks a step's filter, and adds it to the pattern. Returns the step's number.
    fn atom(&mut self, written: &'a Filter, opens: bool) -> Check<usize> {
        let step = self.pattern.atoms.len();
        let check = |()| self.planner.cx.refuse_extra_step(step, written.ty.span);
        self.within_limit = self.within_limit.and_then(check);
        self.within_limit?;
        let ty = self.planner.exprs.scope.enter_stream(written);
        let input = ty.and_then(|_| self.planner.stream_input(written));
        self.planner.exprs.scope.event = None;
        if let Some(name) = &written.alias {
            self.tag(name, ty, step)?;
        }
        let mut input = input?;
        self.warn_of_unseen_steps(&input.filter, written);
        self.earlier |= 1 << step;

        let path = self.index_path(&input);
        self.paths.push(path);
        let reads_attempt =
            |expr: &Expr| expr.contains(|op| matches!(op, Op::Bound(_) | Op::Key(_)));
        let conditions: Vec<Expr> =
            input.filter.extract_if(.., |condition| reads_attempt(condition)).collect();
        let varies = |op: &Op| matches!(op, Op::Field(_) | Op::Now | Op::Lookup(_));
        let equalities = conditions.iter().filter_map(Expr::as_key_equality);
        let indexable = equalities.filter(|(_, value)| !value.contains(varies));
        let correlation = indexable.map(|(slot, value)| (slot, value.clone())).collect();
        self.inputs.push(Input { creates_state: opens, ..input });
        self.pattern.atoms.push(Atom { conditions, correlation, bindings: Vec::new(), rank: 0 });
        Ok(step)
    }

    /// Declares `name` as the tag of a step, or adds the step to an earlier tag of that name.
    fn tag(&mut self, name: &'a Name, ty: Check<EventType>, step: usize) -> Check<()> {
        let planner = &mut *self.planner;
        let env = planner.cx.env;
        let Ok(ty) = ty else {
            planner.exprs.scope.broken_tags.push(&name.text);
            return ty.map(drop);
        };
        match planner.row_mut().tags.iter_mut().find(|tag| tag.name == name.text) {
            None => planner.row_mut().add_tag(&name.text, ty, 1 << step),
            Some(tag) if tag.ty == ty && tag.repeated_by.is_none() => tag.steps |= 1 << step,
            Some(tag) => {
                let earlier = &env.schemas[tag.ty].name;
                let what = if tag.repeated_by.is_some() { "a list of" } else { "an event of type" };
                let message =
                    format!("the tag `{}` already stands for {what} `{earlier}`", name.text);
                let help = "give this step another tag";
                return planner.cx.fail("duplicate-name", name.span, message, help);
            }
        }
        Ok(())
    }

    /// The path that a step's filter would have in Esper's filter index. To give Esper's results,
    /// steps are offered an event in the order of these paths.
    ///
    /// The index is a tree with a level for each condition, equalities first. Esper visits older
    /// branches first, and visits a node's branches before the filters that end at that node.
    fn index_path(&mut self, input: &Input) -> Vec<usize> {
        let shape = |it: &Expr| it.as_field_comparison().map(|(slot, how, _)| (slot, how));
        let mut shapes: Vec<_> = input.filter.iter().map(shape).collect();
        shapes.sort_by_key(|shape| shape.map_or(2, |(_, how)| u8::from(how != Comparison::Equal)));
        let branches = shapes.into_iter().map(|shape| {
            self.shapes.iter().position(|known| *known == (input.ty, shape)).unwrap_or_else(|| {
                self.shapes.push((input.ty, shape));
                self.shapes.len() - 1
            })
        });
        branches.chain([usize::MAX]).collect()
    }

    /// Warns of a filter that reads a tag whose step cannot have been taken yet.
    fn warn_of_unseen_steps(&self, conditions: &[Expr], written: &Filter) {
        let slots = conditions.iter().flat_map(Expr::bound_slots);
        let row = self.planner.row();
        let mut read =
            slots.filter_map(|slot| row.field_in(slot)).map(|tagged| &row.tags[tagged.tag]);
        if let Some(Tag { name, .. }) = read.find(|tag| tag.steps & self.earlier == 0)
            && let Some((first, last)) = written.conditions.first().zip(written.conditions.last())
        {
            let message = format!(
                "this filter can never match: it starts together with `{name}`, \
                 so `{name}` is always null here"
            );
            let help = format!(
                "put `{name}` first with `->`, or use `CONDITION … AND …`, \
                 whose steps see one another"
            );
            self.planner.cx.warn("never-matches", first.span.to(last.span), &message, &help);
        }
    }
}
