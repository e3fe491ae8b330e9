//! Resolves column names against the schemas and options: which column is the time, the type, or a
//! field.

use portent_event::{EventType, Field, Schema, Schemas, Type};

use super::layout::{FieldColumns, Layout};
use super::nested;
use super::stats::InputStats;
use crate::cell::Cell;
use crate::error::{ErrorKind, Fault, Problem, Quoted, Recovery, Setting, quoted_list};
use crate::names;
use crate::options::ReadOptions;
use crate::time::columns::{TimeColumns, ambiguous_time, could_be_time};
use crate::time::notation::{CountUnit, TimeName};
use crate::time::unused_column::UnusedColumn;
use crate::value::units;

const MAX_WARNINGS: usize = 50;

/// What an input's rows are turned into.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Events of known schemas.
    #[default]
    Events,
    /// Readings from a file. There are no schemas, so every column is a field.
    Readings,
    /// Readings from messages. A message may lack a time, and does not affect how another is read.
    Messages,
}

/// Matches the names in the input with those in the schemas and options, and collects the warnings
/// about them.
#[derive(Default)]
pub(crate) struct ColumnResolver {
    pub(crate) schemas: Schemas,
    pub(crate) purpose: Purpose,
    /// The type given to a row that names no type. Set only if there is exactly one input schema.
    pub(crate) sole_type: Option<EventType>,
    pub(crate) stats: InputStats,
    /// The name of the time column, if the user gave one.
    time_field: Option<String>,
    /// The name of the time member in a file's first JSON object. Later objects must use the same
    /// name.
    first_time_name: Option<String>,
    /// The name of the type column, if the user gave one.
    type_field: Option<String>,
    /// Whether the user gave the unit of numeric times.
    has_time_unit: bool,
    /// Whether the user gave a time zone.
    pub(crate) has_time_zone: bool,
    warnings: Vec<Problem>,
    /// How many of `warnings` have been returned already. They are kept, to suppress repeats.
    warnings_taken: usize,
}

impl ColumnResolver {
    pub(crate) fn new(schemas: &Schemas, options: &ReadOptions) -> Self {
        // Treat the only schema as the input type even if a rule inserts into it (so that it is
        // `derived`), since a rule may insert into the type that it reads.
        let is_alone = schemas.iter().len() == 1;
        let is_input = |schema: &Schema| !schema.derived && !is_nested(schema, schemas);
        let mut inputs = schemas.iter().filter(|(_, schema)| is_alone || is_input(schema));
        Self {
            schemas: schemas.clone(),
            sole_type: inputs.next().filter(|_| inputs.next().is_none()).map(|(ty, _)| ty),
            time_field: options.time_field.clone(),
            type_field: options.type_field.clone(),
            has_time_unit: options.time_unit.is_some(),
            has_time_zone: options.time_zone.is_some(),
            ..Self::default()
        }
    }

    pub(crate) fn without_schemas(purpose: Purpose, options: &ReadOptions) -> Self {
        Self { purpose, ..Self::new(&Schemas::default(), options) }
    }

    /// A resolver for messages. `columns` are the expected column names, which help to distinguish
    /// a table's header from title rows above it.
    pub(crate) fn for_messages(columns: &[&str], options: &ReadOptions) -> Self {
        let mut schemas = Schemas::default();
        let fields = columns.iter().map(|name| Field::new(*name, Type::Text));
        schemas.add(Schema::new("", fields.collect()));
        Self { purpose: Purpose::Messages, ..Self::new(&schemas, options) }
    }

    /// The type that has this name or, failing that, [one like it](names::are_alike).
    pub(crate) fn find_type(&self, name: &str) -> Option<EventType> {
        let alike = || self.schemas.iter().find(|(_, it)| names::are_alike(&it.name, name));
        self.schemas.find(name).or_else(|| Some(alike()?.0))
    }

    /// The name of the column that holds the event type.
    pub(crate) fn type_field(&self) -> &str {
        self.type_field.as_deref().unwrap_or("type")
    }

    /// Whether the user named the type column, as opposed to a column that happens to be called
    /// `type`.
    pub(crate) fn is_type_field_given(&self) -> bool {
        self.type_field.is_some()
    }

    /// Whether the type column also supplies a field of the only input schema, and so may be an
    /// ordinary field instead of the type's name.
    pub(crate) fn is_field_of_sole_type(&mut self, column: usize, layout: &Layout) -> bool {
        let sole_type = self.sole_type.filter(|_| !self.is_type_field_given());
        sole_type.is_some_and(|ty| self.find_field_columns(ty, &layout.names).uses(column))
    }

