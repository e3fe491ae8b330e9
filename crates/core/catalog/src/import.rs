//! Merges a CSV table of entities and sensors into a catalog's text, preserving its comments.

use std::collections::HashMap;

use portent_formats::{TextTable, find_name};
use toml_edit::{Array, DocumentMut, InlineTable, Item, TableLike, Value};

use crate::catalog::Catalog;
use crate::error::{CatalogError, CatalogFault, FaultOwner};
use crate::names::{are_alike, quoted};

/// The CSV columns that set a sensor's text-valued catalog keys.
const TEXT_KEYS: [&str; 6] = ["mac", "path", "unit", "raw_unit", "on_rise", "on_fall"];
/// The CSV columns that set a sensor's numeric catalog keys.
const NUMBER_KEYS: [&str; 3] = ["scale", "offset", "threshold"];
/// The other known columns, each of which is handled in its own way.
const OTHER_COLUMNS: [&str; 6] = ["model", "sensor", "min", "max", "silent_after", "retired"];

/// For each catalog key of each entity or sensor, the CSV line that first set it and the value.
/// This detects rows that disagree.
type SeenValues = HashMap<(FaultOwner, String), (u64, String)>;

impl Catalog {
    /// Returns the text of `catalog`, which must be valid or empty, with the rows of `csv` added.
    /// Faults have the line numbers of the CSV.
    pub fn import(catalog: &str, csv: &str, entity_column: &str) -> Result<String, CatalogError> {
        let error_at =
            |line, message: String| CatalogError::new(vec![CatalogFault::new(line, message)]);
        if csv.len() > Self::MAX_BYTES {
            return Err(error_at(1, "the file is over the limit of 16 MiB".to_owned()));
        }
        let known = [&[entity_column][..], &TEXT_KEYS, &NUMBER_KEYS, &OTHER_COLUMNS].concat();
        let table =
            TextTable::parse(csv, &known).map_err(|bad| error_at(bad.line, bad.problem.cause))?;
        let name = quoted(entity_column);
        let missing = format!("there is no column {name}; name the entity's with --entity-column");
        let entity_at = find_name(&table.header, entity_column).ok_or(error_at(1, missing))?;
        let catalog = if catalog.is_empty() { "version = 1\n" } else { catalog };
        let mut document: DocumentMut =
            catalog.parse().map_err(|_| error_at(1, "the catalog is not TOML".to_owned()))?;

        let names: Vec<_> =
            table.header.iter().map(|name| key_of(name, &known[1..], &document)).collect();
        let mut seen = SeenValues::new();
        let mut lines = HashMap::new();
        let mut faults = Vec::new();
        for (line, cells) in &table.rows {
            let filled = (0..cells.len()).filter(|&at| at != entity_at && !cells[at].is_empty());
            let entity = &cells[entity_at];
            let cells = filled.map(|at| (names[at].as_str(), cells[at].as_str())).collect();
            let row = CsvRow { table: &table, line: *line, entity, cells };
            for owner in [row.owner(false), row.owner(true)] {
                lines.entry(owner).or_insert(*line);
            }
            let written = row.write(&mut document, &mut seen);
            faults.extend(written.err().map(|message| CatalogFault::new(*line, message)));
        }
        let text = document.to_string();
        if let Err(error) = Self::parse(&text) {
            let in_csv = |fault: CatalogFault| CatalogFault {
                line: *lines.get(&fault.owner).unwrap_or(&1),
                ..fault
            };
            faults.extend(error.faults.into_iter().map(in_csv));
        }
        if faults.is_empty() { Ok(text) } else { Err(CatalogError::new(faults)) }
    }
}

/// The catalog key that a CSV column sets. A column whose name resembles a known key or an existing
/// attribute uses that spelling. Any other names a new attribute.
fn key_of(column: &str, known: &[&str], document: &DocumentMut) -> String {
    let groups = ["models", "entities"].map(|key| document.get(key).and_then(Item::as_table_like));
    let owners = groups.into_iter().flatten().flat_map(|group| group.iter());
    let tables = owners.filter_map(|(_, owner)| owner.get("attributes")?.as_table_like());
    let attributes = tables.flat_map(|table| table.iter()).map(|(key, _)| key);
    let mut keys = known.iter().copied().chain(attributes).map(str::to_owned);
    keys.find(|key| are_alike(key, column))
        .unwrap_or_else(|| column.to_lowercase().split_whitespace().collect::<Vec<_>>().join("_"))
}

struct CsvRow<'a> {
    table: &'a TextTable,
    line: u64,
    entity: &'a str,
    /// The non-empty cells, each with its catalog key.
    cells: Vec<(&'a str, &'a str)>,
}

