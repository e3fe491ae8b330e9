//! Runs the events that are forwarded to rules across entities, and holds each entity to its share.

use portent_engine::{Excess, Output};
use portent_event::{Event, Reading, Record, Value};
use portent_proto::r#match::v1::Doubt;

use super::Runner;
use crate::reporter::Cause;
use crate::results::Results;

impl Runner {
    /// Runs an event that has been forwarded, unless its entity is [paused](crate::throttle) and a limit is still near.
    pub(crate) fn run_forwarded(&mut self, reading: &Reading, event: Event, results: &mut Results) {
        let (entity, now_ms) = (reading.entity.as_str(), reading.time.millis());
        if self.throttle.is_paused(entity, now_ms) && self.near_limit().is_some() {
            return self.report_pause(entity, results);
        }
        let sender =
            if entity.is_empty() { Value::Null } else { Value::Text(reading.entity.clone()) };
        self.engine.note_sender(&sender);
        self.reporter.note_event(event);
        let before = self.common_items();
        self.run(
            Record { time: reading.time, event: Some(event) },
            None,
            Cause::Event(reading),
            results,
        );
        let added = self.common_items().saturating_sub(before);
        if added == 0 || entity.is_empty() {
            return;
        }
        let text_bytes = event.values.iter().filter_map(Value::as_str).map(str::len);
        self.throttle.note_growth(
            entity,
            size_of_val(event.values) + text_bytes.sum::<usize>(),
            before,
            added,
        );
        if self.throttle.is_due_for_weighing(self.weight()) {
            self.common_rules.iter().for_each(|rule| _ = self.engine.weigh(*rule));
        }
        if self.near_limit().is_some() && self.throttle.pause_if_over_share(entity, now_ms) {
            self.report_pause(entity, results);
        }
    }

    fn common_items(&self) -> usize {
        self.common_rules.iter().map(|rule| self.engine.items(*rule)).sum()
    }

    /// The first of the common rules that is near a limit, with that.
    fn near_limit(&self) -> Option<(usize, Excess)> {
        let crowded_room =
            self.room_bytes.filter(|room| self.others_bytes + self.weight() > room / 4 * 3);
        let near = |rule: &usize| Some((*rule, self.engine.near_limit(*rule, crowded_room)?));
        self.common_rules.iter().find_map(near)
    }

    /// Names an entity that is not heard, and puts its alarms in doubt.
    #[cold]
    fn report_pause(&mut self, entity: &str, results: &mut Results) {
        let Some((rule, excess)) = self.near_limit() else { return };
        let shortage = Output::Shortage { rule, entity: Some(&entity.into()), excess };
        self.reporter.report(
            shortage,
            &self.program,
            Cause::Timers { since: None },
            false,
            results,
        );
        for rule in self.reporter.alarm_rules() {
            let (rule_set, rule) = (self.reporter.rule_set().to_owned(), rule.to_owned());
            results.add_doubt(Doubt { rule_set, rule, entity: Some(entity.to_owned()) });
        }
    }
}
