//! Recognises units of measure: after a number, in a column's name, or in a row of units.
//!
//! Only listed units are accepted, because `5k`, `3 PM` and `404 error` must not be read as 5, 3
//! and 404.

use portent_event::Text;

/// The metric prefixes, in lower case.
const PREFIXES: [&str; 13] =
    ["n", "µ", "μ", "u", "m", "c", "d", "h", "k", "g", "t", "kilo", "milli"];

/// Each physical quantity, with its units that take a metric prefix and its units that do not. All
/// are in lower case.
const QUANTITIES: [(&str, &[&str], &[&str]); 26] = [
    ("acceleration", &[], &["g0", "gn"]),
    ("angle", &["rad"], &["°", "º", "deg", "degree", "degrees"]),
    ("apparent power", &["va"], &[]),
    ("area", &["m²", "m2"], &["ha"]),
    ("charge", &["ah"], &[]),
    ("conductance", &[], &["µs/cm", "us/cm", "ms/cm"]),
    ("current", &["a", "amp", "amps", "ampere", "amperes"], &[]),
    ("data", &["byte", "bytes", "bit", "bits"], &["kb", "mb", "gb", "tb", "kib", "mib", "gib"]),
    ("duration", &["s", "sec", "secs", "second", "seconds"], &DURATIONS),
    ("energy", &["wh", "j", "cal"], &["btu"]),
    ("force", &["n"], &["lbf"]),
    ("frequency", &["hz"], &["rpm", "bpm", "cpm"]),
    ("illuminance", &["lx", "lux"], &["lm"]),
    ("length", &["m", "meter", "meters", "metre", "metres"], &LENGTHS),
    ("level", &[], &["db", "dba", "db(a)", "dbm", "dbfs"]),
    ("mass", &["g", "gram", "grams"], &["t", "lb", "lbs", "oz"]),
    ("power", &["w", "watt", "watts"], &["hp"]),
    ("pressure", &["pa", "bar"], &["psi", "psig", "atm", "inhg", "mmhg", "torr"]),
    ("ratio", &[], &["%", "%rh", "‰", "percent", "pct", "ppm", "ppb"]),
    ("reactive power", &["var", "varh"], &[]),
    ("resistance", &["ω", "ohm", "ohms"], &[]),
    ("speed", &[], &["km/h", "kmh", "kph", "mph", "m/s", "kt", "kts", "knots"]),
    ("temperature", &[], &TEMPERATURES),
    ("transfer rate", &["bps"], &[]),
    ("voltage", &["v", "volt", "volts"], &["vac", "vdc"]),
    ("volume", &["l", "m³", "m3", "liter", "liters", "litre", "litres"], &["gal", "ft³", "ft3"]),
];
/// The units of duration that take no prefix.
const DURATIONS: [&str; 10] =
    ["min", "mins", "minutes", "h", "hr", "hrs", "hours", "d", "day", "days"];
/// The units of length that take no prefix.
const LENGTHS: [&str; 8] = ["in", "inch", "inches", "ft", "feet", "yd", "mi", "miles"];
const TEMPERATURES: [&str; 4] = ["c", "f", "k", "kelvin"];

/// Other spellings of the temperature units.
const SYNONYMS: [(&str, [&str; 7]); 2] = [
    ("c", ["°c", "ºc", "℃", "degc", "degreesc", "celsius", "cel"]),
    ("f", ["°f", "ºf", "℉", "degf", "degreesf", "fahrenheit", "fah"]),
];

/// After a number, these letters more likely mean a multiplier (`5k`) or a hemisphere (`33.9 S`)
/// than a unit.
const NOT_UNITS: [&str; 4] = ["k", "M", "G", "S"];

/// The longest text that is tried as a unit.
const MAX_UNIT_BYTES: usize = 24;

