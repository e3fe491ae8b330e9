//! One identity's condition, and the alarm that follows it.

use portent_event::{Period, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Action, Alarm, Change, Identity, Policy, Reason, State, Update};

const DEFAULT_OFF_DELAY: Period = Period::from_millis(5 * 60_000);

/// How long an alarm that has cleared waits to be acknowledged.
const PATIENCE: Period = Period::from_millis(24 * 3_600_000);

/// A condition chatters once it has come back within this time of clearing, so often in a row.
const CHATTER_GAP: Period = Period::from_millis(10 * 60_000);
const CHATTER_RETURNS: u32 = 2;

/// One instant, on the entity's clock and on the board's.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Moment {
    pub(crate) event: Timestamp,
    /// Without outages.
    pub(crate) running: Timestamp,
}

/// A match that says that the condition holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sighting<T> {
    pub(crate) id: String,
    pub(crate) level: u32,
    pub(crate) detail: T,
    /// Set if an alarm that it raises is to be shelved from the start.
    pub(crate) shelf: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Condition<T> {
    Absent,
    /// It holds, and the on delay runs.
    Waiting {
        since: Timestamp,
        latest: Sighting<T>,
    },
    Present,
    /// A match has ended it, and the off delay runs.
    Returning,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Point<T> {
    condition: Condition<T>,
    policy: Policy,
    /// Where the condition's one timer counts from.
    mark: Moment,
    alarm: Option<Alarm<T>>,
    /// When the last alarm cleared, if that still matters.
    cleared: Option<Timestamp>,
    quick_returns: u32,
}

/// Where a point's updates go.
pub(crate) struct Voice<'a, T> {
    pub(crate) identity: &'a Identity,
    pub(crate) listener: &'a mut dyn FnMut(Update<T>),
}

impl<T> Point<T> {
    pub(crate) fn new() -> Self {
        let (policy, mark, cleared, quick_returns) = Default::default();
        Self { condition: Condition::Absent, policy, mark, alarm: None, cleared, quick_returns }
    }

    pub(crate) fn alarm(&self) -> Option<&Alarm<T>> {
        self.alarm.as_ref()
    }

    /// That of its alarm, or of the match that may raise one.
    pub(crate) fn detail(&self) -> Option<&T> {
        match &self.condition {
            Condition::Waiting { latest, .. } => Some(&latest.detail),
            _ => self.alarm().map(|alarm| &alarm.detail),
        }
    }

    /// For a board whose running time is so much ahead.
    pub(crate) fn shift(&mut self, ahead: Period) {
        self.mark.running = self.mark.running + ahead;
    }

    fn state(&self) -> Option<State> {
        self.alarm.as_ref().map(|alarm| alarm.state)
    }

    pub(crate) fn shelved_until(&self) -> Option<Timestamp> {
        if let State::Shelved(until) = self.state()? { Some(until) } else { None }
    }

    /// Whether it only remembers what is over.
    pub(crate) fn is_at_rest(&self) -> bool {
        matches!(self.condition, Condition::Absent) && self.shelved_until().is_none()
    }

    /// Whether it is as good as new.
    pub(crate) fn is_spent(&self) -> bool {
        self.is_at_rest() && self.alarm.is_none() && self.cleared.is_none()
    }

    fn holds(&self) -> bool {
        matches!(self.condition, Condition::Present | Condition::Returning)
    }

    /// The length of the timer, if it runs.
    fn delay(&self, late: bool) -> Option<Period> {
        let Policy { on_delay, off_delay, latches } = self.policy;
        match self.condition {
            Condition::Absent if self.alarm.is_some() => self.is_at_rest().then_some(PATIENCE),
            Condition::Absent => self.cleared.map(|_| CHATTER_GAP),
            Condition::Waiting { .. } if latches => Some(on_delay),
            // A backlog may end before the match that would clear it.
            Condition::Present if latches => late.then_some(DEFAULT_OFF_DELAY),
            Condition::Waiting { .. } | Condition::Present => off_delay.or(Some(DEFAULT_OFF_DELAY)),
            Condition::Returning => Some(off_delay.unwrap_or_default()),
        }
    }

    /// When [`Self::time_out`] is due, in running time.
    pub(crate) fn due(&self, late: bool) -> Option<Timestamp> {
        Some(self.mark.running + self.delay(late)?)
    }

    /// On the board's clock, which says nothing of how long a backlog's condition lasted.
    pub(crate) fn time_out(&mut self, voice: &mut Voice<T>) {
        if voice.identity.late && matches!(self.condition, Condition::Waiting { .. }) {
            self.condition = Condition::Absent;
        } else {
            self.run_out(voice);
        }
    }

    fn run_out(&mut self, voice: &mut Voice<T>) {
        let delay = self.delay(voice.identity.late).unwrap_or_default();
        self.mark = Moment { event: self.mark.event + delay, running: self.mark.running + delay };
        match std::mem::replace(&mut self.condition, Condition::Absent) {
            Condition::Absent => {
                self.close(Reason::Expired, self.mark.event, voice);
                self.cleared = None;
            }
            Condition::Waiting { latest, .. } if self.policy.latches => self.raise(latest, voice),
            Condition::Waiting { .. } => {}
            Condition::Present => self.clear(Reason::Lapsed, voice),
            Condition::Returning => self.clear(Reason::Matched, voice),
        }
    }

