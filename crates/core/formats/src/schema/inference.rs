//! Infers from readings which types and fields a schema should declare.

use std::collections::BTreeMap;
use std::sync::Arc;

use portent_event::{Readings, Shape, Type, Value};

use super::resolver::bare_name;
use crate::cell::{Cell, MAX_FIELDS};
use crate::json::document::{self, valid_cell};
use crate::names;
use crate::time::columns::TimeColumns;
use crate::value::convert::{self, disambiguated_number, to_type};
use crate::value::infer::TypeInference;
use crate::value::number;

const MAX_TYPES: usize = 1000;
/// How many levels of nested objects or arrays are inspected.
const MAX_DEPTH: usize = 8;

/// Infers a schema for each type from the readings that it is given.
#[derive(Default)]
pub struct SchemaInferrer {
    types: Vec<(String, SeenFields)>,
    /// Converts the cells of nested JSON to typed values.
    inference: TypeInference,
    /// The shape of the last reading, and its time columns.
    time: Option<(Arc<Shape>, Option<TimeColumns>)>,
}

/// A field that the readings have had.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct InferredField {
    /// The name, without any unit.
    pub name: String,
    /// The type of the values or, for lists, of their items. For objects, see `members`.
    pub ty: Type,
    /// How many list levels enclose the values.
    pub lists: usize,
    /// The nested fields, if the values are objects.
    pub members: Vec<Self>,
}

/// The fields of one type or nested object, in order of first appearance.
#[derive(Default)]
struct SeenFields {
    fields: Vec<(String, TypeCounts)>,
    /// The index in `fields` for each spelling of a field's name.
    indexes: BTreeMap<String, usize>,
}

/// How many of a field's values have been of each kind.
#[derive(Default)]
struct TypeCounts {
    booleans: u64,
    integers: u64,
    doubles: u64,
    texts: u64,
    /// Whether any value was a code of digits that only a string can hold, such as `007`.
    has_codes: bool,
    /// The most list levels that have enclosed a value.
    lists: usize,
    /// The counts for the nested fields, if the values have been objects.
    members: SeenFields,
}

impl SchemaInferrer {
    /// Counts the types of these readings' values. With `skips_time`, each reading's first field is
    /// its time, and is left out with any fields that complete it, such as a separate date.
    pub fn add(&mut self, readings: &Readings, skips_time: bool) {
        for (reading, values) in readings.iter() {
            let Some(shape) = reading.shape.as_ref() else { continue };
            let is_same = |ty: &str| ty == shape.ty || names::are_alike(ty, &shape.ty);
            let known = self.types.iter().position(|(ty, _)| is_same(ty));
            if known.is_none() && self.types.len() == MAX_TYPES {
                continue;
            }
            let index = known.unwrap_or_else(|| {
                self.types.push((shape.ty.clone(), SeenFields::default()));
                self.types.len() - 1
            });
            let known_time = self.time.take().filter(|(known, _)| Arc::ptr_eq(known, shape));
            let (_, time) =
                known_time.unwrap_or_else(|| (shape.clone(), time_columns(shape, skips_time)));
            let fields = shape.fields.iter().zip(values).enumerate();
            let is_time = |at| time.as_ref().is_some_and(|it| it.contains(at));
            for (_, (name, value)) in fields.filter(|(at, _)| !is_time(*at)) {
                if let Some(counts) = self.types[index].1.counts_for(name, &shape.fields) {
                    counts.add(value, shape, (0, 0), &mut self.inference);
                }
            }
            self.time = Some((shape.clone(), time));
        }
    }

    /// Each type's name, which may be empty, and its fields.
    pub fn types(&self) -> impl Iterator<Item = (&str, Vec<InferredField>)> {
        // With several types, drop the fields that were always null: in a table of several types,
        // they are the other types' columns.
        let keeps_empty = self.types.len() == 1;
        self.types.iter().map(move |(name, members)| (&**name, members.to_fields(keeps_empty)))
    }
}

/// The shape's time columns, or `None` unless `is_first` says that its first field is the time.
fn time_columns(shape: &Shape, is_first: bool) -> Option<TimeColumns> {
    (is_first && !shape.fields.is_empty()).then(|| TimeColumns::with_main(0, &shape.fields, false))
}

impl SeenFields {
    /// The counts for a field. `None` if the name is blank or there are too many fields. Names that
    /// differ only in case, spaces or underscores are one field, unless they occur in the same
    /// reading, as `T` and `t` may.
    fn counts_for(&mut self, name: &str, siblings: &[String]) -> Option<&mut TypeCounts> {
        let index = match self.indexes.get(name) {
            Some(&index) => index,
            None if self.indexes.len() >= MAX_FIELDS || name.trim().is_empty() => return None,
            None => {
                let is_same =
                    |known: &String| names::are_alike(known, name) && !siblings.contains(known);
                let alike = self.fields.iter().position(|(known, _)| is_same(known));
                let index = alike.unwrap_or(self.fields.len());
                self.fields
                    .extend(alike.is_none().then(|| (name.to_owned(), TypeCounts::default())));
                *self.indexes.entry(name.to_owned()).or_insert(index)
            }
        };
        Some(&mut self.fields[index].1)
    }

