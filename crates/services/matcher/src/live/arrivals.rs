//! Estimates an entity's clock error and network delay from the arrival times of its events.
//!
//! An event's **lag** is its arrival time minus the time that its device gave it. The entity's
//! **offset** is its smallest recent lag, which is mostly its clock's error. An event's **delay**
//! is its lag minus that offset. A **burst** is a run of closely spaced arrivals, such as one
//! upload. An event is **ahead** if it arrived too early for its date, so that the date may be
//! wrong.

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::journal::EntityTimeline;
use super::usual_delay::{ArrivalPoint, UsualDelay};
use super::wall_clock::{
    Downtime, HOUR_MS, MINUTE_MS, SECOND_MS, Uplink, WallClock, YEAR_MS, clamp_time,
};

/// A burst ends when nothing arrives for this long, or when it has lasted [`LONGEST_BURST_MS`].
const BURST_PAUSE_MS: i64 = 500;
const LONGEST_BURST_MS: i64 = 5 * SECOND_MS;

/// The offset is the minimum lag over the current and the previous window of arrivals. A window
/// lasts at least this long, and at least [`OFFSET_WINDOW_BURSTS`] bursts.
const OFFSET_WINDOW_MS: i64 = 10 * MINUTE_MS;
const OFFSET_WINDOW_BURSTS: u64 = 8;

/// Delays shorter than this are normal on any network, and are ignored.
const SLIGHT_DELAY_MS: i64 = SECOND_MS;

/// How far the offset may overestimate the clock error, as it does if every event so far was in an
/// upload. An event with a past date counts as ahead only if its lag is this far below the offset.
const OFFSET_UNCERTAINTY_MS: i64 = 15 * MINUTE_MS;

/// The safety margin that is added to a learned delay.
const MARGIN_MS: i64 = 2 * SECOND_MS;

/// The longest that an event waits in the reorder buffer for older events. Waiting only avoids a
/// correction, which does not justify delaying an alarm any longer.
const LONGEST_HOLD_MS: i64 = 2 * MINUTE_MS;

/// A device's clock counts as set back once [`SET_BACK_AFTER_EVENTS`] or more events, over this
/// long a time, have all had the same lag and been dated before its newest event.
const SET_BACK_AFTER_MS: i64 = MINUTE_MS;
const SET_BACK_AFTER_EVENTS: u32 = 3;

/// The most sensors that are remembered as having reported at an entity's newest event time.
const MAX_SENSORS: usize = 64;

/// Statistics on the arrivals of one entity's events.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ArrivalStats {
    /// The wall time at which the last event arrived.
    pub(super) last_arrival_ms: i64,
    uplink: Uplink,
    /// The total downtime of `uplink` when the last event arrived.
    downtime_ms: i64,
    /// The newest event time so far.
    newest_ms: Option<i64>,
    /// The wall time at which an event dated `newest_ms` first arrived.
    newest_arrival_ms: i64,
    /// Digests of the sensors that have reported at `newest_ms`. Another sensor's first event with
    /// that time is an ordinary event, and not a heartbeat.
    sensors: SmallVec<[u32; 4]>,
    /// Whether the entity has sent more than one distinct time, or a heartbeat.
    has_second_time: bool,
    /// The start of the current burst.
    burst: ArrivalPoint,
    pause_before_burst_ms: i64,
    /// The value of `newest_ms` when the current burst began.
    newest_before_burst_ms: i64,
    /// Whether the burst has had any event that does not repeat the newest time. Such a burst
    /// carries new data, so a repeat in it is not a heartbeat.
    has_other_times: bool,
    /// Whether the burst follows an outage, so that its delays say nothing about the device.
    follows_outage: bool,
    /// The entity's smallest recent lag.
    pub(super) offset_ms: i64,
    offset_before_burst_ms: i64,
    /// The start of the current window over which the minimum lag is taken.
    window: ArrivalPoint,
    window_min_lag_ms: i64,
    /// The number of the burst in which the offset last fell by more than [`MARGIN_MS`].
    offset_burst: u64,
    /// The delay of the last event.
    delay_ms: i64,
    /// The amount added to the entity's event times to compensate for a clock that was set back.
    shift_ms: i64,
    /// Statistics on delays and wrong dates. `None` while all events have been prompt and in order.
    irregular: Option<Box<Irregularities>>,
}

