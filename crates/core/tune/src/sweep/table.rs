//! A table of the values that a rule's final condition (its *test*, usually `having`) reads at each
//! row. Any values of the rule's thresholds can be scored from it without running the engine.
//!
//! A comparison's *margin* is the difference of its two sides. The comparison *flips* where that
//! crosses zero. A *point* has a value for each tuned number, and a *bin* is what the score counts
//! an alarm under, such as an event or a label.

use std::ops::Range;

use fastrand::Rng;
use portent_plan::Arithmetic;

use super::condition::{FinalCondition, Inequality, Outcomes, Term};
use super::probe::SweepProgram;
use crate::objective::{BinCounts, Bins};
use crate::space::Dimension;
use crate::timeline::Timeline;

/// How many rows are worked on at a time, so that they stay in the processor's cache.
const BLOCK: usize = 256;

/// Threshold values that are closer than this, relative to their size, differ only by rounding.
const RESOLUTION: f64 = 1e-10;

/// The values that a rule's final condition reads, for each row that reaches that condition.
pub(crate) struct SweepTable {
    condition: FinalCondition,
    /// A column for each value that the condition reads.
    columns: Vec<Vec<f64>>,
    /// For each row, the scoring bin (such as an event or a label) that its alarm would fall into.
    bins: Vec<u32>,
    /// The indexes of the rows that lie within a label, so that an alarm for them would be correct.
    labelled: Vec<usize>,
}

/// An interval of a threshold's range over which the score is constant.
#[derive(Clone, Copy)]
pub(crate) struct ScoredSegment {
    pub(crate) low: f64,
    pub(crate) high: f64,
    pub(crate) score: f64,
}

/// The value of the swept threshold at which one row's comparison turns true or false.
struct Flip {
    threshold: f64,
    row: u32,
    /// A mask with the bit of the comparison that flips.
    bit: Outcomes,
}

impl SweepTable {
    pub(crate) fn new(probe: SweepProgram, timeline: &Timeline, bins: &Bins) -> Self {
        let SweepProgram { program, condition } = probe;
        let rows = timeline.samples.len();
        let columns = (0..condition.columns).map(|_| Vec::with_capacity(rows)).collect();
        let mut table =
            Self { condition, columns, bins: Vec::with_capacity(rows), labelled: Vec::new() };
        timeline.run(&program, |alarm, values| {
            table.bins.push(bins.bin_of(timeline, alarm));
            for (column, value) in table.columns.iter_mut().zip(values) {
                let number = value.as_double().or(value.as_bool().map(f64::from));
                column.push(number.unwrap_or(f64::NAN));
            }
        });
        let rows = 0..table.bins.len();
        table.labelled = rows.filter(|&row| bins.is_labelled(table.bins[row])).collect();
        table
    }

    /// Picks a random labelled row and a comparison that reads the threshold `range`, and returns
    /// the threshold's value at which that comparison flips. `None` if it is out of range.
    pub(crate) fn draw_value(&self, point: &[f64], range: Dimension, rng: &mut Rng) -> Option<f64> {
        let row = *rng.choice(&self.labelled)?;
        let comparisons = self.condition.comparisons.iter();
        let moving: Vec<_> =
            comparisons.filter(|c| c.term.reads(&|at| at == range.index)).collect();
        let comparison = rng.choice(moving)?;
        let mut point = point.to_vec();
        let [low, high] = [range.low, range.high].map(|end| {
            let mut margins = [0.0; BLOCK];
            point[range.index] = end;
            self.compute(&comparison.term, &point, row..row + 1, &mut margins);
            margins[0]
        });
        let least = comparison.least();
        ((low >= least) != (high >= least)).then(|| comparison.crossing(low, high, range))
    }

    pub(crate) fn size_in_bytes(&self) -> usize {
        self.bins.len() * (size_of::<u32>() + self.columns.len() * size_of::<f64>())
    }

    pub(crate) fn score(&self, point: &[f64], bins: &Bins) -> f64 {
        self.counts(&self.outcomes(point), bins).score()
    }

