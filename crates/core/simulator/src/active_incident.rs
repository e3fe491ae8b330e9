//! An incident in progress, and its effect on the fuel and the readings.

use crate::driver::Motion;
use crate::label::Incident;
use crate::random::Random;
use crate::sensor::{self, Reading, SENSORS, TANK_LITRES, TruckPart};

const PUMP_LITRES_PER_SECOND: f64 = 2.0;
/// The standard deviation of the extra noise in suspension readings on a rough road.
const ROUGH_ROAD_DEVIATION_MM: f64 = 25.0;
/// The fuel gauge's swing in each second, as a fraction of its amplitude: a sine with a period of
/// six seconds.
const SLOSH_WAVE: [f64; 6] = [0.5, 1.0, 0.5, -0.5, -1.0, -0.5];

/// The brake lining that is left at the worst point of a `WornBrake` incident.
const WORN_LINING_PERCENT: f64 = 8.0;
/// The washer fluid that is left at the worst point of a `WasherLeak` incident.
const LEAKED_WASHER_PERCENT: f64 = 3.0;
const WEAK_BATTERY_VOLTS: f64 = 2.2;
const OVERHEATED_CELSIUS: f64 = 110.0;

#[derive(Clone, Debug)]
pub(crate) struct ActiveIncident {
    incident: Incident,
    symptom: Symptom,
    /// How long the incident lasts in all.
    seconds: u32,
    elapsed_seconds: u32,
}

/// What an incident does to the truck. `sensor` is an index into [`SENSORS`].
#[derive(Clone, Copy, Debug)]
enum Symptom {
    /// Fuel flows into the tank, or out of it if the rate is negative.
    Flow { litres_per_second: f64 },
    /// The suspension readings get extra noise.
    Shake,
    /// The fuel reading oscillates.
    Slosh { amplitude_litres: f64 },
    /// The sensor reads zero.
    Dropout { sensor: usize },
    /// The sensor's value falls gradually, until it reaches `worst`.
    Level { sensor: usize, worst: f64 },
    /// The sensor's battery voltage falls.
    Battery { sensor: usize },
    /// The sensor's temperature rises.
    Heat { sensor: usize },
}

impl Incident {
    /// The motion that the truck must keep throughout the incident. `None` if any will do.
    pub(crate) fn required_motion(self) -> Option<Motion> {
        match self {
            Self::FuelTheft | Self::Siphoning | Self::Refuelling => Some(Motion::Parked),
            Self::RoughRoad | Self::Slosh => Some(Motion::Moving),
            Self::SensorDropout
            | Self::WornBrake
            | Self::WasherLeak
            | Self::WeakBattery
            | Self::Overheating => None,
        }
    }
}

impl ActiveIncident {
    pub(crate) fn begin(incident: Incident, fuel_litres: f64, random: &mut Random) -> Self {
        let (symptom, seconds) = match incident {
            Incident::FuelTheft => {
                (Symptom::Flow { litres_per_second: -random.real(4.0..8.0) }, 12..=18)
            }
            Incident::Siphoning => {
                (Symptom::Flow { litres_per_second: -random.real(0.8..1.5) / 60.0 }, 600..=900)
            }
            Incident::Refuelling => {
                let litres = random.real(150.0..300.0).min(TANK_LITRES - fuel_litres);
                let seconds = (litres / PUMP_LITRES_PER_SECOND) as u32;
                (Symptom::Flow { litres_per_second: PUMP_LITRES_PER_SECOND }, seconds..=seconds)
            }
            Incident::RoughRoad => (Symptom::Shake, 15..=30),
            Incident::Slosh => {
                (Symptom::Slosh { amplitude_litres: random.real(7.0..12.0) }, 20..=40)
            }
            Incident::SensorDropout => {
                // Choose the fuel gauge most often, because its failure is the one that rules may
                // mistake for a theft.
                let sensor = if random.chance(0.5) { sensor::FUEL } else { random_sensor(random) };
                (Symptom::Dropout { sensor }, 12..=30)
            }
            Incident::WornBrake => {
                let sensor = random.index(sensor::BRAKES);
                (Symptom::Level { sensor, worst: WORN_LINING_PERCENT }, 90..=150)
            }
            Incident::WasherLeak => {
                (Symptom::Level { sensor: sensor::WASHER, worst: LEAKED_WASHER_PERCENT }, 90..=150)
            }
            Incident::WeakBattery => (Symptom::Battery { sensor: random_sensor(random) }, 90..=150),
            Incident::Overheating => (Symptom::Heat { sensor: random_sensor(random) }, 90..=150),
        };
        Self { incident, symptom, seconds: random.integer(seconds), elapsed_seconds: 0 }
    }

    pub(crate) fn incident(&self) -> Incident {
        self.incident
    }

    pub(crate) fn seconds(&self) -> u32 {
        self.seconds
    }

    /// The incident one second later. `None` if it is over by then.
    pub(crate) fn next_second(self) -> Option<Self> {
        let elapsed_seconds = self.elapsed_seconds + 1;
        (elapsed_seconds < self.seconds).then_some(Self { elapsed_seconds, ..self })
    }

    /// The litres that flow into the tank in one second. Negative for a theft.
    pub(crate) fn inflow_litres(&self) -> f64 {
        if let Symptom::Flow { litres_per_second } = self.symptom { litres_per_second } else { 0.0 }
    }

    /// Turns a healthy reading into what the sensor at this index reports now.
    pub(crate) fn apply_to(&self, index: usize, reading: &mut Reading, random: &mut Random) {
        match self.symptom {
            Symptom::Shake if SENSORS[index].part == TruckPart::Suspension => {
                reading.value += random.noise(ROUGH_ROAD_DEVIATION_MM);
            }
            Symptom::Slosh { amplitude_litres } if index == sensor::FUEL => {
                let wave = SLOSH_WAVE[self.elapsed_seconds as usize % SLOSH_WAVE.len()];
                reading.value += amplitude_litres * wave;
            }
            Symptom::Dropout { sensor } if index == sensor => reading.value = 0.0,
            Symptom::Level { sensor, worst } if index == sensor => {
                self.worsen(&mut reading.value, worst);
            }
            Symptom::Battery { sensor } if index == sensor => {
                self.worsen(&mut reading.battery_volts, WEAK_BATTERY_VOLTS);
            }
            Symptom::Heat { sensor } if index == sensor => {
                self.worsen(&mut reading.thermistor_celsius, OVERHEATED_CELSIUS);
            }
            _ => {}
        }
    }

    /// Moves `value` towards `worst`, which it reaches halfway through the incident.
    fn worsen(&self, value: &mut f64, worst: f64) {
        let severity = 2.0 * f64::from(self.elapsed_seconds + 1) / f64::from(self.seconds);
        *value += (worst - *value) * severity.min(1.0);
    }
}

fn random_sensor(random: &mut Random) -> usize {
    random.index(SENSORS.len())
}
