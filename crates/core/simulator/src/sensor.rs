//! The ten sensors of a truck, and the true values that they measure when there is no incident.

use std::array;

use crate::random::Random;

pub(crate) const TANK_LITRES: f64 = 600.0;

/// A truck's sensors, in the order of their addresses.
pub(crate) const SENSORS: [Sensor; 10] = [
    Sensor { mac: "AAA0", part: TruckPart::BrakeLining },
    Sensor { mac: "AAA1", part: TruckPart::BrakeLining },
    Sensor { mac: "AAA2", part: TruckPart::BrakeLining },
    Sensor { mac: "AAA3", part: TruckPart::BrakeLining },
    Sensor { mac: "AAA4", part: TruckPart::Suspension },
    Sensor { mac: "AAA5", part: TruckPart::Suspension },
    Sensor { mac: "AAA6", part: TruckPart::Suspension },
    Sensor { mac: "AAA7", part: TruckPart::Suspension },
    Sensor { mac: "AAA8", part: TruckPart::FuelTank },
    Sensor { mac: "AAA9", part: TruckPart::WasherFluid },
];
/// How many sensors measure brake linings. They come first in [`SENSORS`].
pub(crate) const BRAKES: usize = 4;
/// The index of the fuel gauge in [`SENSORS`].
pub(crate) const FUEL: usize = 8;
/// The index of the washer fluid's sensor in [`SENSORS`].
pub(crate) const WASHER: usize = 9;

/// A brake lining or washer fluid level below this is renewed at the next stop.
const SERVICE_BELOW_PERCENT: f64 = 30.0;
/// The fraction of the gap to its working temperature (or, when parked, to the ambient one) that a
/// truck closes in a second.
const WARMING_RATE: f64 = 0.005;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sensor {
    /// The sensor's address, which its events carry in the field `mac`.
    pub(crate) mac: &'static str,
    pub(crate) part: TruckPart,
}

/// The part of the truck that a sensor measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TruckPart {
    /// Brake lining, in percent left.
    BrakeLining,
    /// Suspension height, in millimetres.
    Suspension,
    /// Fuel, in litres.
    FuelTank,
    /// Washer fluid, in percent left.
    WasherFluid,
}

/// What one sensor reports at one instant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    /// The measurement, in the unit of the sensor's [`TruckPart`].
    pub(crate) value: f64,
    pub(crate) battery_volts: f64,
    /// The temperature at the sensor.
    pub(crate) thermistor_celsius: f64,
}

/// The true values, without noise, that one truck's sensors measure. The arrays are in the order of
/// [`SENSORS`].
#[derive(Clone, Debug)]
pub(crate) struct TrueValues {
    values: [f64; SENSORS.len()],
    battery_volts: [f64; SENSORS.len()],
    ambient_celsius: f64,
    /// How warm the truck is: from 0 for cold to 1 for working temperature.
    warmth: f64,
}

impl TrueValues {
    pub(crate) fn new(fuel_litres: f64, random: &mut Random) -> Self {
        Self {
            values: SENSORS.map(|sensor| match sensor.part {
                TruckPart::BrakeLining | TruckPart::WasherFluid => random.real(45.0..95.0),
                TruckPart::Suspension => random.real(140.0..160.0),
                TruckPart::FuelTank => fuel_litres,
            }),
            battery_volts: array::from_fn(|_| random.real(2.9..3.2)),
            ambient_celsius: random.real(6.0..10.0),
            warmth: random.real(0.0..1.0),
        }
    }

    pub(crate) fn fuel_litres(&self) -> f64 {
        self.values[FUEL]
    }

    pub(crate) fn add_fuel(&mut self, litres: f64) {
        self.values[FUEL] += litres;
    }

    /// Advances one second with the engine running.
    pub(crate) fn drive(&mut self, distance_km: f64) {
        self.warmth += (1.0 - self.warmth) * WARMING_RATE;
        for (value, sensor) in self.values.iter_mut().zip(SENSORS) {
            *value -= sensor.part.use_per_km() * distance_km;
        }
    }

    /// Advances one second with the engine off, and renews worn brakes and low washer fluid.
    pub(crate) fn park(&mut self) {
        self.warmth -= self.warmth * WARMING_RATE;
        for (value, sensor) in self.values.iter_mut().zip(SENSORS) {
            let is_serviced =
                matches!(sensor.part, TruckPart::BrakeLining | TruckPart::WasherFluid);
            if is_serviced && *value < SERVICE_BELOW_PERCENT {
                *value = 100.0;
            }
        }
    }

    /// A noisy reading from the sensor at this index of [`SENSORS`].
    pub(crate) fn read(&self, index: usize, is_moving: bool, random: &mut Random) -> Reading {
        let part = SENSORS[index].part;
        let celsius = self.ambient_celsius + self.warmth * part.working_rise_celsius();
        Reading {
            value: self.values[index] + random.noise(part.deviation(is_moving)),
            battery_volts: self.battery_volts[index] + random.noise(0.005),
            thermistor_celsius: celsius + random.noise(0.1),
        }
    }
}

impl TruckPart {
    pub(crate) fn seconds_between_readings(self) -> u64 {
        match self {
            Self::Suspension | Self::FuelTank => 1,
            Self::BrakeLining | Self::WasherFluid => 10,
        }
    }

    /// How much the part's level falls for each kilometre driven.
    fn use_per_km(self) -> f64 {
        match self {
            Self::BrakeLining => 0.002,
            Self::Suspension => 0.0,
            Self::FuelTank => 0.35,
            Self::WasherFluid => 0.05,
        }
    }

    /// The standard deviation of the noise in this part's readings.
    fn deviation(self, is_moving: bool) -> f64 {
        match self {
            Self::Suspension if is_moving => 2.0,
            Self::FuelTank if is_moving => 0.5,
            Self::Suspension | Self::FuelTank => 0.1,
            Self::BrakeLining | Self::WasherFluid => 0.0,
        }
    }

    /// How far above ambient temperature the part is once the truck has warmed up.
    fn working_rise_celsius(self) -> f64 {
        match self {
            Self::BrakeLining => 45.0,
            Self::WasherFluid => 20.0,
            Self::Suspension | Self::FuelTank => 8.0,
        }
    }
}
