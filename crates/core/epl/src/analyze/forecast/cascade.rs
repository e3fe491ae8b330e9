//! Predicted events: declares their types, and moves the rules that read them to a separate
//! program, the [`Cascade`].
//!
//! Those rules run after the forecaster, so that data flows one way. The main program keeps a
//! placeholder for each of them. It also gains a *forwarder* rule for each type of real event that
//! they read, which passes those events on.

use std::collections::{BTreeMap, BTreeSet};

use portent_event::{EventType, Field, Schema, Type};
use portent_plan::{
    Binding, Cascade, Expr, Input, MatchSpec, Op, OutputSpec, PredictionRole, Rule,
};

use crate::analyze::Analyzer;
use crate::diagnostic::Diagnostic;

/// The fields that a predicted event has in addition to those of the event that it predicts.
const EXTRA_FIELDS: [(&str, Type); 3] =
    [("probability", Type::Double), ("earliest", Type::Long), ("latest", Type::Long)];

/// A placeholder for a rule: it has the rule's name and columns, and no inputs.
fn placeholder(rule: &Rule) -> Rule {
    let values = rule.output.columns.iter().map(|c| Expr::constant(None::<i64>, c.ty.clone()));
    let output = OutputSpec::plain(rule.output.columns.clone(), values.collect());
    let alarm = rule.alarm.clone();
    let empty = Rule::stateless(&rule.name, Vec::new(), output);
    Rule { is_reported: rule.is_reported, role: rule.role, alarm, ..empty }
}

/// The event type that a rule inserts its results into, if any.
fn derived_type(rule: &Rule) -> Option<EventType> {
    Some(rule.output.insert?.ty)
}

