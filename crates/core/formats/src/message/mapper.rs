//! Turns a message into readings by the selectors of a mapping's source.
//!
//! A **selector**, such as `$.tank.level`, says where a value is found in the message. A source's
//! `each` names an array or object in the message, and each **element** of it gives one reading.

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

/// Turns messages into readings as one source of a mapping describes.
pub(super) struct Mapper {
    pub(super) source: Arc<Source>,
    /// The names of the source's mapped fields, and which of them is the key.
    roles: ColumnRoles,
    /// Parses an object's own members as the fields, if the source maps none.
    flat_json: FlatJsonParser,
}

/// The values of a source's selectors for one reading.
struct SelectorValues<'a> {
    source: &'a Source,
    /// The value of each of [`Source::selectors`], or `None` where it matched nothing.
    values: Vec<Option<Cell<'a>>>,
    /// The message and element that the values came from, for suggestions in errors.
    input: SelectorInput<'a>,
    /// The position of the reading's element in the array or object that the mapping's `each`
    /// names, or zero for a whole message.
    index: usize,
}

impl Mapper {
    pub(super) fn new(source: Arc<Source>, collector: &mut Collector) -> Self {
        let fields = source.fields.iter().map(|(name, _)| name.clone()).enumerate();
        let roles = collector.assembler.plain_roles(fields.collect());
        Self { source, roles, flat_json: FlatJsonParser::default() }
    }

    /// Adds the reading for a message that is one bare value, such as `21.5`.
    pub(super) fn add_text(
        &mut self,
        text: &str,
        collector: &mut Collector,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let source = self.source.clone();
        let selection = SelectorValues::new(&source, MessageRoot::Text(text), envelope)?;
        self.add_fields(&selection, &selection.header(collector, envelope)?, collector, envelope)
    }

    /// Adds the reading or tick for one row of a table or of line protocol.
    pub(super) fn add_row(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        collector: &mut Collector,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let source = self.source.clone();
        let selection =
            SelectorValues::new(&source, MessageRoot::Row(&layout.names, cells), envelope)?;
        let filled = cells.iter().filter(|cell| !cell.is_blank()).count();
        if layout.is_header
            && cells.len() > filled
            && filled == source.time.len()
            && let Ok(Some((time, None))) = selection.time(collector, envelope)
        {
            return collector.add_tick(time, envelope);
        }
        let mut head = selection.header(collector, envelope)?;
        if source.fields.is_empty() {
            return collector.add_flat(cells, layout, &head, envelope);
        }
        // If the mapping gave no time, a line protocol row (the kind with no header) uses its own
        // timestamp.
        if head.time.is_none() && layout.has_time && !layout.is_header {
            head.time = collector.time_in(cells, &layout.time, envelope)?;
        }
        self.add_fields(&selection, &head, collector, envelope)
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
        let common = SelectorValues::new(&source, MessageRoot::Json(json), envelope)?;
        let Some(each) = &source.each else {
            return self.add_value(json, &common, collector, envelope);
        };
        let Some(elements) = each.locate(json).and_then(keyed_elements) else {
            let advice = each.suggestion(common.input);
            let cause =
                format!("there is no array or object at {each}, the mapping's `each`{advice}");
            return Err(Fault::bad_line(cause));
        };
        let mut first_fault = None;
        let mut rest = String::new();
        let mut copied = 0;
        for (index, (key, element)) in elements.iter().enumerate() {
            if *element == "null" || collector.is_full() {
                continue;
            }
            let id = element_id(envelope.id, index);
            let envelope = Envelope { id: &id, ..*envelope };
            let selection = common.in_element(index, Element { key, json: element });
            match selection.and_then(|it| self.add_value(element, &it, collector, &envelope)) {
                Err(fault) => _ = first_fault.get_or_insert(fault),
                Ok(()) => {
                    let start = element.as_ptr().addr() - json.as_ptr().addr();
                    rest.extend([&json[copied..start], "null"]);
                    copied = start + element.len();
                }
            }
        }
        let Some(fault) = first_fault else { return Ok(()) };
        if copied == 0 {
            return Err(fault);
        }
        collector.reject(fault, (rest + &json[copied..]).into(), Format::Json, envelope.id);
        Ok(())
    }

    /// Adds the reading of one JSON value: from the mapped fields or, if there are none, from its
    /// own members.
    fn add_value(
        &mut self,
        json: &str,
        selection: &SelectorValues<'_>,
        collector: &mut Collector,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let head = selection.header(collector, envelope)?;
        if self.source.fields.is_empty() {
            return self.flat_json.add(json, collector, &head, envelope);
        }
        self.add_fields(selection, &head, collector, envelope)
    }

