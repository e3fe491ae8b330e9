//! The condition of one [`Subject`](crate::Subject) (a rule, key, sensor and quantity): a state
//! machine with one timer.
//!
//! The *on delay* is how long the condition must hold to be raised, and the *off delay* how long it
//! must be false to end. An *episode* lasts from raising to ending, and is *stale* if its readings
//! stop. A *series* is one of the sensors or groups that share the alarm. A *latched* condition
//! lasts until a match clears it. A condition *chatters* if it keeps coming back soon after ending.
//! A *detail* (`T`) is the caller's data from a match.

use portent_event::{Period, Timestamp};
use serde::{Deserialize, Serialize};

use super::cadence::Cadence;
use crate::signal::{Basis, Policy, ScopedVerdict, Verdict};
use crate::transition::{Episode, Kind, Reason};

/// An alarm is stale after this many of its usual intervals pass without a reading, and no sooner
/// than [`MIN_STALE_AFTER`].
const STALE_INTERVALS: i64 = 4;
/// The shortest silence that can make an alarm stale.
const MIN_STALE_AFTER: Period = Period::from_millis(30_000);
/// The silence that makes an alarm stale while the usual interval of its readings is unknown.
const DEFAULT_STALE_AFTER: Period = Period::from_millis(5 * 60_000);
/// How long an alarm stays stale before it ends.
const STALE_LIFETIME: Period = Period::from_millis(24 * 3_600_000);

/// A condition chatters once it has come back [`CHATTER_RETURNS`] times in a row, each time within
/// this gap of ending.
const CHATTER_GAP: Period = Period::from_millis(10 * 60_000);
/// A condition that comes back this many times in a row within [`CHATTER_GAP`] is chattering.
const CHATTER_RETURNS: u32 = 2;

/// The most series (sensors or groups) that one condition remembers. It forgets the oldest first.
const MAX_SERIES: usize = 64;

const MILLISECOND: Period = Period::from_millis(1);

/// A callback that receives each change to a condition's episode: its kind, its time and the
/// episode afterwards.
pub(super) type OnChange<'a, T> = &'a mut dyn FnMut(Kind, Timestamp, &Episode<T>);

/// The phase of a condition: not holding, holding but not yet raised, or raised.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Phase<T> {
    /// The condition does not hold. It is remembered for a while, to detect chattering.
    Over,
    /// The condition holds, and the on delay runs. `level` and `detail` are the latest match's.
    Pending { since: Timestamp, level: u32, detail: T },
    /// The condition has held for its on delay, and its episode is open.
    Raised(Episode<T>),
}

/// The state of one subject's condition: its phase, and the times from which its timer is computed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Condition<T> {
    /// The rule's delays and latching, and what decides the condition.
    pub(crate) policy: Policy,
    pub(crate) phase: Phase<T>,
    /// When the condition last got a match or a reading, or was raised or marked stale.
    last_seen: Timestamp,
    /// When a reading last made the condition true.
    last_true: Timestamp,
    /// When and why the condition turned false. The time is in the future while the rule's window
    /// still retains readings that made the condition true.
    pub(crate) false_since: Option<(Timestamp, Reason)>,
    /// The usual interval between this condition's own matches and readings.
    cadence: Cadence,
    /// The ids of the series whose last reading made the condition true, newest first.
    series: Vec<u64>,
    /// Whether more than one series has made the condition true. If so, a repartition, which moves
    /// the condition by its detail, may separate it from some of the series in `series`.
    had_many_series: bool,
    /// For a rule that alarms on too few events: when the newest `group by` group behind the
    /// condition had its first event.
    group_since: Option<Timestamp>,
    /// When the previous episode was raised, and when it ended.
    pub(crate) previous: Option<(Timestamp, Timestamp)>,
    /// How many times in a row the condition has come back within [`CHATTER_GAP`].
    pub(crate) quick_returns: u32,
    /// The due time under which the condition is filed in the entity's timer queue.
    pub(super) queued_due: Option<Timestamp>,
}

/// The facts about the entity and the rule that are needed to compute a condition's due time.
#[derive(Clone, Copy)]
pub(super) struct TimerContext {
    /// The usual interval between the entity's events, with a burst counted as one.
    pub(super) interval: Option<Period>,
    /// Whether the subject is one sensor. A sensor may report less often than its entity, so until
    /// its own interval is known, it takes at least [`DEFAULT_STALE_AFTER`] to go stale.
    pub(super) is_sensor: bool,
    /// When the rule's window began to fill: it has missed no event since.
    pub(super) filling_since: Option<Timestamp>,
}

