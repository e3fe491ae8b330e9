//! The scenarios that a fleet can follow.

/// Which incidents happen to the fleet. In every scenario, a truck that runs low is also refuelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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
    /// but for siphoning, which would take up most of their time.
    #[default]
    Mixed,
}

impl Scenario {
    /// Every scenario.
    pub const ALL: &[Self] = &[
        Self::Normal,
        Self::FuelTheft,
        Self::Siphoning,
        Self::RoughRoad,
        Self::Refuelling,
        Self::Slosh,
        Self::SensorDropout,
        Self::Mixed,
    ];

    /// The name on the command line, such as `fuel-theft`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::FuelTheft => "fuel-theft",
            Self::Siphoning => "siphoning",
            Self::RoughRoad => "rough-road",
            Self::Refuelling => "refuelling",
            Self::Slosh => "slosh",
            Self::SensorDropout => "sensor-dropout",
            Self::Mixed => "mixed",
        }
    }

    /// The scenario of exactly this name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|scenario| scenario.name() == name)
    }
}
