use std::ops::{Range, RangeInclusive};

use rand_pcg::Pcg64Mcg;
use rand_pcg::rand_core::{Rng, SeedableRng};

/// One truck's source of chance.
///
/// The distributions are spelled out here because those of `rand` may change between its versions,
/// while the raw output of a PCG may not.
#[derive(Clone, Debug)]
pub(crate) struct Dice(Pcg64Mcg);

impl Dice {
    pub(crate) fn new(seed: u64, truck: u32) -> Self {
        // Scrambled first, or truck 2 of one seed would be truck 1 of the next.
        let fleet_seed = Pcg64Mcg::seed_from_u64(seed).next_u64();
        Self(Pcg64Mcg::seed_from_u64(fleet_seed.wrapping_add(truck.into())))
    }

    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        self.unit() < probability
    }

    pub(crate) fn real(&mut self, range: Range<f64>) -> f64 {
        range.start + (range.end - range.start) * self.unit()
    }

    pub(crate) fn whole(&mut self, range: RangeInclusive<u32>) -> u32 {
        let choices = range.end() - range.start() + 1;
        range.start() + (self.unit() * f64::from(choices)) as u32
    }

    pub(crate) fn index(&mut self, len: usize) -> usize {
        (self.unit() * len as f64) as usize
    }

    /// Bell-shaped around zero, and never beyond three deviations.
    pub(crate) fn noise(&mut self, deviation: f64) -> f64 {
        (self.unit() + self.unit() + self.unit() - 1.5) * 2.0 * deviation
    }

    fn unit(&mut self) -> f64 {
        f64::from(self.0.next_u32()) / (1_u64 << 32) as f64
    }
}
