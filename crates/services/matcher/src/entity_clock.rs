//! One entity's time: its events move it, and in silence it runs on with the partition's uptime.

use portent_event::{Period, Timestamp};
use portent_proto::state::v1 as state;

use crate::live_clock::{LiveClock, bounded};

/// A device that stays equally far behind for this long and this often has had its clock set back.
const SET_BACK_AFTER_MS: i64 = 60_000;
const SET_BACK_AFTER_EVENTS: u32 = 3;

/// No outage is shorter, so a shorter jump in an entity's time is an ordinary step.
const SHORTEST_OUTAGE_MS: i64 = 2_000;

#[derive(Clone, Copy)]
pub(crate) struct EntityClock(pub(crate) state::EntityClock);

/// When an event is processed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timing {
    pub(crate) time: Timestamp,
    /// How much of the time just before it was an outage.
    pub(crate) outage: Option<Period>,
    /// Whether it is too far behind its entity's clock to be processed at once.
    pub(crate) is_backlog: bool,
}

impl EntityClock {
    pub(crate) fn starting_at(time: Timestamp, live: &LiveClock) -> Self {
        Self(state::EntityClock {
            latest_ms: bounded(time.millis()),
            heard_ms: live.uptime_ms(),
            passed_downtime_ms: live.downtime_ms(),
            ..Default::default()
        })
    }

    pub(crate) fn now(&self, live: &LiveClock) -> Timestamp {
        Timestamp::from_millis(live.run_on(self.0.latest_ms, self.0.heard_ms))
    }

    pub(crate) fn heard_ms(&self) -> i64 {
        self.0.heard_ms
    }

    /// The uptime at which silence takes it to a time.
    pub(crate) fn uptime_at(&self, time: Timestamp, live: &LiveClock) -> i64 {
        match bounded(time.millis()) - self.0.latest_ms {
            ..=0 => self.0.heard_ms,
            ahead_ms => self.0.heard_ms + live.grace_ms() + ahead_ms,
        }
    }

    /// Takes in the time of an event. Without `is_one_device`, no event is too far behind.
    #[inline]
    pub(crate) fn hear(
        &mut self,
        time: Timestamp,
        is_one_device: bool,
        live: &LiveClock,
    ) -> Timing {
        let (own_ms, now_ms) = (bounded(time.millis()), self.now(live).millis());
        // What looked like a clock set back may have been a delay, which has since passed.
        let most_shift_ms = (live.arrival_ms() - own_ms).max(0);
        self.0.shift_ms = self.0.shift_ms.min(most_shift_ms);
        let mut time_ms = own_ms + self.0.shift_ms;
        // How much further it is than the uptime since the latest event explains.
        let mut jump_ms = time_ms - self.0.latest_ms - (live.uptime_ms() - self.0.heard_ms);
        let downtime_ms = live.downtime_ms() - self.0.passed_downtime_ms;
        let is_behind = now_ms - time_ms >= live.grace_ms() && is_one_device;
        if is_behind && !self.is_set_back(live.uptime_ms() - time_ms, live) {
            // It is not silent, so its clock waits.
            (self.0.latest_ms, self.0.heard_ms) = (now_ms, live.uptime_ms());
            let time = Timestamp::from_millis(time_ms);
            return Timing { time, outage: None, is_backlog: true };
        }
        if is_behind || jump_ms - downtime_ms > live.grace_ms() {
            // It goes on from where it was, both when it is set back and when that is undone.
            let shift_ms = (downtime_ms - jump_ms).max(-self.0.shift_ms);
            self.0.shift_ms += shift_ms;
            (time_ms, jump_ms) = (time_ms + shift_ms, jump_ms + shift_ms);
        }
        self.0.lag_ms = None;
        let outage_ms = jump_ms.clamp(0, downtime_ms);
        self.0.passed_downtime_ms += outage_ms;
        // A short step into an outage shows that the device has kept its events from that time.
        let is_lost = outage_ms >= SHORTEST_OUTAGE_MS && 2 * outage_ms > downtime_ms;
        if time_ms > self.0.latest_ms {
            (self.0.latest_ms, self.0.heard_ms) = (time_ms, live.uptime_ms());
        }
        Timing {
            time: Timestamp::from_millis(time_ms),
            outage: is_lost.then(|| Period::from_millis(outage_ms)),
            is_backlog: false,
        }
    }