impl<T> Condition<T> {
    pub(crate) fn new(policy: Policy, time: Timestamp) -> Self {
        Self {
            policy,
            phase: Phase::Over,
            last_seen: time,
            last_true: time,
            false_since: None,
            cadence: Cadence::default(),
            series: Vec::new(),
            had_many_series: false,
            group_since: None,
            previous: None,
            quick_returns: 0,
            queued_due: None,
        }
    }

    /// The open episode. `None` unless the condition is raised.
    pub(super) fn episode(&self) -> Option<&Episode<T>> {
        if let Phase::Raised(episode) = &self.phase { Some(episode) } else { None }
    }

    /// The detail of the raised episode, or of the match that is waiting out the on delay.
    pub(super) fn detail(&self) -> Option<&T> {
        match &self.phase {
            Phase::Over => None,
            Phase::Pending { detail, .. } | Phase::Raised(Episode { detail, .. }) => Some(detail),
        }
    }

    /// Merges two conditions into one that holds while either does. The earlier episode continues.
    pub(super) fn merged_with(self, other: Self) -> Self {
        let rank = |it: &Self| match &it.phase {
            Phase::Raised(episode) => (0, Some(episode.raised)),
            Phase::Pending { since, .. } => (1, Some(*since)),
            Phase::Over => (2, None),
        };
        let (mut first, second) =
            if rank(&other) < rank(&self) { (other, self) } else { (self, other) };
        if !matches!(second.phase, Phase::Over) {
            first.last_seen = first.last_seen.max(second.last_seen);
            first.last_true = first.last_true.max(second.last_true);
            let both = first.false_since.zip(second.false_since);
            first.false_since = both.map(|(a, b)| if a.0 < b.0 { b } else { a });
            first.series.retain(|series| !second.series.contains(series));
            first.series.extend(second.series);
            first.series.truncate(MAX_SERIES);
            first.had_many_series = true;
        }
        first
    }

    /// Forgets which series keep the condition true, if it has had several. Call this after a
    /// repartition: a series that has moved to another partition would never turn false here. The
    /// series that remain are added again by their next readings.
    pub(super) fn forget_scattered_series(&mut self) {
        if std::mem::take(&mut self.had_many_series) {
            self.series.clear();
        }
    }

    /// Whether nothing is left to remember, so that the condition can be dropped.
    pub(super) fn is_droppable(&self) -> bool {
        matches!(self.phase, Phase::Over) && self.previous.is_none()
    }

    /// Whether readings can change the condition at present.
    pub(super) fn needs_readings(&self) -> bool {
        self.policy.basis != Basis::Matches
            && match self.phase {
                Phase::Over => false,
                Phase::Pending { .. } => true,
                Phase::Raised(_) => !self.policy.latches,
            }
    }

    /// When [`Self::time_out`] must next be called. `None` if no timer runs.
    pub(super) fn due(&self, context: TimerContext) -> Option<Timestamp> {
        let false_at = self.false_since.map(|(time, _)| time);
        match (&self.phase, self.policy.basis) {
            (Phase::Over, _) => self.previous.map(|(_, ended)| ended + CHATTER_GAP),
            (Phase::Pending { .. }, _) if self.policy.lapses() => {
                Some(false_at.unwrap_or(self.last_seen + self.policy.off_delay()))
            }
            (Phase::Pending { since, .. }, _) => {
                // If readings decide the condition, fire 1 ms after the on delay ends, so that a
                // reading at that very instant is applied first.
                let raised = self.raise_time(*since, context);
                let awaits_reading = self.policy.basis != Basis::Matches && self.last_seen < raised;
                let due = if awaits_reading { raised + MILLISECOND } else { raised };
                false_at.into_iter().chain([due]).min()
            }
            _ if let Some(false_at) = false_at => Some(false_at + self.policy.off_delay()),
            _ if self.policy.latches => None,
            (_, Basis::Matches) => Some(self.last_seen + self.policy.off_delay()),
            // The rule alarms on too few events, so silence confirms the condition and must not
            // make it stale.
            (_, Basis::Lack { .. }) => None,
            (Phase::Raised(episode), _) if episode.is_stale => {
                Some(self.last_seen + STALE_LIFETIME)
            }
            (_, Basis::Readings { batch_period, batch_length }) => {
                let of_batch = |it: Period| it.millis().saturating_mul(batch_length.into());
                let own = self.cadence.usual().map(Period::millis);
                let times = |ms: i64| Period::from_millis(ms.saturating_mul(STALE_INTERVALS));
                let usual = own.max(context.interval.map(of_batch));
                let after = usual.map_or(DEFAULT_STALE_AFTER, times);
                let is_guess = own.is_none() && context.is_sensor;
                let least = if is_guess { DEFAULT_STALE_AFTER } else { MIN_STALE_AFTER };
                Some(self.last_seen + after.max(times(batch_period.millis())).max(least))
            }
        }
    }