    /// Adds a reading with the mapped fields. Fails if some fields are selected by paths, and none
    /// of those paths matches.
    fn add_fields(
        &mut self,
        SelectorValues { values, input, .. }: &SelectorValues<'_>,
        head: &MappedHeader<'_>,
        collector: &mut Collector,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let Source { fields, selectors, .. } = &*self.source;
        let indexes = fields.iter().flat_map(|(_, range)| range.clone());
        let mut paths = indexes.filter(|&at| selectors[at].is_path());
        if let Some(first) = paths.clone().next()
            && paths.all(|at| values[at].is_none())
        {
            let first = &selectors[first];
            let advice = first.suggestion(*input);
            let cause = format!("no field of the mapping is there, such as {first}{advice}");
            return Err(Fault::bad_line(cause));
        }
        self.source.record_matches(values, *input);
        let cell = |(_, range): &(_, SelectorRange)| {
            join_cells(&values[range.clone()]).unwrap_or(Cell::new("null", Syntax::Null))
        };
        let cells: Vec<_> = fields.iter().map(cell).collect();
        collector.output_bytes += cells.iter().map(|cell| cell.text.len()).sum::<usize>();
        collector.add(&cells, (&mut self.roles, false), head, envelope)
    }
}

impl<'a> SelectorValues<'a> {
    /// Evaluates the selectors that do not refer to an element of `each`.
    fn new(
        source: &'a Source,
        message: MessageRoot<'a>,
        envelope: &Envelope<'_>,
    ) -> Result<Self, Fault> {
        let topic = envelope.topic.and_then(|topic| Some((source.filter_for(topic)?, topic)));
        let values = source.selectors.iter().map(|selector| selector.in_message(message, topic));
        let input = SelectorInput { message, element: None };
        Ok(Self { source, values: values.collect::<Result<_, _>>()?, input, index: 0 })
    }

    /// Returns a copy of this message's selection, with the `@` selectors evaluated on one element
    /// of `each`.
    fn in_element(&'a self, index: usize, element: Element<'a>) -> Result<Self, Fault> {
        let values = self.source.selectors.iter().zip(&self.values).map(|(selector, common)| {
            if selector.is_per_element() {
                return selector.in_element(element);
            }
            Ok(common.as_ref().map(Cell::borrowed))
        });
        let input = SelectorInput { element: Some(element.json), ..self.input };
        Ok(Self { source: self.source, values: values.collect::<Result<_, _>>()?, input, index })
    }

    /// The value that the selectors in `range` give for `role` (time, type, entity or id). `None`
    /// if the role is not mapped, and an error if it is mapped but missing.
    fn required(&self, role: &str, range: &SelectorRange) -> Result<Option<Cell<'_>>, Fault> {
        let is_missing = |&at: &usize| self.values[at].as_ref().is_none_or(Cell::is_blank);
        let Some(at) = range.clone().find(is_missing) else {
            return Ok(join_cells(&self.values[range.clone()]).filter(|_| !range.is_empty()));
        };
        let selector = &self.source.selectors[at];
        let advice = self.values[at].is_none().then(|| selector.suggestion(self.input));
        let advice = advice.unwrap_or_default();
        Err(Fault::bad_line(format!("there is no {role} at {selector}{advice}")))
    }

    /// The time that the mapping selects. `None` if the time is not mapped.
    fn time(&self, collector: &Collector, envelope: &Envelope) -> Result<Option<RowTime>, Fault> {
        let cell = self.required("time", &self.source.time)?;
        cell.map(|cell| collector.read_time(&cell, &self.source.notation, envelope)).transpose()
    }

    /// The mapped time, type, entity and id.
    fn header(
        &self,
        collector: &mut Collector,
        envelope: &Envelope<'_>,
    ) -> Result<MappedHeader<'static>, Fault> {
        let Source { selectors, ty, entity, id, .. } = self.source;
        let is_own_id = selectors[id.clone()].iter().any(Selector::is_per_element);
        let index = if is_own_id { 0 } else { self.index };
        let time = self.time(collector, envelope)?;
        let inference = &mut collector.assembler.inference;
        Ok(MappedHeader {
            time,
            ty: self.required("type", ty)?.map(|cell| cell.text.trim().to_owned().into()),
            entity: self.required("entity", entity)?.map(|cell| inference.value(&cell)),
            id: self.required("id", id)?.map(|cell| element_id(&cell.text, index).into_owned()),
        })
    }
}

/// An array's elements with their indexes, or an object's values with their names. `None` for other
/// JSON.
fn keyed_elements(json: &str) -> Option<Vec<(Cell<'_>, &str)>> {
    if let Some(elements) = document::elements(json) {
        let keys = (0..).map(|index: usize| Cell::new(index.to_string(), Syntax::Number));
        return Some(keys.zip(elements).collect());
    }
    let members = document::members(json)?.into_iter();
    Some(members.map(|(name, value)| (Cell::new(name, Syntax::String), value)).collect())
}

/// Joins the values in `parts` with spaces, or returns a single value unchanged. `None` if any is
/// missing.
fn join_cells<'a>(parts: &'a [Option<Cell<'_>>]) -> Option<Cell<'a>> {
    if let [only] = parts {
        return only.as_ref().map(Cell::borrowed);
    }
    let text = |part: &'a Option<Cell<'_>>| Some(&*part.as_ref().filter(|c| !c.is_blank())?.text);
    let texts: Vec<_> = parts.iter().map(text).collect::<Option<_>>()?;
    Some(Cell::new(texts.join(" "), Syntax::String))
}
