//! Builds an event or a tick from each row of a file.
//!
//! For speed, no reading is built in between. The code that finds columns, converts values and
//! handles bad ones is shared with [`Binder`](crate::Binder), and tests check that both give the
//! same results.

use std::mem;

use foldhash::HashMap;
use portent_event::{Batch, EventType, Field, Text, Type, Value};

use super::decoder::Build;
use super::event_plan::EventPlan;
use super::records::Decoded;
use crate::cell::{Cell, Syntax};
use crate::error::{BadLine, ErrorKind, Fault, Hint, Problem, Quoted, ReadError, Setting};
use crate::options::ReadOptions;
use crate::schema::field_faults::{BadValue, FieldFaults};
use crate::schema::layout::{FieldColumns, Layout};
use crate::schema::nested::{NestedFields, NestedReader};
use crate::schema::resolver::{ColumnResolver, is_column_of};
use crate::schema::stats::no_known_type;
use crate::syntax::parquet::frames::Frame;
use crate::syntax::templates::Templates;
use crate::text::lines::Lines;
use crate::time::parser::TimeParser;
use crate::value::convert;
use crate::value::number::NumberParser;

/// Whether a row is an event of a declared type, an event of an undeclared type, or a tick.
enum RecordKind {
    Event(EventType),
    /// An event of an undeclared type. Holds the index of the column that has the type's name.
    Unknown(usize),
    Tick,
}

/// Finds each row's time and type, and converts its cells to the schema's fields.
pub(crate) struct EventBuilder {
    pub(crate) resolver: ColumnResolver,
    key_field: Option<String>,
    /// Parses numbers, and remembers the input's decimal mark.
    numbers: NumberParser,
    times: TimeParser,
    /// The declared event types, by name.
    types: HashMap<String, EventType>,
    /// The entries of `types` with `Text` names, to compare with Parquet values.
    types_by_text: Vec<(Text, EventType)>,
    /// A cache for Parquet, indexed by event type: the first row number of the batch of rows that
    /// was last checked, and whether all of that batch's values fit the type's fields.
    frame_fits: Vec<(u64, bool)>,
    /// Whether any event of a declared type has been built.
    has_events: bool,
    /// Whether the `type` column is an ordinary field instead of the name of the event type. That
    /// is so if the only input schema declares a field `type`, and the first event's value was not
    /// the schema's name.
    type_is_data: bool,
    /// A scratch buffer as wide as the widest event, so that a row that fails halfway leaves
    /// nothing in the batch.
    values: Vec<Value>,
    /// The bad values of the event that is being built.
    faults: FieldFaults,
    /// The fast path's plan for each sequence of JSON keys that has been seen.
    templates: Templates<EventPlan>,
}

impl EventBuilder {
    pub(crate) fn new(resolver: ColumnResolver, options: &ReadOptions) -> Self {
        let schemas = &resolver.schemas;
        let type_count = schemas.iter().len();
        let widest = schemas.iter().map(|(_, schema)| schema.fields.len()).max();
        Self {
            types: schemas.iter().map(|(ty, schema)| (schema.name.clone(), ty)).collect(),
            types_by_text: schemas.iter().map(|(ty, it)| (it.name.as_str().into(), ty)).collect(),
            frame_fits: vec![(0, false); type_count],
            key_field: options.key_field.clone(),
            numbers: NumberParser::new(options.decimal_mark),
            times: TimeParser::new(options),
            has_events: false,
            type_is_data: false,
            values: vec![Value::Null; widest.unwrap_or(0)],
            faults: FieldFaults::comparing_units(),
            templates: Templates::default(),
            resolver,
        }
    }
}

impl Build for EventBuilder {
    type Output = Batch;

    fn resolver(&mut self) -> &mut ColumnResolver {
        &mut self.resolver
    }

