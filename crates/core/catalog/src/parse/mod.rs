//! Parses TOML into a [`Catalog`], or reports all of its faults.

mod checker;
mod entity;
mod sensor;

use toml::de::DeTable;

use self::checker::{Checker, TomlEntry, integer};
use self::entity::Builder;
use crate::catalog::{Catalog, RawFormat};
use crate::error::{CatalogError, CatalogFault};
use crate::units::Conversion;

/// The keys allowed at the top level of a catalog.
const KEYS: [&str; 5] = ["version", "default_model", "raw", "models", "entities"];
const RAW_KEYS: [&str; 7] =
    ["type", "mac", "value", "battery", "thermistor", "battery_unit", "thermistor_unit"];

impl Catalog {
    /// Parses and validates the text of a catalog file.
    pub fn parse(text: &str) -> Result<Catalog, CatalogError> {
        if text.len() > Catalog::MAX_BYTES {
            let message = "the catalog is over the limit of 16 MiB; move what repeats into models";
            return Err(CatalogError::new(vec![CatalogFault::new(1, message)]));
        }
        let (root, errors) = DeTable::parse_recoverable(text);
        let mut syntax = Checker::default();
        for error in errors {
            let at = error.span().map_or(0, |span| span.start);
            syntax.fault(at, format!("this is not TOML: {}", error.message()));
        }
        syntax.finish(text)?;

        let keys: Vec<_> = root.get_ref().iter().map(TomlEntry::new).collect();
        let find = |key| keys.iter().find(|entry| entry.key == key).copied();
        let mut builder = Builder::new(text);
        match find("version") {
            Some(entry) if integer(entry.value()) == Some(1) => {}
            Some(entry) => {
                let message =
                    "`version` is that of the file's format, and this release reads only 1";
                builder.checker.fault(entry.at, message);
            }
            None => builder.checker.fault(0, "the catalog must start with `version = 1`"),
        }
        for &entry in keys.iter().filter(|entry| !KEYS.contains(&entry.key)) {
            builder.checker.unknown_key(entry, &KEYS);
        }

        let raw = Some(raw_format(&mut builder.checker, find("raw")));
        let mut catalog = Catalog { raw, ..Catalog::default() };
        if let Some(models) = find("models") {
            builder.checker.table(models).for_each(|model| builder.add_model(model));
        }
        builder.default_model = find("default_model").and_then(|entry| builder.model(entry));
        if let Some(entities) = find("entities") {
            for entity in builder.checker.table(entities) {
                let built = builder.entity(entity);
                catalog.entities.extend(built.map(|built| (entity.key.into(), built)));
            }
        }
        catalog.unlisted = builder.default_model.map(|model| model.entity.clone());
        catalog.attributes = builder.attributes;
        builder.checker.finish(text).map(|()| catalog)
    }
}

/// Parses the `[raw]` table, if there is one, on top of the defaults.
fn raw_format<'a>(checker: &mut Checker<'a>, table: Option<TomlEntry<'a>>) -> RawFormat {
    let mut raw = RawFormat {
        ty: "Sensor".to_owned(),
        mac: "mac".to_owned(),
        value: "sensorValue".to_owned(),
        battery: "battery".to_owned(),
        thermistor: "thermistor".to_owned(),
        to_volts: None,
        to_celsius: None,
    };
    for entry in table.map(|table| checker.table(table)).into_iter().flatten() {
        if !RAW_KEYS.contains(&entry.key) {
            checker.unknown_key(entry, &RAW_KEYS);
            continue;
        }
        let Some(text) = checker.text(entry) else { continue };
        let mut conversion_to = |unit| {
            let conversion = Conversion::between(text, unit);
            conversion.map_err(|message| checker.fault(entry.at, message)).ok().flatten()
        };
        match entry.key {
            "type" => raw.ty = text.to_owned(),
            "mac" => raw.mac = text.to_owned(),
            "value" => raw.value = text.to_owned(),
            "battery" => raw.battery = text.to_owned(),
            "thermistor" => raw.thermistor = text.to_owned(),
            "battery_unit" => raw.to_volts = conversion_to("V"),
            _ => raw.to_celsius = conversion_to("celsius"),
        }
    }
    raw
}
