//! The state machine of one alarm on the board: how transitions and operators' actions change it.
//!
//! An *episode* is one period in which the alarm's condition holds, and a *transition* is a change
//! in an episode. A *detail* (`T`) is the caller's data from a match.

use portent_event::{Period, Timestamp};
use serde::{Deserialize, Serialize};

use super::alarm::{Action, Alarm, Change, Identity, State, Update};
use crate::transition::{Episode, Kind, Reason};

/// How long a cleared alarm waits to be acknowledged before it closes.
pub(super) const ACKNOWLEDGE_TIMEOUT: Period = Period::from_millis(24 * 3_600_000);

/// How long an alarm that has ended may still be corrected. This is the matcher's longest horizon.
pub(super) const CORRECTION_HORIZON: Period = Period::from_millis(7 * 24 * 3_600_000);

/// An alarm, with the board's bookkeeping about its episode.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct AlarmEntry<T> {
    pub(super) alarm: Alarm<T>,
    /// The level in the alarm's last update.
    pub(super) reported_level: u32,
    /// When and why the episode ended. `None` while the condition holds.
    pub(super) end: Option<(Timestamp, Reason)>,
    /// When the episode's last transition or match came: in event time, and in running time (the
    /// board's clock, less outages).
    pub(super) last_seen: (Timestamp, Timestamp),
    /// Whether the match that caused the last transition is still to arrive. The transition has
    /// counted that match, so it must not be counted again.
    pub(super) awaits_match: bool,
    /// The alarm's match count minus its episode's. Positive if the alarm also covers earlier
    /// episodes, negative if it was raised partway through this one, and `None` if the two began
    /// together.
    pub(super) other_matches: Option<i64>,
    /// Whether the matcher follows the alarm's condition and sends its transitions. If not, the
    /// board derives them from matches.
    pub(super) is_tracked: bool,
    pub(super) is_acknowledged: bool,
    /// Whether the alarm was closed regardless of its condition, as by an operator.
    pub(super) is_dismissed: bool,
    /// Whether the rule has lost state since the alarm was raised, so that an end proves nothing.
    pub(super) is_in_doubt: bool,
    /// The episode's detail, if it differs from the alarm's. That happens when the alarm has taken
    /// over a later episode, or was raised again within this one after an operator had closed it.
    pub(super) episode_detail: Option<T>,
}

/// Passes one alarm's updates to the board's listener.
pub(super) struct Notifier<'a, T> {
    pub(super) identity: &'a Identity,
    pub(super) listener: &'a mut dyn FnMut(Update<T>),
}

impl<T: Default> AlarmEntry<T> {
    pub(super) fn new(alarm: Alarm<T>, running: Timestamp, is_tracked: bool) -> Self {
        let blank = Self { is_tracked, awaits_match: true, ..Self::default() };
        Self { last_seen: (alarm.time, running), reported_level: alarm.level, alarm, ..blank }
    }
}

impl<T> AlarmEntry<T> {
    /// Whether the alarm's condition still holds.
    pub(super) fn holds(&self) -> bool {
        self.end.is_none()
    }

    /// The caller's data that is stored with the episode's condition, which may differ from the
    /// alarm's. In a repartition, it decides which partition follows the condition.
    pub(super) fn episode_detail(&self) -> &T {
        self.episode_detail.as_ref().unwrap_or(&self.alarm.detail)
    }

    /// When the shelving ends. `None` if the alarm is not shelved.
    pub(super) fn shelved_until(&self) -> Option<Timestamp> {
        if let State::Shelved(until) = self.alarm.state { Some(until) } else { None }
    }

    /// Converts a running time (the board's clock, less outages) to the entity's event time.
    pub(super) fn event_time(&self, running: Timestamp) -> Timestamp {
        self.last_seen.0 + (running - self.last_seen.1)
    }

