//! Turns a message into readings by the selectors of a mapping's source.

use std::sync::Arc;

use super::collector::Collector;
use super::envelope::{Envelope, MappedHeader, RowTime, element_id};
use super::flat_json::FlatJsonParser;
use crate::cell::{Cell, Syntax};
use crate::error::Fault;
use crate::json::document;
use crate::mapping::selector::{Element, MessageRoot, Selector, SelectorInput};
use crate::mapping::sources::{SelectorRange, Source};
use crate::schema::assemble::ColumnRoles;
use crate::schema::layout::Layout;
use crate::syntax::format::Format;

/// Applies one source of a mapping.
pub(super) struct Mapper {
    pub(super) source: Arc<Source>,
    /// The roles of the source's mapped fields.
    roles: ColumnRoles,
    flat_json: FlatJsonParser,
}

/// The value of each of the source's selectors.
type Selected<'a> = [Option<Cell<'a>>];

impl Mapper {
    pub(super) fn new(source: Arc<Source>, collector: &mut Collector) -> Self {
        let fields = source.fields.iter().map(|(name, _)| name.clone()).enumerate();
        let roles = collector.assembler.plain_roles(fields.collect());
        Self { source, roles, flat_json: FlatJsonParser::default() }
    }

    pub(super) fn add_text(
        &mut self,
        text: &str,
        collector: &mut Collector,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let source = self.source.clone();
        let selected = select_in_message(&source, MessageRoot::Text(text), envelope)?;
        let input = SelectorInput { message: MessageRoot::Text(text), element: None };
        let head = mapped_header(&source, (&selected, input), 0, collector, envelope)?;
        self.add_fields((&selected, input), &head, collector, envelope)
    }

    pub(super) fn add_row(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        collector: &mut Collector,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let source = self.source.clone();
        let input =
            SelectorInput { message: MessageRoot::Row(&layout.names, cells), element: None };
        let selected = select_in_message(&source, input.message, envelope)?;
        let filled = cells.iter().filter(|cell| !cell.is_blank()).count();
        if layout.is_header
            && cells.len() > filled
            && filled == source.time.len()
            && let Ok(Some((time, None))) = time(&source, (&selected, input), collector, envelope)
        {
            return collector.add_tick(time, envelope);
        }
        let mut head = mapped_header(&source, (&selected, input), 0, collector, envelope)?;
        if source.fields.is_empty() {
            return collector.add_flat(cells, layout, &head, envelope);
        }
        // A point of line protocol has its time in a fixed column, even if the mapping does not
        // select it.
        if head.time.is_none() && layout.has_time && !layout.is_header {
            head.time = collector.time_in(cells, &layout.time, envelope)?;
        }
        self.add_fields((&selected, input), &head, collector, envelope)
    }

    /// Adds the readings of a JSON message. The elements of `each` that fail are rejected together,
    /// as a copy of the message with null in place of the others. Each element thus keeps its
    /// index, and so its id, when it is resent.
    pub(super) fn add_json(
        &mut self,
        json: &str,
        collector: &mut Collector,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let source = self.source.clone();
        let common = select_in_message(&source, MessageRoot::Json(json), envelope)?;
        let input = SelectorInput { message: MessageRoot::Json(json), element: None };
        let Some(each) = &source.each else {
            return self.add_value(json, (&common, input), 0, collector, envelope);
        };
        let elements = each.locate(json).and_then(keyed_elements).ok_or_else(|| {
            Fault::bad_line(format!(
                "there is no array or object at {each}, the mapping's `each`{}",
                each.suggestion(input)
            ))
        })?;
        let mut first_fault = None;
        let mut rest = String::new();
        let mut copied = 0;
        for (index, (key, element)) in elements.iter().enumerate() {
            if *element == "null" || collector.is_full() {
                continue;
            }
            let id = element_id(envelope.id, index);
            let envelope = Envelope { id: &id, ..*envelope };
            let input = SelectorInput { element: Some(element), ..input };
            let added = select_in_element(&source, &common, Element { key, json: element })
                .and_then(|selected| {
                    self.add_value(element, (&selected, input), index, collector, &envelope)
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
                collector.reject(fault, (rest + &json[copied..]).into(), Format::Json, envelope.id);
            }
            None => {}
        }
        Ok(())
    }

    fn add_value(
        &mut self,
        json: &str,
        selected: (&Selected<'_>, SelectorInput<'_>),
        index: usize,
        collector: &mut Collector,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let head = mapped_header(&self.source, selected, index, collector, envelope)?;
        if self.source.fields.is_empty() {
            return self.flat_json.add(json, collector, &head, envelope);
        }
        self.add_fields(selected, &head, collector, envelope)
    }

    fn add_fields(
        &mut self,
        (selected, input): (&Selected<'_>, SelectorInput<'_>),
        head: &MappedHeader<'_>,
        collector: &mut Collector,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let Source { fields, selectors, .. } = &*self.source;
        let indexes = fields.iter().flat_map(|(_, slot)| slot.clone());
        let mut paths = indexes.filter(|&at| selectors[at].is_path());
        if let Some(first) = paths.clone().next()
            && paths.all(|at| selected[at].is_none())
        {
            let first = &selectors[first];
            let suggestion = first.suggestion(input);
            return Err(Fault::bad_line(format!(
                "no field of the mapping is there, such as {first}{suggestion}"
            )));
        }
        self.source.record_matches(selected, input);
        let cell = |(_, slot): &(_, SelectorRange)| {
            joined(&selected[slot.clone()]).unwrap_or(Cell::new("null", Syntax::Null))
        };
        let cells: Vec<_> = fields.iter().map(cell).collect();
        collector.output_bytes += cells.iter().map(|cell| cell.text.len()).sum::<usize>();
        collector.add(&cells, (&mut self.roles, false), head, envelope)
    }
}

fn select_in_message<'a>(
    source: &'a Source,
    message: MessageRoot<'a>,
    envelope: &Envelope<'_>,
) -> Result<Vec<Option<Cell<'a>>>, Fault> {
    let topic = envelope.topic.and_then(|topic| Some((source.filter_for(topic)?, topic)));
    source.selectors.iter().map(|selector| selector.in_message(message, topic)).collect()
}

