//! A Parquet schema to flat columns.
//!
//! A struct's member is a column such as `pos.lat`, and each list around it makes its values lists,
//! just as a [nested field](crate::nested) has them.

use ::parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit, Type as Physical};
use ::parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type};

use super::file::too_large;
use crate::ReadError;

const MAX_DEPTH: usize = 32;

/// One column of a row.
pub(super) struct Column {
    pub(super) name: String,
    pub(super) values: Leaf,
    /// If it is a map, its keys. It is then read as a JSON object.
    pub(super) keys: Option<Leaf>,
}

/// One column as it is stored.
pub(super) struct Leaf {
    pub(super) index: usize,
    pub(super) meaning: Meaning,
    /// The definition level of a value that is there.
    pub(super) present: i16,
    /// For each list around it, outermost first, the definition level of an item.
    pub(super) lists: Vec<i16>,
}

/// What the stored values stand for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    Plain,
    Unsigned,
    Decimal { scale: i32 },
    Instant { per_ms: i64, is_utc: bool },
    Date,
    TimeOfDay { per_ms: i64 },
    Interval,
    Uuid,
    Float16,
}

/// Where the walk through the schema is.
#[derive(Clone, Default)]
struct Place {
    name: String,
    level: i16,
    lists: Vec<i16>,
    depth: usize,
}

/// What a node is to its parent. A list's own nodes have no part in names.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Member,
    Entries,
    Element,
}

struct Walk<'a> {
    schema: &'a SchemaDescriptor,
    columns: Vec<Column>,
    leaves: usize,
}

pub(super) fn columns(schema: &SchemaDescriptor) -> Result<Vec<Column>, ReadError> {
    let mut walk = Walk { schema, columns: Vec::new(), leaves: 0 };
    let mut members = schema.root_schema().get_fields().iter();
    members.try_for_each(|node| walk.visit(node, Part::Member, Place::default()))?;
    Ok(walk.columns)
}

impl Column {
    pub(super) fn is_instant(&self) -> bool {
        matches!(self.values.meaning, Meaning::Instant { .. }) && self.values.lists.is_empty()
    }

    pub(super) fn leaves(&self) -> impl Iterator<Item = &Leaf> {
        self.keys.iter().chain([&self.values])
    }
}

impl Walk<'_> {
    fn visit(&mut self, node: &Type, part: Part, mut place: Place) -> Result<(), ReadError> {
        let info = node.get_basic_info();
        let repetition =
            if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED };
        place.depth += 1;
        place.level += i16::from(repetition != Repetition::REQUIRED);
        place.lists.extend((repetition == Repetition::REPEATED).then_some(place.level));
        if place.depth > MAX_DEPTH {
            return Err(too_large("columns that are nested over 32 deep"));
        }
        if part == Part::Member {
            place.name.extend([if place.name.is_empty() { "" } else { "." }, node.name()]);
        }
        if node.is_primitive() {
            let meaning = meaning(&self.schema.column(self.leaves));
            let values =
                Leaf { index: self.leaves, meaning, present: place.level, lists: place.lists };
            self.columns.push(Column { name: place.name, values, keys: None });
            self.leaves += 1;
            return Ok(());
        }

        let (members, first) = (node.get_fields(), self.columns.len());
        let is_map = info.converted_type() == ConvertedType::MAP;
        // Early writers had the element itself repeat, under one of these names.
        let is_element = node.name() == "array" || node.name().ends_with("_tuple");
        let part = match part {
            _ if is_map || info.converted_type() == ConvertedType::LIST => Part::Entries,
            Part::Entries if members.len() == 1 && !is_element => Part::Element,
            _ => Part::Member,
        };
        members.iter().try_for_each(|member| self.visit(member, part, place.clone()))?;
        let is_flat = |column: &Column| column.values.lists.len() == 1 && column.keys.is_none();
        if is_map && self.columns.len() == first + 2 && self.columns[first..].iter().all(is_flat) {
            let values = self.columns.remove(first + 1).values;
            let keys = Some(self.columns.remove(first).values);
            self.columns.push(Column { name: place.name, values, keys });
        }
        Ok(())
    }
}

fn meaning(leaf: &ColumnDescriptor) -> Meaning {
    let per_ms = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => 1,
        TimeUnit::MICROS => 1_000,
        TimeUnit::NANOS => 1_000_000,
    };
    match (leaf.logical_type_ref(), leaf.converted_type()) {
        _ if leaf.physical_type() == Physical::INT96 => {
            Meaning::Instant { per_ms: 1, is_utc: true }
        }
        (Some(LogicalType::Timestamp(it)), _) => {
            Meaning::Instant { per_ms: per_ms(&it.unit), is_utc: it.is_adjusted_to_u_t_c }
        }
        (Some(LogicalType::Time(it)), _) => Meaning::TimeOfDay { per_ms: per_ms(&it.unit) },
        (Some(LogicalType::Uuid), _) => Meaning::Uuid,
        (Some(LogicalType::Float16), _) => Meaning::Float16,
        (_, ConvertedType::TIMESTAMP_MILLIS) => Meaning::Instant { per_ms: 1, is_utc: true },
        (_, ConvertedType::TIMESTAMP_MICROS) => Meaning::Instant { per_ms: 1_000, is_utc: true },
        (_, ConvertedType::TIME_MILLIS) => Meaning::TimeOfDay { per_ms: 1 },
        (_, ConvertedType::TIME_MICROS) => Meaning::TimeOfDay { per_ms: 1_000 },
        (_, ConvertedType::INTERVAL) => Meaning::Interval,
        (_, ConvertedType::DATE) => Meaning::Date,
        (_, ConvertedType::DECIMAL) => Meaning::Decimal { scale: leaf.type_scale() },
        (_, ConvertedType::UINT_32 | ConvertedType::UINT_64) => Meaning::Unsigned,
        _ => Meaning::Plain,
    }
}
