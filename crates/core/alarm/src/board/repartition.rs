//! Redistributes the alarms of several boards when the number of partitions changes.

use std::collections::BTreeSet;
use std::iter::zip;

use super::alarm::{Change, State};
use super::entry::{AlarmEntry, Notifier};
use super::{Board, BoardClock, EpisodeKey, UpdateListener, is_finished};
use crate::transition::Reason;

impl<T: Clone + Default> Board<T> {
    /// Redistributes the alarms of `boards` among `targets` new boards, which all get the latest of
    /// the old clocks. `target_of` returns the index of an alarm's new board, given its entity and
    /// the caller's data from its match, if that is still kept. `listener` gets the updates of
    /// alarms that are closed as duplicates.
    pub fn repartition(
        boards: Vec<Self>,
        targets: usize,
        target_of: impl Fn(&str, Option<&T>) -> usize,
        listener: UpdateListener<T>,
    ) -> Vec<Self> {
        let latest = boards.iter().max_by_key(|board| board.clock.now);
        let (clock, capacity) =
            latest.map_or((BoardClock::default(), usize::MAX), |it| (it.clock, it.capacity));
        let mut assigned = vec![Vec::new(); targets];
        let mut targets =
            Vec::from_iter((0..targets).map(|_| Self { clock, ..Self::with_capacity(capacity) }));
        for Self { clock: own, entries, untracked, .. } in boards {
            let behind = clock.now.zip(own.now).map(|(latest, own)| latest - own);
            let ahead = clock.running - (own.running + behind.unwrap_or_default());
            for (key, mut entry) in entries {
                entry.last_seen.1 = entry.last_seen.1 + ahead;
                let detail = (!is_finished(&entry)).then_some(entry.episode_detail());
                assigned[target_of(&key.identity.entity, detail)].push((key, entry));
            }
            let mut recipients = Vec::from_iter(targets.iter_mut().map(|it| &mut it.untracked));
            untracked.redistribute(&mut recipients, ahead, &target_of);
        }
        zip(&mut targets, assigned).for_each(|(board, own)| board.add_moved(own, listener));
        targets
    }

    /// Closes the firing alarms whose new partition cannot be worked out. Call this before a
    /// repartition. `is_untraced` identifies them by the caller's data from their matches. Only
    /// alarms whose conditions the matcher tracks are affected.
    pub fn close_untraced(
        &mut self,
        is_untraced: impl Fn(&T) -> bool,
        listener: UpdateListener<T>,
    ) {
        let holding = self.entries.iter().filter(|(_, it)| it.holds() && it.is_tracked);
        let untraced = holding.filter(|(_, entry)| is_untraced(entry.episode_detail()));
        for key in Vec::from_iter(untraced.map(|(key, _)| key.clone())) {
            self.dismiss(&key, Reason::Untraced, listener);
        }
    }

    /// Adds entries from the old boards. A rule whose `select` omits its key can have raised alarms
    /// with the same identity in several partitions. If several of those arrive on this board, the
    /// earliest continues, as in [`Conditions::merge`](crate::Conditions::merge). The others are
    /// closed, since nothing would ever end them.
    fn add_moved(
        &mut self,
        mut entries: Vec<(EpisodeKey, AlarmEntry<T>)>,
        listener: UpdateListener<T>,
    ) {
        entries.sort_by_key(|(key, entry)| (!entry.holds(), key.raised));
        let mut holding = BTreeSet::new();
        for (key, mut entry) in entries {
            let condition = (key.identity.clone(), key.is_backlog, entry.is_tracked);
            let is_duplicate = entry.holds() && !holding.insert(condition);
            if !is_duplicate && !self.entries.contains_key(&key) {
                self.insert(key, entry);
            } else if entry.alarm.state != State::Closed {
                let (time, is_quiet) = (entry.event_time(self.clock.running), !entry.holds());
                let out = &mut Notifier { identity: &key.identity, listener };
                entry.emit(State::Closed, Change::Closed(Reason::Merged), time, is_quiet, out);
            }
        }
    }
}
