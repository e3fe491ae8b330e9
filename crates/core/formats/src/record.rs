//! A row of cells to a record: an event, or a tick of the clock.

use std::mem;

use foldhash::HashMap;
use portent_event::{Batch, EventType, Field, Text, Type, Value};

use crate::cell::{Cell, Syntax};
use crate::decoder::{Build, Decoded};
use crate::error::{Fault, Problem, Question, Quoted, Setting};
use crate::event_plan::EventPlan;
use crate::flaws::Flaws;
use crate::json::templates::Templates;
use crate::layout::{Columns, Layout, Sources, is_column_of};
use crate::nested::{Filling, Parent};
use crate::number::Numbers;
use crate::parquet::Frame;
use crate::text::Lines;
use crate::time::Times;
use crate::{BadLine, BadValue, ErrorKind, ReadError, ReadOptions, census, names, value};

/// What a row stands for.
enum Kind<'a> {
    Event(EventType),
    Unknown(&'a str),
    Tick,
}

/// Gives rows their time, type and values.
pub(crate) struct RecordBuilder {
    pub(crate) columns: Columns,
    key_field: Option<String>,
    numbers: Numbers,
    times: Times,
    types: HashMap<String, EventType>,
    /// The same, as a frame would have the names.
    typed_names: Vec<(Text, EventType)>,
    /// For each type, the first line of the last frame that had it, and whether all values there fit.
    fitting_frames: Vec<(u64, bool)>,
    has_events: bool,
    /// Whether the only schema has its own field `type`, in which the first event named no schema.
    type_is_data: bool,
    /// Room for the widest event, so that a row that fails halfway leaves nothing in the batch.
    values: Vec<Value>,
    flaws: Flaws,
    templates: Templates<EventPlan>,
}

impl RecordBuilder {
    pub(crate) fn new(columns: Columns, options: &ReadOptions) -> Self {
        let widest = columns.schemas.iter().map(|(_, schema)| schema.fields.len()).max();
        let type_count = columns.schemas.iter().len();
        Self {
            types: columns.schemas.iter().map(|(ty, schema)| (schema.name.clone(), ty)).collect(),
            typed_names: columns
                .schemas
                .iter()
                .map(|(ty, it)| (it.name.as_str().into(), ty))
                .collect(),
            fitting_frames: vec![(0, false); type_count],
            columns,
            key_field: options.key_field.clone(),
            numbers: Numbers::new(options.decimal_mark),
            times: Times::new(options),
            has_events: false,
            type_is_data: false,
            values: vec![Value::Null; widest.unwrap_or(0)],
            flaws: Flaws::comparing_units(),
            templates: Templates::default(),
        }
    }
}

impl Build for RecordBuilder {
    type Output = Batch;

    fn columns(&mut self) -> &mut Columns {
        &mut self.columns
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
        out: &mut Decoded<Batch>,
    ) -> Result<(), Fault> {
        let time_column = layout.time.main;
        let time = layout.time.cell(cells, self.times.has_unit()).and_then(|cell| {
            self.times.read(&cell, &layout.time.notation, line, &mut self.numbers)
        });
        let time = time.map_err(|fault| fault.in_column(&layout.names[time_column]))?;
        let ty = match self.kind(cells, layout)? {
            Kind::Event(ty) => ty,
            other => {
                match other {
                    Kind::Unknown(name) => self.columns.census.count_unknown(name),
                    _ if layout.is_header && layout.ty.is_none() => {
                        self.columns.census.count_empty_row()
                    }
                    _ => {}
                }
                out.records.push_tick(time.instant);
                return Ok(());
            }
        };

        let instant_column = layout.time.instant_column().filter(|_| !time.has_own_number);
        let Sources { columns, parents, units } = layout.sources(ty, cells, &mut self.columns);
        let (fields, values) =
            (&self.columns.schemas[ty].fields, &mut self.values[..columns.len()]);
        for (slot, ((field, &column), value)) in
            fields.iter().zip(columns).zip(&mut *values).enumerate()
        {
            let takes_instant = instant_column.is_some() && column == instant_column;
            match (column, &field.ty) {
                (None, _) => *value = Value::Null,
                (_, Type::Long) if takes_instant => *value = time.instant.millis().into(),
                (_, Type::Double) if takes_instant => {
                    *value = (time.instant.millis() as f64).into()
                }
                (Some(column), ty) => {
                    self.flaws
                        .note(slot, value::read(&cells[column], ty, &mut self.numbers, value));
                }
            }
        }
        for (column, parent) in parents {
            read_nested(
                parent,
                &cells[*column],
                (fields, values),
                &mut self.numbers,
                &mut self.flaws,
            );
        }
        self.flaws.note_named(ty, units, values);
        let width = columns.len();
        if !self.flaws.is_empty() {
            self.settle_flaws(ty, line, &mut out.bad_lines)?;
        }
        out.records.push_event(time.instant, ty, self.values[..width].iter_mut().map(mem::take));
        self.has_events = true;
        Ok(())
    }

