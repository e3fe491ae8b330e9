//! Helpers that the fuzz targets share. `tests/fuzz/run` runs the targets.

use std::io::{self, Cursor, Read};
use std::sync::LazyLock;

use portent_event::{Readings, Schemas, Timestamp};
use portent_formats::{
    Binder, EventReader, ReadOptions, ReadingReader, read_spans, write_json_line,
};

/// The arrival time that the targets give every message.
pub const ARRIVAL: Timestamp = Timestamp::from_millis(1_700_000_000_000);

/// Schemas like those in `examples/`. Between them they have a field of every type.
pub static SCHEMAS: LazyLock<Schemas> = LazyLock::new(|| {
    let source = "
        create schema Sensor(time long, vehicle string, mac string, sensorValue double);
        create schema Report(truck string, speed int, fuel double, open boolean);
        insert into Recent select window(speed) as speeds from Report#length(3);
        create schema A(id string, n long, v double);";
    let program = portent_epl::compile(source, &Default::default()).program;
    program.expect("the schemas are valid").schemas().clone()
});

/// Splits off the input's last byte, whose bits choose a target's settings. A newline gives the
/// settings 0 (the defaults), so that an ordinary text file can be a seed.
pub fn split_settings(input: &[u8]) -> (&[u8], u8) {
    input.split_last().map_or((input, 0), |(last, content)| (content, last ^ b'\n'))
}

/// Splits the input at its first zero byte.
pub fn split_at_zero(input: &[u8]) -> (&[u8], &[u8]) {
    let zero = input.iter().position(|byte| *byte == 0);
    zero.map_or((input, &[]), |at| (&input[..at], &input[at + 1..]))
}

/// Chooses options for reading a file from the bits of `settings`. 0 gives the defaults.
pub fn read_options(settings: u8) -> ReadOptions {
    let mut options = ReadOptions::keyed_by("vehicle");
    let flags: &[&str] = match settings % 8 {
        0 | 1 => &[],
        2 => &["s", "Europe/Stockholm"],
        3 => &["ns", "dmy", "comma"],
        4 => &["us", "mdy", "point", "America/St_Johns", "second"],
        5 => &["h", "ymd", "-12:30"],
        _ => &["Europe/Stockholm"],
    };
    options.time_unit = flags.iter().find_map(|flag| flag.parse().ok());
    options.time_zone = flags.iter().find_map(|flag| flag.parse().ok());
    options.date_order = flags.iter().find_map(|flag| flag.parse().ok());
    options.decimal_mark = flags.iter().find_map(|flag| flag.parse().ok());
    options.repeated_hour = flags.iter().find_map(|flag| flag.parse().ok());
    options.now = Some(Timestamp::from_millis(1_790_000_000_000));
    options.sort = settings % 2 == 1;
    options
}

/// A reader that returns its bytes a few at a time, as a pipe does.
pub struct Pipe {
    content: Cursor<Vec<u8>>,
    /// The most bytes that one read returns.
    piece_bytes: u64,
}

impl Pipe {
    /// A pipe that returns `content` in about `pieces` reads.
    pub fn new(content: &[u8], pieces: usize) -> Self {
        let piece_bytes = (1 + content.len() / pieces) as u64;
        Self { content: Cursor::new(content.to_vec()), piece_bytes }
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.content.by_ref().take(self.piece_bytes).read(buffer)
    }
}

/// Binds each reading to a schema and writes it as a JSON line, as the services do. Asserts that a
/// bound event has a value for each field, and that the JSON is exactly one line.
pub fn check_readings(readings: &Readings) {
    let mut binder = Binder::new(&SCHEMAS);
    let mut bound = Vec::new();
    for (reading, values) in readings.iter() {
        if let Ok(Some(ty)) = binder.bind(reading, values, &mut bound) {
            assert_eq!(bound.len(), SCHEMAS[ty].fields.len());
        }
        let mut line = Vec::new();
        write_json_line(&mut line, reading, values);
        assert_eq!(line.iter().position(|byte| *byte == b'\n'), Some(line.len() - 1));
    }
}

/// Reads a file to its end or its first error, and checks its readings.
pub fn drain(mut reader: ReadingReader) {
    let (mut readings, mut bad_lines) = Default::default();
    while reader.read(&mut readings, &mut bad_lines).unwrap_or(false) {
        check_readings(&readings);
    }
}

/// Reads a file as events, as readings and as labels.
pub fn read_in_every_way(file: impl Fn() -> Pipe, options: &ReadOptions) {
    // Stop after this many batches, since a few bytes of Parquet can encode any number of rows.
    const MAX_BATCHES: usize = 50;
    let mut reader = EventReader::new(file(), &SCHEMAS, options);
    let (mut batch, mut bad_lines) = Default::default();
    for _ in 0..MAX_BATCHES {
        if !reader.read(&mut batch, &mut bad_lines).unwrap_or(false) {
            drain(ReadingReader::new(file(), options));
            break;
        }
        for event in batch.iter().filter_map(|record| record.event) {
            assert_eq!(event.values.len(), SCHEMAS[event.ty].fields.len());
        }
    }
    if let Ok(labels) = read_spans(file(), options) {
        assert!(labels.rows.iter().all(|label| label.start <= label.end));
    }
}

/// A file's readings, which need not be in time order, and its number of bad lines. `None` on a
/// fatal error.
pub fn readings_of(content: &[u8], mut options: ReadOptions) -> Option<(Readings, usize)> {
    options.ignores_order = true;
    let mut reader = ReadingReader::new(Pipe::new(content, 3), &options);
    let (mut all, mut bad, mut readings, mut bad_lines) = <(Readings, usize, _, _)>::default();
    while reader.read(&mut readings, &mut bad_lines).ok()? {
        all.append(&mut readings);
        bad += bad_lines.len();
    }
    Some((all, bad))
}
