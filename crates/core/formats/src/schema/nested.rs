//! Reads a field such as `pos.lat` from inside the JSON in the column `pos`.

use std::borrow::Cow;
use std::mem;

use portent_event::{Field, Shape, Type, Value};

use super::field_faults::FieldFaults;
use crate::cell::{Cell, Syntax};
use crate::error::Fault;
use crate::json::document::{self, array_items, valid_cell};
use crate::names;
use crate::value::convert;

/// The fields inside one JSON object, or array of objects, as a tree. The JSON is parsed once for
/// all of them.
#[derive(Clone, Default)]
pub(crate) struct NestedFields {
    /// The slots of all fields inside the object, at any depth.
    slots: Vec<usize>,
    /// The object's members that fields are read from, by name.
    members: Vec<(String, MemberTarget)>,
}

/// What one member of a JSON object is read into.
#[derive(Clone)]
enum MemberTarget {
    /// The field in this slot.
    Field(usize),
    /// Further fields, nested inside the member.
    Object(NestedFields),
}

/// Reads the nested fields of one event.
pub(crate) struct NestedReader<'a, R> {
    pub(crate) fields: &'a [Field],
    /// The event's values. Nested fields start as null, and stay null if they are missing.
    pub(crate) values: &'a mut [Value],
    pub(crate) faults: &'a mut FieldFaults,
    /// Converts a member to its field's type.
    pub(crate) read: R,
}

/// Appends a cell's name or, if it holds objects, the path of each value in them.
pub(crate) fn add_paths(name: &str, cell: &Cell<'_>, paths: &mut Vec<String>) {
    const MAX_PATHS: usize = 1024;
    const MAX_PATH_BYTES: usize = 200;
    let first_element = document::elements(&cell.text).and_then(|all| all.first().copied());
    let json = first_element.unwrap_or(&cell.text).trim();
    match document::members(json).filter(|_| name.len() < MAX_PATH_BYTES) {
        _ if paths.len() >= MAX_PATHS || name.is_empty() => {}
        None => paths.push(name.to_owned()),
        Some(members) => members.iter().for_each(|(member, json)| {
            add_paths(&format!("{name}.{member}"), &Cell::new(*json, Syntax::Nested), paths);
        }),
    }
}

/// The field names of a reading. A value that is a JSON object gives the dotted path of each member
/// instead.
pub fn field_paths(shape: &Shape, values: &[Value]) -> Vec<String> {
    let mut paths = Vec::new();
    for (name, value) in shape.fields.iter().zip(values) {
        add_paths(name, &Cell::of(first_item(value)), &mut paths);
    }
    paths
}

/// The first item of a list, or the value itself if it is not a non-empty list. The names of a
/// list's nested fields are taken from its first item.
pub(crate) fn first_item(value: &Value) -> &Value {
    value.as_list().and_then(<[_]>::first).unwrap_or(value)
}

/// The ways to split a field's name into a column name and a path inside that column, longest
/// column name first.
pub(crate) fn splits(name: &str) -> impl Iterator<Item = (&str, &str)> {
    name.rmatch_indices('.').map(|(dot, _)| (&name[..dot], &name[dot + 1..]))
}

/// Whether a column called `column` could hold `field`, either directly or inside its JSON.
pub(crate) fn could_supply(column: &str, field: &str) -> bool {
    names::are_alike(field, column)
        || splits(field).any(|(parent, _)| names::are_alike(parent, column))
}

impl NestedFields {
    /// Adds the field at a dotted `path`.
    pub(crate) fn add(&mut self, path: &str, slot: usize) {
        self.slots.push(slot);
        let Some((first, rest)) = path.split_once('.') else {
            return self.members.push((path.to_owned(), MemberTarget::Field(slot)));
        };
        for (name, member) in &mut self.members {
            if let MemberTarget::Object(inner) = member
                && name == first
            {
                return inner.add(rest, slot);
            }
        }
        let mut inner = Self::default();
        inner.add(rest, slot);
        self.members.push((first.to_owned(), MemberTarget::Object(inner)));
    }

    /// Whether the field in `slot` is among these fields, at any depth.
    pub(crate) fn holds(&self, slot: usize) -> bool {
        self.slots.contains(&slot)
    }

