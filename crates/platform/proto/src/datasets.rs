//! A data set's events and labels, as a backtest or a tuning takes them.

use portent_event::{Batch, Readings, Schemas, Timestamp};
use portent_formats::Binder;
use portent_tune::{Labels, Scoring};

use crate::tuning::v1::{Dataset, Label};
use crate::{MalformedTable, Table};

impl Table {
    /// Its rows as events. What does not fit the schemas only moves the clock, as it does live.
    pub fn into_events(self, schemas: &Schemas) -> Result<Batch, MalformedTable> {
        let (mut readings, mut batch) = (Readings::default(), Batch::default());
        self.read_into(&mut readings)?;
        let (mut binder, mut bound) = (Binder::new(schemas), Vec::new());
        for (reading, values) in readings.iter() {
            match binder.bind(reading, values, &mut bound) {
                Ok(Some(ty)) => batch.push_event(reading.time, ty, bound.drain(..)),
                Ok(None) | Err(_) => batch.push_tick(reading.time),
            }
        }
        Ok(batch)
    }
}

impl Dataset {
    /// When a rule should fire: the true labels, less the false ones. A marked alarm says nothing
    /// of another rule, unless its kind is asked for.
    pub fn truth(&self, scoring: &Scoring) -> Labels {
        let rule = scoring.rule.as_ref().filter(|_| scoring.kind.is_none());
        let applies =
            |it: &&Label| it.alarm_id.is_empty() || rule.is_none_or(|rule| *rule == it.kind);
        let labels = |is_false| {
            let own = self.labels.iter().filter(applies);
            own.filter(move |label| label.is_false == is_false).map(Label::unpacked)
        };
        let mut truth = Labels::from_iter(labels(false));
        labels(true).for_each(|denial| truth.deny(&denial));
        truth
    }

    /// Whether a label is at least partly within its time.
    pub fn overlaps(&self, label: &Label) -> bool {
        label.start_ms <= self.last_ms && self.first_ms <= label.end_ms
    }
}

impl Label {
    fn unpacked(&self) -> portent_tune::Label {
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let [start, end] = [self.start_ms, self.end_ms].map(Timestamp::from_millis);
        let mut label = portent_tune::Label::new(start, end);
        (label.entity, label.kind) = (given(&self.entity), given(&self.kind));
        label.whole_days = self.whole_days;
        label
    }
}

impl From<portent_tune::Label> for Label {
    fn from(label: portent_tune::Label) -> Self {
        Self {
            start_ms: label.start.millis(),
            end_ms: label.end.millis(),
            entity: label.entity.unwrap_or_default(),
            kind: label.kind.unwrap_or_default(),
            whole_days: label.whole_days,
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_false_label_is_cut_out_of_the_true_ones_of_its_entity_and_kind() {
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
        let truth =
            Dataset { labels: labels.clone(), ..Dataset::default() }.truth(&Scoring::default());
        let parts = [(0, 39), (61, 100)].map(|(a, b)| label(a, b, "T1", "fuel-theft", false));
        let left = Vec::from_iter(truth.items.into_iter().map(Label::from));
        assert_eq!(left, [&labels[2..4], &parts].concat());
    }

    #[test]
    fn a_marked_alarm_is_the_truth_for_its_own_rule_only() {
        let mark = Label { kind: "hot".into(), alarm_id: "a".into(), ..Label::default() };
        let dataset = Dataset { labels: vec![mark], ..Dataset::default() };
        for (rule, kind, count) in [("hot", None, 1), ("cold", None, 0), ("cold", Some("hot"), 1)] {
            let mut scoring = Scoring::default();
            (scoring.rule, scoring.kind) = (Some(rule.into()), kind.map(Into::into));
            assert_eq!(dataset.truth(&scoring).items.len(), count, "{rule} {kind:?}");
        }
    }
}
