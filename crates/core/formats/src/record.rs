//! A row of cells to a record: an event, or a tick of the clock.

use std::collections::BTreeMap;
use std::mem;

use foldhash::HashMap;
use portent_event::{Batch, EventType, Field, Timestamp, Type, Value};

use crate::cell::{Cell, Syntax};
use crate::decoder::Build;
use crate::error::{Fault, Question, Quoted, quoted_list};
use crate::event_plan::EventPlan;
use crate::json::templates::Templates;
use crate::layout::{Binder, Layout, Sources};
use crate::nested::{Filling, Parent};
use crate::number::Numbers;
use crate::text::Lines;
use crate::time::Times;
use crate::{ErrorKind, ReadError, ReadOptions, names, value};

const MAX_UNKNOWN_TYPES: usize = 100;
const MAX_TYPE_NAME_BYTES: usize = 200;

/// Counts the events of types that no schema declares. They only move the clock.
#[derive(Clone, Debug, Default)]
pub struct UnknownTypes {
    by_name: BTreeMap<String, u64>,
    total: u64,
}

impl UnknownTypes {
    /// How many such events there were.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// The first hundred types met, by name, with their counts.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.by_name.iter().map(|(name, &count)| (name.as_str(), count))
    }

    /// Counts one more event of this type.
    pub fn count(&mut self, name: &str) {
        self.total += 1;
        if let Some(count) = self.by_name.get_mut(name) {
            *count += 1;
        } else if self.by_name.len() < MAX_UNKNOWN_TYPES && name.len() <= MAX_TYPE_NAME_BYTES {
            self.by_name.insert(name.to_owned(), 1);
        }
    }
}

/// What a row stands for.
enum Kind<'a> {
    Event(EventType),
    Unknown(&'a str),
    Tick,
}

/// Gives rows their time, type and values.
pub(crate) struct RecordBuilder {
    pub(crate) binder: Binder,
    numbers: Numbers,
    pub(crate) unknown_types: UnknownTypes,
    times: Times,
    types: HashMap<String, EventType>,
    has_events: bool,
    /// Whether the only schema has its own field `type`, in which the first event named no schema.
    type_is_data: bool,
    /// Room for the widest event, so that a row that fails halfway leaves nothing in the batch.
    values: Vec<Value>,
    templates: Templates<EventPlan>,
}

impl RecordBuilder {
    pub(crate) fn new(binder: Binder, options: &ReadOptions) -> Self {
        let widest = binder.schemas.iter().map(|(_, schema)| schema.fields.len()).max();
        Self {
            types: binder.schemas.iter().map(|(ty, schema)| (schema.name.clone(), ty)).collect(),
            binder,
            numbers: Numbers::new(options.decimal_mark),
            unknown_types: UnknownTypes::default(),
            times: Times::new(options),
            has_events: false,
            type_is_data: false,
            values: vec![Value::Null; widest.unwrap_or(0)],
            templates: Templates::default(),
        }
    }
}

impl Build for RecordBuilder {
    type Output = Batch;

    fn binder(&mut self) -> &mut Binder {
        &mut self.binder
    }

    fn doubt_points(&mut self) {
        self.numbers.doubts_points = true;
    }

    #[inline]
    fn build(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        line: u64,
        batch: &mut Batch,
    ) -> Result<Timestamp, Fault> {
        let time_column = layout.time;
        let time = self.times.read(&cells[time_column], line, &mut self.numbers);
        let time = time.map_err(|fault| fault.in_column(&layout.names[time_column]))?;
        let ty = match self.kind(cells, layout)? {
            Kind::Event(ty) => ty,
            other => {
                if let Kind::Unknown(name) = other {
                    self.unknown_types.count(name);
                }
                batch.push_tick(time.instant);
                return Ok(time.instant);
            }
        };

        let Sources { columns, parents } = layout.sources(ty, &mut self.binder);
        let values = &mut self.values[..columns.len()];
        for ((field, &column), value) in
            self.binder.schemas[ty].fields.iter().zip(columns).zip(&mut *values)
        {
            let takes_instant = column == Some(time_column) && !time.has_own_number;
            match (column, &field.ty) {
                (None, _) => *value = Value::Null,
                (_, Type::Long) if takes_instant => *value = time.instant.millis().into(),
                (_, Type::Double) if takes_instant => {
                    *value = (time.instant.millis() as f64).into()
                }
                (Some(column), ty) => value::read(&cells[column], ty, &mut self.numbers, value)
                    .map_err(|fault| fault.in_column(&field.name))?,
            }
        }
        for (column, parent) in parents {
            let fields = &self.binder.schemas[ty].fields;
            read_nested(parent, &cells[*column], fields, &mut self.numbers, values)?;
        }
        batch.push_event(time.instant, ty, values.iter_mut().map(mem::take));
        self.has_events = true;
        Ok(time.instant)
    }

    #[inline(always)]
    fn build_alike(&mut self, lines: &mut Lines<'_>, batch: &mut Batch) -> Option<Timestamp> {
        let number = lines.number;
        self.templates.read(lines, |plan, line, scalars| {
            let time = &mut scalars[plan.time_column];
            let time = self.times.read_scalar(time, line, number, &mut self.numbers)?;
            plan.follow(time, line, scalars, batch).map(|()| time)
        })
    }

