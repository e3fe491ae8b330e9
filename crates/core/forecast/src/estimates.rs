//! Estimates the fields that a derived event will have, from those of earlier firings.

use std::collections::{BTreeMap, VecDeque};

use portent_event::Value;
use serde::{Deserialize, Serialize};

const MEMORY: f64 = 200.0;
const REMEMBERED_WORDS: usize = 15;

/// With fewer firings, or less of the variance explained, a line is likely to be chance.
const ENOUGH_FIRINGS: f64 = 8.0;
const ENOUGH_FIT: f64 = 0.3;

/// By column, for one state.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Estimates(BTreeMap<u8, Column>);

#[derive(Default, Serialize, Deserialize)]
struct Column {
    is_whole: bool,
    /// The column against each number that was known beforehand.
    fits: Vec<Fit>,
    /// For a column that is not a number.
    latest: VecDeque<Value>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Fit {
    count: f64,
    x: f64,
    y: f64,
    xx: f64,
    xy: f64,
    yy: f64,
}

impl Fit {
    fn add(&mut self, x: f64, y: f64) {
        self.count = (self.count + 1.0).min(MEMORY);
        let (rate, dx, dy) = (self.count.recip(), x - self.x, y - self.y);
        (self.x, self.y) = (self.x + rate * dx, self.y + rate * dy);
        for (moment, product) in
            [(&mut self.xx, dx * dx), (&mut self.xy, dx * dy), (&mut self.yy, dy * dy)]
        {
            *moment = (1.0 - rate) * (*moment + rate * product);
        }
    }

    /// The share of the column's variance that the line explains. NaN if either never varies.
    fn quality(&self) -> f64 {
        self.xy / self.xx * self.xy / self.yy
    }
}

fn columns(pending: u64) -> impl Iterator<Item = u8> {
    (0..(u64::BITS - pending.leading_zeros()) as u8)
        .filter(move |column| pending >> column & 1 == 1)
}

impl Estimates {
    /// `known` is what [`Estimates::fill`] was given, or would have been. Its first is never NaN.
    pub(crate) fn add(&mut self, pending: u64, known: &[f64], row: &[Value]) {
        for number in columns(pending) {
            let Some(value) = row.get(usize::from(number)) else { return };
            let column = self.0.entry(number).or_default();
            if let Some(y) = value.as_double() {
                column.is_whole = value.as_int().is_some();
                column.fits.resize(known.len(), Fit::default());
                let pairs = column.fits.iter_mut().zip(known);
                pairs
                    .filter(|(_, x)| x.abs() + y.abs() < 1e100)
                    .for_each(|(fit, x)| fit.add(*x, y));
            } else if !value.is_null() {
                column.latest.truncate(REMEMBERED_WORDS - 1);
                column.latest.push_front(value.clone());
            }
        }
    }

    /// Gives the pending columns what estimates there are, and returns a bit for each.
    pub(crate) fn fill(&self, pending: u64, known: &[f64], row: &mut [Value]) -> u64 {
        let estimate = |number: u8| {
            *row.get_mut(usize::from(number))? = self.0.get(&number)?.estimate(known)?;
            Some(1 << number)
        };
        columns(pending).filter_map(estimate).sum()
    }
}

impl Column {
    /// A number follows the known number that has explained it best, or else is its recent mean.
    /// Anything else is the value that most recent firings had, if there is one.
    fn estimate(&self, known: &[f64]) -> Option<Value> {
        let Some(any) = self.fits.first().filter(|fit| fit.count > 0.0) else {
            let count = |value: &Value| self.latest.iter().filter(|other| *other == value).count();
            return self.latest.iter().find(|value| 2 * count(value) > self.latest.len()).cloned();
        };
        let is_telling = |(fit, x): &(&Fit, &f64)| {
            x.is_finite() && fit.count >= ENOUGH_FIRINGS && fit.quality() >= ENOUGH_FIT
        };
        let lines = self.fits.iter().zip(known).filter(is_telling);
        let best = lines.max_by(|a, b| a.0.quality().total_cmp(&b.0.quality()));
        let number = best.map_or(any.y, |(fit, x)| fit.y + fit.xy / fit.xx * (x - fit.x));
        Some(if self.is_whole { Value::Int(number.round() as i64) } else { Value::Double(number) })
    }
}
