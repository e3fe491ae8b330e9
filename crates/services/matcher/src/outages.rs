//! Advances the shared stage's rules through outages, when devices' events could not arrive.

use std::collections::{BTreeSet, VecDeque};

use portent_event::{Period, Record, Timestamp};
use portent_proto::event::v1::Outage;
use portent_proto::state::v1::SharedState;

use crate::deployment::Deployment;
use crate::reporter::Trigger;
use crate::results::Results;
use crate::runner::Runner;

/// The outages that the local stage has reported to this partition of the shared stage.
pub(crate) struct Outages {
    /// The outages that the rules' clock has not reached.
    ahead: VecDeque<Outage>,
    /// The outage that the rules' clock is in.
    present: Option<Outage>,
    /// The event types that have come by the broker. Its outages affect only the rules that read
    /// them.
    pub(crate) broker_types: BTreeSet<String>,
}

impl Outages {
    pub(crate) fn restore(saved: &SharedState) -> Self {
        let is_broker_only = saved.is_broker_only;
        let present = |to_ms| Outage { from_ms: to_ms, to_ms, is_broker_only };
        Self {
            ahead: saved.outages.iter().copied().collect(),
            present: saved.blind_until_ms.map(present),
            broker_types: saved.broker_types.iter().cloned().collect(),
        }
    }

    /// A saved state with only the outages filled in.
    pub(crate) fn save(&self) -> SharedState {
        SharedState {
            outages: self.ahead.iter().copied().collect(),
            blind_until_ms: self.present.map(|outage| outage.to_ms),
            is_broker_only: self.present.is_some_and(|outage| outage.is_broker_only),
            broker_types: self.broker_types.iter().cloned().collect(),
            ..SharedState::default()
        }
    }

    pub(crate) fn add(&mut self, outage: Outage) {
        let goes_on = |last: &&mut Outage| {
            (last.to_ms, last.is_broker_only) == (outage.from_ms, outage.is_broker_only)
        };
        match self.ahead.back_mut().filter(goes_on) {
            Some(last) => last.to_ms = outage.to_ms,
            None => self.ahead.push_back(outage),
        }
    }

    /// Each runner, with whether the outage may have cost its rules events.
    fn runners<'r>(
        &self,
        outage: Outage,
        rules: &'r mut Deployment,
    ) -> impl Iterator<Item = (&'r mut Runner, bool)> {
        rules.sets.values_mut().flat_map(|set| &mut set.groups).filter_map(move |group| {
            let is_affected = !outage.is_broker_only || group.reads_any(&self.broker_types);
            Some((group.runner_mut()?, is_affected))
        })
    }

    /// Advances the rules' clock to `to`, through any outages on the way.
    pub(crate) fn advance(&mut self, to: Timestamp, rules: &mut Deployment, results: &mut Results) {
        let at = Timestamp::from_millis;
        loop {
            if let Some(outage) = self.present {
                self.pass_through(outage, at(outage.to_ms).min(to), rules, results);
                self.present.take_if(|_| outage.to_ms <= to.millis());
            }
            let Some(outage) = self.ahead.pop_front_if(|it| it.from_ms < to.millis()) else {
                break;
            };
            let (start, end) = (at(outage.from_ms), at(outage.to_ms));
            rules.advance(start, results);
            let affected = self.runners(outage, rules).filter(|(_, is_affected)| *is_affected);
            affected.for_each(|(runner, _)| runner.cross_outage(end - start, start, results));
            self.present = Some(outage);
        }
        rules.advance(to, results);
    }

    /// Advances to a time within an outage that has begun.
    fn pass_through(
        &self,
        outage: Outage,
        to: Timestamp,
        rules: &mut Deployment,
        results: &mut Results,
    ) {
        let since = rules.now();
        let from = since.unwrap_or(to);
        let is_pause = !outage.is_broker_only
            || self.runners(outage, rules).any(|(_, is_affected)| is_affected);
        let paused_ms = if is_pause { (to - from).millis().max(0) } else { 0 };
        results.tick(from.millis(), to.millis(), paused_ms);
        let tick = Record { time: to, event: None };
        for (runner, is_affected) in self.runners(outage, rules) {
            match is_affected {
                true => runner.cross_outage(Period::default(), to, results),
                false => runner.run(tick, None, Trigger::Timers { since }, results),
            }
        }
        rules.advance_clock_only(to, results);
    }
}

