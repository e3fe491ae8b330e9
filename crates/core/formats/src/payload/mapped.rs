//! A message to readings, as a source of a mapping says.

use std::sync::Arc;

use super::Format;
use super::pieces::element_id;
use super::rows::{Dating, Envelope, Mapped, Objects, Rows};
use crate::assemble::Roles;
use crate::cell::{Cell, Syntax};
use crate::error::Fault;
use crate::json::document;
use crate::layout::Layout;
use crate::mapping::selector::{Element, Node, Sample, Selector};
use crate::mapping::{Slot, Source};

pub(super) struct Mapper {
    pub(super) source: Arc<Source>,
    /// Those of the source's fields.
    roles: Roles,
    objects: Objects,
}

/// The value of each of the source's selectors.
type Found<'a> = [Option<Cell<'a>>];

impl Mapper {
    pub(super) fn new(source: Arc<Source>, rows: &mut Rows) -> Self {
        let fields = source.fields.iter().map(|(name, _)| name.clone()).enumerate();
        let roles = rows.assembler.plain_roles(fields.collect());
        Self { source, roles, objects: Objects::default() }
    }

    pub(super) fn add_text(
        &mut self,
        text: &str,
        rows: &mut Rows,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let source = self.source.clone();
        let found = find(&source, Node::Text(text), envelope)?;
        let sample = Sample { message: Node::Text(text), element: None };
        let head = head(&source, (&found, sample), 0, rows, envelope)?;
        self.add_fields((&found, sample), &head, rows, envelope)
    }

    pub(super) fn add_row(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        rows: &mut Rows,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let source = self.source.clone();
        let sample = Sample { message: Node::Row(&layout.names, cells), element: None };
        let found = find(&source, sample.message, envelope)?;
        let filled = cells.iter().filter(|cell| !cell.is_blank()).count();
        if layout.is_header
            && cells.len() > filled
            && filled == source.time.len()
            && let Ok(Some((time, None))) = time(&source, (&found, sample), rows, envelope)
        {
            return rows.add_tick(time, envelope);
        }
        let mut head = head(&source, (&found, sample), 0, rows, envelope)?;
        if source.fields.is_empty() {
            return rows.add_flat(cells, layout, &head, envelope);
        }
        // A point has its time in a fixed place.
        if head.time.is_none() && layout.has_time && !layout.is_header {
            head.time = rows.time_in(cells, &layout.time, envelope)?;
        }
        self.add_fields((&found, sample), &head, rows, envelope)
    }

    /// Elements that fail are rejected together, as the message with null for the others. So each
    /// keeps its place, and with that its id.
    pub(super) fn add_json(
        &mut self,
        json: &str,
        rows: &mut Rows,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let source = self.source.clone();
        let common = find(&source, Node::Json(json), envelope)?;
        let sample = Sample { message: Node::Json(json), element: None };
        let Some(each) = &source.each else {
            return self.add_value(json, (&common, sample), 0, rows, envelope);
        };
        let elements = each.locate(json).and_then(keyed_elements).ok_or_else(|| {
            Fault::bad_line(format!(
                "there is no array or object at {each}, the mapping's `each`{}",
                each.suggestion(sample)
            ))
        })?;
        let (mut first_fault, mut rest, mut copied) = (None, String::new(), 0);
        for (index, (key, element)) in elements.iter().enumerate() {
            if *element == "null" || rows.is_full() {
                continue;
            }
            let id = element_id(envelope.id, index);
            let envelope = Envelope { id: &id, ..*envelope };
            let sample = Sample { element: Some(element), ..sample };
            let added =
                find_more(&source, &common, Element { key, json: element }).and_then(|found| {
                    self.add_value(element, (&found, sample), index, rows, &envelope)
                });
            match added {
                Err(fault) => _ = first_fault.get_or_insert(fault),
                Ok(()) => {
                    let start = element.as_ptr().addr() - json.as_ptr().addr();
                    rest.extend([&json[copied..start], "null"]);
                    copied = start + element.len();
                }
            }
        }
        match first_fault {
            Some(fault) if copied == 0 => return Err(fault),
            Some(fault) => {
                rows.reject(fault, (rest + &json[copied..]).into(), Format::Json, envelope.id);
            }
            None => {}
        }
        Ok(())
    }

    fn add_value(
        &mut self,
        json: &str,
        found: (&Found<'_>, Sample<'_>),
        index: usize,
        rows: &mut Rows,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let head = head(&self.source, found, index, rows, envelope)?;
        if self.source.fields.is_empty() {
            return self.objects.add(json, rows, &head, envelope);
        }
        self.add_fields(found, &head, rows, envelope)
    }