/// The delays, disorder and wrong dates that an entity has shown.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Irregularities {
    /// How long the entity's events are usually delayed.
    delay: UsualDelay,
    /// How long older events usually keep arriving after a newer one.
    disorder: UsualDelay,
    /// The wall time at which an event last arrived after a newer one.
    disordered_ms: Option<i64>,
    /// The time of the last event, if that event was dated further ahead than its arrival allows.
    ahead_ms: Option<i64>,
    lagging: Option<LaggingRun>,
}

/// Consecutive events with the same lag, all older than the entity's newest event. A long run shows
/// that the device's clock was set back.
#[derive(Clone, Serialize, Deserialize)]
struct LaggingRun {
    lag_ms: i64,
    /// The wall time at which the run's first event arrived.
    since_ms: i64,
    events: u32,
    /// Whether the entity's events had been arriving in order before the run. If not, the run may
    /// be ordinary disorder, and shows a set-back only when it is over an hour behind.
    was_orderly: bool,
}

/// How one event's time is interpreted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct EventTiming {
    /// When the event is taken to have happened.
    pub(super) time: Timestamp,
    /// The event's lag minus the entity's offset.
    pub(super) delay_ms: i64,
    pub(super) kind: TimeKind,
    /// Whether the offset has fallen sharply in this burst, as it does in an upload of old events.
    pub(super) has_jumped: bool,
}

/// What is unusual about an event's time, if anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimeKind {
    Ordinary,
    /// The event repeats the entity's newest time (the value held here) long after that time first
    /// arrived, so it is dated by its arrival instead.
    Heartbeat(Timestamp),
    /// The event is dated well ahead of the entity's other events, so its date may be wrong.
    Ahead,
    /// The previous event was dated ahead and this one is not, so the previous date was wrong.
    RefutesAhead,
    /// The event shows that the device's clock has been set back to this time.
    SetBack(Timestamp),
}

impl ArrivalStats {
    /// The statistics of an entity whose only known event is dated `latest`, and arrived when the
    /// wall clock showed `then`.
    pub(super) fn from_latest_event(latest: Timestamp, shift_ms: i64, then: &WallClock) -> Self {
        let mut arrivals = Self::default();
        arrivals.note_event(latest, None, &EntityTimeline::default(), then);
        Self { shift_ms, has_second_time: true, ..arrivals }
    }

    /// Forgets the learned offset and delays, after the wall clock has been set back.
    pub(super) fn reset_after_set_back(&mut self, wall: &WallClock) {
        let (newest, uplink) = (self.newest_ms.map(Timestamp::from_millis), self.uplink);
        *self = newest.map(|newest| Self::from_latest_event(newest, 0, wall)).unwrap_or_default();
        (self.uplink, self.downtime_ms) = (uplink, wall.downtime(uplink).total_ms);
    }

    /// Notes that the catalog has reported the entity as silent. If the entity has never sent an
    /// event, this keeps outages before now from being subtracted from its silence.
    pub(super) fn note_silence_report(&mut self, wall: &WallClock) {
        if self.newest_ms.is_none() {
            self.downtime_ms = self.downtime(wall).total_ms;
        }
    }