/// A recognised unit.
#[derive(Clone, Debug)]
pub(crate) struct Unit {
    /// What the unit measures, as a numerator and a denominator. The denominator is empty except in
    /// a quotient such as `l/min`.
    quantity: (&'static str, &'static str),
    /// The normalised symbol, which is the same for all spellings of the unit.
    symbol: Text,
    /// The unit as the input spells it.
    pub(crate) written: Text,
}

impl Unit {
    pub(crate) fn parse(written: &str) -> Option<Self> {
        if written.len() > MAX_UNIT_BYTES {
            return None;
        }
        let lower = written.to_lowercase().replace(char::is_whitespace, "");
        let synonym = SYNONYMS.iter().find(|(_, others)| others.contains(&&*lower));
        let symbol = synonym.map_or(&*lower, |(symbol, _)| symbol);
        let quantity = quantity_of(symbol).map(|quantity| (quantity, "")).or_else(|| {
            let (above, below) = symbol.split_once('/')?;
            let below = below.trim_start_matches("100").trim_end_matches(['²', '2']);
            Some((if above == "1" { "" } else { quantity_of(above)? }, quantity_of(below)?))
        })?;
        // Keep the written case for units such as `MW`, since only the case tells mega from milli.
        let is_mega = written.starts_with('M') && ["mw", "mwh", "mva", "mpa"].contains(&symbol);
        let symbol = if is_mega { written.into() } else { symbol.into() };
        Some(Self { quantity, symbol, written: written.into() })
    }

    /// Whether the two are different units of the same quantity, such as `W` and `kW`.
    pub(crate) fn clashes_with(&self, other: &Self) -> bool {
        self.quantity == other.quantity && self.symbol != other.symbol
    }

    /// Whether both units measure the same quantity, such as power.
    pub(crate) fn has_quantity_of(&self, other: &Self) -> bool {
        self.quantity == other.quantity
    }
}

/// What a lower-case unit measures, such as `power` for `kw`. `None` if it is not listed.
fn quantity_of(symbol: &str) -> Option<&'static str> {
    let is_prefixed = |unit: &&str| {
        symbol.strip_suffix(unit).is_some_and(|it| it.is_empty() || PREFIXES.contains(&it))
    };
    let plain = QUANTITIES.iter().find(|(.., units)| units.contains(&symbol));
    let found =
        plain.or_else(|| QUANTITIES.iter().find(|(_, units, _)| units.iter().any(is_prefixed)));
    found.map(|(quantity, ..)| *quantity)
}

/// Splits text such as `21.5 °C` into its number and its unit.
pub(crate) fn split_off(text: &str) -> Option<(&str, Unit)> {
    let is_in_number = |c: char| c.is_ascii_digit() || c.is_whitespace() || "+-−.,'’".contains(c);
    let (number, written) = text.split_at(text.find(|c| !is_in_number(c)).filter(|&at| at > 0)?);
    let is_spaced = number.ends_with(char::is_whitespace);
    let (number, written) = (number.trim_end(), written.trim_end());
    // A `W` after four or more decimal places marks a western longitude, not watts.
    let is_west = written == "W" && number.rsplit_once('.').is_some_and(|(_, it)| it.len() >= 4);
    // A `K` means thousands rather than kelvin if no space precedes it, or if the number is below
    // 100, as in a dashboard's `1.20 K`.
    let is_thousands =
        written == "K" && (!is_spaced || number.find(['.', ',']).unwrap_or(number.len()) < 3);
    if NOT_UNITS.contains(&written) || is_west || is_thousands {
        return None;
    }
    Some((number, Unit::parse(written)?))
}

/// Splits a name such as `Temp (°C)`, `Temp [°C]` or `Temp, °C` into the bare name and the unit.
pub(crate) fn split_name(name: &str) -> Option<(&str, Unit)> {
    let (bare, rest) = name.split_once(['(', '[', ','])?;
    Some((bare.trim_end(), Unit::parse(rest.trim().trim_end_matches([')', ']']))?))
}