    fn add_fields(
        &mut self,
        (found, sample): (&Found<'_>, Sample<'_>),
        head: &Mapped<'_>,
        rows: &mut Rows,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let Source { fields, selectors, .. } = &*self.source;
        let places = fields.iter().flat_map(|(_, slot)| slot.clone());
        let mut paths = places.filter(|&at| selectors[at].is_path());
        if let Some(first) = paths.clone().next()
            && paths.all(|at| found[at].is_none())
        {
            let first = &selectors[first];
            let suggestion = first.suggestion(sample);
            return Err(Fault::bad_line(format!(
                "no field of the mapping is there, such as {first}{suggestion}"
            )));
        }
        self.source.note_finds(found, sample);
        let cell = |(_, slot): &(_, Slot)| {
            joined(&found[slot.clone()]).unwrap_or(Cell::new("null", Syntax::Null))
        };
        let cells: Vec<_> = fields.iter().map(cell).collect();
        rows.output_bytes += cells.iter().map(|cell| cell.text.len()).sum::<usize>();
        rows.add(&cells, (&mut self.roles, false), head, envelope)
    }
}

fn find<'a>(
    source: &'a Source,
    message: Node<'a>,
    envelope: &Envelope<'_>,
) -> Result<Vec<Option<Cell<'a>>>, Fault> {
    let topic = envelope.topic.and_then(|topic| Some((source.filter_for(topic)?, topic)));
    source.selectors.iter().map(|selector| selector.in_message(message, topic)).collect()
}

fn find_more<'a>(
    source: &Source,
    common: &'a Found<'a>,
    element: Element<'a>,
) -> Result<Vec<Option<Cell<'a>>>, Fault> {
    let value = |(selector, known): (&Selector, &'a Option<Cell<'a>>)| {
        if selector.is_per_element() {
            return selector.in_element(element);
        }
        Ok(known.as_ref().map(|cell| Cell::new(&*cell.text, cell.syntax)))
    };
    source.selectors.iter().zip(common).map(value).collect()
}

fn keyed_elements(json: &str) -> Option<Vec<(Cell<'_>, &str)>> {
    if let Some(elements) = document::elements(json) {
        let keys = (0..).map(|index: usize| Cell::new(index.to_string(), Syntax::Number));
        return Some(keys.zip(elements).collect());
    }
    let members = document::members(json)?.into_iter();
    Some(members.map(|(name, value)| (Cell::new(name, Syntax::String), value)).collect())
}

/// One value as it is, or several with spaces between them. `None` if any is missing.
fn joined<'a>(parts: &'a Found<'_>) -> Option<Cell<'a>> {
    if let [only] = parts {
        return only.as_ref().map(|cell| Cell::new(&*cell.text, cell.syntax));
    }
    let text = |part: &'a Option<Cell<'_>>| Some(&*part.as_ref().filter(|c| !c.is_blank())?.text);
    let texts: Vec<_> = parts.iter().map(text).collect::<Option<_>>()?;
    Some(Cell::new(texts.join(" "), Syntax::String))
}

/// The value of a slot that must have one, if it is mapped.
fn required<'f>(
    source: &Source,
    (role, slot): (&str, &Slot),
    (found, sample): (&'f Found<'_>, Sample<'_>),
) -> Result<Option<Cell<'f>>, Fault> {
    let is_missing = |&at: &usize| found[at].as_ref().is_none_or(Cell::is_blank);
    let Some(at) = slot.clone().find(is_missing) else {
        return Ok(joined(&found[slot.clone()]).filter(|_| !slot.is_empty()));
    };
    let selector = &source.selectors[at];
    let suggestion = if found[at].is_none() { selector.suggestion(sample) } else { String::new() };
    Err(Fault::bad_line(format!("there is no {role} at {selector}{suggestion}")))
}

fn time(
    source: &Source,
    found: (&Found<'_>, Sample<'_>),
    rows: &Rows,
    envelope: &Envelope<'_>,
) -> Result<Option<Dating>, Fault> {
    let cell = required(source, ("time", &source.time), found)?;
    cell.map(|cell| rows.read_time(&cell, &source.notation, envelope)).transpose()
}

/// `index` is the element's place in `each`.
fn head(
    source: &Source,
    found: (&Found<'_>, Sample<'_>),
    index: usize,
    rows: &mut Rows,
    envelope: &Envelope<'_>,
) -> Result<Mapped<'static>, Fault> {
    let required = |role, slot| required(source, (role, slot), found);
    let is_own_id = source.selectors[source.id.clone()].iter().any(Selector::is_per_element);
    let id =
        |cell: Cell<'_>| element_id(&cell.text, if is_own_id { 0 } else { index }).into_owned();
    Ok(Mapped {
        time: time(source, found, rows, envelope)?,
        ty: required("type", &source.ty)?.map(|cell| cell.text.trim().to_owned().into()),
        entity: required("entity", &source.entity)?
            .map(|cell| rows.assembler.inference.value(&cell)),
        id: required("id", &source.id)?.map(id),
    })
}
