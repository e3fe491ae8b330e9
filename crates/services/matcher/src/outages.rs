//! Takes the rules that are not local through the times in which devices could not be heard.

use std::collections::{BTreeSet, VecDeque};

use portent_event::{Period, Record, Timestamp};
use portent_proto::event::v1::Outage;
use portent_proto::state::v1::SharedState;

use crate::deployment::Deployment;
use crate::reporter::Cause;
use crate::results::Results;
use crate::runner::Runner;

pub(crate) struct Outages {
    ahead: VecDeque<Outage>,
    /// The one that the rules' clock is in.
    present: Option<Outage>,
    /// The types of which events have come by the broker. Other rules do not miss it.
    broker_types: BTreeSet<String>,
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

    /// A state with nothing else in it.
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

    pub(crate) fn note_broker_type(&mut self, ty: &str) {
        if !self.broker_types.contains(ty) {
            self.broker_types.insert(ty.to_owned());
        }
    }

    /// Whether some rules may lack events for an outage.
    fn blinds(&self, outage: Outage, Runner { program, .. }: &Runner) -> bool {
        let mut inputs = program.plan().iter().flat_map(|rule| &rule.inputs);
        !outage.is_broker_only
            || inputs.any(|input| self.broker_types.contains(&*program.schemas()[input.ty].name))
    }

    /// Moves the rules' clock on to a time.
    pub(crate) fn advance(
        &mut self,
        time: Timestamp,
        rules: &mut Deployment,
        results: &mut Results,
    ) {
        let at = Timestamp::from_millis;
        loop {
            if let Some(outage) = self.present {
                self.pass_through(outage, at(outage.to_ms).min(time), rules, results);
                self.present.take_if(|_| outage.to_ms <= time.millis());
            }
            let Some(outage) = self.ahead.pop_front_if(|outage| outage.from_ms < time.millis())
            else {
                break;
            };
            let (from, to) = (at(outage.from_ms), at(outage.to_ms));
            rules.advance(from, results);
            let blinded = rules.runners_mut().filter(|runner| self.blinds(outage, runner));
            blinded.for_each(|runner| runner.cross_outage(to - from, from, results));
            self.present = Some(outage);
        }
        rules.advance(time, results);
    }

    /// Goes on to a time within an outage that has begun.
    fn pass_through(
        &self,
        outage: Outage,
        to: Timestamp,
        rules: &mut Deployment,
        results: &mut Results,
    ) {
        let since = rules.now();
        let from = since.unwrap_or(to);
        let is_pause = !outage.is_broker_only || !self.broker_types.is_empty();
        let paused_ms = if is_pause { (to - from).millis().max(0) } else { 0 };
        results.tick(from.millis(), to.millis(), paused_ms);
        for runner in rules.runners_mut() {
            match self.blinds(outage, runner) {
                true => runner.cross_outage(Period::default(), to, results),
                false => runner.run(
                    Record { time: to, event: None },
                    None,
                    Cause::Timers { since },
                    results,
                ),
            }
        }
        rules.note_time(to, results);
    }
}