    #[inline(always)]
    fn build_alike(&mut self, lines: &mut Lines<'_>, batch: &mut Batch) -> Option<()> {
        let number = lines.number;
        self.templates.read(lines, |plan, line, scalars| {
            let time = &mut scalars[plan.time_column];
            let time = self.times.read_scalar(time, line, number, &mut self.numbers)?;
            plan.follow(time, line, scalars, batch)
        })
    }

    #[inline]
    fn show(&mut self, start: Lines<'_>, cells: &[Cell<'_>], layout: &mut Layout) {
        let could_be_json = cells[layout.time.main].syntax != Syntax::Untyped;
        if could_be_json
            && self.templates.wants_lesson()
            && let Some(plan) = self.plan(cells, layout)
        {
            self.templates.learn(start, layout.ty, plan);
        }
    }

    #[inline(always)]
    fn build_typed(
        &mut self,
        frame: &Frame,
        row: usize,
        layout: &mut Layout,
        batch: &mut Batch,
    ) -> Option<()> {
        let time = frame.time(row, layout, &mut self.times)?;
        let ty = match layout.ty.map(|column| frame.value(column, row)) {
            Some(Value::Text(name)) if !self.type_is_data => {
                self.typed_names.iter().find(|(known, _)| known == name)?.1
            }
            None if !frame.has_only(row, layout.time.main) => self.columns.sole_type?,
            _ => return None,
        };
        let Sources { columns, parents, .. } = layout.known_sources(ty)?;
        let fields = columns.iter().zip(&self.columns.schemas[ty].fields);
        let (first_line, all_fit) = &mut self.fitting_frames[ty.index()];
        if mem::replace(first_line, frame.line_of(0)) != frame.line_of(0) {
            *all_fit =
                fields.clone().all(|(column, it)| column.is_none_or(|at| frame.fits(at, &it.ty)));
        }
        let values = fields
            .map(|(column, it)| (column.map_or(&Value::Null, |at| frame.value(at, row)), &it.ty));
        let fits = *all_fit || values.clone().all(|(value, ty)| value::fits_or_widens(value, ty));
        if !fits || !parents.is_empty() {
            return None;
        }
        batch.push_event(time, ty, values.map(|(value, ty)| value::widened(value, ty)));
        Some(())
    }

    fn observe(
        &mut self,
        question: Question,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        line: u64,
    ) -> bool {
        if question != Question::DecimalMark {
            return self.times.observe(question, (&layout.time, cells), line);
        }
        // Only what is known to be a number counts: `1.2` may be a version, and `3,4` a list.
        // Faults are reported when the row's turn comes.
        let _ = self.numbers.standardize(&cells[layout.time.main]);
        if let Ok(Kind::Event(ty)) = self.kind(cells, layout) {
            let Sources { columns, parents, .. } = layout.sources(ty, cells, &mut self.columns);
            let fields = &self.columns.schemas[ty].fields;
            for (column, parent) in parents {
                let (event, flaws) = ((&fields[..], &mut self.values[..]), &mut Flaws::default());
                read_nested(parent, &cells[*column], event, &mut self.numbers, flaws);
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
            _ => self.times.settle(question),
        }
    }

    /// Fails if the input had events, but none that the schemas know.
    fn finish(&self) -> Result<(), ReadError> {
        let Columns { census, schemas, sole_type, .. } = &self.columns;
        if self.has_events || census.unknown_events() == 0 {
            return Ok(());
        }
        let mut cause = census::no_known_type(census, schemas) + "; declare those types";
        if sole_type.is_some() && !self.columns.is_type_field_given() {
            cause += ", or add `type` to the schema if such a column is data";
        }
        Err(ReadError::new(
            ErrorKind::Columns,
            None,
            Problem::hinted(cause, Setting::TypeField, &[]),
        ))
    }
}