    #[inline]
    fn show(&mut self, start: Lines<'_>, cells: &[Cell<'_>], layout: &mut Layout) {
        let is_json = cells[layout.time].syntax != Syntax::Untyped;
        if is_json
            && self.templates.wants_lesson()
            && let Some(plan) = self.plan(cells, layout)
        {
            self.templates.learn(start, layout.ty, plan);
        }
    }

    fn observe(
        &mut self,
        question: Question,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        line: u64,
    ) -> bool {
        if question != Question::DecimalMark {
            return self.times.observe(question, &cells[layout.time], line);
        }
        // Only what is known to be a number counts: `1.2` may be a version, and `3,4` a list.
        // Faults are reported when the row's turn comes.
        let _ = self.numbers.standardize(&cells[layout.time]);
        if let Ok(Kind::Event(ty)) = self.kind(cells, layout) {
            let Sources { columns, parents } = layout.sources(ty, &mut self.binder);
            let fields = &self.binder.schemas[ty].fields;
            for (column, parent) in parents {
                let _ = read_nested(
                    parent,
                    &cells[*column],
                    fields,
                    &mut self.numbers,
                    &mut self.values,
                );
            }
            for (field, column) in fields.iter().zip(columns) {
                if let (Type::Int | Type::Long | Type::Double, Some(column)) = (&field.ty, *column)
                {
                    let _ = self.numbers.standardize(&cells[column]);
                }
            }
        }
        self.numbers.knows_mark()
    }

    fn settle(&mut self, question: Question) -> bool {
        match question {
            Question::DecimalMark => self.numbers.knows_mark(),
            Question::DateOrder | Question::RepeatedHour => self.times.settle(question),
        }
    }

    /// Fails if the input had events, but none that the schemas know.
    fn finish(&self) -> Result<(), ReadError> {
        if self.has_events || self.unknown_types.total == 0 {
            return Ok(());
        }
        let field = Quoted(self.binder.type_field());
        let mut message = format!(
            "no event has a type that the rules declare: {field} holds {}, but the schemas are {}; \
             declare those types, or name the type's column with --type-field",
            quoted_list(self.unknown_types.by_name.keys()),
            quoted_list(self.binder.schemas.iter().map(|(_, schema)| &schema.name)),
        );
        if self.binder.sole_type.is_some() && !self.binder.is_type_field_given() {
            message += &format!(", or add {field} to the schema if it is data");
        }
        Err(ReadError::new(ErrorKind::Columns, None, message))
    }
}

impl RecordBuilder {
    /// The plan for rows like this one, if their keys and the type's name alone tell their type.
    #[cold]
    fn plan(&mut self, cells: &[Cell<'_>], layout: &mut Layout) -> Option<EventPlan> {
        if layout.ty.is_some_and(|column| self.type_is_data || cells[column].is_blank()) {
            return None;
        }
        let Ok(Kind::Event(ty)) = self.kind(cells, layout) else { return None };
        let sources = layout.sources(ty, &mut self.binder).clone();
        EventPlan::new(ty, &self.binder.schemas[ty].fields, &sources, layout)
    }

    #[inline(always)]
    fn kind<'a>(&mut self, cells: &'a [Cell<'_>], layout: &mut Layout) -> Result<Kind<'a>, Fault> {
        if let Some(column) = layout.ty.filter(|_| !self.type_is_data) {
            let name = &*cells[column].text;
            // Rows of one layout mostly share a type, and comparing is cheaper than hashing.
            if layout.latest_type.is_none_or(|ty| self.binder.schemas[ty].name != name) {
                layout.latest_type = self.types.get(name).copied();
            }
        }
        match layout.latest_type {
            Some(ty) => Ok(Kind::Event(ty)),
            None => self.kind_without_exact_name(cells, layout),
        }
    }

    #[inline(never)]
    fn kind_without_exact_name<'a>(
        &mut self,
        cells: &'a [Cell<'_>],
        layout: &mut Layout,
    ) -> Result<Kind<'a>, Fault> {
        let Some(column) = layout.ty else {
            return if cells.len() == 1 { Ok(Kind::Tick) } else { self.implied_kind() };
        };
        let name = cells[column].text.trim();
        if !self.has_events && !cells[column].is_blank() {
            self.type_is_data = self.binder.sole_type_claims(column, layout);
        }
        if self.type_is_data {
            if self.types.contains_key(name) {
                self.binder.warn(format!(
                    "`type` is read as data, but it also holds the type {}; if it is the event \
                     type, pass --type-field type",
                    Quoted(name)
                ));
            }
            return self.implied_kind();
        }
        if cells[column].is_blank() {
            let has_only_time = cells.iter().filter(|cell| !cell.is_blank()).count() == 1;
            return if has_only_time { Ok(Kind::Tick) } else { self.implied_kind() };
        }
        if self.unknown_types.by_name.contains_key(name) {
            return Ok(Kind::Unknown(name));
        }
        let ty = self.types.get(name).copied().or_else(|| {
            let mut schemas = self.binder.schemas.iter();
            schemas.find(|(_, schema)| names::are_alike(&schema.name, name)).map(|(ty, _)| ty)
        });
        Ok(ty.map_or(Kind::Unknown(name), Kind::Event))
    }

    fn implied_kind<'a>(&self) -> Result<Kind<'a>, Fault> {
        self.binder.sole_type.map(Kind::Event).ok_or_else(|| {
            Fault::bad_line(format!(
                "there is no {} to tell the event types apart; if it has another name, pass \
                 --type-field",
                Quoted(self.binder.type_field())
            ))
        })
    }
}

#[inline(never)]
fn read_nested(
    parent: &Parent,
    cell: &Cell<'_>,
    fields: &[Field],
    numbers: &mut Numbers,
    values: &mut [Value],
) -> Result<(), Fault> {
    let read =
        |cell: &Cell<'_>, ty: &Type, value: &mut Value| value::read(cell, ty, numbers, value);
    Filling { fields, values, read }.fill_from_cell(parent, cell)
}
