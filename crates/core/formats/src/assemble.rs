//! A row of cells to a reading.

use std::sync::Arc;

use foldhash::HashMap;
use portent_event::{Reading, Readings, Shape, Text, Timestamp, Value};

use crate::cell::{Cell, Syntax};
use crate::error::Fault;
use crate::infer::{Inference, entity_text};
use crate::layout::{Columns, Layout};
use crate::marks::Marks;
use crate::time::{TimeColumns, is_plain_time_name};
use crate::{DecimalMark, names};

/// `id` would not do: that is as often the entity or a sensor.
pub(crate) const ID_FIELD: &str = "message_id";

const MAX_SHAPE_BYTES: usize = 4 << 20;

/// What each column of a row is to a reading.
#[derive(Clone)]
pub(crate) struct Roles {
    pub(crate) time: Option<TimeColumns>,
    /// The names that could be the time, if there are several.
    pub(crate) rival_times: Vec<String>,
    pub(crate) ty: Option<usize>,
    pub(crate) id: Option<usize>,
    /// The column and the name of each field.
    fields: Vec<(usize, String)>,
    /// The key's place among the fields.
    pub(crate) key: Option<usize>,
    serial: u64,
    pub(crate) latest_shape: Option<Arc<Shape>>,
}

/// What a reading is, but for its cells.
pub(crate) struct Head<'a> {
    pub(crate) time: Timestamp,
    pub(crate) ty: &'a str,
    pub(crate) id: Text,
    pub(crate) entity: Entity<'a>,
}

