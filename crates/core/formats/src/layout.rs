//! Decides what each column means: the time, the type, a field or nothing.

use portent_event::{EventType, Field, Schema, Schemas, Type};

use crate::assemble::Roles;
use crate::cell::Cell;
use crate::census::Census;
use crate::error::{Fault, Problem, Quoted, Remedy, Setting, quoted_list};
use crate::nested::{self, Parent};
use crate::time::{self, Count, Notation, Rival, TimeColumns, TimeName};
use crate::units::Unit;
use crate::{ErrorKind, ReadOptions, names, units};

const MAX_WARNINGS: usize = 50;

/// The meaning of one table's header, or of one sequence of keys.
#[derive(Clone)]
pub(crate) struct Layout {
    pub(crate) names: Vec<String>,
    pub(crate) time: TimeColumns,
    /// Only a message may lack one, and `time` is then the first column.
    pub(crate) has_time: bool,
    pub(crate) ty: Option<usize>,
    /// The type that the latest row named exactly.
    pub(crate) latest_type: Option<EventType>,
    /// Whether these are a table's columns, which a row has even if it has no use for them.
    pub(crate) is_header: bool,
    /// Whether no row has been read with it yet.
    pub(crate) is_new: bool,
    /// The columns to which a row of units has given one.
    row_units: Vec<(usize, Unit)>,
    /// For each event type met so far, where its fields are.
    fields: Vec<Option<Sources>>,
    /// What takes the place of `fields` where there are no schemas.
    pub(crate) roles: Option<Box<Roles>>,
}

/// Where in a row the fields of one event type are.
#[derive(Clone)]
pub(crate) struct Sources {
    /// For each field, its own column.
    pub(crate) columns: Box<[Option<usize>]>,
    /// The columns that have fields inside them.
    pub(crate) parents: Vec<(usize, Parent)>,
    /// The fields whose columns' names give a unit.
    pub(crate) units: Vec<(usize, Unit)>,
}

/// What rows are read as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Events,
    /// There are no schemas, so any column is a field.
    Readings,
    /// Readings that may lack a time, and that have no bearing on one another.
    Messages,
}

/// Matches the names in the input with those in the schemas and options.
pub(crate) struct Columns {
    pub(crate) schemas: Schemas,
    pub(crate) purpose: Purpose,
    /// The type of an event that names none, if there is only one type of input.
    pub(crate) sole_type: Option<EventType>,
    pub(crate) census: Census,
    time_field: Option<String>,
    /// The time's name in a file's first object, which then holds for the rest.
    first_time_name: Option<String>,
    type_field: Option<String>,
    has_time_unit: bool,
    has_time_zone: bool,
    warnings: Vec<Problem>,
    warnings_taken: usize,
}

impl Sources {
    pub(crate) fn uses(&self, column: usize) -> bool {
        self.columns.contains(&Some(column)) || self.parents.iter().any(|(at, _)| *at == column)
    }

    pub(crate) fn supplies(&self, slot: usize) -> bool {
        self.columns[slot].is_some() || self.parents.iter().any(|(_, parent)| parent.holds(slot))
    }

    fn parent(&mut self, column: usize) -> &mut Parent {
        let place = self.parents.iter().position(|(at, _)| *at == column).unwrap_or_else(|| {
            self.parents.push((column, Parent::default()));
            self.parents.len() - 1
        });
        &mut self.parents[place].1
    }
}