    fn expect_decimal_comma(&mut self) {
        self.numbers.point_is_ambiguous = true;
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
        let ty = match self.classify(cells, layout)? {
            RecordKind::Event(ty) => ty,
            other => {
                if let RecordKind::Unknown(column) = other {
                    self.resolver.stats.count_unknown(cells[column].text.trim());
                } else if layout.is_header && layout.ty.is_none() {
                    self.resolver.stats.count_empty_row();
                }
                out.records.push_tick(time.instant);
                return Ok(());
            }
        };

        let instant_column = layout.time.instant_column().filter(|_| !time.has_own_number);
        let FieldColumns { columns, nested, units } =
            layout.field_columns(ty, cells, &mut self.resolver);
        let fields = &self.resolver.schemas[ty].fields;
        let values = &mut self.values[..columns.len()];
        let instant_ms = time.instant.millis();
        let sources = fields.iter().zip(columns);
        for (slot, ((field, &column), value)) in sources.zip(&mut *values).enumerate() {
            let takes_instant = instant_column.is_some() && column == instant_column;
            match (column, &field.ty) {
                (None, _) => *value = Value::Null,
                (_, Type::Long) if takes_instant => *value = instant_ms.into(),
                (_, Type::Double) if takes_instant => *value = (instant_ms as f64).into(),
                (Some(column), ty) => {
                    let converted = convert::read(&cells[column], ty, &mut self.numbers, value);
                    self.faults.record(slot, converted);
                }
            }
        }
        for (column, parent) in nested {
            let event = (&fields[..], &mut *values);
            read_nested(parent, &cells[*column], event, &mut self.numbers, &mut self.faults);
        }
        self.faults.record_units(ty, units, values);
        let width = columns.len();
        if !self.faults.is_empty() {
            self.handle_bad_values(ty, line, &mut out.bad_lines)?;
        }
        out.records.push_event(time.instant, ty, self.values[..width].iter_mut().map(mem::take));
        self.has_events = true;
        Ok(())
    }

    #[inline(always)]
    fn build_from_template(&mut self, lines: &mut Lines<'_>, batch: &mut Batch) -> Option<()> {
        let number = lines.number;
        self.templates.read(lines, |plan, line, scalars| {
            let time = &mut scalars[plan.time_column];
            let time = self.times.read_scalar(time, line, number, &mut self.numbers)?;
            plan.apply(time, line, scalars, batch)
        })
    }

    #[inline]
    fn learn_template(&mut self, start: Lines<'_>, cells: &[Cell<'_>], layout: &mut Layout) {
        let could_be_json = cells[layout.time.main].syntax != Syntax::Untyped;
        if could_be_json
            && self.templates.should_learn()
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
                self.types_by_text.iter().find(|(known, _)| known == name)?.1
            }
            None if !frame.has_only(row, layout.time.main) => self.resolver.sole_type?,
            _ => return None,
        };
        let FieldColumns { columns, nested, .. } = layout.cached_field_columns(ty)?;
        let fields = columns.iter().zip(&self.resolver.schemas[ty].fields);
        let (first_line, all_fit) = &mut self.frame_fits[ty.index()];
        if mem::replace(first_line, frame.line_of(0)) != frame.line_of(0) {
            *all_fit =
                fields.clone().all(|(column, it)| column.is_none_or(|at| frame.fits(at, &it.ty)));
        }
        let values = fields
            .map(|(column, it)| (column.map_or(&Value::Null, |at| frame.value(at, row)), &it.ty));
        let fits = *all_fit || values.clone().all(|(value, ty)| convert::fits_or_widens(value, ty));
        if !fits || !nested.is_empty() {
            return None;
        }
        batch.push_event(time, ty, values.map(|(value, ty)| convert::widened(value, ty)));
        Some(())
    }

    fn times(&mut self) -> &mut TimeParser {
        &mut self.times
    }

    fn learn_decimal_mark(&mut self, cells: &[Cell<'_>], layout: &mut Layout) {
        // Look only at the time and the numeric fields, since in a string `1.2` may be a version
        // and `3,4` a list. Faults are ignored here, and reported when the decoder reaches the row.
        let _ = self.numbers.standardize(&cells[layout.time.main]);
        let Ok(RecordKind::Event(ty)) = self.classify(cells, layout) else { return };
        let FieldColumns { columns, nested, .. } =
            layout.field_columns(ty, cells, &mut self.resolver);
        let fields = &self.resolver.schemas[ty].fields;
        let ignored = &mut FieldFaults::default();
        for (column, parent) in nested {
            let event = (&fields[..], &mut self.values[..]);
            read_nested(parent, &cells[*column], event, &mut self.numbers, ignored);
        }
        for (field, column) in fields.iter().zip(columns) {
            if let (Type::Int | Type::Long | Type::Double, Some(column)) = (&field.ty, *column) {
                let _ = self.numbers.standardize(&cells[column]);
            }
        }
    }

    fn knows_decimal_mark(&self) -> bool {
        self.numbers.knows_mark()
    }

    /// Fails if the input had events, but none that the schemas know.
    fn finish(&self) -> Result<(), ReadError> {
        let ColumnResolver { stats, schemas, sole_type, .. } = &self.resolver;
        if self.has_events || stats.unknown_events() == 0 {
            return Ok(());
        }
        let mut cause = no_known_type(stats, schemas) + "; declare those types";
        if sole_type.is_some() && !self.resolver.is_type_field_given() {
            cause += ", or add `type` to the schema if such a column is data";
        }
        Err(ReadError::new(ErrorKind::Columns, None, Problem::with_hint(cause, Setting::TypeField)))
    }
}