    /// Updates the statistics with an event that its device dated `device_time`, and interprets
    /// that time. `sensor` is a digest of the sensor that the event names.
    #[inline]
    pub(super) fn note_event(
        &mut self,
        device_time: Timestamp,
        sensor: Option<u32>,
        timeline: &EntityTimeline,
        wall: &WallClock,
    ) -> EventTiming {
        let device_ms = clamp_time(device_time.millis());
        self.note_arrival(wall);
        if wall.now_ms - device_ms - self.offset_ms < self.shift_ms - 2 * tolerance_ms(wall) {
            // The event would be well ahead if it were shifted by `shift_ms`. So the device's
            // clock, which had been set back, has been corrected: stop shifting its event times.
            self.shift_ms = 0;
        }
        let (mut time_ms, mut kind) = (device_ms + self.shift_ms, TimeKind::Ordinary);
        let Some(newest_ms) = self.newest_ms else {
            [self.offset_ms, self.offset_before_burst_ms, self.window_min_lag_ms] =
                [wall.now_ms - time_ms; 3];
            (self.window, self.offset_burst) = (self.burst, self.burst.burst_number);
            self.note_newest(time_ms, sensor);
            return self.event_timing(time_ms, 0, kind);
        };
        if time_ms == newest_ms {
            return self.note_repeat(time_ms, sensor, wall);
        }
        self.has_other_times = true;
        if time_ms < newest_ms && self.detect_set_back(time_ms, timeline, wall) {
            (time_ms, kind) = (wall.now_ms - self.offset_ms, TimeKind::SetBack(device_time));
            (self.shift_ms, self.irregular) = (time_ms - device_ms, None);
        }
        let was_ahead = self.irregular.as_mut().and_then(|irregular| irregular.ahead_ms.take());
        let is_ahead = time_ms > newest_ms && self.is_ahead(time_ms, timeline, wall);
        if is_ahead && was_ahead.is_none_or(|ahead_ms| ahead_ms == time_ms) {
            self.irregular().ahead_ms = Some(time_ms);
            return self.event_timing(time_ms, 0, TimeKind::Ahead);
        }
        self.note_lag(wall.now_ms - time_ms);
        self.delay_ms = wall.now_ms - time_ms - self.offset_ms;
        if (self.delay_ms >= SLIGHT_DELAY_MS || time_ms < newest_ms) && self.delay_ms < YEAR_MS {
            self.note_delay(time_ms, newest_ms, self.delay_ms);
        }
        if time_ms > newest_ms {
            self.note_newest(time_ms, sensor);
        }
        self.has_second_time = true;
        if was_ahead.is_some() && !is_ahead && time_ms > newest_ms {
            kind = TimeKind::RefutesAhead;
        }
        self.event_timing(time_ms, self.delay_ms, kind)
    }

    #[inline]
    fn event_timing(&self, time_ms: i64, delay_ms: i64, kind: TimeKind) -> EventTiming {
        let has_jumped = self.offset_ms < self.offset_before_burst_ms - MARGIN_MS;
        EventTiming { time: Timestamp::from_millis(time_ms), delay_ms, kind, has_jumped }
    }

    /// Records `time_ms` as the entity's newest event time, so far reported only by `sensor`.
    #[inline]
    fn note_newest(&mut self, time_ms: i64, sensor: Option<u32>) {
        (self.newest_ms, self.newest_arrival_ms) = (Some(time_ms), self.last_arrival_ms);
        self.sensors.clear();
        self.sensors.extend(sensor);
        self.irregular.iter_mut().for_each(|irregular| irregular.lagging = None);
    }

    /// Accepts that the device's clock was set forward. Called when an event that was dated ahead
    /// runs, because no later event has shown its date to be wrong.
    pub(super) fn accept_ahead(&mut self, time: Timestamp) {
        if Some(time.millis()) > self.newest_ms {
            self.note_lag((self.last_arrival_ms - time.millis()).max(self.offset_ms.min(0)));
            self.note_newest(time.millis(), None);
            (self.has_second_time, self.irregular().ahead_ms) = (true, None);
        }
    }

    /// Records that an event has arrived now, and starts a new burst if the last has ended.
    #[inline]
    fn note_arrival(&mut self, wall: &WallClock) {
        let pause_ms = wall.now_ms - self.last_arrival_ms;
        if pause_ms >= BURST_PAUSE_MS || wall.now_ms - self.burst.time_ms >= LONGEST_BURST_MS {
            self.burst =
                ArrivalPoint { time_ms: wall.now_ms, burst_number: self.burst.burst_number + 1 };
            self.pause_before_burst_ms = if self.newest_ms.is_some() { pause_ms } else { 0 };
            self.newest_before_burst_ms = self.newest_ms.unwrap_or_default();
            (self.has_other_times, self.offset_before_burst_ms) = (false, self.offset_ms);
            self.follows_outage = self.newest_ms.is_some() && self.downtime_since_ms(wall) > 0;
        }
        (self.last_arrival_ms, self.uplink) = (wall.now_ms, wall.uplink);
        self.downtime_ms = self.downtime(wall).total_ms;
    }

    /// Handles an event that repeats the newest time, and so may be a heartbeat.
    #[inline]
    fn note_repeat(&mut self, time_ms: i64, sensor: Option<u32>, wall: &WallClock) -> EventTiming {
        let other =
            sensor.filter(|it| self.sensors.len() < MAX_SENSORS && !self.sensors.contains(it));
        self.sensors.extend(other);
        let is_heartbeat = !(self.follows_outage || self.has_other_times || other.is_some())
            && wall.now_ms - self.newest_arrival_ms > self.learned_wait_ms().max(wall.grace_ms());
        let prompt_ms = (wall.now_ms - self.offset_ms).max(time_ms);
        if is_heartbeat {
            self.has_second_time = true;
            self.event_timing(prompt_ms, 0, TimeKind::Heartbeat(Timestamp::from_millis(time_ms)))
        } else {
            self.event_timing(time_ms, prompt_ms - time_ms, TimeKind::Ordinary)
        }
    }

