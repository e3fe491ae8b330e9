//! A life table: the probability that an attempt fires in the time that it has left.
//!
//! The rule's time limit is divided into intervals called **spans**. Each has a **hazard**: the
//! firings in that span, divided by the **time at risk**, which is the total time that attempts
//! spent waiting in it. A **wait** is the time that an attempt has waited, as a fraction of the
//! time limit.
//!
//! Open attempts count for the time that they have waited so far. So the table is not biased by
//! firings ending sooner than failures, and it learns long before the first deadline.

use serde::{Deserialize, Serialize};

/// The number of spans that the time limit is divided into.
const SPANS: usize = 16;

/// The boundaries of the spans, as fractions of the time limit. They start at 0, and then each is
/// √2 times the one before.
const EDGES: [f32; SPANS + 1] = {
    let (mut edges, mut span) = ([0.0; SPANS + 1], SPANS);
    edges[SPANS] = 1.0;
    while span > 1 {
        span -= 1;
        edges[span] = edges[span + 1] * std::f32::consts::FRAC_1_SQRT_2;
    }
    edges
};

/// The prior hazard of a span. It gives a probability of one half over the whole time limit.
const PRIOR_HAZARD: f32 = std::f32::consts::LN_2 / SPANS as f32;

/// How strongly a span's hazard is smoothed towards the previous span's, as a number of attempts.
const SMOOTHING: f32 = 2.0;

/// How many finished attempts a table effectively remembers.
const MEMORY: f32 = 3_000.0;

/// Waiting time is summed as an integer, in units of one span divided by this number. Unlike a
/// floating-point sum, that does not depend on the order of the additions.
const PARTS: u64 = 1024;

/// The index of the span that `wait` ends in, and the fraction of that span which it covers.
fn locate(wait: f32) -> (usize, f32) {
    let span = EDGES[1..SPANS].iter().filter(|edge| **edge <= wait).count();
    (span, ((wait - EDGES[span]) / (EDGES[span + 1] - EDGES[span])).clamp(0.0, 1.0))
}

/// Counts of attempts' waits, indexed by the span in which each wait ended.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct WaitCounts {
    /// How many waits ended in each span, with or without a firing.
    ended: [u64; SPANS],
    /// How many waits ended in a firing in each span.
    fired: [u64; SPANS],
    /// For each span, the time spent in it by the waits that ended there, in units of `1 / PARTS`
    /// of the span.
    parts: [u64; SPANS],
}

impl WaitCounts {
    /// Counts one attempt's `wait`, given as a fraction of the time limit, and whether it ended in
    /// a firing.
    pub(crate) fn add(&mut self, wait: f32, fired: bool) {
        let (span, fraction) = locate(wait);
        self.ended[span] += 1;
        self.fired[span] += u64::from(fired);
        self.parts[span] += (fraction * PARTS as f32) as u64;
    }

    /// For each span: the firings in it, and the time at risk.
    fn spans(&self) -> [(f32, f32); SPANS] {
        let mut longer: u64 = self.ended.iter().sum();
        std::array::from_fn(|span| {
            longer -= self.ended[span];
            (self.fired[span] as f32, longer as f32 + self.parts[span] as f32 / PARTS as f32)
        })
    }
}

/// The probability of firing as a function of the time waited, for one set of steps taken.
#[derive(Serialize, Deserialize)]
pub(crate) struct LifeTable {
    /// The waits of attempts that have been learned from since the last [`Self::refresh`], which
    /// merges them into `finished`.
    pub(crate) fresh: WaitCounts,
    /// For each span, the firings and time at risk of finished attempts, with older ones decayed.
    finished: [(f32, f32); SPANS],
    /// At each boundary between spans, the sum of the hazards before it.
    cumulative: [f32; SPANS + 1],
}

impl Default for LifeTable {
    fn default() -> Self {
        let cumulative = std::array::from_fn(|edge| edge as f32 * PRIOR_HAZARD);
        Self { fresh: WaitCounts::default(), finished: Default::default(), cumulative }
    }
}

impl LifeTable {
    /// Recomputes the hazards. `unfinished` counts how long the attempts that have not reached
    /// their deadlines have waited so far.
    pub(crate) fn refresh(&mut self, unfinished: &WaitCounts) {
        let fresh = std::mem::take(&mut self.fresh);
        let kept = (-(fresh.ended.iter().sum::<u64>() as f32) / MEMORY).exp();
        let mut hazard = PRIOR_HAZARD;
        for (span, (fresh, open)) in fresh.spans().into_iter().zip(unfinished.spans()).enumerate() {
            let (fired, at_risk) = &mut self.finished[span];
            (*fired, *at_risk) = (*fired * kept + fresh.0, *at_risk * kept + fresh.1);
            hazard = (*fired + open.0 + SMOOTHING * hazard) / (*at_risk + open.1 + SMOOTHING);
            self.cumulative[span + 1] = self.cumulative[span] + hazard;
        }
    }

    /// The probability of firing within `wait`, a fraction of the time limit.
    pub(crate) fn probability(&self, wait: f32) -> f32 {
        let (span, fraction) = locate(wait);
        let [before, after] = [self.cumulative[span], self.cumulative[span + 1]];
        1.0 - (-(before + fraction * (after - before))).exp()
    }

    /// The `q` quantile of the wait until a firing, given that the attempt fires within `left`. The
    /// result and `left` are fractions of the time limit.
    pub(crate) fn quantile(&self, q: f32, left: f32) -> f32 {
        let hazard = -(1.0 - q * self.probability(left)).ln();
        let span = self.cumulative[1..SPANS].partition_point(|sum| *sum < hazard);
        let [before, after] = [self.cumulative[span], self.cumulative[span + 1]];
        let covered = (hazard - before) / (after - before).max(f32::MIN_POSITIVE);
        (EDGES[span] + covered * (EDGES[span + 1] - EDGES[span])).min(left)
    }
}
