//! Splits one entity's events into time series for plotting: one for each event type, sensor and
//! numeric field.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::sync::Arc;

use portent_event::{Reading, Shape, Value};
use portent_formats::to_double;
use portent_proto::console::v1::{Latest, ReadSeriesResponse, Series, VoidedEvent};
use portent_proto::event::v1::Field;
use portent_proto::{text_of, to_wire};

const MAX_SERIES: usize = 256;

/// A response is sent once it has this many points. At 16 bytes each, they stay below the default
/// limit of gRPC clients, 4 MiB.
const MAX_POINTS_PER_RESPONSE: usize = 100_000;

/// The fields that may name an event's sensor, in order of preference.
const SENSOR_FIELDS: [&str; 2] = ["mac", "sensor"];

/// Collects one entity's events into time series, until [`Self::take`] turns them into a response.
#[derive(Default)]
pub(super) struct Plotter {
    /// The names of the key field and the attributes, which are the same in every event and are not
    /// plotted.
    constants: Vec<String>,
    by_type_and_sensor: BTreeMap<(String, String), SensorSeries>,
    series_count: usize,
    unsent_point_count: usize,
    /// The voided events that the client has not been told about yet.
    voided: Vec<VoidedEvent>,
}

/// The series of one event type and sensor.
#[derive(Default)]
struct SensorSeries {
    /// By field, the times and values that have not been sent.
    points: HashMap<String, (Vec<f64>, Vec<f64>)>,
    /// The time of the latest event, sent or not.
    latest_ms: Option<i64>,
    /// The latest event, if it has not been sent.
    unsent: Option<(Arc<Shape>, Vec<Value>)>,
}

impl Plotter {
    pub(super) fn new(constants: Vec<String>) -> Self {
        Self { constants, ..Self::default() }
    }

    /// Adds a point for each numeric or boolean field. An event without any adds the value 1 to the
    /// series with the empty field name, to show that it occurred.
    pub(super) fn add(&mut self, event: &Reading, values: &[Value]) {
        let Some(shape) = &event.shape else { return };
        let fields = || shape.fields.iter().map(String::as_str).zip(values);
        let key = type_and_sensor(shape, values);
        if self.series_count >= MAX_SERIES && !self.by_type_and_sensor.contains_key(&key) {
            return;
        }
        let (series, time_ms) =
            (self.by_type_and_sensor.entry(key).or_default(), event.time.millis());
        if series.latest_ms <= Some(time_ms) {
            series.latest_ms = Some(time_ms);
            series.unsent = Some((shape.clone(), values.to_vec()));
        }

        let is_measured =
            |name| !SENSOR_FIELDS.contains(&name) && !is_constant(&self.constants, name);
        let number = |value: &Value| value.as_bool().map(f64::from).or(to_double(value, shape));
        let mut numbers = fields()
            .filter(|(name, value)| is_measured(name) && !is_time(name, value, time_ms))
            .filter_map(|(name, value)| Some((name, number(value).filter(|it| it.is_finite())?)))
            .peekable();
        let occurrence = numbers.peek().is_none().then_some(("", 1.0));
        for (name, number) in numbers.chain(occurrence) {
            if self.series_count < MAX_SERIES && !series.points.contains_key(name) {
                series.points.insert(name.to_owned(), Default::default());
                self.series_count += 1;
            }
            if let Some((times_ms, values)) = series.points.get_mut(name) {
                times_ms.push(time_ms as f64);
                values.push(number);
                self.unsent_point_count += 1;
            }
        }
    }

    /// Removes the points of an event that has been withdrawn (voided), and tells the client to
    /// remove any that have been sent.
    pub(super) fn void(&mut self, event: &Reading, values: &[Value]) {
        let Some(shape) = &event.shape else { return };
        let key = type_and_sensor(shape, values);
        let time_ms = event.time.millis();
        if let Some(series) = self.by_type_and_sensor.get_mut(&key) {
            for (times_ms, values) in series.points.values_mut() {
                while let Some(at) = times_ms.iter().rposition(|it| *it == time_ms as f64) {
                    times_ms.remove(at);
                    values.remove(at);
                    self.unsent_point_count -= 1;
                }
            }
            if series.latest_ms == Some(time_ms) {
                (series.latest_ms, series.unsent) = (None, None);
            }
        }
        self.voided.push(VoidedEvent { r#type: key.0, sensor: key.1, time_ms });
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.unsent_point_count > 0 || !self.voided.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.unsent_point_count >= MAX_POINTS_PER_RESPONSE
    }

    /// Returns a response with the points and events that have been added since the last call.
    pub(super) fn take(&mut self, caught_up: bool) -> ReadSeriesResponse {
        let voided = take(&mut self.voided);
        let mut response =
            ReadSeriesResponse { caught_up, voided, ..ReadSeriesResponse::default() };
        for ((ty, sensor), series) in &mut self.by_type_and_sensor {
            let unsent_points =
                series.points.iter_mut().filter(|(_, (times_ms, _))| !times_ms.is_empty());
            response.series.extend(unsent_points.map(|(field, (times_ms, values))| Series {
                r#type: ty.clone(),
                sensor: sensor.clone(),
                field: field.clone(),
                times_ms: take(times_ms),
                values: take(values),
            }));
            let Some((time_ms, (shape, values))) = series.latest_ms.zip(series.unsent.take())
            else {
                continue;
            };
            let fields = shape.fields.iter().zip(&values);
            let fields = fields
                .filter(|(name, _)| !is_constant(&self.constants, name))
                .filter(|(name, value)| !is_time(name, value, time_ms))
                .map(|(name, value)| Field { name: name.clone(), value: Some(to_wire(value)) });
            let (r#type, sensor) = (ty.clone(), sensor.clone());
            response.latest.push(Latest { r#type, sensor, time_ms, fields: fields.collect() });
        }
        self.unsent_point_count = 0;
        response
    }
}

fn type_and_sensor(shape: &Shape, values: &[Value]) -> (String, String) {
    let fields = || shape.fields.iter().zip(values);
    let named = |wanted| fields().find(|(name, value)| *name == wanted && !value.is_null());
    let sensor = SENSOR_FIELDS.into_iter().find_map(named);
    (shape.ty.clone(), sensor.map_or_else(String::new, |(_, it)| text_of(it)))
}

/// Whether `field` is one of `constants`, the fields that never vary among an entity's events.
fn is_constant(constants: &[String], field: &str) -> bool {
    constants.iter().any(|constant| constant.eq_ignore_ascii_case(field))
}

/// Whether a field holds the event's own time, in any unit, as a file's time column does. A small
/// number may equal the time by chance, so it counts only in a field named `time`.
fn is_time(field: &str, value: &Value, time_ms: i64) -> bool {
    let number = value.as_double().filter(|it| *it > 1e8 || field.eq_ignore_ascii_case("time"));
    number.is_some_and(|number| {
        [1e3, 1.0, 1e-3, 1e-6].iter().any(|to_ms| (number * to_ms - time_ms as f64).abs() <= 1.0)
    })
}