    /// The index in `found` of the member called `wanted`: an exact match, or else a name that
    /// differs only in case, spaces or underscores and is not another field's exact name.
    fn find(&self, found: &[(Cow<'_, str>, &str)], wanted: &str) -> Option<usize> {
        let is_claimed = |name: &str| self.members.iter().any(|(other, _)| other == name);
        let is_alike = |name: &str| names::are_alike(name, wanted) && !is_claimed(name);
        let exact = found.iter().position(|(name, _)| name == wanted);
        exact.or_else(|| found.iter().position(|(name, _)| is_alike(name)))
    }
}

// In these methods, `depth` is the number of arrays around the current object. Each array
// corresponds to one list level of the fields' types.
impl<R: FnMut(&Cell<'_>, &Type, &mut Value) -> convert::Converted> NestedReader<'_, R> {
    /// Reads the nested fields from a reading's value, in which objects are JSON text and arrays
    /// may be lists.
    #[inline(never)]
    pub(crate) fn read_value(&mut self, parent: &NestedFields, value: &Value, depth: usize) {
        match value {
            Value::List(items) => {
                let read = |this: &mut Self, item: &Value| this.read_value(parent, item, depth + 1);
                self.read_array(parent, items, depth, read);
            }
            _ => self.read_text(parent, &Cell::of(value).text, depth),
        }
    }

    /// Reads the nested fields from the text of a cell.
    #[inline(never)]
    pub(crate) fn read_text(&mut self, parent: &NestedFields, text: &str, depth: usize) {
        let text = text.trim();
        if let Some(members) = document::members(text) {
            self.read_object(parent, &members, depth);
        } else if let Some(items) = array_items(text) {
            let read = |this: &mut Self, item: &Cell| this.read_text(parent, &item.text, depth + 1);
            self.read_array(parent, &items, depth, read);
        } else if !convert::spells_null(text) {
            let wanted = match self.first_without_list(parent, depth) {
                Some(_) => "is not a JSON object",
                None => "is not a JSON object or array",
            };
            self.faults.record(parent.slots[0], Err(Fault::bad_value(text, wanted)));
        }
    }

    /// Reads the nested fields from an object's members, `found`.
    fn read_object(&mut self, parent: &NestedFields, found: &[(Cow<'_, str>, &str)], depth: usize) {
        for (name, member) in &parent.members {
            let Some(at) = parent.find(found, name) else { continue };
            match (member, valid_cell(found[at].1)) {
                (&MemberTarget::Field(slot), cell) => {
                    let ty = item_type(&self.fields[slot].ty, depth);
                    let read = cell.and_then(|cell| (self.read)(&cell, ty, &mut self.values[slot]));
                    let read = if depth > 0 { convert::marker_as_null(read) } else { read };
                    self.faults.record(slot, read);
                }
                (MemberTarget::Object(inner), Ok(cell)) => self.read_text(inner, &cell.text, depth),
                (MemberTarget::Object(inner), Err(fault)) => {
                    self.faults.record(inner.slots[0], Err(fault))
                }
            }
        }
    }

    /// Reads an array of objects: each nested field becomes a list with one item for each element.
    fn read_array<T>(
        &mut self,
        parent: &NestedFields,
        elements: &[T],
        depth: usize,
        fill: impl Fn(&mut Self, &T),
    ) {
        if let Some(slot) = self.first_without_list(parent, depth) {
            let fault = Fault::bad_line("there is an array where a JSON object should be");
            return self.faults.record(slot, Err(fault));
        }
        let mut lists: Vec<_> =
            parent.slots.iter().map(|_| Vec::with_capacity(elements.len())).collect();
        for element in elements {
            fill(self, element);
            for (&slot, list) in parent.slots.iter().zip(&mut lists) {
                list.push(mem::take(&mut self.values[slot]));
            }
        }
        for (&slot, list) in parent.slots.iter().zip(lists) {
            self.values[slot] = list.into();
        }
    }

    /// The slot of a nested field that cannot take an array at this depth, because its type has too
    /// few list levels. `None` if all of them can.
    fn first_without_list(&self, parent: &NestedFields, depth: usize) -> Option<usize> {
        let is_list =
            |slot: usize| matches!(item_type(&self.fields[slot].ty, depth), Type::List(_));
        parent.slots.iter().copied().find(|&slot| !is_list(slot))
    }
}

/// The type that remains of `ty` after removing `depth` list levels.
fn item_type(ty: &Type, depth: usize) -> &Type {
    match ty {
        Type::List(item) if depth > 0 => item_type(item, depth - 1),
        _ => ty,
    }
}
