//! Estimates the fields that a derived event will have, by linear regression on earlier firings.

use std::collections::{BTreeMap, VecDeque};

use portent_event::Value;
use serde::{Deserialize, Serialize};

/// The memory of a regression's exponential weighting, as a number of firings.
const MEMORY: f64 = 200.0;
/// How many of a non-numeric column's latest values are kept.
const REMEMBERED_VALUES: usize = 15;

/// A regression is used only after this many firings, since an earlier good fit may be chance.
const MIN_FIRINGS: f64 = 8.0;
/// A regression is used only if its R² (fraction of variance explained) is at least this.
const MIN_R_SQUARED: f64 = 0.3;

/// One estimator for each output column, keyed by column index. Each set of steps that an attempt
/// can have taken has its own `FieldEstimators`.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FieldEstimators(BTreeMap<u8, ColumnEstimator>);

#[derive(Default, Serialize, Deserialize)]
struct ColumnEstimator {
    /// Whether the column holds integers, so that estimates are rounded.
    is_whole: bool,
    /// One regression for each numeric input that is known when the forecast is made.
    regressions: Vec<Regression>,
    /// The latest values of a column that is not a number.
    latest: VecDeque<Value>,
}

/// An exponentially weighted simple linear regression: the means of x and y, and their covariances.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Regression {
    /// The number of samples so far, capped at [`MEMORY`].
    count: f64,
    mean_x: f64,
    mean_y: f64,
    variance_x: f64,
    covariance: f64,
    variance_y: f64,
}

impl Regression {
    fn add(&mut self, x: f64, y: f64) {
        self.count = (self.count + 1.0).min(MEMORY);
        let (rate, dx, dy) = (self.count.recip(), x - self.mean_x, y - self.mean_y);
        (self.mean_x, self.mean_y) = (self.mean_x + rate * dx, self.mean_y + rate * dy);
        let update = |moment: f64, product: f64| (1.0 - rate) * (moment + rate * product);
        self.variance_x = update(self.variance_x, dx * dx);
        self.covariance = update(self.covariance, dx * dy);
        self.variance_y = update(self.variance_y, dy * dy);
    }

    /// R², the fraction of y's variance that the line explains. NaN if x or y never varies.
    fn r_squared(&self) -> f64 {
        self.covariance / self.variance_x * self.covariance / self.variance_y
    }
}

/// The indexes of the columns whose bits are set in `pending`.
fn columns(pending: u64) -> impl Iterator<Item = u8> {
    (0..(u64::BITS - pending.leading_zeros()) as u8)
        .filter(move |column| pending >> column & 1 == 1)
}

impl FieldEstimators {
    /// Learns from a firing's `row`. `pending` has a bit for each column to learn. `known` has the
    /// numeric inputs at the time of the forecast. `known[0]` must not be NaN, because its
    /// regression also supplies the column's mean.
    pub(crate) fn add(&mut self, pending: u64, known: &[f64], row: &[Value]) {
        for number in columns(pending) {
            let Some(value) = row.get(usize::from(number)) else { return };
            let column = self.0.entry(number).or_default();
            if let Some(y) = value.as_double() {
                column.is_whole = value.as_int().is_some();
                column.regressions.resize(known.len(), Regression::default());
                let pairs = column.regressions.iter_mut().zip(known);
                let usable = pairs.filter(|(_, x)| x.abs() + y.abs() < 1e100);
                usable.for_each(|(fit, x)| fit.add(*x, y));
            } else if !value.is_null() {
                column.latest.truncate(REMEMBERED_VALUES - 1);
                column.latest.push_front(value.clone());
            }
        }
    }

    /// Writes estimates into the `pending` columns of `row`. Returns a bit for each column written.
    pub(crate) fn fill(&self, pending: u64, known: &[f64], row: &mut [Value]) -> u64 {
        let estimate = |number: u8| {
            *row.get_mut(usize::from(number))? = self.0.get(&number)?.estimate(known)?;
            Some(1 << number)
        };
        columns(pending).filter_map(estimate).sum()
    }
}

impl ColumnEstimator {
    /// Estimates the column's value from the numeric inputs `known`. A numeric column uses the best
    /// regression, or else its recent mean. Any other column uses the value that a majority of its
    /// recent values have, if there is one.
    fn estimate(&self, known: &[f64]) -> Option<Value> {
        let Some(any) = self.regressions.first().filter(|fit| fit.count > 0.0) else {
            let count = |value: &Value| self.latest.iter().filter(|other| *other == value).count();
            return self.latest.iter().find(|value| 2 * count(value) > self.latest.len()).cloned();
        };
        let is_significant = |(fit, x): &(&Regression, &f64)| {
            x.is_finite() && fit.count >= MIN_FIRINGS && fit.r_squared() >= MIN_R_SQUARED
        };
        let lines = self.regressions.iter().zip(known).filter(is_significant);
        let best = lines.max_by(|a, b| a.0.r_squared().total_cmp(&b.0.r_squared()));
        let number = best.map_or(any.mean_y, |(fit, x)| {
            fit.mean_y + fit.covariance / fit.variance_x * (x - fit.mean_x)
        });
        Some(if self.is_whole { Value::Int(number.round() as i64) } else { Value::Double(number) })
    }
}
