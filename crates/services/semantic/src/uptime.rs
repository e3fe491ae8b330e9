//! Tells outages from the time in which devices could be heard.

/// Ingest logs something in every partition this often, while every way in is up.
const TICK_MS: i64 = 1_000;

/// A longer step than this is an outage.
const LONGEST_STEP_MS: i64 = 3 * TICK_MS;

#[derive(Clone, Copy, Default)]
pub(crate) struct Uptime {
    /// The latest arrival, or 0 before the first.
    pub(crate) arrival_ms: i64,
    /// The latest at a replica that was not cut off. One such is enough.
    pub(crate) linked_ms: i64,
    pub(crate) uptime_ms: i64,
}

impl Uptime {
    /// Moves on to a batch's arrival. Returns how much of the step, at its end, was an outage.
    pub(crate) fn step(&mut self, arrival_ms: i64, is_cut_off: bool) -> i64 {
        if self.arrival_ms == 0 {
            (self.arrival_ms, self.linked_ms) = (arrival_ms.max(0), arrival_ms.max(0));
        }
        let (before, now) = (self.arrival_ms, self.arrival_ms.max(arrival_ms));
        let is_outage = now - self.linked_ms > LONGEST_STEP_MS;
        let paused_ms = if is_outage { now - before.max(self.linked_ms + TICK_MS) } else { 0 };
        self.arrival_ms = now;
        self.uptime_ms += now - before - paused_ms;
        if !is_cut_off {
            self.linked_ms = now;
        }
        paused_ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds of outage in each step.
    fn pauses<const N: usize>(steps: [(i64, bool); N]) -> [i64; N] {
        let mut time = Uptime::default();
        steps.map(|(second, is_cut_off)| time.step(1_000 * second, is_cut_off) / 1_000)
    }

    #[test]
    fn a_long_step_is_an_outage() {
        assert_eq!(pauses([100, 103, 163, 160, 164].map(|at| (at, false))), [0, 0, 59, 0, 0]);
    }

    #[test]
    fn readings_from_a_replica_that_is_cut_off_do_not_end_an_outage() {
        let steps =
            [(100, false), (102, true), (104, true), (106, true), (107, false), (108, true)];
        assert_eq!(pauses(steps), [0, 0, 2, 2, 1, 0]);
    }
}
