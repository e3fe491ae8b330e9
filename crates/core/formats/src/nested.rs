//! Reads a field such as `pos.lat` from inside the JSON in the column `pos`.

use std::borrow::Cow;
use std::mem;

use portent_event::{Field, Shape, Type, Value};

use crate::cell::{Cell, Syntax};
use crate::error::Fault;
use crate::flaws::Flaws;
use crate::json::{self, document};
use crate::{names, value};

/// An object, or an array of objects, that holds fields. It is parsed once for them all.
#[derive(Clone, Default)]
pub(crate) struct Parent {
    /// Every field inside it, however deep.
    slots: Vec<usize>,
    members: Vec<(String, Member)>,
}

#[derive(Clone)]
enum Member {
    Field(usize),
    Parent(Parent),
}

/// The event whose nested fields are being read.
pub(crate) struct Filling<'a, R> {
    pub(crate) fields: &'a [Field],
    /// Nested fields start as null, and stay so if they are missing.
    pub(crate) values: &'a mut [Value],
    pub(crate) flaws: &'a mut Flaws,
    /// Gives a member the type of its field.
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

/// The names of a reading's values, with the path of each that is inside an object.
pub fn paths_in(shape: &Shape, values: &[Value]) -> Vec<String> {
    let mut paths = Vec::new();
    for (name, value) in shape.fields.iter().zip(values) {
        add_paths(name, &Cell::of(first_item(value)), &mut paths);
    }
    paths
}

/// In a reading, each object of an array is text of its own.
pub(crate) fn first_item(value: &Value) -> &Value {
    value.as_list().and_then(<[_]>::first).unwrap_or(value)
}

/// The ways to cut a field's name into a column's name and a path, the longest column first.
pub(crate) fn splits(name: &str) -> impl Iterator<Item = (&str, &str)> {
    name.rmatch_indices('.').map(|(dot, _)| (&name[..dot], &name[dot + 1..]))
}

/// Whether a column of this name could be the field, or hold it.
pub(crate) fn could_supply(column: &str, field: &str) -> bool {
    names::are_alike(field, column)
        || splits(field).any(|(parent, _)| names::are_alike(parent, column))
}

impl Parent {
    /// Adds the field that these names, with dots between them, lead to.
    pub(crate) fn add(&mut self, path: &str, slot: usize) {
        self.slots.push(slot);
        let Some((first, rest)) = path.split_once('.') else {
            return self.members.push((path.to_owned(), Member::Field(slot)));
        };
        for (name, member) in &mut self.members {
            if let Member::Parent(inner) = member
                && name == first
            {
                return inner.add(rest, slot);
            }
        }
        let mut inner = Self::default();
        inner.add(rest, slot);
        self.members.push((first.to_owned(), Member::Parent(inner)));
    }

    pub(crate) fn holds(&self, slot: usize) -> bool {
        self.slots.contains(&slot)
    }

    /// The place of the member that is called `wanted`, found as a column would be.
    fn find(&self, found: &[(Cow<'_, str>, &str)], wanted: &str) -> Option<usize> {
        let is_claimed = |name: &str| self.members.iter().any(|(other, _)| other == name);
        let is_alike = |name: &str| names::are_alike(name, wanted) && !is_claimed(name);
        let exact = found.iter().position(|(name, _)| name == wanted);
        exact.or_else(|| found.iter().position(|(name, _)| is_alike(name)))
    }
}

// `depth` counts the arrays around a parent. Each takes up one level of its fields' types.
impl<R: FnMut(&Cell<'_>, &Type, &mut Value) -> value::Outcome> Filling<'_, R> {
    /// Reads a parent from a row's cell.
    #[inline(never)]
    pub(crate) fn fill_from_cell(&mut self, parent: &Parent, cell: &Cell<'_>) {
        self.text(parent, &cell.text, 0);
    }

    /// Reads a parent from a reading, in which objects are JSON text and arrays may be lists.
    #[inline(never)]
    pub(crate) fn fill_from_value(&mut self, parent: &Parent, value: &Value) {
        self.value(parent, value, 0);
    }

    fn value(&mut self, parent: &Parent, value: &Value, depth: usize) {
        match value {
            Value::List(items) => {
                self.array(parent, items, depth, |this, item| this.value(parent, item, depth + 1));
            }
            _ => self.text(parent, &Cell::of(value).text, depth),
        }
    }

    fn text(&mut self, parent: &Parent, text: &str, depth: usize) {
        let text = text.trim();
        if let Some(members) = document::members(text) {
            self.object(parent, &members, depth);
        } else if let Some(items) = json::array_items(text) {
            self.array(parent, &items, depth, |this, item| {
                this.text(parent, &item.text, depth + 1)
            });
        } else if !value::spells_null(text) {
            let wanted = match self.first_without_list(parent, depth) {
                Some(_) => "is not a JSON object",
                None => "is not a JSON object or array",
            };
            self.flaws.note(parent.slots[0], Err(Fault::bad_value(text, wanted)));
        }
    }

    fn object(&mut self, parent: &Parent, found: &[(Cow<'_, str>, &str)], depth: usize) {
        for (name, member) in &parent.members {
            let Some(at) = parent.find(found, name) else { continue };
            match (member, json::valid_cell(found[at].1)) {
                (&Member::Field(slot), cell) => {
                    let ty = item_type(&self.fields[slot].ty, depth);
                    let read = cell.and_then(|cell| (self.read)(&cell, ty, &mut self.values[slot]));
                    self.flaws.note(slot, if depth > 0 { value::spare_marker(read) } else { read });
                }
                (Member::Parent(inner), Ok(cell)) => self.text(inner, &cell.text, depth),
                (Member::Parent(inner), Err(fault)) => self.flaws.note(inner.slots[0], Err(fault)),
            }
        }
    }

    /// Gives each field a list, with an item for each element.
    fn array<T>(
        &mut self,
        parent: &Parent,
        elements: &[T],
        depth: usize,
        fill: impl Fn(&mut Self, &T),
    ) {
        if let Some(slot) = self.first_without_list(parent, depth) {
            let fault = Fault::bad_line("there is an array where a JSON object should be");
            return self.flaws.note(slot, Err(fault));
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

    /// A field whose type has no room for one more array.
    fn first_without_list(&self, parent: &Parent, depth: usize) -> Option<usize> {
        let is_list =
            |slot: usize| matches!(item_type(&self.fields[slot].ty, depth), Type::List(_));
        parent.slots.iter().copied().find(|&slot| !is_list(slot))
    }
}

/// What is left of a type inside this many arrays.
fn item_type(ty: &Type, depth: usize) -> &Type {
    match ty {
        Type::List(item) if depth > 0 => item_type(item, depth - 1),
        _ => ty,
    }
}
