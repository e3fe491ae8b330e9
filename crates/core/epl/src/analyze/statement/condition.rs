//! Plans rules of the form `CONDITION … ACTION new Type(…)`.

use portent_event::EventType;
use portent_plan::{Expr, Input, MatchSpec, Op, Placement, Rule, Step, StepSet, Steps, WindowSpec};

use crate::analyze::build::step_set;
use crate::analyze::clause::select_list::Column;
use crate::analyze::scope::{ClauseKind, EventRef};
use crate::analyze::{Check, RulePlanner, lint, try_all};
use crate::syntax::ast::{self, ConditionRule, ExprKind, Filter, Name};

impl<'a> RulePlanner<'_, 'a> {
    pub(crate) fn condition(mut self, condition: &'a ConditionRule) -> Check<Rule> {
        if let Some(context) = &self.cx.statement.context {
            let help = "write `PARTITION BY field` before `ACTION`";
            return self.cx.unsupported_with(context.span, "a context around `CONDITION`", help);
        }
        let written: Vec<&Filter> = condition.phases.iter().flatten().collect();
        let types = self.tag_steps(&written)?;
        let keys = try_all(types.iter().map(|ty| self.cx.env.key_slots(*ty, &condition.keys)))?;
        let keyed = types.iter().zip(&keys).zip(&written);
        let keyed = keyed.map(|((ty, key), step)| (*ty, key.as_slice(), &step.ty));
        self.exprs.scope.keys = self.cx.env.common_key(keyed)?;

        let mut links = Vec::new();
        let numbered = written.iter().enumerate();
        let filters = try_all(numbered.map(|(step, it)| self.step_filter(step, it, &mut links)));
        self.exprs.scope.event = None;
        let period = |period| self.exprs.period(period, "the time limit");
        let within = condition.within.as_ref().map(period).transpose();
        let columns =
            self.in_clause(ClauseKind::Row("an action"), |planner| planner.action(condition))?;
        let output = self.output(columns, Some(&condition.action))?;
        let (filters, within) = (filters?, within?);

        let mut steps = Vec::new();
        for phase in &condition.phases {
            let first = steps.len();
            let step =
                |step| Step { after: step_set(0..first), bindings: self.row().bindings(step) };
            steps.extend((first..first + phase.len()).map(step));
        }
        let inputs = types.into_iter().zip(filters).zip(keys).zip(&steps);
        let inputs = inputs.map(|(((ty, mut filter), key), step)| Input {
            guard: filter.extract_if(.., |condition| condition.reads_stores()).collect(),
            creates_state: step.after == 0,
            ..Input::new(ty, filter, Some(key))
        });
        let inputs: Vec<Input> = inputs.collect();
        if steps.len() > 1 {
            lint::warn_of_loose_condition(self.cx, condition, &inputs);
        }
        self.text.pattern = self.cx.quote(condition.span);
        let placement = match self.exprs.scope.keys.as_slice() {
            [] => Placement::Shared("it has no `PARTITION BY`"),
            keys => Placement::PerKey(keys.iter().map(|key| key.name.clone()).collect()),
        };
        let forecast_spec = (steps.len() > 1).then(|| self.forecast_spec(&inputs, &output));
        let matching = MatchSpec::Steps(Steps { steps, links, within, width: self.row().width });
        let windowing = WindowSpec { width: self.row().width, ..WindowSpec::default() };
        Ok(Rule { placement, forecast_spec, ..self.draft(inputs, matching, windowing, output) })
    }

    /// Adds a tag for each step, so that a tag's index is its step's number. Returns the steps'
    /// types. A step with no alias is tagged with its type's name, if no other step has that type.
    fn tag_steps(&mut self, steps: &[&'a Filter]) -> Check<Vec<EventType>> {
        (0..).zip(steps).try_for_each(|(n, step)| self.cx.refuse_extra_step(n, step.ty.span))?;
        self.cx.env.refuse_duplicates("a step", steps.iter().flat_map(|step| &step.alias))?;
        let types = try_all(steps.iter().map(|step| self.cx.env.event_type(&step.ty)))?;
        for (n, (step, ty)) in steps.iter().zip(&types).enumerate() {
            let alone = types.iter().filter(|other| *other == ty).count() == 1;
            let name =
                step.alias.as_ref().or(alone.then_some(&step.ty)).map_or("", |name| &name.text);
            self.row_mut().add_tag(name, *ty, 1 << n);
        }
        Ok(types)
    }

    /// Checks a step's filter, and returns the conditions that read only its own event. Conditions
    /// that read other steps are added to `links`.
    fn step_filter(
        &mut self,
        step: usize,
        written: &'a Filter,
        links: &mut Vec<(StepSet, Expr)>,
    ) -> Check<Vec<Expr>> {
        self.exprs.scope.event = Some((self.row().tags[step].ty, Some(self.row().tags[step].name)));
        let mut filter = self.exprs.conjuncts(&written.conditions, ClauseKind::Filter)?;
        let is_link = |condition: &Expr| condition.bound_slots().next().is_some();
        for mut link in filter.extract_if(.., |condition| is_link(condition)) {
            links.push((self.bind_cross_condition(step, &mut link), link));
        }
        self.record_step_text(written);
        let mut texts = self.text.steps.pop().expect("it has just been added");
        for mut link in texts.conditions.extract_if(.., |condition| is_link(&condition.test)) {
            let needed = link.exprs_mut().map(|expr| self.bind_cross_condition(step, expr));
            let steps = needed.fold(0, |all, steps| all | steps);
            self.text.links.push((steps, link));
        }
        self.text.steps.push(texts);
        Ok(filter)
    }

    /// Rewrites a condition that relates several steps, so that it reads the event of `step` from
    /// the attempt's row, like the other steps' events. Returns the set of steps that it reads.
    fn bind_cross_condition(&mut self, step: usize, link: &mut Expr) -> StepSet {
        link.replace(&mut |expr| match expr.op {
            Op::Field(field) => Some(self.exprs.scope.read(EventRef::Tag(step), Some(field))),
            _ => None,
        });
        link.bound_slots().fold(1 << step, |set, slot| set | self.row().steps_filling(slot))
    }

    /// Checks the columns of `ACTION`. A value with no alias takes the name of the field that it
    /// reads. If the target type is declared and has no such field, the value fills the field at
    /// the same position.
    fn action(&mut self, condition: &ConditionRule) -> Check<Vec<Column>> {
        let ty = self.cx.env.schemas.find(&condition.action.text);
        let declared = ty.map_or(&[][..], |ty| self.cx.fields(ty));
        let columns = try_all(condition.columns.iter().enumerate().map(|(position, written)| {
            let mut columns = self.columns(std::slice::from_ref(written))?;
            if let (ast::Column::Value(value, None), [Column { name, .. }]) =
                (written, columns.as_mut_slice())
            {
                if let ExprKind::Member(_, field) = &value.kind {
                    *name = Name { span: value.span, ..field.clone() };
                }
                let named_by_field = declared.iter().any(|field| field.name == name.text);
                if let Some(field) = declared.get(position).filter(|_| !named_by_field) {
                    name.text.clone_from(&field.name);
                }
            }
            Ok(columns)
        }))?;
        Ok(columns.into_iter().flatten().collect())
    }
}