impl Layout {
    /// Where the fields of this type are. `cells` are those of a row of it.
    #[inline]
    pub(crate) fn sources(
        &mut self,
        ty: EventType,
        cells: &[Cell<'_>],
        columns: &mut Columns,
    ) -> &Sources {
        self.fields[ty.index()].get_or_insert_with(|| {
            let mut sources = columns.find_sources(ty, &self.names);
            for (column, unit) in &self.row_units {
                let slot = sources.columns.iter().position(|at| *at == Some(*column));
                sources.units.extend(slot.map(|slot| (slot, unit.clone())));
            }
            let is_other = |at: &usize| !self.time.contains(*at) && Some(*at) != self.ty;
            let others = (0..cells.len()).filter(is_other).map(|at| (&*self.names[at], &cells[at]));
            columns.review(ty, others, |slot| sources.supplies(slot), self.is_header);
            sources
        })
    }

    /// Takes in the row of units below the header.
    pub(crate) fn learn_units(&mut self, cells: &[Cell<'_>]) {
        let unit = |cell: &Cell<'_>| Unit::parse(cell.text.trim_matches(['(', ')', '[', ']']));
        self.row_units = (0..cells.len()).filter_map(|at| Some((at, unit(&cells[at])?))).collect();
        self.fields.fill(None);
    }

    /// As [`Self::sources`], if a row of this type has been read.
    #[inline]
    pub(crate) fn known_sources(&self, ty: EventType) -> Option<&Sources> {
        self.fields[ty.index()].as_ref()
    }

    /// Whether a row that names no type only moves the clock.
    pub(crate) fn is_tick(&self, cells: &[Cell<'_>]) -> bool {
        // An object with a member that is null is a reading that lacks it.
        let has_spare_cells = self.is_header || self.ty.is_some();
        let is_time = |at| self.time.contains(at);
        self.has_time
            && if has_spare_cells {
                self.time.is_alone_in(cells)
            } else {
                (0..cells.len()).all(is_time)
            }
    }
}

impl Columns {
    pub(crate) fn new(schemas: &Schemas, options: &ReadOptions) -> Self {
        // A rule may feed its own input, so a lone schema is the input even if it is derived.
        let is_alone = schemas.iter().len() == 1;
        let is_input = |schema: &Schema| !schema.derived && !is_nested(schema, schemas);
        let mut inputs = schemas.iter().filter(|(_, schema)| is_alone || is_input(schema));
        Self {
            schemas: schemas.clone(),
            purpose: Purpose::Events,
            sole_type: inputs.next().filter(|_| inputs.next().is_none()).map(|(ty, _)| ty),
            census: Census::default(),
            time_field: options.time_field.clone(),
            first_time_name: None,
            type_field: options.type_field.clone(),
            has_time_unit: options.time_unit.is_some(),
            has_time_zone: options.time_zone.is_some(),
            warnings: Vec::new(),
            warnings_taken: 0,
        }
    }

    pub(crate) fn without_schemas(purpose: Purpose, options: &ReadOptions) -> Self {
        Self { purpose, ..Self::new(&Schemas::default(), options) }
    }

    pub(crate) fn for_messages(columns: &[&str], options: &ReadOptions) -> Self {
        let mut schemas = Schemas::default();
        let fields = columns.iter().map(|name| Field::new(*name, Type::Text));
        schemas.add(Schema::new("", fields.collect()));
        Self { purpose: Purpose::Messages, ..Self::new(&schemas, options) }
    }

    pub(crate) fn type_field(&self) -> &str {
        self.type_field.as_deref().unwrap_or("type")
    }

    /// Whether the user chose the type column, so that it cannot be there by coincidence.
    pub(crate) fn is_type_field_given(&self) -> bool {
        self.type_field.is_some()
    }

    /// Whether the type column may be there only as a field of the one input schema.
    pub(crate) fn sole_type_claims(&mut self, column: usize, layout: &Layout) -> bool {
        let sole_type = self.sole_type.filter(|_| !self.is_type_field_given());
        sole_type.is_some_and(|ty| self.find_sources(ty, &layout.names).uses(column))
    }

    pub(crate) fn could_be_time(&self, name: &str) -> bool {
        match &self.time_field {
            Some(field) => is_column_of(field, name),
            None => time::could_be_time(name),
        }
    }

    pub(crate) fn is_type_or_field(&self, name: &str) -> bool {
        let mut fields = self.schemas.iter().flat_map(|(_, schema)| &schema.fields);
        let bare = bare_name(name).unwrap_or(name);
        names::are_alike(self.type_field(), name)
            || fields
                .any(|it| nested::could_supply(name, &it.name) || names::are_alike(bare, &it.name))
    }

    /// The layout of a JSON object with these keys, or why it has no time.
    pub(crate) fn object_layout(&mut self, names: Vec<String>) -> Result<Layout, Problem> {
        let time = match &self.first_time_name {
            Some(name) => {
                let is_users_choice = self.time_field.is_some();
                self.named_time(&name.clone(), &names, is_users_choice)
            }
            None => self.find_time(&names),
        };
        if let (Ok(time), Purpose::Events | Purpose::Readings) = (&time, self.purpose) {
            self.first_time_name.get_or_insert_with(|| names[time.main].clone());
        }
        self.layout(names, time)
    }

    /// The layout of a table with this header, or why no row of it could be read.
    pub(crate) fn header_layout(&mut self, names: Vec<String>) -> Result<Layout, Problem> {
        let time = self.find_time(&names);
        self.table_layout(names, time)
    }

    /// The same, where the time has been looked for already.
    pub(crate) fn table_layout(
        &mut self,
        names: Vec<String>,
        time: Result<TimeColumns, Problem>,
    ) -> Result<Layout, Problem> {
        let layout = Layout { is_header: true, ..self.layout(names, time)? };
        let needs_type = self.purpose == Purpose::Events && self.sole_type.is_none();
        if layout.ty.is_none() && (needs_type || self.is_type_field_given()) {
            let cause = format!(
                "none of {} is the {} that tells the event types apart",
                quoted_list(&layout.names),
                Quoted(self.type_field()),
            );
            return Err(Problem::hinted(cause, Setting::TypeField, &[]));
        }
        Ok(layout)
    }

    /// The layout of a point of line protocol, whose time and measurement come first.
    pub(crate) fn point_layout(&mut self, names: Vec<String>) -> Result<Layout, Problem> {
        let time =
            match self.time_field.as_deref().is_some_and(|it| !names::are_alike(it, &names[0])) {
                true => self.find_time(&names),
                false => {
                    Ok(TimeColumns::single(0, Notation::with_count(Count::UsuallyNanoseconds)))
                }
            };
        let layout = self.layout(names, time)?;
        Ok(if self.is_type_field_given() { layout } else { Layout { ty: Some(1), ..layout } })
    }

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
            self.warn(Problem::hinted(cause, Setting::TimeZone, &[]));
        }
        let ty = names::find(&names, self.type_field());
        Ok(Layout {
            ty: self.first_of(&ty, &names),
            names,
            time,
            has_time,
            latest_type: None,
            is_header: false,
            is_new: true,
            row_units: Vec::new(),
            fields: vec![None; self.schemas.iter().len()],
            roles: None,
        })
    }

    /// Fails if a layout's first row shows another column to be as likely the time. Warns of one
    /// that may be a part of it.
    #[cold]
    pub(crate) fn check_first_row(
        &mut self,
        layout: &mut Layout,
        cells: &[Cell<'_>],
    ) -> Result<(), Fault> {
        layout.is_new = false;
        let Some((at, rival)) = layout.time.rival(&layout.names, cells) else { return Ok(()) };
        // The main column is a rival where its partner has been read in its place.
        let is_partner = |other: &usize| *other != at && layout.time.contains(*other);
        let used = (0..cells.len()).filter(|_| at == layout.time.main).find(is_partner);
        let [time, other] = [used.unwrap_or(layout.time.main), at].map(|at| &layout.names[at]);
        let unused = |part| {
            format!(
                "{} is taken for the time, though {} may be {part}",
                Quoted(time),
                Quoted(other)
            )
        };
        match rival {
            Rival::Time | Rival::TimeBesideCount | Rival::TimeOfDay
                if self.time_field.is_some() => {}
            Rival::TimeBesideCount if self.has_time_unit => {}
            // The rules then read it as data.
            Rival::TimeBesideCount if self.is_type_or_field(&layout.names[at]) => {
                self.warn(Problem::hinted(unused("the time"), Setting::TimeField, &[]))
            }
            Rival::Time | Rival::TimeBesideCount => {
                let problem = time::several_times([time, other]);
                return Err(Fault::new(Remedy::Stop(ErrorKind::Columns), problem));
            }
            Rival::TimeOfDay => {
                self.warn(Problem::hinted(unused("the time of day"), Setting::TimeField, &[]))
            }
            Rival::Zone if self.has_time_zone => {}
            Rival::Zone => self.warn(Problem::hinted(unused("its zone"), Setting::TimeZone, &[])),
            Rival::Fraction => self.warn(unused("its milliseconds")),
        }
        Ok(())
    }

    pub(crate) fn take_warnings(&mut self) -> Vec<Problem> {
        let fresh = self.warnings[self.warnings_taken..].to_vec();
        self.warnings_taken = self.warnings.len();
        fresh
    }

    pub(crate) fn find_time(&mut self, names: &[String]) -> Result<TimeColumns, Problem> {
        if let Some(field) = self.time_field.clone() {
            return self.named_time(&field, names, true);
        }
        self.first_of(&names::find(names, "time"), names);
        TimeColumns::find(names)
    }

    pub(crate) fn is_time_field_given(&self) -> bool {
        self.time_field.is_some()
    }

    fn named_time(
        &mut self,
        field: &str,
        names: &[String],
        is_users_choice: bool,
    ) -> Result<TimeColumns, Problem> {
        match self.first_of(&columns_of(field, names), names) {
            Some(main) => Ok(TimeColumns::around(main, names, is_users_choice)),
            None if names.is_empty() => Err("there is no time".into()),
            None => {
                let (field, names) = (Quoted(field), quoted_list(names));
                let cause = format!("the time field {field} is not among {names}");
                Err(Problem::hinted(cause, Setting::TimeField, &[]))
            }
        }
    }

    #[cold]
    pub(crate) fn find_sources(&mut self, ty: EventType, names: &[String]) -> Sources {
        let schema = self.schemas[ty].clone();
        let columns: Box<_> = schema
            .fields
            .iter()
            .map(|field| self.find_field(&schema, &field.name, names))
            .collect();
        let unit_of = |(slot, column): (usize, &Option<usize>)| {
            Some((slot, units::split_name(&names[(*column)?])?.1))
        };
        let units = columns.iter().enumerate().filter_map(unit_of).collect();
        let mut sources = Sources { columns, parents: Vec::new(), units };
        for (slot, field) in schema.fields.iter().enumerate() {
            if sources.columns[slot].is_some() {
                continue;
            }
            let inside = nested::splits(&field.name)
                .find_map(|(parent, path)| Some((self.find_field(&schema, parent, names)?, path)));
            if let Some((column, path)) = inside {
                sources.parent(column).add(path, slot);
            }
        }
        sources
    }

    /// Notes the names that a row has and its schema lacks. A field that nothing supplies is told of
    /// at once if the row is a table's, or has a name just like it. Otherwise it may yet come.
    #[cold]
    pub(crate) fn review<'c>(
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
            if (is_header || is_near()) && self.census.is_news(ty, slot) {
                let (ty, suggestion) = (&schema.name, names::suggestion(&others, name));
                let lack = if is_header { "has no column" } else { "is not in the input" };
                self.warn(format!(
                    "the field `{name}` of `{ty}` {lack}, so it is null{suggestion}"
                ));
            }
        }
        self.census.note_undeclared(ty, others);
    }

