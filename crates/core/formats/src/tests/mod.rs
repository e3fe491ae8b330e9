//! Every test goes through the public reader.

mod cells;
mod files;
mod json;
mod mapping;
mod order;
mod payloads;
mod templates;
mod time;

use std::io::{self, Cursor, Read};

use portent_event::{Batch, Field, Schema, Schemas, Type, Value};

use crate::{ErrorKind, EventReader, ReadError, ReadOptions};

const TANK: &str = "Tank(vehicle string, fuel double)";

/// Everything that reading an input gave.
#[derive(Debug, Default)]
struct Outcome {
    /// Such as `1000 Tank "T1" 93.5`.
    records: Vec<String>,
    times: Vec<i64>,
    values: Vec<Vec<Value>>,
    /// Such as `3: reason`.
    bad_lines: Vec<String>,
    warnings: Vec<String>,
    unknown_types: Vec<(String, u64)>,
    error: Option<ReadError>,
}

impl Outcome {
    #[track_caller]
    fn clean(self) -> Self {
        assert!(
            self.bad_lines.is_empty() && self.warnings.is_empty() && self.error.is_none(),
            "{self:?}"
        );
        self
    }

    #[track_caller]
    fn assert_stops(&self, kind: ErrorKind, line: Option<u64>, mentions: &[&str]) {
        let error = self.error.as_ref().unwrap_or_else(|| panic!("no error in {self:?}"));
        assert_eq!((error.kind(), error.line()), (kind, line), "{error}");
        for words in mentions {
            assert!(error.to_string().contains(words), "{words} is not in: {error}");
        }
    }
}

/// Reads the input whole, and in drips on a thread that reads ahead, which must come to the same.
#[track_caller]
fn read(schemas: &str, flags: &str, input: impl AsRef<[u8]>) -> Outcome {
    let bytes = input.as_ref().to_vec();
    let drip = Drip { size: 1 + bytes.len() / 200, source: Cursor::new(bytes.clone()) };
    let (whole, dripped) = (
        read_from(schemas, flags, Cursor::new(bytes)),
        read_from(schemas, &format!("{flags} --read-ahead"), drip),
    );
    assert_eq!(format!("{:?}", whole.error), format!("{:?}", dripped.error));
    if whole.error.is_none() {
        assert_eq!((&whole.records, &whole.bad_lines), (&dripped.records, &dripped.bad_lines));
    }
    whole
}

fn read_from(schemas: &str, flags: &str, source: impl Read + Send + 'static) -> Outcome {
    let schemas = parse_schemas(schemas);
    let mut reader = EventReader::new(source, &schemas, &parse_flags(flags));
    let (mut batch, mut bad_lines, mut outcome) =
        (Batch::default(), Vec::new(), Outcome::default());
    while reader.read(&mut batch, &mut bad_lines).unwrap_or_else(|error| {
        outcome.error = Some(error);
        false
    }) {
        for record in batch.iter() {
            let mut words = vec![record.time.millis().to_string()];
            if let Some(event) = record.event {
                words.push(schemas[event.ty].name.clone());
                words.extend(event.values.iter().map(show));
                outcome.values.push(event.values.to_vec());
            }
            outcome.records.push(words.join(" "));
            outcome.times.push(record.time.millis());
        }
        outcome
            .bad_lines
            .extend(bad_lines.iter().map(|bad| format!("{}: {}", bad.line, bad.reason)));
        outcome.warnings.extend(reader.take_warnings());
    }
    outcome.unknown_types =
        reader.unknown_types().iter().map(|(name, count)| (name.to_owned(), count)).collect();
    outcome
}

fn show(value: &Value) -> String {
    match value {
        Value::Bool(value) => value.to_string(),
        Value::Int(value) => value.to_string(),
        Value::Double(value) => format!("{value:?}"),
        Value::Text(text) => format!("{text:?}"),
        Value::List(items) => format!("[{}]", items.iter().map(show).collect::<Vec<_>>().join(" ")),
        _ => "null".to_owned(),
    }
}

/// Reads `A(x int, y string); derived B()`.
fn parse_schemas(text: &str) -> Schemas {
    let mut schemas = Schemas::default();
    for declaration in text.split("; ") {
        let (name, fields) = declaration.trim_end_matches(')').split_once('(').unwrap();
        let fields = fields.split(", ").filter_map(|field| field.rsplit_once(' '));
        let fields = fields.map(|(name, ty)| Field::new(name, parse_type(ty))).collect();
        let ty = schemas.add(Schema::new(name.trim_start_matches("derived "), fields));
        if name.starts_with("derived ") {
            schemas.mark_derived(ty);
        }
    }
    schemas
}

fn parse_type(name: &str) -> Type {
    if let Some(item) = name.strip_suffix("[]") {
        return Type::List(Box::new(parse_type(item)));
    }
    let types = [Type::Bool, Type::Int, Type::Long, Type::Double, Type::Text];
    types.into_iter().find(|ty| ty.to_string() == name).unwrap()
}

fn parse_flags(flags: &str) -> ReadOptions {
    let mut options = ReadOptions::default();
    for flag in flags.split_whitespace() {
        match flag.split_once('=').unwrap_or((flag, "")) {
            ("--time-field", name) => options.time_field = Some(name.to_owned()),
            ("--type-field", name) => options.type_field = Some(name.to_owned()),
            ("--time-unit", unit) => options.time_unit = Some(unit.parse().unwrap()),
            ("--time-zone", zone) => options.time_zone = Some(zone.parse().unwrap()),
            ("--date-order", order) => options.date_order = Some(order.parse().unwrap()),
            ("--decimal", mark) => options.decimal_mark = Some(mark.parse().unwrap()),
            ("--repeated-hour", pass) => options.repeated_hour = Some(pass.parse().unwrap()),
            ("--read-ahead", _) => options.reads_ahead = true,
            ("--sort", _) => options.sort = true,
            ("--sort-limit", most) => options.sort_limit = Some(most.parse().unwrap()),
            _ => panic!("unknown flag {flag}"),
        }
    }
    options
}

/// Gives a few bytes at a time, as a pipe may.
struct Drip {
    source: Cursor<Vec<u8>>,
    size: usize,
}

impl Read for Drip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.source.by_ref().take(self.size as u64).read(buffer)
    }
}