    /// Applies a transition: a change in the alarm's episode, such as a new level or its end. A
    /// correction that changes nothing gives an update for the audit trail only.
    pub(super) fn apply(
        &mut self,
        (kind, time): (Kind, Timestamp),
        episode: Episode<T>,
        notifier: &mut Notifier<T>,
    ) {
        let Episode { raised, level, matches, is_stale, is_chattering, end, detail } = episode;
        let alarm = &mut self.alarm;
        let was_end = std::mem::replace(&mut self.end, end);
        (alarm.detail, self.episode_detail) = (detail, None);
        alarm.is_amended |= alarm.ended.is_some();
        if kind == Kind::Cancelled {
            return self.cancel(time, notifier);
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
        let has_changed = before != (alarm.time, level, is_stale, end);
        let (from, state) = (before.1, alarm.state);
        let renotified = if state == State::Acknowledged { State::Raised } else { state };
        let (next, change) = match (kind, was_end, end) {
            (_, None, Some((time, reason))) => return self.end_episode(reason, time, notifier),
            (_, Some(_), None) if self.shelved_until().is_none() => {
                let open = if self.is_acknowledged { State::Acknowledged } else { State::Raised };
                (open, Change::Corrected)
            }
            (Kind::Level, ..) if level > from => (renotified, Change::Escalated),
            (Kind::Level, ..) if level < from => (state, Change::Deescalated),
            (Kind::Stale, ..) if has_changed => (state, Change::Stale),
            (Kind::Repeated, ..) if level > from => (renotified, Change::Escalated),
            (Kind::Repeated, ..) => (renotified, Change::Repeated),
            _ => (state, Change::Corrected),
        };
        let is_quiet =
            self.shelved_until().is_some() || (change == Change::Corrected && !has_changed);
        self.emit(next, change, time, is_quiet, notifier);
    }

    /// Continues the alarm with a new episode: either the condition has come back while the alarm
    /// is shelved, or the matcher now follows a condition that the board had followed from matches.
    pub(super) fn take_over(&mut self, episode: Episode<T>, notifier: &mut Notifier<T>) {
        let time = episode.raised;
        let alarm = &mut self.alarm;
        self.other_matches = Some(alarm.matches as i64);
        if alarm.state == State::Cleared {
            return self.apply((Kind::Raised, time), episode, notifier);
        }
        alarm.matches += episode.matches;
        if self.end.take().is_some() {
            self.is_in_doubt = false;
            (alarm.is_chattering, alarm.is_stale, alarm.ended) =
                (episode.is_chattering, false, None);
            self.emit(self.alarm.state, Change::Recurred, time, true, notifier);
        }
        if episode.level != self.alarm.level {
            self.apply((Kind::Level, time), episode, notifier);
        } else {
            self.episode_detail = Some(episode.detail);
        }
    }

    /// Applies an operator's action. Every action gives an update for the audit trail, even if it
    /// changes nothing.
    pub(super) fn handle_action(
        &mut self,
        action: Action,
        time: Timestamp,
        notifier: &mut Notifier<T>,
    ) {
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
            (Action::Clear, _) => return self.dismiss(Reason::Operator, time, notifier),
        };
        self.is_acknowledged |= action == Action::Acknowledge;
        self.emit(next, change, time, next == state, notifier);
    }

    /// Closes the alarm whatever its state, and ignores its episode from now on.
    pub(super) fn dismiss(&mut self, reason: Reason, time: Timestamp, notifier: &mut Notifier<T>) {
        self.is_dismissed = true;
        match self.alarm.state {
            State::Closed => {}
            State::Cleared => self.close(reason, time, notifier),
            // With these reasons the board has lost track of the condition and never saw it end, so
            // the update says closed and not cleared.
            _ if matches!(reason, Reason::Evicted | Reason::Lost | Reason::Untraced) => {
                self.emit(State::Closed, Change::Closed(reason), time, false, notifier)
            }
            _ => self.emit(State::Closed, Change::Cleared(reason), time, false, notifier),
        }
    }

    /// Closes an alarm that has already cleared, with an update for the audit trail only.
    pub(super) fn close(&mut self, reason: Reason, time: Timestamp, notifier: &mut Notifier<T>) {
        self.emit(State::Closed, Change::Closed(reason), time, true, notifier);
    }

    /// Handles the end of the condition. The alarm clears, or closes without clearing if it was
    /// stale or in doubt. A shelved alarm stays shelved.
    fn end_episode(&mut self, reason: Reason, time: Timestamp, notifier: &mut Notifier<T>) {
        let reason = match reason {
            Reason::Lapsed | Reason::Matched | Reason::Normal if self.is_in_doubt => {
                Reason::InDoubt
            }
            _ => reason,
        };
        let is_unsure = matches!(reason, Reason::Stale | Reason::InDoubt);
        let (next, change) = match (reason, self.alarm.state) {
            (Reason::RuleRemoved | Reason::Evicted, _) => {
                return self.dismiss(reason, time, notifier);
            }
            (_, shelved @ State::Shelved(_)) if is_unsure => (shelved, Change::Closed(reason)),
            _ if is_unsure => (State::Closed, Change::Closed(reason)),
            (_, shelved @ State::Shelved(_)) => (shelved, Change::Cleared(reason)),
            (_, State::Acknowledged) => (State::Closed, Change::Cleared(reason)),
            _ => (State::Cleared, Change::Cleared(reason)),
        };
        self.emit(next, change, time, self.shelved_until().is_some(), notifier);
    }

    /// Cancels the alarm, because late events have disproved its episode. An alarm that also covers
    /// earlier episodes is ended instead.
    fn cancel(&mut self, time: Timestamp, notifier: &mut Notifier<T>) {
        self.end = Some((time, Reason::Normal));
        if self.other_matches.is_none_or(|others| others <= 0) {
            self.emit(State::Closed, Change::Cancelled, time, false, notifier);
        } else if self.alarm.ended.is_none() {
            self.alarm.ended = Some(time);
            self.end_episode(Reason::Normal, time, notifier);
        }
    }

    /// Sets the alarm's state, increments its revision and emits the update.
    pub(super) fn emit(
        &mut self,
        state: State,
        change: Change,
        time: Timestamp,
        is_quiet: bool,
        Notifier { identity, listener }: &mut Notifier<T>,
    ) {
        let alarm = &mut self.alarm;
        (alarm.state, alarm.revision) = (state, alarm.revision.saturating_add(1));
        match state {
            State::Raised => self.is_acknowledged = false,
            State::Closed => alarm.ended = alarm.ended.or(Some(time)),
            _ => {}
        }
        alarm.peak_level = alarm.peak_level.max(alarm.level);
        let reported_level = std::mem::replace(&mut self.reported_level, alarm.level);
        let previous_level = Some(reported_level).filter(|level| *level != alarm.level);
        listener(Update { identity, alarm, change, time, previous_level, is_quiet });
    }
}
