//! The chance of firing in the time that is left, from a hazard for each span of waiting.
//!
//! Attempts that are still open count for the spans they have outlived. So the table is not misled
//! by firings ending sooner than failures, and it learns long before the first deadline.

use serde::{Deserialize, Serialize};

const SPANS: usize = 16;

/// Where the spans start and end, as shares of the time limit. Each is √2 times the one before.
const EDGES: [f32; SPANS + 1] = {
    let (mut edges, mut span) = ([0.0; SPANS + 1], SPANS);
    edges[SPANS] = 1.0;
    while span > 1 {
        span -= 1;
        edges[span] = edges[span + 1] * std::f32::consts::FRAC_1_SQRT_2;
    }
    edges
};

/// With nothing seen, this hazard in every span gives an even chance.
const PRIOR_HAZARD: f32 = std::f32::consts::LN_2 / SPANS as f32;

/// A span starts as if this many attempts had met the hazard of the span before it.
const BORROWED: f32 = 2.0;

/// How many settled attempts a table remembers.
const MEMORY: f32 = 3_000.0;

/// The parts that a span is counted in. Whole numbers add up alike in any order.
const PARTS: u64 = 1024;

/// The span that a wait ends in, and the share of that span which it covers.
fn locate(wait: f32) -> (usize, f32) {
    let span = EDGES[1..SPANS].iter().filter(|edge| **edge <= wait).count();
    (span, ((wait - EDGES[span]) / (EDGES[span + 1] - EDGES[span])).clamp(0.0, 1.0))
}

/// Waits, by the span that they ended in.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    ended: [u64; SPANS],
    fired: [u64; SPANS],
    parts: [u64; SPANS],
}

impl Tally {
    /// `wait` is a share of the time limit.
    pub(crate) fn add(&mut self, wait: f32, fired: bool) {
        let (span, share) = locate(wait);
        self.ended[span] += 1;
        self.fired[span] += u64::from(fired);
        self.parts[span] += (share * PARTS as f32) as u64;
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

/// One state's table.
#[derive(Serialize, Deserialize)]
pub(crate) struct LifeTable {
    /// Waits that have been learned for good since the last [`LifeTable::refresh`].
    pub(crate) fresh: Tally,
    settled: [(f32, f32); SPANS],
    /// The hazard up to each edge.
    cumulative: [f32; SPANS + 1],
}

impl Default for LifeTable {
    fn default() -> Self {
        let cumulative = std::array::from_fn(|edge| edge as f32 * PRIOR_HAZARD);
        Self { fresh: Tally::default(), settled: Default::default(), cumulative }
    }
}

impl LifeTable {
    /// `unsettled` has the attempts whose deadlines have not passed, as far as they have come.
    pub(crate) fn refresh(&mut self, unsettled: &Tally) {
        let fresh = std::mem::take(&mut self.fresh);
        let kept = (-(fresh.ended.iter().sum::<u64>() as f32) / MEMORY).exp();
        let mut hazard = PRIOR_HAZARD;
        for (span, (fresh, open)) in fresh.spans().into_iter().zip(unsettled.spans()).enumerate() {
            let (fired, at_risk) = &mut self.settled[span];
            (*fired, *at_risk) = (*fired * kept + fresh.0, *at_risk * kept + fresh.1);
            hazard = (*fired + open.0 + BORROWED * hazard) / (*at_risk + open.1 + BORROWED);
            self.cumulative[span + 1] = self.cumulative[span] + hazard;
        }
    }

    /// The chance of firing within this share of the time limit.
    pub(crate) fn chance(&self, wait: f32) -> f32 {
        let (span, share) = locate(wait);
        let [before, after] = [self.cumulative[span], self.cumulative[span + 1]];
        1.0 - (-(before + share * (after - before))).exp()
    }

    /// The wait by which this share of the firings within `left` have come.
    pub(crate) fn quantile(&self, share: f32, left: f32) -> f32 {
        let hazard = -(1.0 - share * self.chance(left)).ln();
        let span = self.cumulative[1..SPANS].partition_point(|sum| *sum < hazard);
        let [before, after] = [self.cumulative[span], self.cumulative[span + 1]];
        let covered = (hazard - before) / (after - before).max(f32::MIN_POSITIVE);
        (EDGES[span] + covered * (EDGES[span + 1] - EDGES[span])).min(left)
    }
}
