//! Tests through the crate's public interface, and their shared helpers.

mod cells;
mod files;
mod json;
mod line_protocol;
mod mapping;
mod order;
mod parquet;
mod payloads;
mod tables;
mod templates;
mod time;
mod wrong_dates;

use std::io::{self, Cursor, Read};

use portent_event::{Batch, Field, Readings, Schema, Schemas, Timestamp, Type, Value};

use crate::{
    BadLine, Binder, ByteInput, ErrorKind, EventReader, Problem, ReadError, ReadOptions,
    ReadingReader,
};

/// The schema that most tests read their input as.
const TANK: &str = "Tank(vehicle string, fuel double)";

/// Everything that reading an input gave.
#[derive(Debug, Default)]
struct Outcome {
    /// Each record, formatted like `1000 Tank "T1" 93.5`.
    records: Vec<String>,
    /// Each record's time, in epoch milliseconds.
    times: Vec<i64>,
    /// Each event's field values.
    values: Vec<Vec<Value>>,
    /// Each bad line, formatted like `3: reason`.
    bad_lines: Vec<String>,
    warnings: Vec<String>,
    /// Each event type in the input that has no schema, with its number of rows.
    unknown_types: Vec<(String, u64)>,
    /// How many values were read as null because they were invalid or marked a failed measurement.
    bad_values: u64,
    /// The error that stopped the reader, if any.
    error: Option<ReadError>,
}

impl Outcome {
    /// Asserts that there was no error, bad line or warning.
    #[track_caller]
    fn clean(self) -> Self {
        let has_no_messages = self.bad_lines.is_empty() && self.warnings.is_empty();
        assert!(has_no_messages && self.error.is_none(), "{self:?}");
        self
    }

    /// Asserts that reading ended with an error of this kind at this line, whose message contains
    /// all of `mentions`.
    #[track_caller]
    fn assert_stops(&self, kind: ErrorKind, line: Option<u64>, mentions: &[&str]) {
        let error = self.error.as_ref().unwrap_or_else(|| panic!("no error in {self:?}"));
        assert_eq!((error.kind(), error.line()), (kind, line), "{error}");
        for words in mentions {
            let message = format_problem(error.problem());
            assert!(message.contains(words), "{words} is not in: {message}");
        }
    }
}

/// Reads the input twice, at once and in small reads on a background thread, and checks that both
/// agree.
#[track_caller]
fn read(schemas: &str, flags: &str, input: impl AsRef<[u8]>) -> Outcome {
    let bytes = input.as_ref().to_vec();
    let small_reads =
        SmallReads { size: 1 + bytes.len() / 200, source: Cursor::new(bytes.clone()) };
    let whole = read_from(schemas, flags, Cursor::new(bytes));
    let piecemeal = read_from(schemas, &format!("{flags} --read-ahead"), small_reads);
    assert_eq!(format!("{:?}", whole.error), format!("{:?}", piecemeal.error));
    if whole.error.is_none() {
        assert_eq!((&whole.records, &whole.bad_lines), (&piecemeal.records, &piecemeal.bad_lines));
    }
    whole
}

/// Reads all of `source` once, as events. `flags` are written as on the command line.
fn read_from(schemas: &str, flags: &str, source: impl Into<ByteInput>) -> Outcome {
    let schemas = parse_schemas(schemas);
    let mut reader = EventReader::new(source, &schemas, &parse_flags(flags));
    let mut batch = Batch::default();
    let mut bad_lines = Vec::new();
    let mut outcome = Outcome::default();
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
        let describe = |bad: &BadLine| format!("{}: {}", bad.line, format_problem(&bad.problem));
        outcome.bad_lines.extend(bad_lines.iter().map(describe));
        outcome.warnings.extend(reader.take_warnings().iter().map(format_problem));
    }
    outcome.bad_lines.sort_by_key(|bad| bad.split(':').next().unwrap().parse::<u64>().unwrap());
    outcome.bad_values = reader.stats().bad_values().map(|values| values.count).sum();
    outcome.unknown_types =
        reader.stats().unknown_types().map(|(name, count)| (name.to_owned(), count)).collect();
    outcome
}

