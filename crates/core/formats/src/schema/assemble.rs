//! Assembles a reading from a row of cells, without a schema.

use std::sync::Arc;

use foldhash::HashMap;
use portent_event::{Reading, Readings, Shape, Text, Timestamp, Value};

use super::layout::Layout;
use super::resolver::ColumnResolver;
use crate::cell::{Cell, Syntax};
use crate::error::Fault;
use crate::names;
use crate::options::ReadOptions;
use crate::time::columns::{TimeColumns, is_plain_time_name};
use crate::value::decimal_marks::DecimalMarks;
use crate::value::infer::{TypeInference, entity_text};

/// The field that holds a reading's id. It is not `id`, since devices often use that name for the
/// entity or a sensor.
pub(crate) const ID_FIELD: &str = "message_id";

/// The size at which a cache of shapes (readings' type and field names) is cleared. It needs a
/// limit because senders can create any number of shapes.
pub(super) const MAX_SHAPE_BYTES: usize = 4 << 20;

/// The role of each column in a reading: time, type, id, key or ordinary field.
#[derive(Clone, Default)]
pub(crate) struct ColumnRoles {
    pub(crate) time: Option<TimeColumns>,
    /// The names of the columns that could be the time, if there are several and none was chosen.
    pub(crate) ambiguous_times: Vec<String>,
    /// The column that names the event type.
    pub(crate) ty: Option<usize>,
    /// The column that holds the reading's id.
    pub(crate) id: Option<usize>,
    /// The column and the name of each field.
    fields: Vec<(usize, String)>,
    /// The index of the key field in `fields`.
    pub(crate) key: Option<usize>,
    /// Identifies these roles in the assembler's cache of shapes.
    serial: u64,
    /// The shape of the last reading with these roles, which saves a cache lookup.
    pub(crate) latest_shape: Option<Arc<Shape>>,
}

/// A reading's metadata, which the caller passes to the [`Assembler`] along with the row.
pub(crate) struct ReadingHeader<'a> {
    pub(crate) time: Timestamp,
    pub(crate) ty: &'a str,
    pub(crate) id: Text,
    pub(crate) entity: EntityOrigin<'a>,
}