impl Analyzer<'_> {
    /// Declares `PredictedT` for a rule that is forecast and derives `T`, if that name is free.
    pub(crate) fn declare_predicted_type(&mut self, rule: &Rule) {
        let Some(ty) = rule.forecast().and(derived_type(rule)) else { return };
        let name = format!("Predicted{}", self.env.schemas[ty].name);
        if self.env.schemas.find(&name).is_some() {
            return;
        }
        let mut fields = self.env.schemas[ty].fields.clone();
        for (extra, ty) in EXTRA_FIELDS {
            for own in fields.iter_mut().filter(|own| own.name == extra) {
                own.name.insert_str(0, "predicted_");
            }
            fields.push(Field::new(extra, ty));
        }
        let predicted = self.env.schemas.add(Schema::new(name, fields));
        self.env.schemas.mark_derived(predicted);
        self.predicted_types.insert(ty, predicted);
    }

    /// Moves the rules that read predictions to a [`Cascade`]. `None` if there are no such rules.
    pub(crate) fn split_off_cascade(&mut self) -> Option<Cascade> {
        let predicted: BTreeSet<_> = self.predicted_types.values().copied().collect();
        self.mark_readers(predicted.clone());
        self.refuse_stores_beside_predictions();
        let speculative: Vec<_> =
            (0..self.rules.len()).map(|number| self.speculative_copy(number)).collect();
        let if_reader = |rule: &Rule| (rule.role == PredictionRole::Reader).then(|| rule.clone());
        let readers = Vec::from_iter(self.rules.iter().map(if_reader));
        let mut inputs: BTreeMap<EventType, Vec<&Input>> = BTreeMap::new();
        for input in readers.iter().chain(&speculative).flatten().flat_map(|rule| &rule.inputs) {
            inputs.entry(input.ty).or_default().push(input);
        }
        if inputs.is_empty() {
            return None;
        }

        let is_step =
            |ty| speculative.iter().flatten().any(|rule| rule.inputs.iter().any(|i| i.ty == ty));
        for (number, copy) in speculative.iter().enumerate() {
            let rule = &self.rules[number];
            let is_read = |ty| {
                let predicted = self.predicted_types.get(&ty);
                predicted.is_some_and(|own| inputs.contains_key(own) || is_step(ty))
            };
            let is_wanted =
                copy.is_some() || rule.forecast().and(derived_type(rule)).is_some_and(is_read);
            match (is_wanted, rule.role) {
                (true, PredictionRole::Reader) => self.refuse_cycle(number),
                (true, _) => self.rules[number].role = PredictionRole::Producer,
                (false, PredictionRole::Reader) => self.rules[number] = placeholder(rule),
                (false, _) => {}
            }
        }
        let real = inputs.iter().filter(|(ty, _)| !predicted.contains(ty));
        let forwarders: Vec<_> = real.map(|(ty, inputs)| self.forwarder(*ty, inputs)).collect();
        let fill = |rules: Vec<Option<Rule>>| {
            let pairs = rules.into_iter().zip(&self.rules);
            pairs.map(|(own, rule)| own.unwrap_or_else(|| placeholder(rule))).collect()
        };
        let (readers, speculative) = (fill(readers), fill(speculative));
        self.rules.extend(forwarders);
        Some(Cascade { readers, speculative, predicted_types: self.predicted_types.clone() })
    }

    /// Gives the role `Reader` to the rules that read these types and, transitively, to the rules
    /// that read events that those rules derive.
    fn mark_readers(&mut self, mut types: BTreeSet<EventType>) {
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for rule in self.rules.iter_mut().filter(|rule| rule.role == PredictionRole::Plain) {
                if rule.inputs.iter().any(|input| types.contains(&input.ty)) {
                    rule.role = PredictionRole::Reader;
                    has_grown |= derived_type(rule).is_some_and(|ty| types.insert(ty));
                }
            }
        }
    }

    /// Refuses stores in rules that read predictions, since such rules run in a separate program
    /// that has no access to stores.
    fn refuse_stores_beside_predictions(&self) {
        for (rule, span) in self.rules.iter().zip(&self.rule_spans) {
            let takes_steps = rule.forecast_spec.as_ref().is_some_and(|it| it.takes_predictions);
            if (rule.role == PredictionRole::Reader || takes_steps) && !rule.stores.is_empty() {
                let feature = "predictions in a statement that joins, stores or looks up rows";
                self.env.report(Diagnostic::unsupported(*span, feature));
            }
        }
    }

    /// Reports a cycle: rule `number` reads predictions, and its own predictions would be read too.
    fn refuse_cycle(&self, number: usize) {
        let message = "this rule reads predictions, so no prediction can come from it";
        let error = Diagnostic::error("prediction-cycle", self.rule_spans[number], message);
        let help = "let it read real events only, or read its matches rather than its forecasts";
        self.env.report(error.help(help));
    }

    /// Builds the [copy of a rule](Cascade::speculative) in which a prediction may count as a step.
    /// `None` unless the rule has `predicted_steps`.
    ///
    /// The copy has an extra column for each such step, with the prediction's id. A predicted event
    /// carries that id in the slot after its type's last field.
    fn speculative_copy(&self, number: usize) -> Option<Rule> {
        let rule = &self.rules[number];
        rule.forecast_spec.as_ref().filter(|forecast_spec| forecast_spec.takes_predictions)?;
        let mut copy = Rule { forecast_spec: None, ..rule.clone() };
        copy.output.insert = None;
        if let (MatchSpec::Steps(steps), true) = (&mut copy.matching, rule.is_reported) {
            let inputs = steps.steps.iter_mut().zip(&rule.inputs);
            for (step, input) in inputs.filter(|(_, i)| self.predicted_types.contains_key(&i.ty)) {
                let (field, slot) = (Some(self.env.schemas[input.ty].fields.len()), steps.width);
                step.bindings.push(Binding { field, slot });
                copy.output.values.push(Expr::leaf(Op::Field(slot), Type::Long));
                copy.output.columns.push(Field::new("ticket", Type::Long));
                steps.width += 1;
            }
            copy.windowing.width = steps.width;
        }
        if copy.output.values.len() == rule.output.values.len() {
            let message = "this rule has no step that a prediction could take";
            let help = "`predicted_steps` suits a named `CONDITION` rule with a step that a forecast rule derives";
            self.env.refuse_annotation(self.rule_spans[number], message, help);
        }
        Some(copy)
    }

    /// Builds the rule that forwards real events of type `ty` to the rules that read predictions.
    /// It forwards the events that pass the filter of any of `inputs`.
    fn forwarder(&self, ty: EventType, inputs: &[&Input]) -> Rule {
        let Schema { name, fields, .. } = &self.env.schemas[ty];
        let join = |op, parts| Expr::new(op, parts, Type::Bool);
        let filter_of =
            |it: &&Input| (!it.filter.is_empty()).then(|| join(Op::And, it.filter.clone()));
        let filters = inputs.iter().map(filter_of);
        let filter = Vec::from_iter(filters.collect::<Option<_>>().map(|any| join(Op::Or, any)));
        let mut name = format!("{name} for the predictor");
        while self.rule_names.contains(&name) {
            name.push('_');
        }
        Rule { role: PredictionRole::Forwarder, ..Rule::pass_through(&name, ty, fields, filter) }
    }
}