fn select_in_element<'a>(
    source: &Source,
    common: &'a Selected<'a>,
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

/// A single value unchanged, or several joined by spaces. `None` if any is missing.
fn joined<'a>(parts: &'a Selected<'_>) -> Option<Cell<'a>> {
    if let [only] = parts {
        return only.as_ref().map(|cell| Cell::new(&*cell.text, cell.syntax));
    }
    let text = |part: &'a Option<Cell<'_>>| Some(&*part.as_ref().filter(|c| !c.is_blank())?.text);
    let texts: Vec<_> = parts.iter().map(text).collect::<Option<_>>()?;
    Some(Cell::new(texts.join(" "), Syntax::String))
}

/// The value of the time, type, entity or id. `None` if it is not mapped, and an error if it is
/// mapped but missing.
fn required<'f>(
    source: &Source,
    (role, slot): (&str, &SelectorRange),
    (selected, input): (&'f Selected<'_>, SelectorInput<'_>),
) -> Result<Option<Cell<'f>>, Fault> {
    let is_missing = |&at: &usize| selected[at].as_ref().is_none_or(Cell::is_blank);
    let Some(at) = slot.clone().find(is_missing) else {
        return Ok(joined(&selected[slot.clone()]).filter(|_| !slot.is_empty()));
    };
    let selector = &source.selectors[at];
    let suggestion =
        if selected[at].is_none() { selector.suggestion(input) } else { String::new() };
    Err(Fault::bad_line(format!("there is no {role} at {selector}{suggestion}")))
}

fn time(
    source: &Source,
    selected: (&Selected<'_>, SelectorInput<'_>),
    collector: &Collector,
    envelope: &Envelope<'_>,
) -> Result<Option<RowTime>, Fault> {
    let cell = required(source, ("time", &source.time), selected)?;
    cell.map(|cell| collector.read_time(&cell, &source.notation, envelope)).transpose()
}

/// The mapped time, type, entity and id of one reading. `index` is the element's position in
/// `each`.
fn mapped_header(
    source: &Source,
    selected: (&Selected<'_>, SelectorInput<'_>),
    index: usize,
    collector: &mut Collector,
    envelope: &Envelope<'_>,
) -> Result<MappedHeader<'static>, Fault> {
    let required = |role, slot| required(source, (role, slot), selected);
    let is_own_id = source.selectors[source.id.clone()].iter().any(Selector::is_per_element);
    let id =
        |cell: Cell<'_>| element_id(&cell.text, if is_own_id { 0 } else { index }).into_owned();
    Ok(MappedHeader {
        time: time(source, selected, collector, envelope)?,
        ty: required("type", &source.ty)?.map(|cell| cell.text.trim().to_owned().into()),
        entity: required("entity", &source.entity)?
            .map(|cell| collector.assembler.inference.value(&cell)),
        id: required("id", &source.id)?.map(id),
    })
}
