//! Parses the TOML keys of one sensor, which override those that it inherits from its model.

use std::sync::Arc;

use portent_event::{Period, Text};
use toml::de::DeValue;

use super::checker::{Checker, TomlEntry, number, pair};
use crate::names::{Mac, is_identifier, quoted};
use crate::spec::SensorSpec;
use crate::units::Conversion;

/// The keys allowed in a sensor's table.
const KEYS: [&str; 13] = [
    "mac",
    "path",
    "unit",
    "raw_unit",
    "scale",
    "offset",
    "calibration",
    "range",
    "on_rise",
    "on_fall",
    "threshold",
    "initial",
    "silent_after",
];

impl<'a> Checker<'a> {
    /// Parses a MAC into its hash and its spelling. `None` after a fault.
    pub(super) fn mac(&mut self, entry: TomlEntry<'a>) -> Option<(Mac, Text)> {
        let text = entry.value().as_str();
        let mac = text.and_then(|text| Some((Mac::new(text.as_bytes())?, text.trim().into())));
        self.require(entry, mac, "an address in quotes, such as \"AAA8\", of at most 64 bytes")
    }

    /// Applies `keys`, which are all of the sensor's keys except the MAC, to a copy of `base`.
    pub(super) fn sensor_spec(
        &mut self,
        sensor: TomlEntry,
        keys: &[TomlEntry<'a>],
        base: &SensorSpec,
    ) -> SensorSpec {
        let mut spec = base.clone();
        for &entry in keys {
            _ = self.apply_key(&mut spec, entry);
        }
        let conversion = match (&spec.raw_unit, &spec.unit) {
            (Some(from), Some(to)) => Conversion::between(from.as_str(), to.as_str()),
            (Some(_), None) => Err(format!("{} has a `raw_unit`; add `unit`", quoted(sensor.key))),
            (None, _) => Ok(None),
        };
        // Report a bad conversion only if this sensor's own TOML keys set a unit. Otherwise the
        // fault is in the inherited model, and has already been reported there.
        let sets_unit = keys.iter().find(|entry| entry.key.ends_with("unit"));
        match (conversion, sets_unit) {
            (Ok(conversion), _) => spec.conversion = conversion,
            (Err(message), Some(entry)) => self.fault(entry.at, message),
            (Err(_), None) => {}
        }
        spec
    }

    /// Parses one of a sensor's TOML keys into `spec`. `None` if the value is invalid.
    fn apply_key(&mut self, spec: &mut SensorSpec, entry: TomlEntry<'a>) -> Option<()> {
        let value = entry.value();
        let rising_pair = pair(value).filter(|[low, high]| low <= high);
        match entry.key {
            "path" => {
                let path = value.as_str().filter(|path| path.split('.').all(is_identifier));
                let must_be = "names joined by dots, in quotes, such as \"Vehicle.Speed\"";
                spec.path = Some(self.require(entry, path, must_be)?.into());
            }
            "unit" => spec.unit = Some(self.text(entry)?.into()),
            "raw_unit" => spec.raw_unit = Some(self.text(entry)?.into()),
            "scale" => spec.scale = self.number(entry)?,
            "offset" => spec.offset = self.number(entry)?,
            "calibration" => spec.calibration = self.calibration(entry)?,
            "range" => {
                let must_be = "the least and then the most, such as [0, 600] or [0, inf]";
                spec.range = self.require(entry, rising_pair, must_be)?;
            }
            "on_rise" => spec.switch.on_rise = Some(self.event_type(entry)?),
            "on_fall" => spec.switch.on_fall = Some(self.event_type(entry)?),
            "threshold" => {
                let threshold = number(value).map(|number| [number; 2]).or(rising_pair);
                let must_be = "a number, or a lower and then a higher one, such as [0.3, 0.7]";
                spec.switch.threshold = self.require(entry, threshold, must_be)?;
            }
            "initial" => {
                let initial = self.require(entry, value.as_bool(), "true or false")?;
                spec.switch.initial = Some(initial);
            }
            "silent_after" => spec.silent_after = self.silent_after(entry)?,
            _ => self.unknown_key(entry, &KEYS),
        }
        Some(())
    }

    /// Parses `silent_after`. Returns `Some(None)` for `false`, which removes the model's limit,
    /// and `None` after a fault.
    pub(super) fn silent_after(&mut self, entry: TomlEntry<'a>) -> Option<Option<Period>> {
        if entry.value().as_bool() == Some(false) {
            return Some(None);
        }
        let length = entry.value().as_str().map(str::to_lowercase);
        let length = length.and_then(|text| humantime::parse_duration(&text).ok());
        let millis = length.and_then(|length| i64::try_from(length.as_millis()).ok());
        let must_be = "a second or more, with its unit and in quotes, such as \"10 min\"";
        let millis = self.require(entry, millis.filter(|millis| *millis >= 1_000), must_be)?;
        Some(Some(Period::from_millis(millis)))
    }

    /// Parses the name of an event type. `None` after a fault.
    fn event_type(&mut self, entry: TomlEntry<'a>) -> Option<Text> {
        let name = entry.value().as_str().filter(|name| is_identifier(name));
        self.require(entry, name, "an event type in quotes, such as \"DoorOpened\"").map(Text::from)
    }

    /// Parses `calibration`. Returns `Some(None)` for an empty list, which removes the model's
    /// calibration, and `None` after a fault.
    fn calibration(&mut self, entry: TomlEntry<'a>) -> Option<Option<Arc<[[f64; 2]]>>> {
        let point = |value: &DeValue| pair(value).filter(|[x, y]| x.is_finite() && y.is_finite());
        let points: Option<Vec<_>> = (entry.value().as_array())
            .and_then(|points| points.iter().map(|node| point(node.get_ref())).collect());
        let must_be = "two or more pairs of a reading and its value, such as [[0, 0], [255, 600]]";
        let mut points = self.require(entry, points.filter(|points| points.len() != 1), must_be)?;
        if points.is_sorted_by(|[a, _], [b, _]| a > b) {
            points.reverse();
        }
        if let Some([_, [reading, _]]) = points.array_windows().find(|[[a, _], [b, _]]| a >= b) {
            let message = format!(
                "in `calibration`, the reading {reading} is repeated or out of order; \
                 the readings must all rise or all fall"
            );
            self.fault(entry.at, message);
            return None;
        }
        Some((!points.is_empty()).then(|| points.into()))
    }
}