    pub(crate) fn could_be_time(&self, name: &str) -> bool {
        match &self.time_field {
            Some(field) => is_column_of(field, name),
            None => could_be_time(name),
        }
    }

    /// Whether a column of this name is the type column, or could supply a field of some schema.
    pub(crate) fn is_type_or_field(&self, name: &str) -> bool {
        let mut fields = self.schemas.iter().flat_map(|(_, schema)| &schema.fields);
        let bare = bare_name(name).unwrap_or(name);
        let supplies = |field| nested::could_supply(name, field) || names::are_alike(bare, field);
        names::are_alike(self.type_field(), name) || fields.any(|it| supplies(it.name.as_str()))
    }

    /// The layout of a JSON object with these keys. Fails if a file's object has no time. A file's
    /// first object fixes the name of the time member for the later ones.
    pub(crate) fn object_layout(&mut self, names: Vec<String>) -> Result<Layout, Problem> {
        let time = match self.first_time_name.clone() {
            Some(name) => self.named_time(&name, &names, self.is_time_field_given()),
            None => self.find_time(&names),
        };
        if let (Ok(time), Purpose::Events | Purpose::Readings) = (&time, self.purpose) {
            self.first_time_name.get_or_insert_with(|| names[time.main].clone());
        }
        self.layout(names, time)
    }

    /// The layout of a table with this header. Fails if the time or a needed type column is
    /// missing.
    pub(crate) fn header_layout(&mut self, names: Vec<String>) -> Result<Layout, Problem> {
        let time = self.find_time(&names);
        self.table_layout(names, time)
    }

    /// Like [`Self::header_layout`], for a caller that has already searched for the time columns.
    pub(crate) fn table_layout(
        &mut self,
        names: Vec<String>,
        time: Result<TimeColumns, Problem>,
    ) -> Result<Layout, Problem> {
        let layout = Layout { is_header: true, ..self.layout(names, time)? };
        let needs_type = self.purpose == Purpose::Events && self.sole_type.is_none();
        if layout.ty.is_none() && (needs_type || self.is_type_field_given()) {
            let (names, field) = (quoted_list(&layout.names), Quoted(self.type_field()));
            let cause = format!("none of {names} is the {field} that tells the event types apart");
            return Err(Problem::with_hint(cause, Setting::TypeField));
        }
        Ok(layout)
    }

    /// The layout of a line of InfluxDB's line protocol, whose first two cells are its time and its
    /// measurement name.
    pub(crate) fn point_layout(&mut self, names: Vec<String>) -> Result<Layout, Problem> {
        let time = match &self.time_field {
            Some(field) if !names::are_alike(field, &names[0]) => self.find_time(&names),
            _ => Ok(TimeColumns::single(0, CountUnit::UsuallyNanoseconds)),
        };
        let layout = self.layout(names, time)?;
        Ok(if self.is_type_field_given() { layout } else { Layout { ty: Some(1), ..layout } })
    }

    /// Builds a row layout. A missing time column is an error in a file, but not in a message.
    /// Warns if the user's time zone overrides one that the column's name states.
    fn layout(
        &mut self,
        names: Vec<String>,
        time: Result<TimeColumns, Problem>,
    ) -> Result<Layout, Problem> {
        let is_message = self.purpose == Purpose::Messages;
        let (time, has_time) = match time {
            Ok(time) if !(is_message && time.is_day_in_parts()) => (time, true),
            Err(problem) if !is_message => return Err(problem),
            _ => (TimeColumns::default(), false),
        };
        if has_time && self.has_time_zone && time.notation.has_certain_zone() {
            let has_zone =
                |at: &usize| time.contains(*at) && TimeName::parse(&names[*at]).notation.has_zone();
            let name = Quoted(&names[(0..names.len()).find(has_zone).unwrap_or(time.main)]);
            let cause = format!("{name} names a zone, but the one that is given is used");
            self.warn(Problem::with_hint(cause, Setting::TimeZone));
        }
        let ty = names::find(&names, self.type_field());
        let ty = self.first_of_duplicates(&ty, &names);
        let fields = vec![None; self.schemas.iter().len()];
        Ok(Layout { names, time, has_time, ty, is_new: true, fields, ..Layout::default() })
    }

