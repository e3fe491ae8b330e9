//! Converts a data set's events and labels to the form that a backtest or a tuning takes.

use std::sync::Arc;

use portent_event::{Batch, Readings, Timestamp};
use portent_formats::{Binder, RequiredInputs};
use portent_plan::Program;
use portent_proto::tuning::v1::{Dataset, Label};
use portent_proto::{DatasetEvents, MalformedTable};
use portent_tune::{Labels, Scoring};

/// Converts a data set's rows to typed events of the rules' schemas. Also returns warnings, for
/// example about fields that the rules read and the data lack. A row that fits no schema only
/// advances the clock, as it does in the services.
pub fn bind_dataset(
    events: DatasetEvents,
    rules: &Program,
) -> Result<(Batch, Vec<String>), MalformedTable> {
    let (mut binder, mut bound) = (Binder::for_whole_input(rules.schemas()), Vec::new());
    binder.set_attributes(Arc::new(events.attributes.try_into()?));
    let (mut readings, mut batch) = (Readings::default(), Batch::default());
    events.table.read_into(&mut readings)?;
    for (reading, values) in readings.iter() {
        match binder.bind(reading, values, &mut bound) {
            Ok(Some(ty)) => batch.push_event(reading.time, ty, bound.drain(..)),
            Ok(None) | Err(_) => batch.push_tick(reading.time),
        }
    }
    let mut required = RequiredInputs::new(rules.schemas(), rules.fields_read(), |rule| {
        rules.rules()[rule].statement_name()
    });
    required.mark_seen(&batch);
    let mut warnings = Vec::from_iter(binder.take_warnings().into_iter().map(|it| it.cause));
    warnings.extend(required.describe_missing(binder.stats()));
    warnings.extend(binder.stats().describe_bad_values());
    Ok((batch, warnings))
}

/// When the scored rule should fire: the periods of a data set's labels, minus those labelled as
/// false alarms. A label made by marking an alarm applies only to that alarm's rule, unless
/// `scoring` names a kind of label.
pub fn ground_truth(dataset: &Dataset, scoring: &Scoring) -> Labels {
    let rule = scoring.rule.as_ref().filter(|_| scoring.kind.is_none());
    let applies = |it: &&Label| it.alarm_id.is_empty() || rule.is_none_or(|rule| *rule == it.kind);
    let labels = |is_false| {
        let applicable = dataset.labels.iter().filter(applies);
        applicable.filter(move |label| label.is_false == is_false).map(tuner_label)
    };
    let mut truth = Labels::from_iter(labels(false));
    labels(true).for_each(|denial| truth.subtract(&denial));
    truth
}

/// Converts a label's protobuf message to the tuner's type.
fn tuner_label(message: &Label) -> portent_tune::Label {
    let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let [start, end] = [message.start_ms, message.end_ms].map(Timestamp::from_millis);
    let mut label = portent_tune::Label::new(start, end);
    (label.entity, label.kind) = (given(&message.entity), given(&message.kind));
    label.whole_days = message.whole_days;
    label
}

/// Converts one of the tuner's labels to its protobuf message.
pub fn label_message(label: portent_tune::Label) -> Label {
    Label {
        start_ms: label.start.millis(),
        end_ms: label.end.millis(),
        entity: label.entity.unwrap_or_default(),
        kind: label.kind.unwrap_or_default(),
        whole_days: label.whole_days,
        ..Label::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_false_alarm_label_is_subtracted_from_the_labels_of_the_same_entity_and_kind() {
        let label = |start_ms, end_ms, entity: &str, kind: &str, is_false| Label {
            start_ms,
            end_ms,
            entity: entity.to_owned(),
            kind: kind.to_owned(),
            is_false,
            ..Label::default()
        };
        let labels = vec![
            label(0, 100, "T1", "fuel-theft", false),
            label(45, 50, "T1", "fuel-theft", false),
            label(0, 100, "T2", "fuel-theft", false),
            label(0, 100, "T1", "slosh", false),
            label(40, 60, "T1", "fuel_theft", true),
        ];
        let dataset = Dataset { labels: labels.clone(), ..Dataset::default() };
        let truth = ground_truth(&dataset, &Scoring::default());
        let parts = [(0, 39), (61, 100)].map(|(a, b)| label(a, b, "T1", "fuel-theft", false));
        let left = Vec::from_iter(truth.items.into_iter().map(label_message));
        assert_eq!(left, [&labels[2..4], &parts].concat());
    }

    #[test]
    fn a_label_made_by_marking_an_alarm_applies_only_to_that_alarms_rule() {
        let mark = Label { kind: "hot".into(), alarm_id: "a".into(), ..Label::default() };
        let dataset = Dataset { labels: vec![mark], ..Dataset::default() };
        for (rule, kind, count) in [("hot", None, 1), ("cold", None, 0), ("cold", Some("hot"), 1)] {
            let mut scoring = Scoring::default();
            (scoring.rule, scoring.kind) = (Some(rule.into()), kind.map(Into::into));
            assert_eq!(ground_truth(&dataset, &scoring).items.len(), count, "{rule} {kind:?}");
        }
    }
}