impl CsvRow<'_> {
    /// The text of the row's cell for this catalog key. `None` if the cell is empty or absent.
    fn get(&self, key: &str) -> Option<&str> {
        self.cells.iter().find(|(known, _)| *known == key).map(|(_, text)| *text)
    }

    /// What a fault in this row is attributed to: its entity and, if `is_sensor`, its sensor.
    fn owner(&self, is_sensor: bool) -> FaultOwner {
        let sensor = self.get("sensor").filter(|_| is_sensor).map(str::to_owned);
        FaultOwner { entity: Some(self.entity.to_owned()), sensor }
    }

    /// Writes the row's cells into the catalog. Fails on a bad cell, or one that contradicts an
    /// earlier row.
    fn write(&self, document: &mut DocumentMut, seen: &mut SeenValues) -> Result<(), String> {
        if self.entity.is_empty() {
            return Err("the row has no entity".to_owned());
        }
        let entities = document.entry("entities").or_insert(toml_edit::table());
        let entity =
            child(entities.as_table_like_mut().ok_or("`entities` is no table")?, self.entity)?;
        for &(key, text) in self.cells.iter().filter(|(key, _)| *key != "sensor") {
            let (sensor_key, value) = match key {
                "min" | "max" => (Some("range"), self.range()?),
                _ if TEXT_KEYS.contains(&key) => (Some(key), text.into()),
                _ if NUMBER_KEYS.contains(&key) => (Some(key), self.number(key, text)?.into()),
                "silent_after" => (self.get("sensor").and(Some(key)), text.into()),
                "retired" => (None, parse_retired(text)?.into()),
                "model" => (None, text.into()),
                _ => (None, self.attribute(text)?),
            };
            let owned_key = (self.owner(sensor_key.is_some()), key.to_owned());
            let (line, first) = seen.entry(owned_key).or_insert((self.line, value.to_string()));
            if *first != value.to_string() {
                return Err(format!("{} differs from what line {line} says", quoted(key)));
            }
            let table = match (sensor_key, self.get("sensor")) {
                (Some(_), Some(sensor)) => child(child(entity, "sensors")?, sensor)?,
                (Some(_), None) => return Err(format!("{} needs a `sensor` name", quoted(key))),
                (None, _) if OTHER_COLUMNS.contains(&key) => &mut *entity,
                (None, _) => child(entity, "attributes")?,
            };
            table.insert(sensor_key.unwrap_or(key), value.into());
        }
        Ok(())
    }

    /// Parses the `text` of the cell for `key` as a number, using the table's decimal mark.
    fn number(&self, key: &str, text: &str) -> Result<f64, String> {
        let number = self.table.number(text)?;
        number.ok_or_else(|| format!("in {}, {} is not a number", quoted(key), quoted(text)))
    }

    /// Infers an attribute's value. Codes such as `007` and `12E4` stay text.
    fn attribute(&self, text: &str) -> Result<Value, String> {
        let is_code = text.chars().all(char::is_alphanumeric);
        Ok(match (text.parse::<i64>(), text.to_ascii_lowercase().parse::<bool>()) {
            (Ok(whole), _) if whole.to_string() == text => whole.into(),
            (_, Ok(boolean)) => boolean.into(),
            _ if is_code => text.into(),
            _ => self.table.number(text)?.map_or_else(|| text.into(), Value::from),
        })
    }

    /// The row's `min` and `max` as a TOML array. A missing end is infinite.
    fn range(&self) -> Result<Value, String> {
        let end = |key, open| self.get(key).map_or(Ok(open), |text| self.number(key, text));
        Ok(Array::from_iter([end("min", f64::NEG_INFINITY)?, end("max", f64::INFINITY)?]).into())
    }
}

fn parse_retired(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "y" | "x" | "1" => Ok(true),
        "false" | "no" | "n" | "0" => Ok(false),
        _ => Err(format!("in `retired`, {} is neither yes nor no", quoted(text))),
    }
}

/// The table under `key`, created if it is missing. A sensor given as a bare MAC becomes a table
/// with that `mac`.
fn child<'a>(parent: &'a mut dyn TableLike, key: &str) -> Result<&'a mut dyn TableLike, String> {
    let item = parent.entry(key).or_insert(InlineTable::new().into());
    if !item.is_table_like() {
        *item = InlineTable::from_iter(item.as_str().map(|mac| ("mac", mac))).into();
    }
    item.as_table_like_mut().ok_or_else(|| format!("{} is no table", quoted(key)))
}