    /// For a rule that alarms on too few events: delays raising until the window of the `group by`
    /// group that began at `first_seen` has filled. The total delay is at most two windows, however
    /// many new groups appear.
    pub(super) fn await_group(&mut self, first_seen: Option<Timestamp>, window: Period) {
        if !matches!(self.phase, Phase::Pending { since, .. } if first_seen > Some(since + window))
        {
            self.group_since = first_seen;
        }
    }

    /// When a condition that has been pending from `since` is raised.
    fn raise_time(&self, since: Timestamp, context: TimerContext) -> Timestamp {
        let delayed = since + self.policy.on_delay;
        match (self.policy.basis, context.filling_since.max(self.group_since)) {
            (Basis::Lack { window, is_batch }, Some(start)) if since < start + window => {
                // The window began to fill at `start`, so wait until it is full. In a batch window
                // the batch that ended at `since` was incomplete, so wait for one more batch.
                delayed.max(if is_batch { since } else { start } + window)
            }
            _ => delayed,
        }
    }

    /// Fires the timer: raises, marks stale, ends or forgets the condition.
    pub(super) fn time_out(&mut self, time: Timestamp, context: TimerContext, report: OnChange<T>) {
        let lapses = self.policy.lapses();
        match (&self.phase, self.false_since) {
            (Phase::Over, _) => self.previous = None,
            (&Phase::Pending { since, .. }, false_since) => {
                let raised = self.raise_time(since, context);
                if lapses || false_since.is_some_and(|(false_at, _)| false_at <= raised) {
                    self.phase = Phase::Over;
                } else {
                    self.raise(raised, time, report);
                }
            }
            (_, Some((_, reason))) => self.end(reason, time, report),
            _ if lapses => self.end(Reason::Lapsed, time, report),
            (Phase::Raised(Episode { is_stale: true, .. }), _) => {
                self.end(Reason::Stale, time, report)
            }
            _ => self.mark_stale(time, report),
        }
    }

    /// Applies a match that says the condition holds: starts the on delay, or updates the episode.
    pub(super) fn apply_abnormal_match(
        &mut self,
        (time, level): (Timestamp, u32),
        detail: impl FnOnce() -> T,
        report: OnChange<T>,
    ) {
        self.mark_seen(time);
        self.false_since = None;
        let since = match &mut self.phase {
            Phase::Raised(episode) => {
                episode.matches += 1;
                let was_stale = std::mem::take(&mut episode.is_stale);
                let was = std::mem::replace(&mut episode.level, level);
                if was_stale || was != level {
                    episode.detail = detail();
                    report(if was_stale { Kind::Repeated } else { Kind::Level }, time, episode);
                }
                return;
            }
            Phase::Pending { since, .. } => *since,
            Phase::Over => {
                (self.last_true, self.series, self.had_many_series) = (time, Vec::new(), false);
                time
            }
        };
        self.phase = Phase::Pending { since, level, detail: detail() };
        if self.policy.lapses() && time >= since + self.policy.on_delay {
            self.raise(time, time, report);
        }
    }

    /// Applies a match whose verdict is not `Abnormal`. A `Normal` match turns a latched condition
    /// false, or abandons the on delay of one that [lapses](Policy::lapses). A `Deadband` match
    /// restarts a lapsing condition's off delay. Other conditions use [`Self::apply_verdict`].
    pub(super) fn apply_other_match(&mut self, verdict: Verdict, time: Timestamp) {
        let is_pending = matches!(self.phase, Phase::Pending { .. });
        let lapses = self.policy.lapses();
        match verdict {
            Verdict::Deadband if lapses => self.last_seen = time,
            Verdict::Normal if self.policy.latches || (lapses && is_pending) => {
                self.set_false(time, Reason::Matched)
            }
            _ => {}
        }
    }

    /// Applies a match of a rule that clears this alarm. A latched condition turns false, and any
    /// other ends at once.
    pub(super) fn apply_clearing_match(&mut self, time: Timestamp, report: OnChange<T>) {
        if self.policy.latches {
            self.set_false(time, Reason::Matched);
        } else {
            self.end(Reason::Matched, time, report);
        }
    }

