//! Reads events and readings from files and from devices' messages: JSON, CSV, line protocol and
//! Parquet.
//!
//! ```
//! use portent_event::{Batch, Field, Schema, Schemas, Type, Value};
//! use portent_formats::{EventReader, ReadOptions};
//!
//! let mut schemas = Schemas::default();
//! schemas.add(Schema::new("Tank", vec![Field::new("fuel", Type::Double)]));
//!
//! let file = "Time;Fuel\n2024-03-09 14:05;93,5\n".as_bytes();
//! let mut reader = EventReader::new(file, &schemas, &ReadOptions::default());
//! let (mut batch, mut bad_lines, mut levels) = (Batch::default(), Vec::new(), Vec::new());
//! while reader.read(&mut batch, &mut bad_lines)? {
//!     levels.extend(batch.iter().filter_map(|record| Some(record.event?.values[0].clone())));
//! }
//! assert_eq!(levels, [Value::Double(93.5)]);
//! # Ok::<(), portent_formats::ReadError>(())
//! ```
//!
//! # Layers
//!
//! Each module imports only those above it in this table.
//!
//! | module | does |
//! | --- | --- |
//! | `error`, `options`, `names` | errors and their hints, the user's options, and matching names |
//! | `text` | turns bytes into lines of UTF-8: gzip, encodings, line ends, reading ahead |
//! | `cell` | defines the *cell*, one untyped value of a row |
//! | `json` | validates, scans and splits JSON text, which may also occur inside a cell |
//! | `value` | turns a cell into a value: numbers, decimal marks, units, nulls |
//! | `time` | finds the time's columns, and turns their cells into an instant |
//! | `schema` | resolves column names into a *layout*, assembles readings, and binds them to schemas |
//! | `syntax` | detects and parses each format into rows of cells with a layout |
//! | `file` | decodes a whole input, looks ahead where a row is ambiguous, and checks the time order |
//! | `mapping` | parses mappings, and evaluates their selectors |
//! | `message` | decodes one message from a device, with or without a mapping |
//! | `readers` | puts those together as the public readers of files |
//!
//! # Events and readings
//!
//! With schemas, an [`EventReader`] builds events directly from a file's rows. Without them, a
//! [`ReadingReader`] reads a file and a [`PayloadDecoder`] a device's message, optionally through a
//! [`Mapping`]. Both give readings, which a [`Binder`] later turns into the same events.
//!
//! # Adding a format
//!
//! 1. Write its parser in a new file in `syntax/`, with a `next_row` method like that of
//!    `syntax/line_protocol.rs`, and give it a variant of `RowParser` in `syntax/parser.rs`.
//! 2. For files, recognise it in `syntax/detect.rs`, and create its parser in `choose_parser` in
//!    `file/decoder.rs`.
//! 3. For messages, add a [`Format`] in `syntax/format.rs`. Dispatch on it in `message/parser.rs`
//!    and `message/mapped_file.rs`, and create its parser in `message/tabular.rs`.
//!
//! A wrapper around JSON needs only a [`Format`], a file like `message/senml.rs`, and an arm in
//! `message/parser.rs`. A binary file format follows `syntax/parquet/`, which `file/input.rs`
//! detects and `file/pipeline.rs` drives.

mod cell;
mod error;
mod file;
mod json;
mod mapping;
mod message;
mod names;
mod options;
mod readers;
mod schema;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod value;

pub use error::{BadLine, ErrorKind, Hint, InvalidOption, Problem, ReadError, Setting};
pub use file::input::ByteInput;
pub use file::spans::table::{SpanTable, TimeSpan, read_spans};
pub use file::text_table::TextTable;
pub use mapping::sources::{Mapping, MappingError};
pub use mapping::topic::Topic;
pub use mapping::unmatched::UnmatchedSelector;
pub use message::decoder::PayloadDecoder;
pub use message::payload::{MAX_PAYLOAD_BYTES, Payload, PayloadOptions, Rejected};
pub use names::{find_name, is_misspelling, nearest_name};
pub use options::{DateOrder, DecimalMark, ReadOptions, RepeatedHour, TimeUnit, TimeZone};
pub use readers::{EventReader, ReadingReader};
pub use schema::attributes::{AttributeSet, Attributes};
pub use schema::binder::{BindError, Binder};
pub use schema::field_faults::BadValue;
pub use schema::inference::{InferredField, SchemaInferrer};
pub use schema::nested::field_paths;
pub use schema::required::RequiredInputs;
pub use schema::stats::{BadValueStats, InputStats};
pub use schema::write::write_json_line;
pub use syntax::format::Format;
pub use text::decoder::read_text;
pub use text::json_output::Json;
pub use value::convert::to_double;
pub use value::infer::entity_text;
