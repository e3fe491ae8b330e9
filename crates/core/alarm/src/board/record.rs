//! One alarm, and how it follows its episode.

use portent_event::{Period, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Action, Alarm, Change, Identity, State, Update};
use crate::{Episode, Kind, Reason};

/// How long an alarm that has cleared waits to be acknowledged.
pub(super) const PATIENCE: Period = Period::from_millis(24 * 3_600_000);

/// How long one that has ended may still be corrected. It is the matcher's longest horizon.
pub(super) const MEMORY: Period = Period::from_millis(7 * 24 * 3_600_000);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Record<T> {
    pub(super) alarm: Alarm<T>,
    /// That of its last update.
    pub(super) told_level: u32,
    /// That of its episode.
    pub(super) end: Option<(Timestamp, Reason)>,
    /// The event time and the running time of the last news of its episode.
    pub(super) heard: (Timestamp, Timestamp),
    /// Whether that news has counted a match of its time which is still to come.
    pub(super) awaits_match: bool,
    /// Set if the alarm did not begin with this episode: its matches, less those of the episode.
    pub(super) other_matches: Option<i64>,
    /// Whether the matcher follows its condition, rather than the board.
    pub(super) is_tracked: bool,
    pub(super) is_acknowledged: bool,
    /// Whether it was closed whatever its condition does.
    pub(super) is_dismissed: bool,
    /// Whether its rule has lost state since it was raised, so that its end proves nothing.
    pub(super) is_in_doubt: bool,
    /// That of its episode, if the alarm has its own from a later match.
    pub(super) episode_detail: Option<T>,
}

/// Where a record's updates go.
pub(super) struct Voice<'a, T> {
    pub(super) identity: &'a Identity,
    pub(super) listener: &'a mut dyn FnMut(Update<T>),
}

impl<T> Record<T> {
    pub(super) fn new(alarm: Alarm<T>, running: Timestamp, is_tracked: bool) -> Self {
        let (end, other_matches, is_acknowledged, is_dismissed) = Default::default();
        let (heard, told_level) = ((alarm.time, running), alarm.level);
        Self {
            alarm,
            told_level,
            end,
            heard,
            awaits_match: true,
            other_matches,
            is_tracked,
            is_acknowledged,
            is_dismissed,
            is_in_doubt: false,
            episode_detail: None,
        }
    }

    pub(super) fn holds(&self) -> bool {
        self.end.is_none()
    }

    /// What its condition keeps from a match, which says where that condition is followed.
    pub(super) fn episode_detail(&self) -> &T {
        self.episode_detail.as_ref().unwrap_or(&self.alarm.detail)
    }

    pub(super) fn shelved_until(&self) -> Option<Timestamp> {
        if let State::Shelved(until) = self.alarm.state { Some(until) } else { None }
    }

    /// The event time that goes with a running time.
    pub(super) fn event_time(&self, running: Timestamp) -> Timestamp {
        self.heard.0 + (running - self.heard.1)
    }

    /// Takes a transition of its episode, and says only what is news.
    pub(super) fn follow(
        &mut self,
        (kind, time): (Kind, Timestamp),
        episode: Episode<T>,
        voice: &mut Voice<T>,
    ) {
        let Episode { raised, level, matches, is_stale, is_chattering, end, detail } = episode;
        let (alarm, was_end) = (&mut self.alarm, std::mem::replace(&mut self.end, end));
        (alarm.detail, self.episode_detail) = (detail, None);
        alarm.is_amended |= alarm.ended.is_some();
        if kind == Kind::Cancelled {
            return self.cancel(time, voice);
        }
        alarm.matches = matches.saturating_add_signed(self.other_matches.unwrap_or(0));
        if self.is_dismissed {
            return;
        }
        let before = (alarm.time, alarm.level, alarm.is_stale, was_end);
        (alarm.level, alarm.is_stale, alarm.is_chattering) = (level, is_stale, is_chattering);
        if self.other_matches.is_none() {
            alarm.time = raised;
        }
        alarm.ended = end.map(|(time, _)| time.max(alarm.time));
        let is_news = before != (alarm.time, level, is_stale, end);
        let (from, state) = (before.1, alarm.state);
        let anew = if state == State::Acknowledged { State::Raised } else { state };
        let (next, change) = match (kind, was_end, end) {
            (_, None, Some((time, reason))) => return self.conclude(reason, time, voice),
            (_, Some(_), None) if self.shelved_until().is_none() => {
                let open = if self.is_acknowledged { State::Acknowledged } else { State::Raised };
                (open, Change::Corrected)
            }
            (Kind::Level, ..) if level > from => (anew, Change::Escalated),
            (Kind::Level, ..) if level < from => (state, Change::Deescalated),
            (Kind::Stale, ..) if is_news => (state, Change::Stale),
            (Kind::Repeated, ..) if level > from => (anew, Change::Escalated),
            (Kind::Repeated, ..) => (anew, Change::Repeated),
            _ => (state, Change::Corrected),
        };
        let is_quiet = self.shelved_until().is_some() || (change == Change::Corrected && !is_news);
        self.announce(next, change, time, is_quiet, voice);
    }

