//! Extracts values from TOML, and collects all faults instead of stopping at the first.

use toml::Spanned;
use toml::de::{DeString, DeValue};

use crate::error::{CatalogError, CatalogFault, FaultOwner};
use crate::names::{quoted, suggestion};

/// A TOML value with its position in the text.
pub(super) type TomlValue<'a> = Spanned<DeValue<'a>>;

#[derive(Clone, Copy)]
pub(super) struct TomlEntry<'a> {
    pub(super) key: &'a str,
    /// The key's byte offset in the TOML source.
    pub(super) at: usize,
    pub(super) node: &'a TomlValue<'a>,
}

impl<'a> TomlEntry<'a> {
    pub(super) fn new((key, node): (&'a Spanned<DeString<'a>>, &'a TomlValue<'a>)) -> Self {
        Self { key: key.get_ref(), at: key.span().start, node }
    }

    pub(super) fn value(self) -> &'a DeValue<'a> {
        self.node.get_ref()
    }
}

/// Reads typed values from TOML entries, and records a fault for each that is wrong.
#[derive(Default)]
pub(super) struct Checker<'a> {
    /// The name of the entity that is being parsed, which is recorded with each fault.
    pub(super) entity: Option<&'a str>,
    /// The name of the sensor that is being parsed, which is recorded with each fault.
    pub(super) sensor: Option<&'a str>,
    /// Each fault's byte offset in the text, its message, and the entity and sensor that it is in.
    faults: Vec<(usize, String, FaultOwner)>,
}

impl<'a> Checker<'a> {
    /// Records a fault at the byte offset `at`.
    pub(super) fn fault(&mut self, at: usize, message: impl Into<String>) {
        let [entity, sensor] = [self.entity, self.sensor].map(|name| name.map(str::to_owned));
        self.faults.push((at, message.into(), FaultOwner { entity, sensor }));
    }

    pub(super) fn fault_count(&self) -> usize {
        self.faults.len()
    }

    /// Returns `found`. If that is `None`, also records the fault "{key} must be {must_be}".
    pub(super) fn require<T>(
        &mut self,
        entry: TomlEntry,
        found: Option<T>,
        must_be: &str,
    ) -> Option<T> {
        if found.is_none() {
            self.fault(entry.at, format!("{} must be {must_be}", quoted(entry.key)));
        }
        found
    }

    /// Records that an entry's key is none of the `known` ones, with a suggestion.
    pub(super) fn unknown_key(&mut self, entry: TomlEntry, known: &[&str]) {
        let advice = suggestion(entry.key, known.iter().copied());
        self.fault(entry.at, format!("the key {} is unknown here; {advice}", quoted(entry.key)));
    }

    /// The entries of a table. If the value is not a table, records a fault and gives none.
    pub(super) fn table(
        &mut self,
        entry: TomlEntry<'a>,
    ) -> impl Iterator<Item = TomlEntry<'a>> + use<'a> {
        let must_be = "a table: `{ key = value }`, or a heading in single brackets";
        self.require(entry, entry.value().as_table(), must_be)
            .into_iter()
            .flatten()
            .map(TomlEntry::new)
    }

    /// The entry's non-empty text. Records a fault and returns `None` for any other value.
    pub(super) fn text(&mut self, entry: TomlEntry<'a>) -> Option<&'a str> {
        let text = entry.value().as_str().filter(|text| !text.trim().is_empty());
        self.require(entry, text, "text in quotes, and not empty")
    }

    /// The entry's finite number. Records a fault and returns `None` for any other value.
    pub(super) fn number(&mut self, entry: TomlEntry) -> Option<f64> {
        let number = number(entry.value()).filter(|number| number.is_finite());
        self.require(entry, number, "a number without quotes, such as 0.5")
    }

    /// Fails with the recorded faults, if there are any, at their line numbers in `text`.
    pub(super) fn finish(mut self, text: &str) -> Result<(), CatalogError> {
        if self.faults.is_empty() {
            return Ok(());
        }
        self.faults.sort_by_key(|(at, ..)| *at);
        let (mut line, mut counted) = (1, 0);
        let faults = self.faults.into_iter().map(|(at, message, owner)| {
            let at = at.min(text.len());
            line += text.as_bytes()[counted..at].iter().filter(|&&byte| byte == b'\n').count();
            counted = at;
            CatalogFault { line: line as u64, message, owner }
        });
        Err(CatalogError::new(faults.collect()))
    }
}

/// A TOML integer. `None` for any other value, or one that does not fit.
pub(super) fn integer(value: &DeValue) -> Option<i64> {
    let integer = value.as_integer()?;
    i64::from_str_radix(integer.as_str(), integer.radix()).ok()
}

/// A TOML integer or float as a double. `None` for NaN and for any other value.
pub(super) fn number(value: &DeValue) -> Option<f64> {
    match value.as_float() {
        Some(float) => float.as_str().parse().ok().filter(|number: &f64| !number.is_nan()),
        None => integer(value).map(|integer| integer as f64),
    }
}

/// An array of exactly two numbers. `None` for any other value.
pub(super) fn pair(value: &DeValue) -> Option<[f64; 2]> {
    let [first, second] = &value.as_array()?[..] else { return None };
    Some([number(first.get_ref())?, number(second.get_ref())?])
}
