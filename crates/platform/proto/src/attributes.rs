//! The attributes of entities, as tables.

use std::collections::BTreeMap;

use portent_event::{Reading, Readings, Shape, Text, Timestamp};
use portent_formats::{AttributeSet, Attributes};

use crate::event::v1 as wire;
use crate::{MalformedTable, Table, TableWriter};

type Row<'a> = (&'a Text, Timestamp, &'a AttributeSet);

impl From<&Attributes> for wire::Attributes {
    fn from(attributes: &Attributes) -> Self {
        let (nobody, never) = (Text::default(), Timestamp::default());
        // In order, so that a stage writes the same bytes when it runs again.
        let listed = BTreeMap::from_iter(&attributes.listed).into_iter();
        let earlier = BTreeMap::from_iter(&attributes.earlier)
            .into_iter()
            .flat_map(|(entity, sets)| sets.iter().map(move |(until, set)| (entity, *until, set)));
        let unlisted =
            Some((&nobody, never, &attributes.unlisted)).filter(|(.., set)| !set.is_empty());
        Self {
            listed: write(listed.map(|(entity, set)| (entity, never, set))),
            unlisted: write(unlisted.into_iter()),
            earlier: write(earlier),
        }
    }
}

impl TryFrom<wire::Attributes> for Attributes {
    type Error = MalformedTable;

    fn try_from(tables: wire::Attributes) -> Result<Self, MalformedTable> {
        let mut attributes = Self::default();
        read(tables.listed, |row, set| _ = attributes.listed.insert(row.entity.clone(), set))?;
        read(tables.unlisted, |_, set| attributes.unlisted = set)?;
        read(tables.earlier, |row, set| {
            attributes.earlier.entry(row.entity.clone()).or_default().push((row.time, set));
        })?;
        Ok(attributes)
    }
}

fn write<'a>(rows: impl Iterator<Item = Row<'a>>) -> Option<Table> {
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

fn read(
    table: Option<Table>,
    mut take: impl FnMut(&Reading, AttributeSet),
) -> Result<(), MalformedTable> {
    let (mut rows, mut shared) = (Readings::default(), BTreeMap::<_, AttributeSet>::new());
    table.unwrap_or_default().read_into(&mut rows)?;
    for (row, values) in rows.iter() {
        let names = row.shape.as_ref().map_or(&[][..], |shape| &shape.fields);
        let set = || names.iter().map(|name| name.as_str().into()).zip(values.to_vec()).collect();
        take(row, shared.entry((names, values)).or_insert_with(set).clone());
    }
    Ok(())
}
