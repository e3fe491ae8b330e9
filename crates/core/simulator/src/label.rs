//! The kinds of incident, and the labels that record them.

use portent_event::{Text, Timestamp};
use strum::{IntoStaticStr, VariantArray};

/// Something that happens to a truck and shows in its readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Incident {
    /// The tank of a parked truck is drained.
    FuelTheft,
    /// The tank of a parked truck is drained slowly, for many minutes.
    Siphoning,
    /// The four suspension sensors shake.
    RoughRoad,
    /// The tank of a parked truck is filled.
    Refuelling,
    /// The fuel gauge swings while the truck moves, though no fuel is lost.
    Slosh,
    /// One sensor reads zero.
    SensorDropout,
    /// One brake lining wears thin.
    WornBrake,
    /// The washer fluid leaks away.
    WasherLeak,
    /// One sensor's battery fades.
    WeakBattery,
    /// One sensor's thermistor runs hot.
    Overheating,
}

impl Incident {
    /// Every incident.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The name in label files, such as `fuel-theft`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The ground truth about one incident. A truck's labels never overlap.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Label {
    /// When the incident starts.
    pub start: Timestamp,
    /// The last instant of the incident.
    pub end: Timestamp,
    /// The truck, as in its events' `vehicle` field.
    pub vehicle: Text,
    /// The kind of incident.
    pub kind: Incident,
}