/// Formats a problem as its cause, then the setting that it hints at and that setting's choices:
/// `cause; TimeUnit s ms`.
fn format_problem(problem: &Problem) -> String {
    problem
        .to_message(|hint| format!("{:?} {}", hint.setting, hint.choices.join(" ")).trim().into())
}

/// Reads the input directly as events, and as readings that are then converted to the schemas'
/// types, and checks that both agree. Returns each event's values, followed by each error.
#[track_caller]
fn read_both_ways(schemas: &str, input: impl AsRef<[u8]>) -> Vec<String> {
    let direct = read(schemas, "", &input);
    assert!(direct.error.is_none() && direct.warnings.is_empty(), "{direct:?}");
    let faults: Vec<_> =
        direct.bad_lines.iter().map(|bad| bad.split_once(": ").unwrap().1.to_owned()).collect();

    let mut reader = ReadingReader::new(Cursor::new(input.as_ref().to_vec()), &parse_flags(""));
    let mut binder = Binder::for_whole_input(&parse_schemas(schemas));
    let mut readings = Readings::default();
    let (mut times, mut events, mut mistakes) = (Vec::new(), Vec::new(), Vec::new());
    while reader.read(&mut readings, &mut Vec::new()).unwrap() {
        for (reading, values) in readings.iter() {
            let mut event = Vec::new();
            events.extend(binder.bind(reading, values, &mut event).unwrap().map(|_| event));
            let bad = binder.bad_values().iter().filter(|bad| !bad.is_marker);
            mistakes.extend(bad.map(|bad| format_problem(&bad.problem)));
            times.push(reading.time.millis());
        }
    }
    assert_eq!(format!("{events:?}"), format!("{:?}", direct.values));
    assert_eq!((&times, &mistakes, binder.take_warnings()), (&direct.times, &faults, Vec::new()));
    assert_eq!(binder.stats().bad_values().map(|it| it.count).sum::<u64>(), direct.bad_values);
    let shown = events.iter().map(|event| event.iter().map(show).collect::<Vec<_>>().join(" "));
    shown.chain(faults).collect()
}

/// The epoch milliseconds of a UTC time such as `2024-03-09T14:05`.
fn utc(text: &str) -> i64 {
    format!("{text}Z").parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

/// Formats a value as the tests' expected strings write it.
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

/// Parses declarations such as `A(x int, y string); derived B()`.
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

/// Parses command-line flags, such as `--sort --time-unit=s`, into options.
fn parse_flags(flags: &str) -> ReadOptions {
    let now = Some(Timestamp::from_millis(utc("2026-06-01T00:00")));
    let mut options = ReadOptions { now, ..ReadOptions::default() };
    for flag in flags.split_whitespace() {
        match flag.split_once('=').unwrap_or((flag, "")) {
            ("--time-field", name) => options.time_field = Some(name.to_owned()),
            ("--type-field", name) => options.type_field = Some(name.to_owned()),
            ("--key-field", name) => options.key_field = Some(name.to_owned()),
            ("--time-unit", unit) => options.time_unit = Some(unit.parse().unwrap()),
            ("--time-zone", zone) => options.time_zone = Some(zone.parse().unwrap()),
            ("--date-order", order) => options.date_order = Some(order.parse().unwrap()),
            ("--decimal", mark) => options.decimal_mark = Some(mark.parse().unwrap()),
            ("--repeated-hour", pass) => options.repeated_hour = Some(pass.parse().unwrap()),
            ("--now", time) => options.now = Some(Timestamp::from_millis(utc(time))),
            ("--read-ahead", _) => options.reads_ahead = true,
            ("--sort", _) => options.sort = true,
            ("--sort-limit", most) => options.sort_limit = Some(most.parse().unwrap()),
            _ => panic!("unknown flag {flag}"),
        }
    }
    options
}

/// A reader that returns a few bytes at a time, as a pipe may.
struct SmallReads {
    source: Cursor<Vec<u8>>,
    /// The most bytes that one read returns.
    size: usize,
}

impl Read for SmallReads {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.source.by_ref().take(self.size as u64).read(buffer)
    }
}