impl EventBuilder {
    /// Makes the event's bad values null, and reports them. Fails if the key field's value is bad,
    /// or if a number's decimal mark is ambiguous (as in `1,234`), so that later rows must decide
    /// it.
    #[cold]
    fn handle_bad_values(
        &mut self,
        ty: EventType,
        line: u64,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<(), Fault> {
        let fields = &self.resolver.schemas[ty].fields;
        let mut found = Vec::new();
        self.faults.fail_if_ambiguous(fields)?;
        self.faults.finish_event((ty, fields), &mut self.values, &mut found);
        let is_key = |bad: &&BadValue| {
            self.key_field.as_ref().is_some_and(|key| is_column_of(key, &fields[bad.slot].name))
        };
        if let Some(key) = found.iter().find(is_key) {
            return Err(Fault::bad_line(key.problem.clone()));
        }
        for bad in found {
            self.resolver.stats.count_bad(&bad, Some(line));
            if !bad.is_marker {
                bad_lines.push(BadLine { line, problem: bad.problem, is_skipped: false });
            }
        }
        Ok(())
    }

    /// The fast-path plan for JSON lines with the same keys and type name as this row. `None` if
    /// those alone do not determine the event type, or if a field needs the general path.
    #[cold]
    fn plan(&mut self, cells: &[Cell<'_>], layout: &mut Layout) -> Option<EventPlan> {
        if layout.ty.is_some_and(|column| self.type_is_data || cells[column].is_blank()) {
            return None;
        }
        let Ok(RecordKind::Event(ty)) = self.classify(cells, layout) else { return None };
        let resolved = layout.field_columns(ty, cells, &mut self.resolver).clone();
        EventPlan::new(ty, &self.resolver.schemas[ty].fields, &resolved, layout)
    }

    /// Finds the row's event type, or that it is a tick.
    #[inline(always)]
    fn classify(&mut self, cells: &[Cell<'_>], layout: &mut Layout) -> Result<RecordKind, Fault> {
        if let Some(column) = layout.ty.filter(|_| !self.type_is_data) {
            let name = &*cells[column].text;
            // Check the previous row's type first: consecutive rows mostly have the same type, and
            // comparing names is cheaper than a hash lookup.
            if layout.latest_type.is_none_or(|ty| self.resolver.schemas[ty].name != name) {
                layout.latest_type = self.types.get(name).copied();
            }
        }
        match layout.latest_type {
            Some(ty) => Ok(RecordKind::Event(ty)),
            None => self.classify_without_exact_name(cells, layout),
        }
    }

    /// Like [`Self::classify`], for a row that does not spell a declared type's name exactly.
    #[inline(never)]
    fn classify_without_exact_name(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
    ) -> Result<RecordKind, Fault> {
        let Some(column) = layout.ty else { return self.classify_untyped(cells, layout) };
        let name = cells[column].text.trim();
        if !self.has_events && !cells[column].is_blank() {
            self.type_is_data = self.resolver.is_field_of_sole_type(column, layout);
        }
        if self.type_is_data && self.types.contains_key(name) {
            let name = Quoted(name);
            let cause = format!("`type` is read as data, but it also holds the type {name}");
            let hint = Some(Hint { setting: Setting::TypeField, choices: &["type"] });
            self.resolver.warn(Problem { cause, hint });
        }
        if self.type_is_data || cells[column].is_blank() {
            return self.classify_untyped(cells, layout);
        }
        if self.resolver.stats.has_unknown_type(name) {
            return Ok(RecordKind::Unknown(column));
        }
        Ok(self.resolver.find_type(name).map_or(RecordKind::Unknown(column), RecordKind::Event))
    }

    /// Classifies a row that names no type as a tick, or as an event of the only input type. Fails
    /// if it is not a tick and there is not exactly one input type.
    fn classify_untyped(&self, cells: &[Cell<'_>], layout: &Layout) -> Result<RecordKind, Fault> {
        if layout.is_tick(cells) {
            return Ok(RecordKind::Tick);
        }
        self.resolver.sole_type.map(RecordKind::Event).ok_or_else(|| {
            let field = Quoted(self.resolver.type_field());
            Fault::bad_line(format!("there is no {field} to tell the event types apart"))
                .hint(Setting::TypeField, &[])
        })
    }
}

/// Fills fields such as `pos.lat` from the JSON in `cell`.
#[inline(never)]
fn read_nested(
    parent: &NestedFields,
    cell: &Cell<'_>,
    (fields, values): (&[Field], &mut [Value]),
    numbers: &mut NumberParser,
    faults: &mut FieldFaults,
) {
    let read =
        |cell: &Cell<'_>, ty: &Type, value: &mut Value| convert::read(cell, ty, numbers, value);
    NestedReader { fields, values, faults, read }.read_text(parent, &cell.text, 0);
}
