//! The scenarios that a fleet can follow.

use strum::{IntoStaticStr, VariantArray};

/// Which incidents happen to the fleet. In every scenario, a truck that runs low is also refuelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Scenario {
    /// Trucks drive, park and start again.
    Normal,
    /// Every truck suffers fuel thefts.
    FuelTheft,
    /// Every truck has its fuel siphoned off.
    Siphoning,
    /// Every truck meets rough roads.
    RoughRoad,
    /// Every truck starts nearly empty, and is refuelled.
    Refuelling,
    /// Every truck's fuel sloshes now and then.
    Slosh,
    /// Every truck has sensors that drop to zero for a while.
    SensorDropout,
    /// The first nine trucks of every fifty go through each [`Incident`](crate::Incident) in turn,
    /// except siphoning, which would take up most of their time.
    #[default]
    Mixed,
}

impl Scenario {
    /// Every scenario.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The name on the command line, such as `fuel-theft`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The scenario of exactly this name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|scenario| scenario.name() == name)
    }
}
