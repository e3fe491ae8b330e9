//! A data set's events and labels, as a backtest or a tuning takes them.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use portent_event::{Batch, Readings, Timestamp};
use portent_formats::{Awaited, Binder};
use portent_plan::Program;
use portent_tune::{Labels, Scoring};
use prost::encoding::{DecodeContext, WireType, message};
use prost::{DecodeError, Message};

use crate::event::v1::Attributes;
use crate::tuning::v1::{Dataset, Label};
use crate::{MalformedTable, Table};

/// The number of the attributes among the fields of a data set's table.
const ATTRIBUTES: u32 = 16;

/// What a data set's blob holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DatasetEvents {
    /// In time order.
    pub table: Table,
    /// Those of its entities.
    pub attributes: Attributes,
}

impl Message for DatasetEvents {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.table.encode_raw(buffer);
        message::encode(ATTRIBUTES, &self.attributes, buffer);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            ATTRIBUTES => message::merge(wire_type, &mut self.attributes, buffer, context),
            _ => self.table.merge_field(tag, wire_type, buffer, context),
        }
    }

    fn encoded_len(&self) -> usize {
        self.table.encoded_len() + message::encoded_len(ATTRIBUTES, &self.attributes)
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

impl DatasetEvents {
    /// Its rows as events, and warnings of what the rules have not got. What does not fit the
    /// schemas only moves the clock, as it does live.
    pub fn into_events(self, rules: &Program) -> Result<(Batch, Vec<String>), MalformedTable> {
        let (mut binder, mut bound) = (Binder::for_whole_input(rules.schemas()), Vec::new());
        binder.set_attributes(Arc::new(self.attributes.try_into()?));
        let (mut readings, mut batch) = (Readings::default(), Batch::default());
        self.table.read_into(&mut readings)?;
        for (reading, values) in readings.iter() {
            match binder.bind(reading, values, &mut bound) {
                Ok(Some(ty)) => batch.push_event(reading.time, ty, bound.drain(..)),
                Ok(None) | Err(_) => batch.push_tick(reading.time),
            }
        }
        let mut awaited =
            Awaited::new(rules.schemas(), rules.reads(), |rule| rules.rules()[rule].statement());
        awaited.see(&batch);
        let mut warnings = Vec::from_iter(binder.take_warnings().into_iter().map(|it| it.cause));
        warnings.extend(awaited.absences(binder.census()));
        warnings.extend(binder.census().describe_bad_values());
        Ok((batch, warnings))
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