    /// Runs out the timers that lie between the last match and one at `time`, in either order.
    pub(crate) fn catch_up(&mut self, time: Timestamp, voice: &mut Voice<T>) {
        let mut gap_ms = (time - self.mark.event).millis().saturating_abs();
        while let Some(delay) = self.delay(voice.identity.late).filter(|d| d.millis() <= gap_ms) {
            let running = self.mark.running;
            gap_ms -= delay.millis();
            self.run_out(voice);
            self.mark.running = running;
        }
    }

    pub(crate) fn handle_abnormal(
        &mut self,
        sighting: Sighting<T>,
        policy: Policy,
        now: Moment,
        voice: &mut Voice<T>,
    ) {
        self.policy = policy;
        if self.holds() {
            (self.condition, self.mark) = (Condition::Present, now);
            return self.sustain(sighting, voice);
        }
        let waiting =
            if let Condition::Waiting { since, .. } = self.condition { Some(since) } else { None };
        let since = waiting.unwrap_or(now.event);
        if (now.event - since).millis().saturating_abs() >= policy.on_delay.millis() {
            self.mark = now;
            return self.raise(sighting, voice);
        }
        if waiting.is_none() || !policy.latches {
            self.mark = now;
        }
        self.condition = Condition::Waiting { since, latest: sighting };
    }

    pub(crate) fn handle_deadband(&mut self, now: Moment) {
        match self.condition {
            Condition::Present => self.mark = now,
            Condition::Waiting { .. } if !self.policy.latches => self.mark = now,
            _ => {}
        }
    }

    pub(crate) fn handle_normal(&mut self, now: Moment) {
        match self.condition {
            Condition::Waiting { .. } => self.condition = Condition::Absent,
            Condition::Present if self.policy.latches => {
                (self.condition, self.mark) = (Condition::Returning, now);
            }
            _ => {}
        }
    }

    /// Every action leaves a line in the audit trail, even one that changes nothing.
    pub(crate) fn handle_action(&mut self, action: Action, time: Timestamp, voice: &mut Voice<T>) {
        let Some(state) = self.state() else { return };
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
            (Action::Clear, _) => return self.end(Reason::Operator, time, voice),
        };
        self.announce(next, change, time, next == state, voice);
    }

    /// The event time that goes with a running time.
    pub(crate) fn event_time(&self, running: Timestamp) -> Timestamp {
        self.mark.event + (running - self.mark.running)
    }

    /// Closes the alarm whatever its state, and forgets the condition.
    pub(crate) fn end(&mut self, reason: Reason, time: Timestamp, voice: &mut Voice<T>) {
        if self.state() == Some(State::Cleared) {
            self.close(reason, time, voice);
        } else {
            self.announce(State::Closed, Change::Cleared(reason), time, false, voice);
        }
        *self = Self::new();
    }

    fn raise(&mut self, sighting: Sighting<T>, voice: &mut Voice<T>) {
        let time = self.mark.event;
        let is_quick = |cleared| (time - cleared).millis().saturating_abs() < CHATTER_GAP.millis();
        let is_quick = self.cleared.take().is_some_and(is_quick);
        self.quick_returns = if is_quick { self.quick_returns.saturating_add(1) } else { 0 };
        let is_chattering = self.quick_returns >= CHATTER_RETURNS;
        self.condition = Condition::Present;

        if let Some(alarm @ Alarm { state: State::Shelved(_), .. }) = &mut self.alarm {
            alarm.is_chattering = is_chattering;
            let state = alarm.state;
            self.announce(state, Change::Recurred, time, true, voice);
            return self.sustain(sighting, voice);
        }
        self.close(Reason::Superseded, time, voice);
        let Sighting { id, level, detail, shelf } = sighting;
        let (state, revision, matches) = (shelf.map_or(State::Raised, State::Shelved), 0, 1);
        self.alarm =
            Some(Alarm { id, revision, time, state, level, matches, is_chattering, detail });
        self.announce(state, Change::Raised, time, shelf.is_some(), voice);
    }

    fn sustain(&mut self, sighting: Sighting<T>, voice: &mut Voice<T>) {
        let is_shelved = self.shelved_until().is_some();
        let Some(alarm) = &mut self.alarm else { return };
        alarm.matches += 1;
        if sighting.level > alarm.level {
            let from = std::mem::replace(&mut alarm.level, sighting.level);
            alarm.detail = sighting.detail;
            let next = if is_shelved { alarm.state } else { State::Raised };
            self.announce(next, Change::Escalated { from }, self.mark.event, is_shelved, voice);
        }
    }

    fn clear(&mut self, reason: Reason, voice: &mut Voice<T>) {
        self.cleared = Some(self.mark.event);
        let (next, is_quiet) = match self.state() {
            Some(shelved @ State::Shelved(_)) => (shelved, true),
            Some(State::Acknowledged) => (State::Closed, false),
            _ => (State::Cleared, false),
        };
        self.announce(next, Change::Cleared(reason), self.mark.event, is_quiet, voice);
    }

    /// For an alarm that has cleared, if there is one.
    fn close(&mut self, reason: Reason, time: Timestamp, voice: &mut Voice<T>) {
        self.announce(State::Closed, Change::Closed(reason), time, true, voice);
    }

    fn announce(
        &mut self,
        state: State,
        change: Change,
        time: Timestamp,
        is_quiet: bool,
        Voice { identity, listener }: &mut Voice<T>,
    ) {
        let Some(alarm) = &mut self.alarm else { return };
        (alarm.state, alarm.revision) = (state, alarm.revision.saturating_add(1));
        listener(Update { identity, alarm, change, time, is_quiet });
        self.alarm.take_if(|alarm| alarm.state == State::Closed);
    }
}