    fn find_field(&mut self, schema: &Schema, field: &str, names: &[String]) -> Option<usize> {
        let mut found = columns_of(field, names);
        // A column that has another field's exact name belongs to that field alone.
        found.retain(|&at| names[at] == field || schema.slot(&names[at]).is_none());
        self.first_of(&found, names)
    }

    fn first_of(&mut self, columns: &[usize], names: &[String]) -> Option<usize> {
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

/// Whether a schema is the type of another's field, which holds all its fields under one name.
fn is_nested(inner: &Schema, schemas: &Schemas) -> bool {
    let Some(first) = inner.fields.first() else { return false };
    schemas.iter().any(|(_, outer)| {
        let parents = outer.fields.iter().filter_map(|it| it.name.strip_suffix(&first.name));
        parents.filter(|parent| parent.ends_with('.')).any(|parent| {
            inner.fields.iter().all(|it| outer.slot(&format!("{parent}{}", it.name)).is_some())
        })
    })
}

/// A column's name without its unit or zone, if it has one: `Temp (°C)`, `Time (UTC)`.
pub(crate) fn bare_name(name: &str) -> Option<&str> {
    units::split_name(name).map(|(bare, _)| bare).or_else(|| {
        let (bare, _) = name.split_once(['(', '[', ','])?;
        let TimeName { notation, is_understood, .. } = TimeName::parse(name);
        (is_understood && !notation.is_silent() && time::could_be_time(name))
            .then(|| bare.trim_end())
    })
}

pub(crate) fn is_column_of(field: &str, name: &str) -> bool {
    names::are_alike(field, name) || bare_name(name).is_some_and(|it| names::are_alike(field, it))
}

/// The columns with a field's name or, if there are none, the only one that adds a unit to it.
fn columns_of(field: &str, names: &[String]) -> Vec<usize> {
    let found = names::find(names, field);
    if !found.is_empty() {
        return found;
    }
    let with_unit = Vec::from_iter((0..names.len()).filter(|&at| is_column_of(field, &names[at])));
    if with_unit.len() == 1 { with_unit } else { Vec::new() }
}
