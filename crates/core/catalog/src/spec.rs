//! A sensor's specification, and the conversion of its raw value to a measurement.

use std::sync::Arc;

use portent_event::{Period, Shape, Text, Value};
use portent_formats::to_double;

use crate::units::Conversion;

/// What the catalog says about a sensor, except its MAC, so that identical sensors can share it.
#[derive(Clone)]
pub(crate) struct SensorSpec {
    pub(crate) name: Text,
    /// The signal's dotted name, such as `Vehicle.Speed`.
    pub(crate) path: Option<Text>,
    pub(crate) scale: f64,
    /// The amount that is added to the raw value after scaling.
    pub(crate) offset: f64,
    /// The calibration curve: at least two `[raw, calibrated]` points, sorted by raw value.
    pub(crate) calibration: Option<Arc<[[f64; 2]]>>,
    /// The unit of the calibrated value, before `conversion`.
    pub(crate) raw_unit: Option<Text>,
    pub(crate) unit: Option<Text>,
    /// Converts from `raw_unit` to `unit`. `None` if no conversion is needed.
    pub(crate) conversion: Option<Conversion>,
    /// The least and the greatest valid value, in `unit`.
    pub(crate) range: [f64; 2],
    pub(crate) switch: Switch,
    /// How long the sensor may send nothing before it is reported as silent.
    pub(crate) silent_after: Option<Period>,
}

/// How to read a sensor as on or off, and which event types its changes emit.
#[derive(Clone)]
pub(crate) struct Switch {
    /// The type of the event that is emitted when the switch turns on.
    pub(crate) on_rise: Option<Text>,
    /// The type of the event that is emitted when the switch turns off.
    pub(crate) on_fall: Option<Text>,
    /// Two limits, for hysteresis. The switch is off below the first, and on at or above the
    /// second. In between, it keeps its state.
    pub(crate) threshold: [f64; 2],
    /// The state assumed before the first reading.
    pub(crate) initial: Option<bool>,
}

/// Why an observation has no value. It is shown in the observation's `quality` field.
#[derive(Clone, Copy, Debug)]
pub(crate) enum BadQuality {
    /// The catalog does not have the sensor.
    Unknown,
    /// The reading has no value, or a placeholder such as `n/a`.
    Missing,
    /// The value cannot be read as a number.
    Invalid,
    OutOfRange,
}

impl SensorSpec {
    /// A specification with this name, and defaults for everything else.
    pub(crate) fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            path: None,
            scale: 1.0,
            offset: 0.0,
            calibration: None,
            raw_unit: None,
            unit: None,
            conversion: None,
            range: [f64::NEG_INFINITY, f64::INFINITY],
            switch: Switch { on_rise: None, on_fall: None, threshold: [0.5; 2], initial: None },
            silent_after: None,
        }
    }

    /// Scales, calibrates and converts a raw value. Fails if it is out of range.
    pub(crate) fn measure(&self, raw: f64) -> Result<f64, BadQuality> {
        let mut value = raw * self.scale + self.offset;
        if let Some(points) = &self.calibration {
            value = interpolate(points, value).ok_or(BadQuality::OutOfRange)?;
        }
        if let Some(conversion) = self.conversion {
            value = conversion.apply(value);
        }
        let [least, most] = self.range;
        let is_valid = value.is_finite() && (least..=most).contains(&value);
        if is_valid { Ok(value) } else { Err(BadQuality::OutOfRange) }
    }
}

/// Linear interpolation. `None` outside the table's range.
fn interpolate(points: &[[f64; 2]], x: f64) -> Option<f64> {
    let next = points.partition_point(|&[point, _]| point < x);
    let [x1, y1] = *points.get(next)?;
    if x == x1 {
        return Some(y1);
    }
    let [x0, y0] = points[next.checked_sub(1)?];
    Some(y0 + (y1 - y0) * (x - x0) / (x1 - x0))
}

impl Switch {
    pub(crate) fn has_events(&self) -> bool {
        self.on_rise.is_some() || self.on_fall.is_some()
    }

    /// The type of the event to emit when the switch turns on (if `is_on`) or off.
    pub(crate) fn event(&self, is_on: bool) -> Option<&Text> {
        if is_on { self.on_rise.as_ref() } else { self.on_fall.as_ref() }
    }

    /// Whether a value means on (`true`) or off. `None` between the thresholds.
    pub(crate) fn state(&self, value: f64) -> Option<bool> {
        let [off_below, on_from] = self.threshold;
        (value < off_below || value >= on_from).then_some(value >= on_from)
    }
}

/// The value of an observation's `quality` field, given the result of measuring it.
pub(crate) fn quality(measured: Result<f64, BadQuality>) -> Value {
    Value::from(match measured {
        Ok(_) => "good",
        Err(BadQuality::Unknown) => "unknown",
        Err(BadQuality::Missing) => "missing",
        Err(BadQuality::Invalid) => "invalid",
        Err(BadQuality::OutOfRange) => "out_of_range",
    })
}

/// Reads a device's raw value as a number. Booleans and words such as `open` give 1 or 0.
pub(crate) fn number(value: &Value, shape: &Shape) -> Result<f64, BadQuality> {
    match value {
        Value::Null => Err(BadQuality::Missing),
        Value::Bool(is_on) => Ok(f64::from(*is_on)),
        Value::Text(_) if let Some(number) = to_double(value, shape) => Ok(number),
        Value::Text(text) => parse_state(text.as_str().trim()),
        other => other.as_double().filter(|number| !number.is_nan()).ok_or(BadQuality::Invalid),
    }
}

/// Reads a word such as `open` or `off` as 1 or 0.
fn parse_state(text: &str) -> Result<f64, BadQuality> {
    let is_one_of = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    match text {
        _ if is_one_of(&["true", "on", "yes", "open"]) => Ok(1.0),
        _ if is_one_of(&["false", "off", "no", "closed"]) => Ok(0.0),
        _ if is_one_of(&["", "null", "na", "n/a", "nan", "none", "-"]) => Err(BadQuality::Missing),
        _ => Err(BadQuality::Invalid),
    }
}