    /// Applies a reading's verdict for one series. The condition turns false once no series holds.
    pub(super) fn apply_verdict(
        &mut self,
        scoped: &ScopedVerdict,
        time: Timestamp,
        report: OnChange<T>,
    ) {
        let known = self.series.iter().position(|own| *own == scoped.series);
        let is_own_series = known.is_some() || self.series.is_empty();
        match scoped.verdict {
            _ if !self.needs_readings() => {}
            Verdict::Abnormal => {
                if known.is_none() {
                    self.had_many_series |= !self.series.is_empty() || self.false_since.is_some();
                    self.series.truncate(MAX_SERIES - 1);
                    self.series.insert(0, scoped.series);
                }
                (self.last_true, self.false_since) = (time, None);
                self.confirm_holding(time, report);
            }
            Verdict::Deadband if is_own_series && self.false_since.is_none() => {
                self.confirm_holding(time, report)
            }
            Verdict::Normal if is_own_series => {
                self.mark_seen(time);
                self.series.retain(|own| *own != scoped.series);
                if self.series.is_empty() {
                    self.set_false(time.max(self.last_true + scoped.retention), Reason::Normal);
                }
            }
            _ => {}
        }
    }

    /// Ends the episode, or abandons the on delay.
    pub(super) fn end(&mut self, reason: Reason, time: Timestamp, report: OnChange<T>) {
        if let Phase::Raised(mut episode) = std::mem::replace(&mut self.phase, Phase::Over) {
            let time = time.max(episode.raised);
            episode.is_stale &= reason == Reason::Stale;
            (episode.end, self.previous) = (Some((time, reason)), Some((episode.raised, time)));
            report(Kind::Ended, time, &episode);
        }
    }

    /// Delays the timer by `by`, by moving forward every stored time that it is computed from.
    pub(super) fn postpone(&mut self, by: Period) {
        (self.last_seen, self.last_true) = (self.last_seen + by, self.last_true + by);
        self.false_since = self.false_since.map(|(time, reason)| (time + by, reason));
        self.cadence.shift(by);
        if let Phase::Pending { since, .. } = &mut self.phase {
            *since = *since + by;
        }
    }

    /// Moves every stored time by `by`, and reports an open episode's new start as a correction.
    pub(super) fn shift(&mut self, by: Period, report: OnChange<T>) {
        self.postpone(by);
        self.group_since = self.group_since.map(|time| time + by);
        self.previous = self.previous.map(|(raised, ended)| (raised + by, ended + by));
        if let Phase::Raised(episode) = &mut self.phase {
            let was_raised = episode.raised;
            episode.raised = was_raised + by;
            report(Kind::Corrected { was_raised }, self.last_seen, episode);
        }
    }

    /// Records that a match or a reading came at `time`.
    fn mark_seen(&mut self, time: Timestamp) {
        self.last_seen = time;
        self.cadence.note(time);
    }

    /// Records a reading that shows the condition still holds. A stale episode stops being stale.
    fn confirm_holding(&mut self, time: Timestamp, report: OnChange<T>) {
        self.mark_seen(time);
        if let Phase::Raised(episode) = &mut self.phase
            && std::mem::take(&mut episode.is_stale)
        {
            report(Kind::Repeated, time, episode);
        }
    }

    /// Marks the condition as false from `time`, unless it is false from earlier already.
    fn set_false(&mut self, time: Timestamp, reason: Reason) {
        if self.false_since.is_none_or(|(before, _)| time < before) {
            self.false_since = Some((time, reason));
        }
    }

    fn mark_stale(&mut self, time: Timestamp, report: OnChange<T>) {
        if let Phase::Raised(episode) = &mut self.phase {
            (episode.is_stale, self.last_seen) = (true, time);
            report(Kind::Stale, time, episode);
        }
    }

    /// Turns a pending condition into an episode that starts at `time`, and reports it at `now`.
    fn raise(&mut self, time: Timestamp, now: Timestamp, report: OnChange<T>) {
        let Phase::Pending { level, detail, .. } = std::mem::replace(&mut self.phase, Phase::Over)
        else {
            return;
        };
        let previous = self.previous.take();
        let is_quick = previous.is_some_and(|(_, ended)| time < ended + CHATTER_GAP);
        self.quick_returns = if is_quick { self.quick_returns.saturating_add(1) } else { 0 };
        // An episode is identified by its start, which must differ from the previous episode's.
        let raised = previous.map_or(time, |(before, _)| time.max(before + MILLISECOND));
        let is_chattering = self.quick_returns >= CHATTER_RETURNS;
        let episode = Episode { is_chattering, ..Episode::new(raised, level, detail) };
        report(Kind::Raised, now, &episode);
        self.false_since.take_if(|_| self.policy.latches);
        (self.phase, self.last_seen) = (Phase::Raised(episode), time);
    }
}
