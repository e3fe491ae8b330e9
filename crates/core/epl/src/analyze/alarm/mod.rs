//! The passes that complete alarms once all rules are known: their keys, and the rules that clear
//! them.

mod criteria;

use portent_plan::{AlarmKey, AlarmPart, AlarmSpec, Clearing, Placement, PredictionRole, Rule};

use crate::analyze::annotation::alarm::alarm_columns;
use crate::analyze::{Analyzer, Check};
use crate::diagnostic::Diagnostic;

impl Analyzer<'_> {
    /// Gives each alarm its key, and tells each `cleared_by` rule which alarms it clears.
    pub(crate) fn link_alarms(&mut self) {
        for number in 0..self.rules.len() {
            let rule = &self.rules[number];
            let Some(alarm) = rule.alarm.as_ref().filter(|alarm| alarm.level.is_some()) else {
                continue;
            };
            let key = key_of(rule, alarm, self.env.options.key_field.as_deref());
            let clearing = alarm.cleared_by.as_ref().map(|name| self.clearing(number, &key, name));
            if let Some(Ok((clearer, clearing))) = clearing {
                self.rules[clearer].alarm.get_or_insert_default().clears.push(clearing);
            }
            self.rules[number].alarm.get_or_insert_default().key = key;
        }
    }

    /// Resolves the `cleared_by` of rule `number`, whose alarms have this `key`. Returns the number
    /// of the clearing rule, which is called `name`, and the columns of that rule that identify the
    /// alarm to clear.
    fn clearing(&self, number: usize, key: &AlarmKey, name: &str) -> Check<(usize, Clearing)> {
        let (rule, span) = (&self.rules[number], self.rule_spans[number]);
        let others = || self.rules.iter().filter(|it| it.is_reported && it.name != rule.name);
        let Some(clearer) = others().find(|other| other.name == name) else {
            let message = format!("there is no other rule `{name}` to clear this one's alarms");
            let error = Diagnostic::error("annotation", span, message);
            let error = error.suggest(name, others().map(|other| other.name.as_str()));
            return Err(self.env.report(error));
        };
        let lacks = |field: &str| {
            let message = format!("`{name}` does not say for which `{field}` it clears this alarm");
            self.env.refuse_annotation(span, &message, &format!("let `{name}` select `{field}`"))
        };
        if let Some(field) = self.env.options.key_field.as_deref()
            && rule.names_entity(field)
            && !clearer.names_entity(field)
        {
            return Err(lacks(field));
        }
        let part = |(field, _): &(String, usize)| {
            Ok((field.clone(), clearer.find_column(field).ok_or_else(|| lacks(field))?))
        };
        let key = AlarmKey(key.0.iter().map(part).collect::<Check<_>>()?);
        let varies = |alarm: &&AlarmSpec| matches!(alarm.sensor, AlarmPart::Column(_));
        let sensor = rule.alarm.as_ref().filter(varies).and(alarm_columns(&clearer.output)[0]);
        let position = self.rules.iter().take_while(|other| other.name != name).count();
        Ok((position, Clearing { rule: rule.name.clone(), key, sensor }))
    }

    /// Refuses `cleared_by` between a rule that reads predictions and one that does not. Such rules
    /// run in different services, so their matches could reach the alarm out of order.
    pub(crate) fn refuse_clearing_across_predictions(&self) {
        let reads_predictions = |rule: &Rule| rule.role == PredictionRole::Reader;
        for (rule, span) in self.rules.iter().zip(&self.rule_spans) {
            let mut partners = self.rules.iter().filter(|other| rule.is_cleared_by(other));
            if partners.any(|other| reads_predictions(other) != reads_predictions(rule)) {
                let message = "only one of this rule and the rule that clears it reads predictions";
                self.env.refuse_annotation(*span, message, "clear it with an `off_delay` instead");
            }
        }
    }

    /// Removes every rule's alarm, if the options turn alarms off.
    pub(crate) fn drop_disabled_alarms(&mut self) {
        if self.env.options.raises_no_alarms {
            self.rules.iter_mut().for_each(|rule| rule.alarm = None);
        }
    }
}

/// The columns that tell a rule's alarms apart: the selected columns that are part of its key or
/// its `group by`, other than the entity, sensor, quantity and level.
fn key_of(rule: &Rule, alarm: &AlarmSpec, key_field: Option<&str>) -> AlarmKey {
    let is_divided = matches!(rule.placement, Placement::PerKey(_));
    let is_key = |&column: &usize| {
        let parts = [Some(&alarm.sensor), Some(&alarm.quantity), alarm.level.as_ref()];
        let is_part =
            parts.iter().any(|it| matches!(it, Some(AlarmPart::Column(c)) if *c == column));
        let is_entity = key_field.is_some_and(|field| rule.entity_column(field) == Some(column));
        let divides = is_divided && rule.key_choice_of(column).is_some();
        let groups = rule.windowing.group_by.contains(&rule.output.values[column]);
        (divides || groups) && !is_part && !is_entity
    };
    let columns = (0..rule.output.columns.len()).filter(is_key);
    AlarmKey(columns.map(|column| (rule.untagged_name(column).to_owned(), column)).collect())
}
