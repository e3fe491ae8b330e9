//! The anticipation paper's form: `CONDITION … ACTION new Type(…)`.

use portent_event::EventType;
use portent_plan::{Expr, Input, MatchSpec, Op, Placement, Step, StepSet, Steps, WindowSpec};

use super::output::Column;
use super::scope::{Owner, Place, Scope, Tag};
use super::{Check, Draft, all};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{self, Condition, ExprKind, Filter, Name};

impl<'a> Scope<'_, 'a> {
    pub(super) fn condition(mut self, condition: &'a Condition) -> Check<Draft> {
        if let Some(context) = &self.statement.context {
            let error = Diagnostic::unsupported(context.span, "a context around `CONDITION`");
            return Err(self.report(error.help("write `PARTITION BY field` before `ACTION`")));
        }
        let written: Vec<&Filter> = condition.stages.iter().flatten().collect();
        let types = self.tag_steps(&written)?;
        let keys = all(types.iter().map(|ty| self.checker.key_slots(*ty, &condition.keys)))?;
        let keyed = types.iter().zip(&keys).zip(&written);
        self.keys = self
            .checker
            .common_key(keyed.map(|((ty, key), step)| (*ty, key.as_slice(), &step.ty)))?;

        let mut links = Vec::new();
        let filters = all(written
            .iter()
            .enumerate()
            .map(|(step, filter)| self.step_filter(step, filter, &mut links)));
        self.event = None;
        let within = condition
            .within
            .as_ref()
            .map(|period| self.period(period, "the time limit"))
            .transpose();
        let columns = self.at(Place::Row("an action"), |scope| scope.action(condition))?;
        let output = self.output(columns, Some(&condition.action))?;
        let (filters, within) = (filters?, within?);

        let mut steps = Vec::new();
        for stage in &condition.stages {
            let (first, after) =
                (steps.len(), (0..steps.len()).fold(0, |set, step| set | 1 << step));
            steps.extend(
                (first..first + stage.len())
                    .map(|step| Step { after, bindings: self.bindings(step) }),
            );
        }
        let inputs = types.into_iter().zip(filters).zip(keys).zip(&steps);
        let inputs = inputs.map(|(((ty, mut filter), key), step)| Input {
            guard: filter.extract_if(.., |condition| condition.reads_stores()).collect(),
            opens: step.after == 0,
            ..Input::new(ty, filter, Some(key))
        });
        let inputs: Vec<Input> = inputs.collect();
        if steps.len() > 1 {
            self.warn_of_loose_condition(condition, &inputs);
        }
        self.wording.pattern = self.quote(condition.span);
        Ok(Draft {
            placement: match self.keys.as_slice() {
                [] => Placement::Shared("it has no `PARTITION BY`"),
                keys => Placement::PerKey(keys.iter().map(|key| key.name.clone()).collect()),
            },
            anticipation: (steps.len() > 1).then(|| self.anticipation(&inputs, &output)),
            inputs,
            source: MatchSpec::Steps(Steps { steps, links, within, width: self.width }),
            stage: WindowSpec { width: self.width, ..WindowSpec::default() },
            output,
            wording: self.wording,
            ties: Default::default(),
        })
    }

    /// Gives step `n` tag `n`. A step with no name goes by its type's, if it alone has that type.
    fn tag_steps(&mut self, steps: &[&'a Filter]) -> Check<Vec<EventType>> {
        steps
            .iter()
            .enumerate()
            .try_for_each(|(n, step)| self.refuse_extra_step(n, step.ty.span))?;
        self.checker
            .refuse_duplicates("a step", steps.iter().filter_map(|step| step.alias.as_ref()))?;
        let types = all(steps.iter().map(|step| self.checker.event_type(&step.ty)))?;
        for (n, (step, ty)) in steps.iter().zip(&types).enumerate() {
            let alone = types.iter().filter(|other| *other == ty).count() == 1;
            let name =
                step.alias.as_ref().or(alone.then_some(&step.ty)).map_or("", |name| &name.text);
            self.tags.push(Tag { name, ty: *ty, steps: 1 << n, listed_by: None });
        }
        Ok(types)
    }

    /// The conditions on the step's event alone. Those that read other steps are added to `links`.
    fn step_filter(
        &mut self,
        step: usize,
        written: &'a Filter,
        links: &mut Vec<(StepSet, Expr)>,
    ) -> Check<Vec<Expr>> {
        self.event = Some((self.tags[step].ty, Some(self.tags[step].name)));
        let mut filter = self.conjuncts(&written.conditions, Place::Filter)?;
        let is_link = |condition: &Expr| condition.bound_slots().next().is_some();
        for mut link in filter.extract_if(.., |condition| is_link(condition)) {
            links.push((self.tie(step, &mut link), link));
        }
        self.word_step(written);
        let mut worded = self.wording.steps.pop().expect("it has just been added");
        for mut link in worded.conditions.extract_if(.., |condition| is_link(&condition.test)) {
            let steps = link.exprs_mut().fold(0, |steps, expr| steps | self.tie(step, expr));
            self.wording.links.push((steps, link));
        }
        self.wording.steps.push(worded);
        Ok(filter)
    }

    /// Has a condition read its step's event from the row, and returns the steps that it needs.
    fn tie(&mut self, step: usize, link: &mut Expr) -> StepSet {
        link.replace(&mut |expr| match expr.op {
            Op::Field(field) => Some(self.read(Owner::Tag(step), Some(field))),
            _ => None,
        });
        link.bound_slots().fold(1 << step, |set, slot| set | self.steps_behind(slot))
    }

    /// A value with no alias is named by its position in a declared type, or else by its field.
    fn action(&mut self, condition: &Condition) -> Check<Vec<Column>> {
        let declared =
            self.checker.schemas.find(&condition.action.text).map_or(&[][..], |ty| self.fields(ty));
        let columns = all(condition.columns.iter().enumerate().map(|(position, written)| {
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
