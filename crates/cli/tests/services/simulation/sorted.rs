//! Computes the expected results, by running one engine on the events in time order, and reduces
//! the services' results to the same form for comparison.

use std::collections::{BTreeMap, BTreeSet};

use portent_alarm::Update;
use portent_engine::{AlarmRun, Engine, Options, Output};
use portent_event::{Event, Record, Timestamp, Value};
use portent_formats::Binder;
use portent_plan::{Program, Site};

use super::cluster::SentResults;
use super::script::Scenario;

/// The matches and alarms of local rules that stand after all corrections, up to some time.
#[derive(Debug, Default)]
pub(super) struct FinalResults {
    /// Each match's rule, its time in milliseconds, whether it is a retraction, and its values.
    pub(super) matches: Vec<(String, i64, bool, Vec<Value>)>,
    pub(super) alarms: Vec<AlarmPeriod>,
}

/// One alarm, reduced to what is compared: its rule, entity, start and end.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AlarmPeriod {
    pub(super) rule: String,
    entity: String,
    raised_ms: i64,
    /// The alarm's end time in milliseconds and its last level. `None` if it has not ended.
    end: Option<(i64, u32)>,
}

pub(super) fn local_rules(program: &Program, key_field: &str) -> BTreeSet<String> {
    let local = program.groups(Some(key_field)).into_iter().filter(|it| it.site == Site::Entity);
    local.flat_map(|it| it.rules).map(|(rule, _)| program.rule_name(rule).to_owned()).collect()
}

impl FinalResults {
    /// The results of one engine on the scenario's readings, in time order and without repeats.
    pub(super) fn of_sorted(program: &Program, scenario: &Scenario) -> Self {
        let mut seen = BTreeSet::new();
        let mut readings = Vec::from_iter(scenario.arrivals.iter().flat_map(|it| &it.readings));
        readings.retain(|(reading, _)| seen.insert((&reading.entity, &reading.id)));
        readings.sort_by_key(|(reading, _)| reading.time);

        let mut options = Options::default();
        options.verdicts = true;
        let mut engine = Engine::new(program, &options);
        let mut alarm_run = AlarmRun::<()>::new(program, Some(&scenario.key_field));
        let (mut binder, mut bound) = (Binder::new(program.schemas()), Vec::new());
        let (mut matches, mut alarms) = (Vec::new(), BTreeMap::new());
        let listener = &mut |Update { identity, alarm, .. }: Update<()>| {
            let (rule, entity) = (identity.subject.rule.clone(), identity.entity.clone());
            let end = alarm.ended.map(|time| (time.millis(), alarm.level));
            let period = AlarmPeriod { rule, entity, raised_ms: alarm.time.millis(), end };
            alarms.insert(alarm.id.clone(), period);
        };
        for (reading, values) in readings {
            let ty = binder.bind(reading, values, &mut bound).unwrap();
            let record =
                Record { time: reading.time, event: ty.map(|ty| Event { ty, values: &bound }) };
            alarm_run.begin_record(record, &mut engine);
            engine.handle(record, &mut |output| {
                if let Output::Match(row) | Output::Retraction(row) = output {
                    let rule = program.rule_name(row.rule).to_owned();
                    let is_retraction = matches!(output, Output::Retraction(_));
                    matches.push((rule, row.time.millis(), is_retraction, row.values.to_vec()));
                }
                alarm_run.handle_output(output, |_| (), listener);
            });
            alarm_run.end_record(listener);
        }
        Self { matches, alarms: alarms.into_values().collect() }
    }

    /// The services' results after all cancellations. Also checks that each id is given once, and
    /// cancelled at most once.
    pub(super) fn of_services(outcome: &SentResults) -> Self {
        let mut uncancelled = BTreeMap::from_iter(outcome.matches.iter().map(|row| (&row.id, row)));
        assert_eq!(uncancelled.len(), outcome.matches.len(), "a match has been repeated");
        for cancelled in &outcome.cancellations {
            let row =
                uncancelled.remove(&cancelled.id).expect("a cancellation has a match that stands");
            assert_eq!(
                (&row.rule, row.time_ms, &row.fields),
                (&cancelled.rule, cancelled.time_ms, &cancelled.fields)
            );
        }
        let matches = uncancelled.into_values().map(|row| {
            let values = row.fields.iter().map(|field| field.get()).collect();
            (row.rule.clone(), row.time_ms, row.retraction, values)
        });
        let latest = BTreeMap::from_iter(outcome.alarms.iter().map(|update| (&update.id, update)));
        let alarms = latest.into_values().filter(|alarm| !alarm.is_cancelled());
        let alarms = alarms.map(|alarm| AlarmPeriod {
            rule: alarm.rule.clone(),
            entity: alarm.entity.clone(),
            raised_ms: alarm.time_ms,
            end: alarm.end_ms.map(|end_ms| (end_ms, alarm.level)),
        });
        Self { matches: matches.collect(), alarms: alarms.collect() }
    }

    /// Keeps only these rules' results up to `end`, and sorts them.
    pub(super) fn until(mut self, end: Timestamp, rules: &BTreeSet<String>) -> Self {
        let end_ms = end.millis();
        self.matches.retain(|(rule, time_ms, ..)| *time_ms <= end_ms && rules.contains(rule));
        self.alarms.retain(|alarm| alarm.raised_ms <= end_ms && rules.contains(&alarm.rule));
        self.alarms.iter_mut().for_each(|it| _ = it.end.take_if(|(time_ms, _)| *time_ms > end_ms));
        self.matches.sort();
        self.alarms.sort();
        self
    }

    /// Describes the first difference from `other`, if there is one.
    pub(super) fn difference(&self, other: &Self) -> Option<String> {
        first_difference(&self.matches, &other.matches)
            .or_else(|| first_difference(&self.alarms, &other.alarms))
    }
}

pub(super) fn first_difference<T: PartialEq + std::fmt::Debug>(
    expected: &[T],
    found: &[T],
) -> Option<String> {
    let at = (0..expected.len().max(found.len())).find(|at| expected.get(*at) != found.get(*at))?;
    Some(format!("expected {:?}, found {:?}", expected.get(at), found.get(at)))
}