    /// Checks the choice of time column against a layout's first row. Fails if another column is as
    /// likely to be the time, and warns about an unused column that may be part of the time.
    #[cold]
    pub(crate) fn check_first_row(
        &mut self,
        layout: &mut Layout,
        cells: &[Cell<'_>],
    ) -> Result<(), Fault> {
        layout.is_new = false;
        let Some((at, candidate)) = layout.time.find_unused(&layout.names, cells) else {
            return Ok(());
        };
        // Find the column that the time was actually read from, to name it in the message. That is
        // `time.main`, unless `time.main` is itself the unused column.
        let is_companion = |other: &usize| *other != at && layout.time.contains(*other);
        let used = (0..cells.len()).filter(|_| at == layout.time.main).find(is_companion);
        let [time, other] = [used.unwrap_or(layout.time.main), at].map(|at| &layout.names[at]);
        let [chosen, unused] = [time, other].map(|name| Quoted(name));
        let doubt = |part| format!("{chosen} is taken for the time, though {unused} may be {part}");
        match candidate {
            UnusedColumn::Time | UnusedColumn::TimeBesideCount | UnusedColumn::TimeOfDay
                if self.time_field.is_some() => {}
            UnusedColumn::TimeBesideCount if self.has_time_unit => {}
            // The unused column is a schema's field or the type column, so it may be ordinary data.
            // Warn instead of failing.
            UnusedColumn::TimeBesideCount if self.is_type_or_field(&layout.names[at]) => {
                self.warn(Problem::with_hint(doubt("the time"), Setting::TimeField))
            }
            UnusedColumn::Time | UnusedColumn::TimeBesideCount => {
                let problem = ambiguous_time([time, other]);
                return Err(Fault::new(Recovery::Stop(ErrorKind::Columns), problem));
            }
            UnusedColumn::TimeOfDay => {
                self.warn(Problem::with_hint(doubt("the time of day"), Setting::TimeField))
            }
            UnusedColumn::Zone if self.has_time_zone => {}
            UnusedColumn::Zone => {
                self.warn(Problem::with_hint(doubt("its zone"), Setting::TimeZone))
            }
            UnusedColumn::Fraction => self.warn(doubt("its milliseconds")),
        }
        Ok(())
    }

    pub(crate) fn take_warnings(&mut self) -> Vec<Problem> {
        let fresh = self.warnings[self.warnings_taken..].to_vec();
        self.warnings_taken = self.warnings.len();
        fresh
    }

    /// Finds the time columns: by the name that the user gave, or else by the usual names.
    pub(crate) fn find_time(&mut self, names: &[String]) -> Result<TimeColumns, Problem> {
        if let Some(field) = self.time_field.clone() {
            return self.named_time(&field, names, true);
        }
        self.first_of_duplicates(&names::find(names, "time"), names);
        TimeColumns::find(names)
    }

    pub(crate) fn is_time_field_given(&self) -> bool {
        self.time_field.is_some()
    }

    /// Finds the time columns, given that the main one is called `field`. Fails if there is no such
    /// column.
    fn named_time(
        &mut self,
        field: &str,
        names: &[String],
        is_users_choice: bool,
    ) -> Result<TimeColumns, Problem> {
        match self.first_of_duplicates(&columns_of(field, names), names) {
            Some(main) => Ok(TimeColumns::with_main(main, names, is_users_choice)),
            None if names.is_empty() => Err("there is no time".into()),
            None => {
                let (field, names) = (Quoted(field), quoted_list(names));
                let cause = format!("the time field {field} is not among {names}");
                Err(Problem::with_hint(cause, Setting::TimeField))
            }
        }
    }

    /// Finds which of the columns `names` supplies each field of `ty`.
    #[cold]
    pub(crate) fn find_field_columns(&mut self, ty: EventType, names: &[String]) -> FieldColumns {
        let schema = self.schemas[ty].clone();
        let find = |field: &Field| self.find_field(&schema, &field.name, names);
        let columns: Box<_> = schema.fields.iter().map(find).collect();
        let unit_of = |(slot, column): (usize, &Option<usize>)| {
            Some((slot, units::split_name(&names[(*column)?])?.1))
        };
        let units = columns.iter().enumerate().filter_map(unit_of).collect();
        let mut resolved = FieldColumns { columns, nested: Vec::new(), units };
        for (slot, field) in schema.fields.iter().enumerate() {
            if resolved.columns[slot].is_some() {
                continue;
            }
            let inside = nested::splits(&field.name)
                .find_map(|(parent, path)| Some((self.find_field(&schema, parent, names)?, path)));
            if let Some((column, path)) = inside {
                resolved.nested_in(column).add(path, slot);
            }
        }
        resolved
    }

    /// Records the names that a row has and its schema lacks. Warns about a field that has no
    /// column, if the row is from a table or has a name that looks like a misspelling of the field.
    /// Other rows give no warning, since a later row may still supply the field.
    #[cold]
    pub(crate) fn check_fields<'c>(
        &mut self,
        ty: EventType,
        row: impl Iterator<Item = (&'c str, &'c Cell<'c>)>,
        is_supplied: impl Fn(usize) -> bool,
        is_header: bool,
    ) {
        let schema = self.schemas[ty].clone();
        let declared = Vec::from_iter(schema.fields.iter().map(|field| field.name.clone()));
        let mut others = Vec::new();
        row.for_each(|(name, cell)| nested::add_paths(name, cell, &mut others));
        others.retain(|name| names::find(&declared, bare_name(name).unwrap_or(name)).is_empty());
        for (slot, name) in declared.iter().enumerate().filter(|(slot, _)| !is_supplied(*slot)) {
            let is_near = || others.iter().any(|other| names::is_misspelling(other, name));
            if (is_header || is_near()) && self.stats.mark_reported(ty, slot) {
                let field = format!("the field `{name}` of `{}`", schema.name);
                let suggestion = names::suggestion(&others, name);
                let lack = if is_header { "has no column" } else { "is not in the input" };
                self.warn(format!("{field} {lack}, so it is null{suggestion}"));
            }
        }
        self.stats.note_undeclared(ty, others);
    }

    /// The index of the column in `names` that supplies `field`, if any.
    fn find_field(&mut self, schema: &Schema, field: &str, names: &[String]) -> Option<usize> {
        let mut found = columns_of(field, names);
        // A column that has another field's exact name belongs to that field alone.
        found.retain(|&at| names[at] == field || schema.slot(&names[at]).is_none());
        self.first_of_duplicates(&found, names)
    }

    /// The first of `columns`, which all match one name. Warns if there are several.
    fn first_of_duplicates(&mut self, columns: &[usize], names: &[String]) -> Option<usize> {
        if let [first, _, ..] = *columns {
            let name = Quoted(&names[first]);
            self.warn(format!("{name} appears more than once; the first is used"));
        }
        columns.first().copied()
    }

    pub(crate) fn warn(&mut self, warning: impl Into<Problem>) {
        let warning = warning.into();
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

/// Whether another schema has a field of type `inner`. Such a field is flattened, so this looks for
/// all of `inner`'s fields under one prefix, such as `pos.lat` and `pos.lon`.
fn is_nested(inner: &Schema, schemas: &Schemas) -> bool {
    let Some(first) = inner.fields.first() else { return false };
    schemas.iter().any(|(_, outer)| {
        let parents = outer.fields.iter().filter_map(|it| it.name.strip_suffix(&first.name));
        parents.filter(|parent| parent.ends_with('.')).any(|parent| {
            inner.fields.iter().all(|it| outer.slot(&format!("{parent}{}", it.name)).is_some())
        })
    })
}

/// A column's name without its unit or zone: `Temp` for `Temp (°C)`, and `Time` for `Time (UTC)`.
/// `None` if the name has neither.
pub(crate) fn bare_name(name: &str) -> Option<&str> {
    units::split_name(name).map(|(bare, _)| bare).or_else(|| {
        let (bare, _) = name.split_once(['(', '[', ','])?;
        let TimeName { notation, is_understood, .. } = TimeName::parse(name);
        (is_understood && !notation.is_default() && could_be_time(name)).then(|| bare.trim_end())
    })
}

/// Whether a column called `name` supplies `field`, ignoring case, spaces, underscores and any
/// unit.
pub(crate) fn is_column_of(field: &str, name: &str) -> bool {
    names::are_alike(field, name) || bare_name(name).is_some_and(|it| names::are_alike(field, it))
}

/// The indexes of the columns named like `field`. If there are none, the index of the column that
/// has that name plus a unit, provided that there is only one.
fn columns_of(field: &str, names: &[String]) -> Vec<usize> {
    let found = names::find(names, field);
    if !found.is_empty() {
        return found;
    }
    let with_unit = Vec::from_iter((0..names.len()).filter(|&at| is_column_of(field, &names[at])));
    if with_unit.len() == 1 { with_unit } else { Vec::new() }
}
