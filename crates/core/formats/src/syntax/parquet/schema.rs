//! Flattens a Parquet schema into columns.
//!
//! A struct's member becomes a column such as `pos.lat`. If the member is inside a list, each row's
//! value is a list, just as for a [nested field](crate::schema::nested) of JSON.

use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type};

use super::error::too_large;
use crate::error::ReadError;

/// The deepest nesting of schema nodes that is accepted.
const MAX_DEPTH: usize = 32;

/// A column as this crate presents it: one stored leaf, or two for a map.
pub(super) struct Column {
    pub(super) name: String,
    /// The leaf that stores the column's values.
    pub(super) values: Leaf,
    /// The leaf that stores the keys, if the column is a map. A map is read as a JSON object.
    pub(super) keys: Option<Leaf>,
}

/// One column as Parquet stores it: a leaf of the schema's tree.
pub(super) struct Leaf {
    /// The leaf's position among the file's stored columns.
    pub(super) index: usize,
    pub(super) value_type: ValueType,
    /// The definition level of a non-null value: how many optional or repeated nodes lie on the
    /// path to it.
    pub(super) present_level: i16,
    /// For each enclosing list, outermost first, the definition level (see `present_level`) at
    /// which the list has an item.
    pub(super) lists: Vec<i16>,
}

/// The logical type of a leaf's values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ValueType {
    /// The stored value needs no conversion.
    Plain,
    /// An unsigned integer, stored in the bits of a signed one.
    Unsigned,
    /// A decimal number with `scale` digits after the point.
    Decimal { scale: i32 },
    /// A timestamp, with `per_ms` stored units in a millisecond. It is local time unless `is_utc`.
    Instant { per_ms: i64, is_utc: bool },
    /// A number of days since 1970-01-01.
    Date,
    /// The time since midnight, with `per_ms` stored units in a millisecond.
    TimeOfDay { per_ms: i64 },
    /// A duration in months, days and milliseconds.
    Interval,
    /// A UUID of 16 bytes.
    Uuid,
    /// A half-precision float.
    Float16,
}

/// The state of a schema [`Walk`] along the path from the root to the current node.
#[derive(Clone, Default)]
struct SchemaPath {
    /// The column's name so far, such as `pos.lat`.
    name: String,
    /// The definition level: how many optional or repeated nodes have been passed.
    level: i16,
    /// The definition level of each repeated node that has been passed.
    lists: Vec<i16>,
    depth: usize,
}

/// A node's role in its parent. Only a `Member` adds to the column's name; the others are a list's
/// or map's wrappers.
#[derive(Clone, Copy, PartialEq)]
enum NodeRole {
    /// A named field of a struct.
    Member,
    /// The repeated node directly inside a list or a map.
    Entries,
    /// The single child of an `Entries` node: a list's item.
    Element,
}

/// A depth-first walk of the schema's tree, which collects its columns.
struct Walk<'a> {
    schema: &'a SchemaDescriptor,
    columns: Vec<Column>,
    /// How many leaves have been visited.
    leaves: usize,
}

pub(super) fn columns(schema: &SchemaDescriptor) -> Result<Vec<Column>, ReadError> {
    let mut walk = Walk { schema, columns: Vec::new(), leaves: 0 };
    let mut members = schema.root_schema().get_fields().iter();
    members.try_for_each(|node| walk.visit(node, NodeRole::Member, SchemaPath::default()))?;
    Ok(walk.columns)
}

impl Column {
    /// Whether the column holds one timestamp in each row.
    pub(super) fn is_instant(&self) -> bool {
        matches!(self.values.value_type, ValueType::Instant { .. }) && self.values.lists.is_empty()
    }

    pub(super) fn leaves(&self) -> impl Iterator<Item = &Leaf> {
        self.keys.iter().chain([&self.values])
    }
}

impl Walk<'_> {
    fn visit(
        &mut self,
        node: &Type,
        role: NodeRole,
        mut path: SchemaPath,
    ) -> Result<(), ReadError> {
        let info = node.get_basic_info();
        let repetition =
            if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED };
        path.depth += 1;
        path.level += i16::from(repetition != Repetition::REQUIRED);
        path.lists.extend((repetition == Repetition::REPEATED).then_some(path.level));
        if path.depth > MAX_DEPTH {
            return Err(too_large("columns that are nested over 32 deep"));
        }
        if role == NodeRole::Member {
            path.name.extend([if path.name.is_empty() { "" } else { "." }, node.name()]);
        }
        if node.is_primitive() {
            let value_type = value_type(&self.schema.column(self.leaves));
            let SchemaPath { name, level, lists, .. } = path;
            let values = Leaf { index: self.leaves, value_type, present_level: level, lists };
            self.columns.push(Column { name, values, keys: None });
            self.leaves += 1;
            return Ok(());
        }

        let members = node.get_fields();
        let first = self.columns.len();
        let is_map = info.converted_type() == ConvertedType::MAP;
        // In the legacy list encoding, a repeated node with one of these names is itself the list's
        // item, rather than a wrapper around it.
        let is_element = node.name() == "array" || node.name().ends_with("_tuple");
        let role = match role {
            _ if is_map || info.converted_type() == ConvertedType::LIST => NodeRole::Entries,
            NodeRole::Entries if members.len() == 1 && !is_element => NodeRole::Element,
            _ => NodeRole::Member,
        };
        members.iter().try_for_each(|member| self.visit(member, role, path.clone()))?;
        let is_flat = |column: &Column| column.values.lists.len() == 1 && column.keys.is_none();
        if is_map && self.columns.len() == first + 2 && self.columns[first..].iter().all(is_flat) {
            let values = self.columns.remove(first + 1).values;
            let keys = Some(self.columns.remove(first).values);
            self.columns.push(Column { name: path.name, values, keys });
        }
        Ok(())
    }
}

fn value_type(leaf: &ColumnDescriptor) -> ValueType {
    let per_ms = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => 1,
        TimeUnit::MICROS => 1_000,
        TimeUnit::NANOS => 1_000_000,
    };
    match (leaf.logical_type_ref(), leaf.converted_type()) {
        _ if leaf.physical_type() == Physical::INT96 => {
            ValueType::Instant { per_ms: 1, is_utc: true }
        }
        (Some(LogicalType::Timestamp(it)), _) => {
            ValueType::Instant { per_ms: per_ms(&it.unit), is_utc: it.is_adjusted_to_u_t_c }
        }
        (Some(LogicalType::Time(it)), _) => ValueType::TimeOfDay { per_ms: per_ms(&it.unit) },
        (Some(LogicalType::Uuid), _) => ValueType::Uuid,
        (Some(LogicalType::Float16), _) => ValueType::Float16,
        (_, ConvertedType::TIMESTAMP_MILLIS) => ValueType::Instant { per_ms: 1, is_utc: true },
        (_, ConvertedType::TIMESTAMP_MICROS) => ValueType::Instant { per_ms: 1_000, is_utc: true },
        (_, ConvertedType::TIME_MILLIS) => ValueType::TimeOfDay { per_ms: 1 },
        (_, ConvertedType::TIME_MICROS) => ValueType::TimeOfDay { per_ms: 1_000 },
        (_, ConvertedType::INTERVAL) => ValueType::Interval,
        (_, ConvertedType::DATE) => ValueType::Date,
        (_, ConvertedType::DECIMAL) => ValueType::Decimal { scale: leaf.type_scale() },
        (_, ConvertedType::UINT_32 | ConvertedType::UINT_64) => ValueType::Unsigned,
        _ => ValueType::Plain,
    }
}