/// Where the entity is named. One from outside the row is written into the key field.
#[derive(Clone, Copy)]
pub(crate) enum Entity<'a> {
    Key,
    KeyOr(&'a Value),
    Always(&'a Value),
}

/// The roles' serial number, whether the key field is added, and the decimal mark.
type ShapeKey = (u64, bool, Option<bool>);

/// Builds readings that share their shapes.
pub(crate) struct Assembler {
    pub(crate) marks: Marks,
    pub(crate) inference: Inference,
    key_field: Option<String>,
    /// And then by type.
    shapes: HashMap<ShapeKey, HashMap<String, Arc<Shape>>>,
    shape_bytes: usize,
    roles_made: u64,
    values: Vec<Value>,
}

/// About how much memory a shape takes, with its place in a table.
pub(crate) fn footprint(shape: &Shape) -> usize {
    let names = shape.fields.iter().chain([&shape.ty]);
    256 + names.map(|name| size_of::<String>() + name.len()).sum::<usize>()
}

impl Roles {
    /// The type that the row names, or nothing.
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
    pub(crate) fn new(key_field: Option<&str>, decimal_mark: Option<DecimalMark>) -> Self {
        Self {
            marks: Marks::new(decimal_mark),
            inference: Inference::default(),
            key_field: key_field.map(str::to_owned),
            shapes: HashMap::default(),
            shape_bytes: 0,
            roles_made: 0,
            values: Vec::new(),
        }
    }

    /// The roles that a layout's names tell.
    #[inline]
    pub(crate) fn roles<'a>(&mut self, layout: &'a mut Layout, columns: &Columns) -> &'a mut Roles {
        let roles = layout.roles.take().unwrap_or_else(|| self.find_roles(layout, columns));
        layout.roles.insert(roles)
    }

    /// The roles of columns that are fields and nothing more.
    pub(crate) fn plain_roles(&mut self, fields: Vec<(usize, String)>) -> Roles {
        let field_names: Vec<_> = fields.iter().map(|(_, name)| name.clone()).collect();
        let find = |key: &String| names::find(&field_names, key).first().copied();
        self.roles_made += 1;
        Roles {
            time: None,
            rival_times: Vec::new(),
            ty: None,
            id: None,
            key: self.key_field.as_ref().and_then(find),
            fields,
            serial: self.roles_made,
            latest_shape: None,
        }
    }

    #[cold]
    fn find_roles(&mut self, layout: &Layout, columns: &Columns) -> Box<Roles> {
        let time = layout.has_time.then_some(layout.time.main);
        // A schema gets `type` from the reading's type. It could not so get a column of another name.
        let dropped = layout.ty.filter(|_| !columns.is_type_field_given());
        let others = (0..layout.names.len()).filter(|&at| ![time, dropped].contains(&Some(at)));
        let fields = time.into_iter().chain(others).map(|at| (at, layout.names[at].clone()));
        let rivals = layout.names.iter().filter(|name| {
            time.is_none() && is_plain_time_name(name) && columns.could_be_time(name)
        });
        Box::new(Roles {
            time: layout.has_time.then(|| layout.time.clone()),
            rival_times: rivals.cloned().collect(),
            ty: layout.ty,
            id: names::find(&layout.names, ID_FIELD).first().copied(),
            ..self.plain_roles(fields.collect())
        })
    }

    /// The reading of a row. [`Assembler::push`] adds its values.
    #[inline]
    pub(crate) fn assemble(
        &mut self,
        cells: &[Cell<'_>],
        roles: &mut Roles,
        head: Head<'_>,
    ) -> Result<Reading, Fault> {
        self.values.clear();
        let mut resolved = Vec::new();
        for (place, (column, name)) in roles.fields.iter().enumerate() {
            let cell = &cells[*column];
            // A key is a name, even if it looks like `1.234`.
            if self.marks.concerns(cell)
                && roles.key != Some(place)
                && let Some(meaning) =
                    self.marks.resolve(*column, cell).map_err(|fault| fault.in_column(name))?
            {
                resolved.push((place, cell, meaning));
            }
            self.values.push(self.inference.value(cell));
        }
        let mark = resolved.iter().find(|(.., meaning)| !meaning.is_plain);
        let mark = mark.map(|(.., meaning)| meaning.has_decimal_comma);
        for (place, cell, meaning) in resolved.into_iter().filter(|_| mark.is_some()) {
            // A shape has one mark, so a column that has the other cannot keep its text.
            let fits = mark == Some(meaning.has_decimal_comma);
            self.values[place] = if fits { (*cell.text).into() } else { meaning.number };
        }
        Ok(self.finish(roles, head, mark))
    }

    /// As [`Self::assemble`], for a row whose values are known.
    #[inline]
    pub(crate) fn assemble_typed(
        &mut self,
        value_of: impl Fn(usize) -> Value,
        roles: &mut Roles,
        head: Head<'_>,
    ) -> Reading {
        self.values.clear();
        self.values.extend(roles.field_columns().map(value_of));
        self.finish(roles, head, None)
    }

    #[inline]
    fn finish(&mut self, roles: &mut Roles, head: Head<'_>, mark: Option<bool>) -> Reading {
        let key = roles.key.map(|place| &mut self.values[place]);
        let entity = match (head.entity, key) {
            (Entity::Key, None) => Text::default(),
            (Entity::Key, Some(key)) => entity_text(key),
            (Entity::KeyOr(_), Some(key)) if !key.is_null() => entity_text(key),
            (Entity::KeyOr(entity) | Entity::Always(entity), key) => {
                match key {
                    Some(key) => key.clone_from(entity),
                    None => self.values.extend(self.key_field.as_ref().map(|_| entity.clone())),
                }
                entity_text(entity)
            }
        };

        let width = self.values.len();
        let shape = match &roles.latest_shape {
            Some(shape)
                if shape.ty == head.ty
                    && shape.fields.len() == width
                    && shape.has_decimal_comma == mark =>
            {
                shape.clone()
            }
            _ => self.find_shape(roles, head.ty, mark),
        };
        let mut reading = Reading::new(head.time, shape);
        (reading.entity, reading.id) = (entity, head.id);
        reading
    }

    /// Appends the reading that was assembled last.
    #[inline]
    pub(crate) fn push(&mut self, reading: Reading, readings: &mut Readings) {
        readings.push(reading, self.values.drain(..));
    }

    #[inline(never)]
    fn find_shape(&mut self, roles: &mut Roles, ty: &str, mark: Option<bool>) -> Arc<Shape> {
        if self.shape_bytes > MAX_SHAPE_BYTES {
            self.shapes.clear();
            self.shape_bytes = 0;
        }
        let added_key = self.key_field.as_ref().filter(|_| self.values.len() > roles.fields.len());
        let by_type = self.shapes.entry((roles.serial, added_key.is_some(), mark)).or_default();
        let shape = by_type.get(ty).cloned().unwrap_or_else(|| {
            let shape =
                Shape::marked(ty, roles.fields.iter().map(|(_, name)| name).chain(added_key), mark);
            self.shape_bytes += footprint(&shape);
            by_type.insert(ty.to_owned(), shape.clone());
            shape
        });
        roles.latest_shape.insert(shape).clone()
    }
}
