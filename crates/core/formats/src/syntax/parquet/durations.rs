//! Finds the unit of a duration column, which Parquet stores as a bare integer.
//!
//! Arrow's writers, and so pandas and Polars, put the unit in an Arrow schema in the footer. That
//! schema is a FlatBuffer. So little of it is needed that it is decoded here, without Arrow's
//! crates.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::options::TimeUnit;

/// The key of the Arrow schema in the footer's key-value metadata.
pub(super) const ARROW_SCHEMA_KEY: &str = "ARROW:schema";

// Field numbers from Arrow's `Message.fbs` and `Schema.fbs`, each named after its table and field.
const MESSAGE_HEADER: usize = 2;
const SCHEMA_FIELDS: usize = 1;
const FIELD_NAME: usize = 0;
const FIELD_TYPE_TAG: usize = 2;
const FIELD_TYPE: usize = 3;
const DURATION_UNIT: usize = 0;
/// The tag of `Duration` in Arrow's `Type` union.
const DURATION_TYPE_TAG: u8 = 18;
/// The units, in the order of Arrow's `TimeUnit` enum.
const UNITS: [TimeUnit; 4] =
    [TimeUnit::Seconds, TimeUnit::Milliseconds, TimeUnit::Microseconds, TimeUnit::Nanoseconds];

/// The time unit of `column`, if it is a duration. `schema` is the Arrow schema, in base64.
pub(super) fn unit_of(column: &str, schema: &str) -> Option<TimeUnit> {
    let bytes = BASE64_STANDARD.decode(schema).ok()?;
    // Skip the prefix of an Arrow IPC message: a continuation marker and a length, 4 bytes each.
    let buffer = FlatBuffer(bytes.get(8..)?);
    let schema = buffer.follow(buffer.field(buffer.follow(0)?, MESSAGE_HEADER)?)?;
    let fields = buffer.follow(buffer.field(schema, SCHEMA_FIELDS)?)?;
    let fields = (1..=buffer.read_u32(fields)?).map_while(|at| buffer.follow(fields + 4 * at));
    let is_wanted = |&field: &usize| {
        let name = buffer.field(field, FIELD_NAME).and_then(|at| buffer.follow(at));
        name.and_then(|at| buffer.0.get(at + 4..)?.get(..buffer.read_u32(at)?))
            == Some(column.as_bytes())
    };
    let field = { fields }.find(is_wanted)?;
    buffer
        .read_bytes(buffer.field(field, FIELD_TYPE_TAG)?)
        .filter(|tag| *tag == [DURATION_TYPE_TAG])?;
    match buffer.field(buffer.follow(buffer.field(field, FIELD_TYPE)?)?, DURATION_UNIT) {
        Some(at) => UNITS.get(usize::from(u16::from_le_bytes(buffer.read_bytes(at)?))).copied(),
        None => Some(TimeUnit::Milliseconds),
    }
}

/// Bytes in the FlatBuffers format. A read that is out of bounds gives `None`.
struct FlatBuffer<'a>(&'a [u8]);

impl FlatBuffer<'_> {
    fn read_bytes<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.0.get(at..)?.first_chunk().copied()
    }

    /// The `u32` stored at `at`: a length or an offset.
    fn read_u32(&self, at: usize) -> Option<usize> {
        self.read_bytes(at).map(|bytes| u32::from_le_bytes(bytes) as usize)
    }

    /// The position that the offset stored at `at` points to.
    fn follow(&self, at: usize) -> Option<usize> {
        at.checked_add(self.read_u32(at)?)
    }

    /// The position of a table's field, or `None` if the field has its default value.
    fn field(&self, table: usize, number: usize) -> Option<usize> {
        let short = |at| self.read_bytes(at).map(|bytes| usize::from(u16::from_le_bytes(bytes)));
        let offsets =
            table.checked_add_signed(-(i32::from_le_bytes(self.read_bytes(table)?) as isize))?;
        let entry = Some(4 + 2 * number).filter(|entry| Some(*entry) < short(offsets))?;
        short(offsets + entry).filter(|offset| *offset > 0).map(|offset| table + offset)
    }
}