    /// Goes on with a new episode: one that has come while it is shelved, or the same condition
    /// as the matcher follows it from now on.
    pub(super) fn take_over(&mut self, episode: Episode<T>, voice: &mut Voice<T>) {
        let (time, alarm) = (episode.raised, &mut self.alarm);
        self.other_matches = Some(alarm.matches as i64);
        if alarm.state == State::Cleared {
            return self.follow((Kind::Raised, time), episode, voice);
        }
        alarm.matches += episode.matches;
        if self.end.take().is_some() {
            self.is_in_doubt = false;
            (alarm.is_chattering, alarm.is_stale, alarm.ended) =
                (episode.is_chattering, false, None);
            self.announce(self.alarm.state, Change::Recurred, time, true, voice);
        }
        if episode.level != self.alarm.level {
            self.follow((Kind::Level, time), episode, voice);
        } else {
            self.episode_detail = Some(episode.detail);
        }
    }

    /// Every action leaves a line in the audit trail, even one that changes nothing.
    pub(super) fn handle_action(&mut self, action: Action, time: Timestamp, voice: &mut Voice<T>) {
        let state = self.alarm.state;
        let (next, change) = match (action, state) {
            (Action::Acknowledge, State::Raised) => (State::Acknowledged, Change::Acknowledged),
            (Action::Acknowledge, State::Cleared) => (State::Closed, Change::Acknowledged),
            (Action::Acknowledge, _) => (state, Change::Acknowledged),
            (Action::Shelve(until), _) => (State::Shelved(until), Change::Shelved),
            (Action::Unshelve, State::Shelved(_)) if self.holds() => {
                (State::Raised, Change::Unshelved)
            }
            (Action::Unshelve, State::Shelved(_)) => (State::Closed, Change::Unshelved),
            (Action::Unshelve, _) => (state, Change::Unshelved),
            (Action::Clear, _) => return self.dismiss(Reason::Operator, time, voice),
        };
        self.is_acknowledged |= action == Action::Acknowledge;
        self.announce(next, change, time, next == state, voice);
    }

    /// Closes the alarm whatever its state.
    pub(super) fn dismiss(&mut self, reason: Reason, time: Timestamp, voice: &mut Voice<T>) {
        self.is_dismissed = true;
        match self.alarm.state {
            State::Closed => {}
            State::Cleared => self.close(reason, time, voice),
            // Its condition may well hold, so nobody is told that it has cleared.
            _ if matches!(reason, Reason::Evicted | Reason::Lost | Reason::Untraced) => {
                self.announce(State::Closed, Change::Closed(reason), time, false, voice)
            }
            _ => self.announce(State::Closed, Change::Cleared(reason), time, false, voice),
        }
    }

    /// For an alarm that has cleared.
    pub(super) fn close(&mut self, reason: Reason, time: Timestamp, voice: &mut Voice<T>) {
        self.announce(State::Closed, Change::Closed(reason), time, true, voice);
    }

    fn conclude(&mut self, reason: Reason, time: Timestamp, voice: &mut Voice<T>) {
        let reason = match reason {
            Reason::Lapsed | Reason::Matched | Reason::Normal if self.is_in_doubt => {
                Reason::InDoubt
            }
            _ => reason,
        };
        let is_unsure = matches!(reason, Reason::Stale | Reason::InDoubt);
        let (next, change) = match (reason, self.alarm.state) {
            (Reason::RuleRemoved | Reason::Evicted, _) => return self.dismiss(reason, time, voice),
            (_, shelved @ State::Shelved(_)) if is_unsure => (shelved, Change::Closed(reason)),
            _ if is_unsure => (State::Closed, Change::Closed(reason)),
            (_, shelved @ State::Shelved(_)) => (shelved, Change::Cleared(reason)),
            (_, State::Acknowledged) => (State::Closed, Change::Cleared(reason)),
            _ => (State::Cleared, Change::Cleared(reason)),
        };
        self.announce(next, change, time, self.shelved_until().is_some(), voice);
    }

    /// An alarm that rests on other matches too only ends.
    fn cancel(&mut self, time: Timestamp, voice: &mut Voice<T>) {
        self.end = Some((time, Reason::Normal));
        if self.other_matches.is_none_or(|others| others <= 0) {
            self.announce(State::Closed, Change::Cancelled, time, false, voice);
        } else if self.alarm.ended.is_none() {
            self.alarm.ended = Some(time);
            self.conclude(Reason::Normal, time, voice);
        }
    }

    pub(super) fn announce(
        &mut self,
        state: State,
        change: Change,
        time: Timestamp,
        is_quiet: bool,
        Voice { identity, listener }: &mut Voice<T>,
    ) {
        let alarm = &mut self.alarm;
        (alarm.state, alarm.revision) = (state, alarm.revision.saturating_add(1));
        match state {
            State::Raised => self.is_acknowledged = false,
            State::Closed => alarm.ended = alarm.ended.or(Some(time)),
            _ => {}
        }
        alarm.peak_level = alarm.peak_level.max(alarm.level);
        let told_level = std::mem::replace(&mut self.told_level, alarm.level);
        let previous_level = Some(told_level).filter(|told| *told != alarm.level);
        listener(Update { identity, alarm, change, time, previous_level, is_quiet });
    }
}