/// Where a reading's entity comes from. An entity from outside the row is also written into the key
/// field.
#[derive(Clone, Copy)]
pub(crate) enum EntityOrigin<'a> {
    /// The row's key field.
    Key,
    /// The row's key field or, if that is null or missing, this value.
    KeyOr(&'a Value),
    /// This value, whatever the row says.
    Always(&'a Value),
}

/// The key of the shape cache: [`ColumnRoles::serial`], whether the key field was appended to the
/// row's fields, and [`Shape::has_decimal_comma`].
type ShapeKey = (u64, bool, Option<bool>);

/// Builds readings. Those with the same type and field names share one cached [`Shape`].
#[derive(Default)]
pub(crate) struct Assembler {
    /// What the input has shown about its decimal marks.
    pub(crate) decimal_marks: DecimalMarks,
    /// Converts cells to values of the types that they appear to have.
    pub(crate) inference: TypeInference,
    key_field: Option<String>,
    /// The interned shapes, by key and then by type name.
    shapes: HashMap<ShapeKey, HashMap<String, Arc<Shape>>>,
    /// The estimated size of `shapes`, for [`MAX_SHAPE_BYTES`].
    shape_bytes: usize,
    /// The last [`ColumnRoles::serial`] that was assigned.
    last_serial: u64,
    /// The values of the reading that is being assembled.
    values: Vec<Value>,
}

/// The approximate memory that a shape and its cache entry take, in bytes.
pub(crate) fn estimate_size(shape: &Shape) -> usize {
    let names = shape.fields.iter().chain([&shape.ty]);
    256 + names.map(|name| size_of::<String>() + name.len()).sum::<usize>()
}

impl ColumnRoles {
    /// The type that the row names, or the empty string.
    #[inline]
    pub(crate) fn type_name<'a>(&self, cells: &'a [Cell<'_>]) -> &'a str {
        let cell = self.ty.map(|at| &cells[at]).filter(|cell| cell.syntax != Syntax::Null);
        cell.map_or("", |cell| cell.text.trim())
    }

    pub(crate) fn field_columns(&self) -> impl Iterator<Item = usize> {
        self.fields.iter().map(|&(column, _)| column)
    }
}

impl Assembler {
    pub(crate) fn new(options: &ReadOptions) -> Self {
        let marks = DecimalMarks::new(options.decimal_mark);
        Self { decimal_marks: marks, key_field: options.key_field.clone(), ..Self::default() }
    }

    /// The roles of a layout's columns, derived from their names on first use.
    #[inline]
    pub(crate) fn roles<'a>(
        &mut self,
        layout: &'a mut Layout,
        resolver: &ColumnResolver,
    ) -> &'a mut ColumnRoles {
        let roles = layout.roles.take().unwrap_or_else(|| self.find_roles(layout, resolver));
        layout.roles.insert(roles)
    }

    /// Creates roles with no time, type or id column. `fields` has each field's column and name.
    pub(crate) fn plain_roles(&mut self, fields: Vec<(usize, String)>) -> ColumnRoles {
        let field_names: Vec<_> = fields.iter().map(|(_, name)| name.clone()).collect();
        let key = self.key_field.as_ref().and_then(|key| names::find_name(&field_names, key));
        self.last_serial += 1;
        ColumnRoles { key, fields, serial: self.last_serial, ..ColumnRoles::default() }
    }

    /// Derives the role of each of a layout's columns from its name.
    #[cold]
    fn find_roles(&mut self, layout: &Layout, resolver: &ColumnResolver) -> Box<ColumnRoles> {
        let time = layout.has_time.then_some(layout.time.main);
        // Leave a column called `type` out of the fields, since binding to a schema restores it
        // from the reading's type. A type column that the user named must stay a field.
        let dropped = layout.ty.filter(|_| !resolver.is_type_field_given());
        let others = (0..layout.names.len()).filter(|&at| ![time, dropped].contains(&Some(at)));
        let fields = time.into_iter().chain(others).map(|at| (at, layout.names[at].clone()));
        let candidates = layout.names.iter().filter(|name| {
            time.is_none() && is_plain_time_name(name) && resolver.could_be_time(name)
        });
        Box::new(ColumnRoles {
            time: layout.has_time.then(|| layout.time.clone()),
            ambiguous_times: candidates.cloned().collect(),
            ty: layout.ty,
            id: names::find_name(&layout.names, ID_FIELD),
            ..self.plain_roles(fields.collect())
        })
    }

    /// Builds a row's reading, and keeps its values for the next call of [`Assembler::push`].
    #[inline]
    pub(crate) fn assemble(
        &mut self,
        cells: &[Cell<'_>],
        roles: &mut ColumnRoles,
        head: ReadingHeader<'_>,
    ) -> Result<Reading, Fault> {
        self.values.clear();
        let mut resolved = Vec::new();
        for (index, (column, name)) in roles.fields.iter().enumerate() {
            let cell = &cells[*column];
            // Resolve the decimal mark of each ambiguous number. Skip the key field, which is an
            // identifier even if it looks like `1.234`.
            if self.decimal_marks.may_be_ambiguous(cell)
                && roles.key != Some(index)
                && let Some(number) = self
                    .decimal_marks
                    .resolve(*column, cell)
                    .map_err(|fault| fault.in_column(name))?
            {
                resolved.push((index, cell, number));
            }
            self.values.push(self.inference.value(cell));
        }
        let mark = resolved.iter().find(|(.., number)| !number.is_plain);
        let mark = mark.map(|(.., number)| number.has_decimal_comma);
        for (index, cell, number) in resolved.into_iter().filter(|_| mark.is_some()) {
            // A shape records one decimal mark, by which its numbers are parsed when they are bound
            // to a schema. So keep a number as text if it has that mark, and otherwise convert it
            // now.
            let fits = mark == Some(number.has_decimal_comma);
            self.values[index] = if fits { (*cell.text).into() } else { number.number };
        }
        Ok(self.finish(roles, head, mark))
    }

    /// Like [`Self::assemble`], for a row whose values are already typed.
    #[inline]
    pub(crate) fn assemble_typed(
        &mut self,
        value_of: impl Fn(usize) -> Value,
        roles: &mut ColumnRoles,
        head: ReadingHeader<'_>,
    ) -> Reading {
        self.values.clear();
        self.values.extend(roles.field_columns().map(value_of));
        self.finish(roles, head, None)
    }

    /// Builds the reading for `self.values`, with its entity and shape. `mark` becomes
    /// [`Shape::has_decimal_comma`].
    #[inline]
    fn finish(
        &mut self,
        roles: &mut ColumnRoles,
        head: ReadingHeader<'_>,
        mark: Option<bool>,
    ) -> Reading {
        let key = roles.key.map(|index| &mut self.values[index]);
        let entity = match (head.entity, key) {
            (EntityOrigin::Key, None) => Text::default(),
            (EntityOrigin::Key, Some(key)) => entity_text(key),
            (EntityOrigin::KeyOr(_), Some(key)) if !key.is_null() => entity_text(key),
            (EntityOrigin::KeyOr(entity) | EntityOrigin::Always(entity), key) => {
                match key {
                    Some(key) => key.clone_from(entity),
                    None => self.values.extend(self.key_field.as_ref().map(|_| entity.clone())),
                }
                entity_text(entity)
            }
        };

        let width = self.values.len();
        let is_same = |shape: &Shape| {
            shape.ty == head.ty && shape.fields.len() == width && shape.has_decimal_comma == mark
        };
        let shape = match &roles.latest_shape {
            Some(shape) if is_same(shape) => shape.clone(),
            _ => self.find_shape(roles, head.ty, mark),
        };
        let mut reading = Reading::new(head.time, shape);
        (reading.entity, reading.id) = (entity, head.id);
        reading
    }

    /// Appends `reading` with the values from the last call that assembled one.
    #[inline]
    pub(crate) fn push(&mut self, reading: Reading, readings: &mut Readings) {
        readings.push(reading, self.values.drain(..));
    }

    /// The shape for `roles`, the type name `ty` and the decimal mark, from the cache or newly
    /// added to it.
    #[inline(never)]
    fn find_shape(&mut self, roles: &mut ColumnRoles, ty: &str, mark: Option<bool>) -> Arc<Shape> {
        if self.shape_bytes > MAX_SHAPE_BYTES {
            self.shapes.clear();
            self.shape_bytes = 0;
        }
        let added_key = self.key_field.as_ref().filter(|_| self.values.len() > roles.fields.len());
        let by_type = self.shapes.entry((roles.serial, added_key.is_some(), mark)).or_default();
        let shape = by_type.get(ty).cloned().unwrap_or_else(|| {
            let fields = roles.fields.iter().map(|(_, name)| name).chain(added_key);
            let shape = Shape::with_decimal_mark(ty, fields, mark);
            self.shape_bytes += estimate_size(&shape);
            by_type.insert(ty.to_owned(), shape.clone());
            shape
        });
        roles.latest_shape.insert(shape).clone()
    }
}
