//! Conversions between units of measurement, such as gallons to litres.

use crate::names::{quoted, suggestion};

struct Unit {
    /// The unit's spellings. The first is the one in the Vehicle Signal Specification (an industry
    /// standard), if that has the unit.
    names: &'static [&'static str],
    /// The quantity that the unit measures, such as `length`.
    measures: &'static str,
    /// The unit's size, measured in the first listed unit of the same quantity.
    size: f64,
    /// This unit's value where the quantity's first listed unit reads zero: 32 for Fahrenheit.
    zero: f64,
}

const fn unit(names: &'static [&'static str], measures: &'static str, size: f64) -> Unit {
    Unit { names, measures, size, zero: 0.0 }
}

const UNITS: &[Unit] = &[
    unit(&["mm"], "length", 1.0),
    unit(&["cm"], "length", 10.0),
    unit(&["m"], "length", 1e3),
    unit(&["km"], "length", 1e6),
    unit(&["inch", "in"], "length", 25.4),
    unit(&["ft"], "length", 304.8),
    unit(&["mi"], "length", 1_609_344.0),
    unit(&["ml", "cm^3"], "volume", 1.0),
    unit(&["l", "L"], "volume", 1e3),
    unit(&["m^3", "m3"], "volume", 1e6),
    unit(&["gal_us"], "volume", 3_785.411_784),
    unit(&["gal_uk"], "volume", 4_546.09),
    unit(&["km/h"], "speed", 1.0),
    unit(&["m/s"], "speed", 3.6),
    unit(&["mph"], "speed", 1.609_344),
    unit(&["kn"], "speed", 1.852),
    unit(&["celsius", "Celsius", "Cel", "°C"], "temperature", 1.0),
    Unit { zero: 32.0, ..unit(&["fahrenheit", "Fahrenheit", "°F"], "temperature", 5.0 / 9.0) },
    Unit { zero: 273.15, ..unit(&["kelvin", "K"], "temperature", 1.0) },
    unit(&["Pa"], "pressure", 1.0),
    unit(&["mbar", "hPa"], "pressure", 100.0),
    unit(&["kPa"], "pressure", 1e3),
    unit(&["bar"], "pressure", 1e5),
    unit(&["psi"], "pressure", 6_894.757_293_168),
    unit(&["g"], "mass", 1.0),
    unit(&["kg"], "mass", 1e3),
    unit(&["t"], "mass", 1e6),
    unit(&["lbs", "lb"], "mass", 453.592_37),
    unit(&["mV"], "voltage", 1.0),
    unit(&["V"], "voltage", 1e3),
    unit(&["mA"], "current", 1.0),
    unit(&["A"], "current", 1e3),
    unit(&["W"], "power", 1.0),
    unit(&["kW"], "power", 1e3),
    unit(&["Wh"], "energy", 1.0),
    unit(&["kWh"], "energy", 1e3),
    unit(&["ms"], "time", 1.0),
    unit(&["s"], "time", 1e3),
    unit(&["min"], "time", 6e4),
    unit(&["h"], "time", 3.6e6),
    unit(&["percent", "%"], "share", 1.0),
    unit(&["ratio", "/"], "share", 100.0),
];

/// A linear conversion from one unit to another.
#[derive(Clone, Copy)]
pub(crate) struct Conversion {
    from: &'static Unit,
    to: &'static Unit,
}

impl Conversion {
    /// The conversion between two named units. `None` if the names are the same.
    pub(crate) fn between(from: &str, to: &str) -> Result<Option<Self>, String> {
        if from == to {
            return Ok(None);
        }
        let find = |name| UNITS.iter().find(|unit| unit.names.contains(&name));
        let cannot = || format!("cannot convert {} to {}", quoted(from), quoted(to));
        match (find(from), find(to)) {
            (Some(from), Some(to)) if from.measures == to.measures => Ok(Some(Self { from, to })),
            (Some(Unit { measures: from, .. }), Some(Unit { measures: to, .. })) => Err(format!(
                "{}: one is a {from} and the other a {to}; use a `calibration` table",
                cannot()
            )),
            (Some(known), None) | (None, Some(known)) => {
                let unknown = if known.names.contains(&from) { to } else { from };
                let same_quantity = UNITS.iter().filter(|unit| unit.measures == known.measures);
                let advice = if unknown.starts_with("gal") {
                    "say which gallon: `gal_us` or `gal_uk`".to_owned()
                } else {
                    suggestion(unknown, same_quantity.map(|unit| unit.names[0]))
                };
                Err(format!("{}: the unit {} is unknown; {advice}", cannot(), quoted(unknown)))
            }
            (None, None) => Err(format!("{}: both are unknown; use `scale`", cannot())),
        }
    }

    pub(crate) fn apply(self, value: f64) -> f64 {
        (value - self.from.zero) * self.from.size / self.to.size + self.to.zero
    }
}
