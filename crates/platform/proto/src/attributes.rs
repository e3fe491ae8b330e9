//! Converts entities' attributes to and from their tables on the wire.

use std::collections::BTreeMap;

use portent_event::{Reading, Readings, Shape, Text, Timestamp};
use portent_formats::{AttributeSet, Attributes};

use crate::event::v1 as wire;
use crate::{MalformedTable, Table, TableWriter};

/// An entity, a time, and a set of attributes. For an entity's former attributes, the time is when
/// they stopped applying. Otherwise it is unused.
type AttributeRow<'a> = (&'a Text, Timestamp, &'a AttributeSet);

impl From<&Attributes> for wire::Attributes {
    fn from(attributes: &Attributes) -> Self {
        let (no_entity, no_time) = (Text::default(), Timestamp::default());
        // Sort the entities, so that a stage writes the same bytes when it replays its input.
        let listed = BTreeMap::from_iter(&attributes.listed).into_iter();
        let earlier = BTreeMap::from_iter(&attributes.earlier)
            .into_iter()
            .flat_map(|(entity, sets)| sets.iter().map(move |(until, set)| (entity, *until, set)));
        let unlisted =
            Some((&no_entity, no_time, &attributes.unlisted)).filter(|(.., set)| !set.is_empty());
        Self {
            listed: to_table(listed.map(|(entity, set)| (entity, no_time, set))),
            unlisted: to_table(unlisted.into_iter()),
            earlier: to_table(earlier),
        }
    }
}

impl TryFrom<wire::Attributes> for Attributes {
    type Error = MalformedTable;

    fn try_from(tables: wire::Attributes) -> Result<Self, MalformedTable> {
        let mut attributes = Self::default();
        for_each_row(tables.listed, |row, set| {
            _ = attributes.listed.insert(row.entity.clone(), set)
        })?;
        for_each_row(tables.unlisted, |_, set| attributes.unlisted = set)?;
        for_each_row(tables.earlier, |row, set| {
            attributes.earlier.entry(row.entity.clone()).or_default().push((row.time, set));
        })?;
        Ok(attributes)
    }
}

/// Encodes attributes with one row per set. `None` if there are no rows.
fn to_table<'a>(rows: impl Iterator<Item = AttributeRow<'a>>) -> Option<Table> {
    let (mut table, mut shapes) = (None::<TableWriter>, BTreeMap::new());
    for (entity, time, set) in rows {
        let (names, values): (Vec<_>, Vec<_>) = set.iter().cloned().unzip();
        let shape = shapes
            .entry(names)
            .or_insert_with_key(|it| Shape::new("", it.iter().map(Text::as_str)));
        let mut row = Reading::new(time, shape.clone());
        row.entity = entity.clone();
        table.get_or_insert_default().push(&row, &values);
    }
    table.map(TableWriter::finish)
}

/// Decodes a table, and calls `visit` with each row and its attributes. Equal sets share memory.
fn for_each_row(
    table: Option<Table>,
    mut visit: impl FnMut(&Reading, AttributeSet),
) -> Result<(), MalformedTable> {
    let (mut rows, mut shared) = (Readings::default(), BTreeMap::<_, AttributeSet>::new());
    table.unwrap_or_default().read_into(&mut rows)?;
    for (row, values) in rows.iter() {
        let names = row.shape.as_ref().map_or(&[][..], |shape| &shape.fields);
        let set = || names.iter().map(|name| name.as_str().into()).zip(values.to_vec()).collect();
        visit(row, shared.entry((names, values)).or_insert_with(set).clone());
    }
    Ok(())
}
