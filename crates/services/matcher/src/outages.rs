//! Takes the rules that are not local through the times in which devices could not be heard.

use std::collections::VecDeque;

use portent_event::Timestamp;
use portent_proto::event::v1::Outage;

use crate::deployment::Deployment;
use crate::results::Results;

pub(crate) struct Outages {
    pub(crate) ahead: VecDeque<Outage>,
    /// The end of the one that the rules' clock is in.
    pub(crate) blind_until_ms: Option<i64>,
}

impl Outages {
    pub(crate) fn add(&mut self, outage: Outage) {
        match self.ahead.back_mut() {
            Some(last) if last.to_ms == outage.from_ms => last.to_ms = outage.to_ms,
            _ => self.ahead.push_back(outage),
        }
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
            if let Some(end_ms) = self.blind_until_ms {
                let to = at(end_ms.min(time.millis()));
                let from = rules.now().unwrap_or(to);
                results.tick(from.millis(), to.millis(), (to - from).millis().max(0));
                rules.cross_outage(Default::default(), to, results);
                rules.note_time(to, results);
                self.blind_until_ms.take_if(|_| end_ms <= time.millis());
            }
            let Some(Outage { from_ms, to_ms }) =
                self.ahead.pop_front_if(|outage| outage.from_ms < time.millis())
            else {
                break;
            };
            rules.advance(at(from_ms), results);
            rules.cross_outage(at(to_ms) - at(from_ms), at(from_ms), results);
            self.blind_until_ms = Some(to_ms);
        }
        rules.advance(time, results);
    }
}