    /// The inferred fields. A field that was always null is included, as a string, only if
    /// `keeps_empty`.
    fn to_fields(&self, keeps_empty: bool) -> Vec<InferredField> {
        let bare = |name: &str| bare_name(name).unwrap_or(name).trim().to_owned();
        let names = Vec::from_iter(self.fields.iter().map(|(name, _)| bare(name)));
        let fields = self.fields.iter().zip(&names).filter_map(|((whole, counts), name)| {
            let is_shared = names.iter().filter(|other| names::are_alike(other, name)).count() > 1;
            let members = counts.members.to_fields(true);
            let ty = counts.ty().or((keeps_empty || !members.is_empty()).then_some(Type::Text))?;
            let name = if is_shared { whole.trim().to_owned() } else { name.clone() };
            Some(InferredField { name, ty, lists: counts.lists, members })
        });
        fields.collect()
    }
}

impl TypeCounts {
    /// Counts one value. `lists` is the number of lists around it in this field, and `depth` the
    /// number of objects around the field.
    fn add(
        &mut self,
        value: &Value,
        shape: &Shape,
        (lists, depth): (usize, usize),
        inference: &mut TypeInference,
    ) {
        match value {
            Value::Bool(_) => self.booleans += 1,
            Value::Int(_) => self.integers += 1,
            Value::Double(_) => self.doubles += 1,
            Value::List(items) => {
                self.lists = self.lists.max(lists + 1);
                items.iter().for_each(|item| self.add(item, shape, (lists + 1, depth), inference));
            }
            Value::Text(text) => {
                let text = text.as_str().trim();
                let array = document::elements(text).filter(|_| lists < MAX_DEPTH);
                if let Some(members) = document::members(text).filter(|_| depth < MAX_DEPTH) {
                    let names = Vec::from_iter(members.iter().map(|(name, _)| name.to_string()));
                    for (name, json) in members {
                        if let (Some(counts), Ok(cell)) =
                            (self.members.counts_for(&name, &names), valid_cell(json))
                        {
                            counts.add(&inference.value(&cell), shape, (0, depth + 1), inference);
                        }
                    }
                } else if let Some(items) = array {
                    let cells = items.into_iter().filter_map(|json| valid_cell(json).ok());
                    let items = Vec::from_iter(cells.map(|cell: Cell<'_>| inference.value(&cell)));
                    self.add(&items.into(), shape, (lists, depth), inference);
                } else if !convert::spells_null(text) {
                    let number = disambiguated_number(value, shape);
                    self.add_text(text, number.as_ref().unwrap_or(value));
                }
            }
            _ => {}
        }
    }

    /// Counts a text value as the type that it appears to spell.
    fn add_text(&mut self, text: &str, value: &Value) {
        let fits = |ty| to_type(value, &ty, &mut Value::Null).is_ok();
        // Do not count text such as `12A` as 12 amperes: it could be a seat number.
        let is_like_seat =
            matches!(text.as_bytes(), [.., b'0'..=b'9', b'A'..=b'Z']) && !text.contains(['.', ',']);
        let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
        // Treat text such as `12E4` as a hexadecimal code. Programs write scientific notation with
        // a sign or a decimal point.
        let is_hexadecimal =
            text.contains('E') && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_padded = text.len() > 1 && text.starts_with('0');
        if is_hexadecimal || is_digits && (is_padded || number::plain_integer(text).is_none()) {
            self.has_codes = true;
        } else if fits(Type::Double) && !is_like_seat {
            let is_whole = is_digits || matches!(value, Value::Int(_));
            *(if is_whole { &mut self.integers } else { &mut self.doubles }) += 1;
        } else if text.len() > 1 && fits(Type::Bool) {
            self.booleans += 1;
        } else {
            self.texts += 1;
        }
    }

    /// The type that fits the values, or `None` if all were null. Up to 1% of text among numbers
    /// counts as bad data, and does not make the field a string.
    fn ty(&self) -> Option<Type> {
        let numbers = self.integers + self.doubles;
        Some(match (self.booleans, numbers, self.texts) {
            _ if self.has_codes => Type::Text,
            (0, 0, 0) => return None,
            (1.., 0, 0) => Type::Bool,
            (booleans, _, texts) if 100 * (booleans + texts) > numbers => Type::Text,
            _ if self.doubles > 0 => Type::Double,
            _ => Type::Long,
        })
    }
}