    /// A backlog catches up or falls further behind. A clock that has been set back does neither.
    #[cold]
    fn is_set_back(&mut self, lag_ms: i64, live: &LiveClock) -> bool {
        if self.0.lag_ms.is_none_or(|known_ms| (lag_ms - known_ms).abs() > live.grace_ms()) {
            (self.0.lag_ms, self.0.lagging_since_ms) = (Some(lag_ms), live.uptime_ms());
            self.0.lagging_events = 0;
        }
        self.0.lagging_events = self.0.lagging_events.saturating_add(1);
        self.0.lagging_events >= SET_BACK_AFTER_EVENTS
            && live.uptime_ms() - self.0.lagging_since_ms >= SET_BACK_AFTER_MS
    }
}

#[cfg(test)]
mod tests {
    use portent_proto::event::v1::EventBatch;

    use super::*;

    /// An entity that was first heard at 10,000 s.
    struct Device(EntityClock, LiveClock);

    impl Device {
        fn new() -> Self {
            let mut live = LiveClock::default();
            live.tick(&EventBatch { arrival_ms: 10_000_000, ..EventBatch::default() });
            Self(EntityClock::starting_at(Timestamp::from_millis(10_000_000), &live), live)
        }

        /// Lets seconds pass, of which `paused` were an outage. Gives its clock.
        fn wait(&mut self, seconds: i64, paused: i64) -> i64 {
            let (arrival_ms, paused_ms) = (self.1.arrival_ms() + 1_000 * seconds, 1_000 * paused);
            self.1.tick(&EventBatch { arrival_ms, paused_ms, ..EventBatch::default() });
            self.0.now(&self.1).millis() / 1_000
        }

        /// The time at which an event is processed and the outage before it, unless it is backlog.
        fn send(&mut self, second: i64) -> Option<(i64, i64)> {
            let timing = self.0.hear(Timestamp::from_millis(1_000 * second), true, &self.1);
            let outage_ms = timing.outage.unwrap_or_default().millis();
            (!timing.is_backlog).then_some((timing.time.millis() / 1_000, outage_ms / 1_000))
        }
    }

    #[test]
    fn silence_runs_the_clock_on_less_the_grace_and_an_outage_does_not() {
        let mut device = Device::new();
        let clocks = [(5, 0), (2, 0), (600, 599)].map(|(step, paused)| device.wait(step, paused));
        assert_eq!(clocks, [10_000, 10_002, 10_003]);
    }

    #[test]
    fn an_event_is_backlog_from_the_grace_behind() {
        let mut device = Device::new();
        assert_eq!([9_996, 9_995].map(|time| device.send(time)), [Some((9_996, 0)), None]);
        assert_eq!(device.wait(65, 0), 10_060);
        assert_eq!([10_055, 10_056].map(|time| device.send(time)), [None, Some((10_056, 0))]);
    }

    #[test]
    fn an_outage_is_crossed_where_events_are_missing() {
        let mut device = Device::new();
        device.wait(61, 60);
        let times = [10_001, 10_011, 10_061, 10_071];
        let expected = [(10_001, 0), (10_011, 0), (10_061, 50), (10_071, 0)];
        assert_eq!(times.map(|time| device.send(time)), expected.map(Some));
    }

    /// When events are processed that come 20 s apart.
    fn every_20_seconds<const N: usize>(device: &mut Device, times: [i64; N]) -> [Option<i64>; N] {
        times.map(|time| {
            device.wait(20, 0);
            device.send(time).map(|(time, _)| time)
        })
    }

    #[test]
    fn a_clock_that_is_set_back_is_followed_after_a_minute_and_so_is_its_repair() {
        let times = [6_420, 6_440, 6_460, 6_480, 6_500, 10_120];
        let expected = [None, None, None, Some(10_065), Some(10_085), Some(10_120)];
        assert_eq!(every_20_seconds(&mut Device::new(), times), expected);
    }

    #[test]
    fn a_delay_that_has_passed_leaves_no_shift() {
        let mut device = Device::new();
        every_20_seconds(&mut device, [9_920, 9_940, 9_960, 9_980]);
        let drained = Vec::from_iter((9_981..=10_080).map(|time| device.send(time)));
        assert_eq!(drained.last(), Some(&Some((10_080, 0))));
        assert_eq!(every_20_seconds(&mut device, [10_100]), [Some(10_100)]);
    }

    #[test]
    fn the_clock_waits_while_a_device_sends_from_behind_it() {
        let mut device = Device::new();
        device.send(10_030);
        for time in 10_001..=10_025 {
            assert_eq!((device.wait(1, 0), device.send(time)), (10_030, None));
        }
        assert_eq!(device.send(10_026), Some((10_026, 0)));
    }
}
