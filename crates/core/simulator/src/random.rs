//! Random numbers that are the same on every platform.

use std::ops::{Range, RangeInclusive};

use rand_pcg::Pcg64Mcg;
use rand_pcg::rand_core::{Rng, SeedableRng};

/// One truck's random number generator.
///
/// The distributions are written out here because those of `rand` may change between its versions,
/// while the raw output of a PCG may not.
#[derive(Clone, Debug)]
pub(crate) struct Random(Pcg64Mcg);

impl Random {
    pub(crate) fn new(seed: u64, truck: u32) -> Self {
        // Scramble the seed before adding the truck's number. Otherwise truck 2 with seed 1 would
        // get the same numbers as truck 1 with seed 2.
        let fleet_seed = Pcg64Mcg::seed_from_u64(seed).next_u64();
        Self(Pcg64Mcg::seed_from_u64(fleet_seed.wrapping_add(truck.into())))
    }

    /// Returns true with this probability.
    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        self.unit() < probability
    }

    /// A uniformly distributed number in `range`.
    pub(crate) fn real(&mut self, range: Range<f64>) -> f64 {
        range.start + (range.end - range.start) * self.unit()
    }

    /// A uniformly distributed integer in `range`.
    pub(crate) fn integer(&mut self, range: RangeInclusive<u32>) -> u32 {
        let choices = range.end() - range.start() + 1;
        range.start() + (self.unit() * f64::from(choices)) as u32
    }

    /// A random index into a list of length `len`.
    pub(crate) fn index(&mut self, len: usize) -> usize {
        (self.unit() * len as f64) as usize
    }

    /// Nearly normal noise with mean zero, never beyond three standard deviations. It is the sum of
    /// three uniform numbers.
    pub(crate) fn noise(&mut self, deviation: f64) -> f64 {
        (self.unit() + self.unit() + self.unit() - 1.5) * 2.0 * deviation
    }

    /// A uniform number from 0 up to, but not including, 1.
    fn unit(&mut self) -> f64 {
        f64::from(self.0.next_u32()) / (1_u64 << 32) as f64
    }
}
