//! Runs the events that are forwarded to rules across entities, and pauses an entity that takes
//! more than its share of their state.

use std::cmp::Ordering;

use portent_event::{Event, Reading, Record, Value};

use super::Runner;
use crate::limits::shortage;
use crate::reporter::RunTrigger;
use crate::results::Results;

impl Runner {
    /// Runs a forwarded event. The event is skipped if its entity is [paused](crate::throttle) and
    /// a rule is still near a limit.
    pub(crate) fn run_forwarded(&mut self, reading: &Reading, event: Event, results: &mut Results) {
        let (entity, now_ms) = (reading.entity.as_str(), reading.time.millis());
        if self.throttle.is_paused(entity, now_ms)
            && let Some(near) = self.near_limit()
        {
            return self.report_pause(entity, near, results);
        }
        let sender =
            if entity.is_empty() { Value::Null } else { Value::Text(reading.entity.clone()) };
        self.engine.set_sender(&sender);
        self.reporter.note_event(event);
        let before = self.shared_items();
        let record = Record { time: reading.time, event: Some(event) };
        self.run(record, None, RunTrigger::Event(reading), results);
        let after = self.shared_items();
        match after.cmp(&before) {
            _ if entity.is_empty() => {}
            Ordering::Less => self.throttle.note_removal(entity, before - after),
            Ordering::Equal => {}
            Ordering::Greater => {
                let texts = event.values.iter().filter_map(Value::as_str);
                let bytes = size_of_val(event.values) + texts.map(str::len).sum::<usize>();
                self.throttle.note_growth(entity, bytes, before, after - before);
                self.measure_if_due();
                let near = self.near_limit();
                if self.throttle.update_peak(after, near.is_some())
                    && let Some(near) = near
                    && self.throttle.pause_if_over_share(entity, now_ms)
                {
                    self.report_pause(entity, near, results);
                }
            }
        }
    }

    /// How many items (such as rows and attempts) the rules hold in state that all entities share.
    fn shared_items(&self) -> usize {
        self.shared_rules.iter().map(|rule| self.engine.item_count(*rule)).sum()
    }

    /// Measures the size of the rules' shared state if it has grown enough. It is measured more
    /// often as the free room shrinks, so that a flood cannot fill the room unnoticed.
    fn measure_if_due(&mut self) {
        let (room_bytes, own_bytes) = (self.room_bytes.unwrap_or(usize::MAX), self.state_bytes());
        let spare_bytes = (room_bytes / 8 * 7).saturating_sub(self.others_bytes + own_bytes);
        if self.throttle.take_due_for_measuring(spare_bytes.max(own_bytes / 16)) {
            self.shared_rules.iter().for_each(|rule| _ = self.engine.estimate_size(*rule));
        }
    }

    /// The index of the first rule in `shared_rules` that is near a limit, and that limit's name.
    fn near_limit(&self) -> Option<(usize, &'static str)> {
        let room_used = self.others_bytes + self.state_bytes();
        let near = |rule: &usize| Some((*rule, self.engine.near_limit(*rule, room_used)?));
        self.shared_rules.iter().find_map(near)
    }

    /// Reports that an entity's events are being skipped, and tells the alarm sink that its alarms
    /// may therefore end wrongly.
    #[cold]
    fn report_pause(&self, entity: &str, (rule, limit): (usize, &str), results: &mut Results) {
        let rule_set = self.reporter.rule_set();
        let reason = format!("it has used five sixths of {limit}, so that entity is paused");
        results.add_shortage(shortage(rule_set, &self.program.rules()[rule], Some(entity), reason));
        results.add_doubts(rule_set, self.reporter.alarm_rules(), Some(entity));
    }
}