    /// Whether an event dated `time_ms` has arrived too early, given the entity's known offset.
    #[inline]
    fn is_ahead(&self, time_ms: i64, timeline: &EntityTimeline, wall: &WallClock) -> bool {
        let lag_ms = wall.now_ms - time_ms + tolerance_ms(wall);
        let leaves_gap = || timeline.position.is_gap_until(Timestamp::from_millis(time_ms));
        let keeps_pace = || !self.is_offset_new() && self.delay_ms <= tolerance_ms(wall);
        lag_ms < self.offset_ms.min(0)
            || lag_ms < self.offset_ms - OFFSET_UNCERTAINTY_MS && keeps_pace() && leaves_gap()
    }

    /// Notes an event that is older than the newest, and returns whether the device's clock was set
    /// back. Such a clock keeps a steady lag, whereas the lag of uploads keeps changing.
    #[cold]
    fn detect_set_back(
        &mut self,
        time_ms: i64,
        timeline: &EntityTimeline,
        wall: &WallClock,
    ) -> bool {
        let lag_ms = wall.now_ms - time_ms;
        let was_orderly = !self.is_disordered(wall);
        let is_far_behind = self.newest_ms > Some(time_ms + HOUR_MS);
        let lagging = &mut self.irregular().lagging;
        if !is_far_behind && timeline.journal.has_gap_at(Timestamp::from_millis(time_ms)) {
            *lagging = None;
            return false;
        }
        lagging.take_if(|run| (lag_ms - run.lag_ms).abs() > tolerance_ms(wall));
        let first = LaggingRun { lag_ms, since_ms: wall.now_ms, events: 0, was_orderly };
        let run = lagging.get_or_insert(first);
        run.events = run.events.saturating_add(1);
        run.events >= SET_BACK_AFTER_EVENTS
            && wall.now_ms - run.since_ms >= SET_BACK_AFTER_MS
            && (run.was_orderly || is_far_behind)
    }

    /// Updates the offset with one event's lag, after starting a new window if one is due.
    #[inline]
    fn note_lag(&mut self, lag_ms: i64) {
        if self.burst.time_ms - self.window.time_ms >= OFFSET_WINDOW_MS
            && self.burst.burst_number - self.window.burst_number >= OFFSET_WINDOW_BURSTS
        {
            self.offset_ms = std::mem::replace(&mut self.window_min_lag_ms, lag_ms);
            self.window = self.burst;
        }
        if lag_ms < self.offset_before_burst_ms - MARGIN_MS {
            self.offset_burst = self.burst.burst_number;
        }
        self.window_min_lag_ms = self.window_min_lag_ms.min(lag_ms);
        self.offset_ms = self.offset_ms.min(lag_ms);
    }

    /// Learns the usual delay and disorder from a delayed or out-of-order event.
    fn note_delay(&mut self, time_ms: i64, newest_ms: i64, delay_ms: i64) {
        let Self { pause_before_burst_ms: pause_ms, follows_outage, burst, .. } = *self;
        let now = self.last_arrival();
        let is_among_burst = time_ms >= self.newest_before_burst_ms;
        let irregular = self.irregular();
        if time_ms < newest_ms {
            irregular.disordered_ms = Some(now.time_ms);
        }
        if follows_outage {
            return;
        }
        if delay_ms >= SLIGHT_DELAY_MS {
            // If the delay is a large part of the pause before this burst, the device probably
            // stores readings for uploads. Its readings can then be delayed by the whole pause.
            let is_stored = 4 * delay_ms >= pause_ms;
            let possible_ms = if is_stored { delay_ms.max(pause_ms) } else { delay_ms };
            irregular.delay.note(possible_ms, pause_ms, now);
        }
        if time_ms < newest_ms {
            let longest_ms = if is_among_burst { now.time_ms - burst.time_ms } else { delay_ms };
            irregular.disorder.note(delay_ms.min(longest_ms).max(1), pause_ms, now);
        }
    }