    /// Computes the score over the whole range of one threshold, with the others fixed at `point`.
    pub(crate) fn sweep(&self, point: &[f64], range: Dimension, bins: &Bins) -> Vec<ScoredSegment> {
        let mut point = point.to_vec();
        point[range.index] = range.low;
        let mut outcomes = self.outcomes(&point);
        let mut flips = self.flips(&point, range, &outcomes);
        flips.sort_unstable_by(|a, b| a.threshold.total_cmp(&b.threshold));

        let mut counts = self.counts(&outcomes, bins);
        let mut segments: Vec<ScoredSegment> = Vec::new();
        let (mut from, end) = range.edges();
        let mut extend = |high: f64, counts: &BinCounts<'_>| {
            let low = segments.last().map_or(range.edges().0, |s| s.high);
            let score = counts.score();
            match segments.last_mut() {
                Some(last) if last.score == score => last.high = high,
                _ => segments.push(ScoredSegment { low, high, score }),
            }
        };
        let is_gap = |from: f64, to: f64| {
            to - from
                > if range.is_integer {
                    0.5
                } else {
                    RESOLUTION * (to.abs() + range.width() * 1e-4)
                }
        };
        for Flip { threshold: at, row, bit } in flips {
            if is_gap(from, at) {
                extend(at, &counts);
            }
            from = at;
            let (outcomes, bin) = (&mut outcomes[row as usize], self.bins[row as usize]);
            let held = self.holds(*outcomes);
            *outcomes ^= bit;
            match (held, self.holds(*outcomes)) {
                (false, true) => counts.add(bin),
                (true, false) => counts.remove(bin),
                _ => {}
            }
        }
        if is_gap(from, end) {
            extend(end, &counts);
        }
        if segments.is_empty() {
            segments.push(ScoredSegment {
                low: range.low,
                high: range.high,
                score: counts.score(),
            });
        }
        segments
    }

    /// Whether the whole condition holds, given which of its comparisons hold.
    #[inline]
    fn holds(&self, outcomes: Outcomes) -> bool {
        self.condition.holds[usize::from(outcomes)]
    }

    /// Counts an alarm for each row at which the condition holds.
    fn counts<'c>(&self, outcomes: &[Outcomes], bins: &'c Bins) -> BinCounts<'c> {
        let mut counts = bins.new_counts();
        for (&outcomes, &bin) in outcomes.iter().zip(&self.bins) {
            if self.holds(outcomes) {
                counts.add(bin);
            }
        }
        counts
    }

    fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        let rows = self.bins.len();
        (0..rows).step_by(BLOCK).map(move |start| start..rows.min(start + BLOCK))
    }

    /// For each row, which comparisons hold at `point`.
    fn outcomes(&self, point: &[f64]) -> Vec<Outcomes> {
        let (mut all, mut margins) = (vec![0; self.bins.len()], [0.0; BLOCK]);
        for rows in self.blocks() {
            for (bit, comparison) in self.condition.comparisons.iter().enumerate() {
                self.compute(&comparison.term, point, rows.clone(), &mut margins);
                let least = comparison.least();
                for (outcomes, &margin) in all[rows.clone()].iter_mut().zip(&margins) {
                    *outcomes |= Outcomes::from(margin >= least) << bit;
                }
            }
        }
        all
    }

    /// Finds the values of the threshold `range` at which a comparison flips, wherever that could
    /// change a row's result. `at_low` is the point with that threshold at its lowest, and
    /// `outcomes` says which comparisons hold for each row there.
    fn flips(&self, at_low: &[f64], range: Dimension, outcomes: &[Outcomes]) -> Vec<Flip> {
        let mut at_high = at_low.to_vec();
        at_high[range.index] = range.high;
        let moving: Vec<(Outcomes, &Inequality)> = (self.condition.comparisons.iter().enumerate())
            .filter(|(_, comparison)| comparison.term.reads(&|dimension| dimension == range.index))
            .map(|(bit, comparison)| (1 << bit, comparison))
            .collect();
        let mask = moving.iter().fold(0, |mask, (bit, _)| mask | bit);
        let (mut flips, mut lows, mut highs) = (Vec::new(), [0.0; BLOCK], [0.0; BLOCK]);
        for rows in self.blocks() {
            for &(bit, comparison) in &moving {
                self.compute(&comparison.term, at_low, rows.clone(), &mut lows);
                self.compute(&comparison.term, &at_high, rows.clone(), &mut highs);
                let least = comparison.least();
                for ((row, &low), &high) in rows.clone().zip(&lows).zip(&highs) {
                    if (low >= least) != (high >= least)
                        && self.holds(outcomes[row] | mask) != self.holds(outcomes[row] & !mask)
                    {
                        let at = comparison.crossing(low, high, range);
                        flips.push(Flip { threshold: at, row: row as u32, bit });
                    }
                }
            }
        }
        flips
    }

    /// Evaluates `term` at `point` for one block of rows, into `out`.
    fn compute(&self, term: &Term, point: &[f64], rows: Range<usize>, out: &mut [f64; BLOCK]) {
        match term {
            Term::Column(column) => out[..rows.len()].copy_from_slice(&self.columns[*column][rows]),
            Term::Dimension(dimension) => out.fill(point[*dimension]),
            Term::Arithmetic(op, operands) => {
                let mut right = [0.0; BLOCK];
                self.compute(&operands[0], point, rows.clone(), out);
                self.compute(&operands[1], point, rows, &mut right);
                let pairs = out.iter_mut().zip(&right);
                // Match outside the loop, so that the compiler can vectorise each operator's loop.
                match op {
                    Arithmetic::Add => pairs.for_each(|(a, b)| *a += b),
                    Arithmetic::Subtract => pairs.for_each(|(a, b)| *a -= b),
                    Arithmetic::Multiply => pairs.for_each(|(a, b)| *a *= b),
                    other => pairs.for_each(|(a, b)| *a = other.apply_to_doubles(*a, *b)),
                }
            }
        }
    }
}

impl Inequality {
    /// The smallest difference between the two sides at which the comparison holds.
    fn least(&self) -> f64 {
        if self.or_zero { 0.0 } else { f64::MIN_POSITIVE }
    }

    /// The threshold's value at which the comparison flips, given its margins (`low`, `high`) at
    /// the ends of the range. For an integer threshold it is halfway between two integers.
    #[inline]
    fn crossing(&self, low: f64, high: f64, range: Dimension) -> f64 {
        let fraction = low / (low - high);
        let at =
            range.low + if fraction.is_nan() { 0.5 } else { fraction } * (range.high - range.low);
        if !range.is_integer {
            return at;
        }
        let nearest = at.round();
        if (at - nearest).abs() > 1e-9 {
            return at.floor() + 0.5;
        }
        let has_changed_at_zero = self.or_zero != (low >= self.least());
        nearest + if has_changed_at_zero { -0.5 } else { 0.5 }
    }
}