#[cfg(test)]
mod tests {
    use portent_event::{Reading, Shape};
    use portent_proto::TableWriter;
    use portent_proto::control::v1::{Change, RuleSet, change};
    use portent_proto::event::v1::{Clock, ForwardEntry, ForwardLog, ForwardedEvents, Stamp};
    use portent_proto::r#match::v1::{MatchLog, match_entry};
    use portent_runtime::streams::MATCHES;
    use portent_runtime::{Outbox, PartitionInfo, Stage, StageInput};
    use prost::Message;

    use super::*;
    use crate::shared::SharedStage;

    const RULES: &str = "create schema Visit(yard string);
        select * from pattern [every Visit -> (timer:interval(10 sec) and not Visit)];";

    /// When the absence after a visit at second 1 matches, with an outage from second 5 to 25.
    fn second_of_absence(is_from_broker: bool, is_broker_only: bool) -> Vec<i64> {
        let until = |second: i64| ForwardEntry {
            watermark: Some(Stamp { time_ms: 1_000 * second, number: 0 }),
            clock: Clock::Live.into(),
            ..ForwardEntry::default()
        };
        let set = RuleSet { name: "yard".into(), source: RULES.into(), ..RuleSet::default() };
        let change =
            Change { number: 1, kind: Some(change::Kind::RuleSet(set)), ..Change::default() };
        let (mut table, shape) = (TableWriter::default(), Shape::new("Visit", ["yard"]));
        table.push(&Reading::new(Timestamp::from_millis(1_000), shape), &["north".into()]);
        let (rule_set, group) = ("yard".to_owned(), "single".to_owned());
        let groups = vec![ForwardedEvents { rule_set, group, events: Some(table.finish()) }];
        let broker_types = Vec::from_iter(is_from_broker.then(|| "Visit".to_owned()));
        let outage = Some(Outage { from_ms: 5_000, to_ms: 25_000, is_broker_only });
        let entries = [
            ForwardEntry { change: Some(change), due_change: 1, ..until(0) },
            ForwardEntry { groups, broker_types, ..until(2) },
            ForwardEntry { outage, ..until(7) },
            until(20),
            until(60),
        ];
        let (mut saved, mut outbox) = (Vec::new(), Outbox::default());
        for entry in entries {
            let place = PartitionInfo { partitions: 1, ..PartitionInfo::default() };
            let mut stage = SharedStage::open(place, saved.into()).unwrap();
            let payload = ForwardLog { entries: vec![entry] }.encode_to_vec().into();
            stage.handle(&StageInput { payload, ..StageInput::default() }, &mut outbox).unwrap();
            saved = stage.save();
        }
        let logs = outbox.drain().filter(|(subject, _)| subject.starts_with(MATCHES.name));
        let entries = logs.flat_map(|(_, log)| MatchLog::decode(log).unwrap().entries);
        let second = |kind| match kind {
            match_entry::Kind::Match(row) => Some(row.time_ms / 1_000),
            _ => None,
        };
        entries.filter_map(|entry| second(entry.kind?)).collect()
    }

    #[test]
    fn an_outage_of_the_broker_puts_off_only_the_rules_that_read_from_it() {
        assert_eq!(second_of_absence(false, true), [11]);
        assert_eq!(second_of_absence(true, true), [31]);
        assert_eq!(second_of_absence(false, false), [31]);
    }
}
