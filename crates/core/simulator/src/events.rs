//! The schemas of the fleet's events, and the writing of those events.

use portent_event::{Batch, EventType, Field, Schema, Schemas, Text, Timestamp, Type, Value};

use crate::driver::CabEvent;
use crate::route::LatLon;
use crate::sensor::Reading;

/// The ids of the event types that the trucks emit.
#[derive(Clone, Debug)]
pub(crate) struct EventTypes {
    sensor: EventType,
    position: EventType,
    /// The types of the door, belt and engine events, indexed by [`CabEvent`].
    cab: [EventType; 4],
}

/// Appends one truck's events of one instant to a batch.
pub(crate) struct EventWriter<'a> {
    pub(crate) types: &'a EventTypes,
    pub(crate) batch: &'a mut Batch,
    pub(crate) vehicle: &'a Text,
    pub(crate) time: Timestamp,
}

impl EventTypes {
    /// Adds the fleet's schemas to `schemas`, and returns their ids.
    pub(crate) fn declare(schemas: &mut Schemas) -> Self {
        let mut declare = |name, own_fields: &[(&str, Type)]| {
            let mut fields = vec![Field::new("vehicle", Type::Text)];
            fields.extend(own_fields.iter().map(|(name, ty)| Field::new(*name, ty.clone())));
            schemas.add(Schema::new(name, fields))
        };
        let double = |name| (name, Type::Double);
        let mac = ("mac", Type::Text);
        let sensor_fields = [mac, double("sensorValue"), double("battery"), double("thermistor")];
        Self {
            sensor: declare("Sensor", &sensor_fields),
            position: declare("Position", &["latitude", "longitude", "speed"].map(double)),
            cab: ["DoorOpened", "BeltFastened", "EngineOn", "EngineOff"].map(|it| declare(it, &[])),
        }
    }
}

impl EventWriter<'_> {
    pub(crate) fn write_reading(&mut self, mac: &str, reading: Reading) {
        let value = rounded(reading.value, 1);
        let battery = rounded(reading.battery_volts, 2);
        let thermistor = rounded(reading.thermistor_celsius, 1);
        self.write_event(self.types.sensor, [mac.into(), value, battery, thermistor]);
    }

    pub(crate) fn write_position(&mut self, point: LatLon, speed_kmh: f64) {
        let values =
            [rounded(point.latitude, 5), rounded(point.longitude, 5), rounded(speed_kmh, 1)];
        self.write_event(self.types.position, values);
    }

    pub(crate) fn write_cab_event(&mut self, event: CabEvent) {
        self.write_event(self.types.cab[event as usize], []);
    }

    fn write_event(&mut self, ty: EventType, values: impl IntoIterator<Item = Value>) {
        let vehicle = Value::Text(self.vehicle.clone());
        self.batch.push_event(self.time, ty, [vehicle].into_iter().chain(values));
    }
}

/// Rounds a number to a fixed number of decimals, as a device would.
fn rounded(number: f64, decimals: u32) -> Value {
    let scale = f64::from(10_u32.pow(decimals));
    Value::Double((number * scale).round() / scale)
}
