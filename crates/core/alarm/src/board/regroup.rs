//! Redistributes the alarms of several boards when the number of partitions changes.

use std::collections::BTreeSet;

use super::record::{Record, Voice};
use super::{Board, Change, Clock, Key, Listener, State, is_history};
use crate::Reason;

impl<T: Clone + Default> Board<T> {
    /// Redistributes the alarms of `boards` among `targets` new boards, which all get the latest of
    /// the old clocks. `target_of` picks a new board from an entity and, if there is one, the
    /// detail of the alarm's episode. The listener gets the updates of alarms that are merged.
    pub fn regroup(
        boards: Vec<Self>,
        heirs: usize,
        heir_of: impl Fn(&str, Option<&T>) -> usize,
        listener: Listener<T>,
    ) -> Vec<Self> {
        let foremost = boards.iter().max_by_key(|board| board.clock.now);
        let (clock, capacity) =
            foremost.map_or((Clock::default(), usize::MAX), |it| (it.clock, it.capacity));
        let mut shares = vec![Vec::new(); heirs];
        let mut heirs =
            Vec::from_iter((0..heirs).map(|_| Self { clock, ..Self::with_capacity(capacity) }));
        for Self { clock: own, records, untracked, .. } in boards {
            let behind = clock.now.zip(own.now).map(|(foremost, own)| foremost - own);
            let ahead = clock.running - (own.running + behind.unwrap_or_default());
            for (key, mut record) in records {
                record.heard.1 = record.heard.1 + ahead;
                let detail = (!is_history(&record)).then_some(record.episode_detail());
                shares[heir_of(&key.identity.entity, detail)].push((key, record));
            }
            let mut trackers = Vec::from_iter(heirs.iter_mut().map(|heir| &mut heir.untracked));
            untracked.bequeath(&mut trackers, ahead, &heir_of);
        }
        heirs.iter_mut().zip(shares).for_each(|(heir, share)| heir.inherit(share, listener));
        heirs
    }

    /// Before a repartition, closes the tracked alarms whose new partition cannot be told from
    /// their detail.
    pub fn close_untraced(&mut self, is_untraced: impl Fn(&T) -> bool, listener: Listener<T>) {
        let holding = self.records.iter().filter(|(_, it)| it.holds() && it.is_tracked);
        let untraced = holding.filter(|(_, record)| is_untraced(record.episode_detail()));
        for key in Vec::from_iter(untraced.map(|(key, _)| key.clone())) {
            self.dismiss(&key, Reason::Untraced, listener);
        }
    }

    /// Adds entries from the old boards. A rule that does not select its key can raise alarms with
    /// one identity in several partitions. Where these meet, the earliest continues, as its
    /// [condition](crate::Conditions::merge) does. Nothing would ever end the others, so they are
    /// closed.
    fn inherit(&mut self, mut records: Vec<(Key, Record<T>)>, listener: Listener<T>) {
        records.sort_by_key(|(key, record)| (!record.holds(), key.raised));
        let mut holding = BTreeSet::new();
        for (key, mut record) in records {
            let condition = (key.identity.clone(), key.is_apart, record.is_tracked);
            let is_twin = record.holds() && !holding.insert(condition);
            if !is_twin && !self.records.contains_key(&key) {
                self.insert(key, record);
            } else if record.alarm.state != State::Closed {
                let (time, is_quiet) = (record.event_time(self.clock.running), !record.holds());
                let voice = &mut Voice { identity: &key.identity, listener };
                record.announce(
                    State::Closed,
                    Change::Closed(Reason::Merged),
                    time,
                    is_quiet,
                    voice,
                );
            }
        }
    }
}
