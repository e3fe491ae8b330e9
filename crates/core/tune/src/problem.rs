//! The optimisation problem: scores a *point*, which has one coordinate (dimension) for each number
//! to tune.
//!
//! To *sweep* a threshold is to score all its values at once. That uses a *table* ([`SweepTable`])
//! of the values that the rule's final condition (`having`, or else `where`) reads at each row. If
//! the rule has thresholds that can be swept, points are scored from such a table, and otherwise by
//! running the engine.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use fastrand::Rng;
use hashbrown::HashMap;

use crate::objective::Bins;
use crate::parameters::Parameters;
use crate::space::Space;
use crate::sweep::{ScoredSegment, SweepProgram, SweepTable, sweepable};
use crate::target::Target;
use crate::timeline::Timeline;

/// The score of a point for which the rules do not compile, such as one with a window of length 0.
pub(crate) const INVALID: f64 = f64::NEG_INFINITY;

const MAX_CACHE_BYTES: usize = 256 << 20;
/// The cache may hold this many tables even if they exceed [`MAX_CACHE_BYTES`].
const MIN_CACHED_TABLES: usize = 2;
const MAX_CACHED_TABLES: usize = 64;

/// All that is needed to score points on one history.
pub(crate) struct TuningProblem<'a> {
    /// The rules that are scored.
    pub(crate) target: &'a Target<'a>,
    /// The variables to tune, and their ranges.
    pub(crate) space: &'a Space,
    /// The events and the labels.
    pub(crate) timeline: &'a Timeline<'a>,
    /// The bins in which alarms are counted to compute a score.
    pub(crate) bins: Bins,
    /// The names of the variables that can be swept (scored at all their values at once).
    pub(crate) swept_names: Vec<String>,
    /// The indexes, within a point, of the dimensions of the swept variables.
    pub(crate) swept_dimensions: Vec<usize>,
    cache: Mutex<Cache>,
}

/// An LRU cache of [`SweepTable`]s, keyed by a point's values in the dimensions that are not swept.
/// It only saves time, and changes no result.
#[derive(Default)]
struct Cache {
    /// Each table, with the value of `uses` when it was last used.
    tables: HashMap<Vec<u64>, (SharedTable, u64)>,
    /// How many lookups there have been. It serves as the clock for LRU eviction.
    uses: u64,
    /// The size of the largest table built so far, used to estimate how many tables fit.
    largest_bytes: usize,
}

/// A table that one thread builds while the others wait for it. `None` if it cannot be built.
type SharedTable = Arc<OnceLock<Option<SweepTable>>>;

impl<'a> TuningProblem<'a> {
    pub(crate) fn new(
        target: &'a Target,
        space: &'a Space,
        timeline: &'a Timeline,
        bins: Bins,
    ) -> Self {
        let swept_names = sweepable(target, space, &timeline.entities);
        let variables = space.variables.iter().filter(|v| swept_names.contains(&v.name));
        let swept = variables.flat_map(|variable| variable.dimensions.clone()).collect();
        Self {
            target,
            space,
            timeline,
            bins,
            swept_names,
            swept_dimensions: swept,
            cache: Mutex::default(),
        }
    }

    /// Runs the engine with these values, and scores its alarms. Other variables keep their values.
    pub(crate) fn score_by_engine(&self, values: &Parameters) -> f64 {
        let Ok(program) = self.target.compile(values, &[]) else { return INVALID };
        self.bins.score(self.timeline, &self.timeline.alarms(&program))
    }

    /// The objective's value at `point`.
    pub(crate) fn score(&self, point: &[f64]) -> f64 {
        self.with_table(point, |table| table.score(point, &self.bins))
            .unwrap_or_else(|| self.score_by_engine(&self.space.parameters(point)))
    }

    /// The score over the whole range of one swept dimension, with the others fixed at `point`.
    /// `None` if the point is invalid.
    pub(crate) fn sweep(&self, point: &[f64], dimension: usize) -> Option<Vec<ScoredSegment>> {
        let range = self.space.dimensions[dimension];
        self.with_table(point, |table| table.sweep(point, range, &self.bins))
    }

    /// Draws a promising value for a swept dimension: one at which a comparison flips between true
    /// and false for a random labelled row. `None` if there is no such value in range.
    pub(crate) fn draw_value(&self, point: &[f64], dimension: usize, rng: &mut Rng) -> Option<f64> {
        let range = self.space.dimensions[dimension];
        let value = self.with_table(point, |table| table.draw_value(point, range, rng));
        value.flatten().map(|value| range.nearest(value))
    }

    /// Calls `read` with the table for this point, which is built unless it is cached. `None` if
    /// nothing can be swept, or the point is invalid.
    fn with_table<T>(&self, point: &[f64], read: impl FnOnce(&SweepTable) -> T) -> Option<T> {
        if self.swept_dimensions.is_empty() {
            return None;
        }
        let lock = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let others =
            (0..point.len()).filter(|dimension| !self.swept_dimensions.contains(dimension));
        let shared = lock().entry(others.map(|dimension| point[dimension].to_bits()).collect());
        let table = shared.get_or_init(|| {
            let program = self.target.compile(&self.space.parameters(point), &self.swept_names);
            let probe = SweepProgram::new(program.ok()?, self.space, &self.timeline.entities)?;
            let table = SweepTable::new(probe, self.timeline, &self.bins);
            let mut cache = lock();
            cache.largest_bytes = cache.largest_bytes.max(table.size_in_bytes());
            Some(table)
        });
        table.as_ref().map(read)
    }
}

impl Cache {
    /// Finds or adds the entry for `key`. A full cache evicts its least recently used table.
    fn entry(&mut self, key: Vec<u64>) -> SharedTable {
        let capacity = (MAX_CACHE_BYTES / self.largest_bytes.max(1))
            .clamp(MIN_CACHED_TABLES, MAX_CACHED_TABLES);
        if self.tables.len() >= capacity && !self.tables.contains_key(&key) {
            let oldest = self.tables.values().map(|(_, used)| *used).min();
            self.tables.retain(|_, (_, used)| Some(*used) != oldest);
        }
        self.uses += 1;
        let (table, used) = self.tables.entry(key).or_default();
        *used = self.uses;
        Arc::clone(table)
    }
}