    /// The entity's [`Irregularities`], which are allocated on first use.
    fn irregular(&mut self) -> &mut Irregularities {
        self.irregular.get_or_insert_default()
    }

    /// The time and burst number of the last arrival.
    #[inline]
    fn last_arrival(&self) -> ArrivalPoint {
        ArrivalPoint { time_ms: self.last_arrival_ms, ..self.burst }
    }

    /// When the entity's first burst began. `None` once a second has begun.
    pub(super) fn first_burst_ms(&self) -> Option<i64> {
        (self.burst.burst_number == 1).then_some(self.burst.time_ms)
    }

    /// Whether the offset was first set, or fell sharply, in this burst or the one before. Too few
    /// bursts have then arrived to know the entity's usual delay.
    #[inline]
    pub(super) fn is_offset_new(&self) -> bool {
        self.burst.burst_number < self.offset_burst + 2
    }

    /// Whether the entity has sent only one date, and that date is over a year old. The date is
    /// probably wrong, so the entity's timers must not fire.
    pub(super) fn has_lone_old_date(&self) -> bool {
        !self.has_second_time && self.offset_ms > YEAR_MS
    }

    /// Whether an event has arrived after a newer one in about the last hour.
    #[inline]
    pub(super) fn is_disordered(&self, wall: &WallClock) -> bool {
        self.irregular.as_ref().is_some_and(|irregular| {
            irregular.disordered_ms.is_some_and(|at_ms| wall.now_ms - at_ms < HOUR_MS)
                || irregular.disorder.millis(self.last_arrival()) > 0
        })
    }

    /// How long the entity's timers should wait to cover its usual delay. 0 if it has none.
    #[inline]
    pub(super) fn learned_wait_ms(&self) -> i64 {
        match self
            .irregular
            .as_ref()
            .map_or(0, |irregular| irregular.delay.millis(self.last_arrival()))
        {
            0 => 0,
            delay_ms => delay_ms + delay_ms / 8 + MARGIN_MS,
        }
    }

    /// How long the entity's events should wait for older ones to arrive.
    pub(super) fn hold_ms(&self) -> i64 {
        match self
            .irregular
            .as_ref()
            .map_or(0, |irregular| irregular.disorder.millis(self.last_arrival()))
        {
            0 => 0,
            disorder_ms if self.learned_wait_ms() == 0 => disorder_ms * 3 / 2 - 1,
            disorder_ms => disorder_ms + disorder_ms / 8 + MARGIN_MS,
        }
        .min(LONGEST_HOLD_MS)
    }

    /// The event time up to which the entity is assumed to have sent nothing, if its timers wait
    /// `wait_ms` for late events.
    pub(super) fn silent_until(&self, wait_ms: i64, wall: &WallClock) -> Timestamp {
        let uptime_ms = wall.now_ms - self.downtime_since_ms(wall);
        Timestamp::from_millis(uptime_ms - self.offset_ms - wait_ms)
    }

    /// The wall time at which [`Self::silent_until`] will reach the event time `to`, unless an
    /// event or an outage comes first. It is at least the grace after the last arrival.
    #[inline]
    pub(super) fn silence_reaches_ms(&self, to: Timestamp, wait_ms: i64, wall: &WallClock) -> i64 {
        let waited_ms = clamp_time(to.millis()) + self.offset_ms + wait_ms;
        waited_ms.max(self.last_arrival_ms + wall.grace_ms()) + self.downtime_since_ms(wall)
    }

    /// How long the entity's uplink has been down since its last event arrived.
    #[inline]
    fn downtime_since_ms(&self, wall: &WallClock) -> i64 {
        self.downtime(wall).total_ms - self.downtime_ms
    }

    /// The downtime of the uplink that the entity last used.
    #[inline]
    pub(super) fn downtime<'w>(&self, wall: &'w WallClock) -> &'w Downtime {
        wall.downtime(self.uplink)
    }

    /// In a repartition, converts `downtime_ms` from the `old` clock's total to the `new` one's.
    pub(super) fn rebase_downtime(&mut self, old: &WallClock, new: &WallClock) {
        self.downtime_ms += self.downtime(new).total_ms - self.downtime(old).total_ms;
    }
}

/// Lags that differ by no more than this count as equal.
#[inline]
fn tolerance_ms(wall: &WallClock) -> i64 {
    wall.grace_ms().max(SLIGHT_DELAY_MS)
}