impl RecordBuilder {
    /// Makes the event's bad values null, and counts them. Fails if it cannot be read as yet, or
    /// cannot do without one.
    #[cold]
    fn settle_flaws(
        &mut self,
        ty: EventType,
        line: u64,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<(), Fault> {
        let (fields, mut found) = (&self.columns.schemas[ty].fields, Vec::new());
        self.flaws.ask(fields)?;
        self.flaws.settle((ty, fields), &mut self.values, &mut found);
        let is_key = |bad: &&BadValue| {
            self.key_field.as_ref().is_some_and(|key| is_column_of(key, &fields[bad.slot].name))
        };
        if let Some(key) = found.iter().find(is_key) {
            return Err(Fault::bad_line(key.problem.clone()));
        }
        for bad in found {
            self.columns.census.count_bad(&bad, Some(line));
            if !bad.is_marker {
                bad_lines.push(BadLine { line, problem: bad.problem, is_skipped: false });
            }
        }
        Ok(())
    }

    /// The plan for rows like this one, if their keys and the type's name alone tell their type.
    #[cold]
    fn plan(&mut self, cells: &[Cell<'_>], layout: &mut Layout) -> Option<EventPlan> {
        if layout.ty.is_some_and(|column| self.type_is_data || cells[column].is_blank()) {
            return None;
        }
        let Ok(Kind::Event(ty)) = self.kind(cells, layout) else { return None };
        let sources = layout.sources(ty, cells, &mut self.columns).clone();
        EventPlan::new(ty, &self.columns.schemas[ty].fields, &sources, layout)
    }

    #[inline(always)]
    fn kind<'a>(&mut self, cells: &'a [Cell<'_>], layout: &mut Layout) -> Result<Kind<'a>, Fault> {
        if let Some(column) = layout.ty.filter(|_| !self.type_is_data) {
            let name = &*cells[column].text;
            // Rows of one layout mostly share a type, and comparing is cheaper than hashing.
            if layout.latest_type.is_none_or(|ty| self.columns.schemas[ty].name != name) {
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
            return self.implied_kind(cells, layout);
        };
        let name = cells[column].text.trim();
        if !self.has_events && !cells[column].is_blank() {
            self.type_is_data = self.columns.sole_type_claims(column, layout);
        }
        if self.type_is_data {
            if self.types.contains_key(name) {
                let name = Quoted(name);
                let cause = format!("`type` is read as data, but it also holds the type {name}");
                self.columns.warn(Problem::hinted(cause, Setting::TypeField, &["type"]));
            }
            return self.implied_kind(cells, layout);
        }
        if cells[column].is_blank() {
            return self.implied_kind(cells, layout);
        }
        if self.columns.census.has_unknown_type(name) {
            return Ok(Kind::Unknown(name));
        }
        let ty = self.types.get(name).copied().or_else(|| {
            let mut schemas = self.columns.schemas.iter();
            schemas.find(|(_, schema)| names::are_alike(&schema.name, name)).map(|(ty, _)| ty)
        });
        Ok(ty.map_or(Kind::Unknown(name), Kind::Event))
    }

    /// That of a row that names no type.
    fn implied_kind<'a>(&self, cells: &[Cell<'_>], layout: &Layout) -> Result<Kind<'a>, Fault> {
        if layout.is_tick(cells) {
            return Ok(Kind::Tick);
        }
        self.columns.sole_type.map(Kind::Event).ok_or_else(|| {
            let field = Quoted(self.columns.type_field());
            Fault::bad_line(format!("there is no {field} to tell the event types apart"))
                .hint(Setting::TypeField, &[])
        })
    }
}

#[inline(never)]
fn read_nested(
    parent: &Parent,
    cell: &Cell<'_>,
    (fields, values): (&[Field], &mut [Value]),
    numbers: &mut Numbers,
    flaws: &mut Flaws,
) {
    let read =
        |cell: &Cell<'_>, ty: &Type, value: &mut Value| value::read(cell, ty, numbers, value);
    Filling { fields, values, flaws, read }.fill_from_cell(parent, cell);
}
