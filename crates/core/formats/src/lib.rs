//! Reads events from the files that people save: JSON, CSV, line protocol and Parquet.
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
//! Input passes through these stages, and only the first touches the source. Files and messages
//! share those in the middle.
//!
//! | stage | modules |
//! | --- | --- |
//! | bytes to text | `input`, `text`, `read_ahead`, `json::array` |
//! | text to cells | `sniff`, `cutter`, `csv`, `json`, `line_protocol` |
//! | Parquet to values or cells | `parquet` |
//! | cells to records | `layout`, `record`, `nested`, `value`, `number`, `units`, `flaws`, `time` |
//! | cells to readings | `layout`, `assemble`, `infer`, `marks`, `time` |
//! | JSON lines like earlier ones to either | `json::templates`, `event_plan` |
//! | order and wrong dates | `order` |
//!
//! Where the schemas are not at hand, a [`ReadingReader`] reads a file and a [`PayloadDecoder`] a
//! device's message, through a [`Mapping`] if it has a shape of its own. Both give readings,
//! which a [`Binder`] later turns into events.

mod assemble;
mod attributes;
mod bind;
mod cell;
mod census;
mod csv;
mod cutter;
mod decoder;
mod error;
mod event_plan;
mod flaws;
mod infer;
mod input;
mod json;
mod layout;
mod line_protocol;
mod mapping;
mod marks;
mod names;
mod nested;
mod number;
mod options;
mod order;
mod parquet;
mod payload;
mod read_ahead;
mod reader;
mod reading_reader;
mod record;
mod sniff;
mod spans;
mod survey;
mod table;
mod text;
mod time;
mod units;
mod value;

#[cfg(test)]
mod tests;

pub use attributes::{AttributeSet, Attributes};
pub use bind::{Binder, Mismatch, number_in};
pub use census::{Awaited, BadValues, Census};
pub use error::{BadLine, ErrorKind, Hint, InvalidOption, Problem, ReadError, Setting};
pub use flaws::BadValue;
pub use infer::entity_text;
pub use input::Input;
pub use json::write::{Json, write_json_line};
pub use mapping::{Absence, Mapping, MappingError};
pub use names::{find_name, is_misspelling, nearest_name};
pub use nested::paths_in;
pub use options::{DateOrder, DecimalMark, ReadOptions, RepeatedHour, TimeUnit, TimeZone};
pub use payload::{
    Format, MAX_PAYLOAD_BYTES, Payload, PayloadDecoder, PayloadOptions, Rejected, Topic,
};
pub use reader::EventReader;
pub use reading_reader::ReadingReader;
pub use spans::{Span, Spans, read_spans};
pub use survey::{Survey, Surveyed};
pub use table::TextTable;
pub use text::read_text;
