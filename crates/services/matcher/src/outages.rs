//! Advances the shared stage's rules through outages, when devices' events could not arrive.

use std::collections::{BTreeSet, VecDeque};

use portent_event::{Period, Record, Timestamp};
use portent_proto::event::v1::Outage;
use portent_proto::state::v1::SharedState;

use crate::deployment::Deployment;
use crate::reporter::RunTrigger;
use crate::results::Results;
use crate::runner::Runner;

/// The outages that the local stage has reported to this partition of the shared stage.
pub(crate) struct Outages {
    /// The outages that the rules' clock has not reached yet, oldest first.
    ahead: VecDeque<Outage>,
    /// The outage that the rules' clock is currently in.
    current: Option<Outage>,
    /// The event types that have come through the MQTT broker. An outage of the broker alone
    /// affects only the rules that read these types.
    pub(crate) broker_types: BTreeSet<String>,
}

impl Outages {
    pub(crate) fn restore(saved: &SharedState) -> Self {
        let is_broker_only = saved.is_broker_only;
        let current = |to_ms| Outage { from_ms: to_ms, to_ms, is_broker_only };
        Self {
            ahead: saved.outages.iter().copied().collect(),
            current: saved.blind_until_ms.map(current),
            broker_types: saved.broker_types.iter().cloned().collect(),
        }
    }

    /// Saves the outages in a `SharedState` whose other fields are left empty.
    pub(crate) fn save(&self) -> SharedState {
        SharedState {
            outages: self.ahead.iter().copied().collect(),
            blind_until_ms: self.current.map(|outage| outage.to_ms),
            is_broker_only: self.current.is_some_and(|outage| outage.is_broker_only),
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

    /// Each rule group's runner, with whether its rules may have missed events because of `outage`.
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
            if let Some(outage) = self.current {
                self.pass_through(outage, at(outage.to_ms).min(to), rules, results);
                self.current.take_if(|_| outage.to_ms <= to.millis());
            }
            let Some(outage) = self.ahead.pop_front_if(|it| it.from_ms < to.millis()) else {
                break;
            };
            let (start, end) = (at(outage.from_ms), at(outage.to_ms));
            rules.advance(start, results);
            let affected = self.runners(outage, rules).filter(|(_, is_affected)| *is_affected);
            affected.for_each(|(runner, _)| runner.cross_outage(end - start, start, results));
            self.current = Some(outage);
        }
        rules.advance(to, results);
    }

    /// Advances the rules' clock to `to`, which lies within `outage`. The rules that the outage
    /// affects do not count that time as an absence of events.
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
        results.log_clock_advance(from.millis(), to.millis(), paused_ms);
        let tick = Record { time: to, event: None };
        for (runner, is_affected) in self.runners(outage, rules) {
            match is_affected {
                true => runner.cross_outage(Period::default(), to, results),
                false => runner.run(tick, None, RunTrigger::Timers { since }, results),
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

    /// The seconds at which a rule matches that detects 10 s without a visit, given a visit at
    /// second 1 and an outage from second 5 to 25.
    fn absence_match_seconds(is_from_broker: bool, is_broker_only: bool) -> Vec<i64> {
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
    fn a_broker_outage_postpones_the_timers_only_of_rules_that_read_its_events() {
        assert_eq!(absence_match_seconds(false, true), [11]);
        assert_eq!(absence_match_seconds(true, true), [31]);
        assert_eq!(absence_match_seconds(false, false), [31]);
    }
}
