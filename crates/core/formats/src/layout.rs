//! Decides what each column means: the time, the type, a field or nothing.

use portent_event::{EventType, Field, Schema, Schemas, Type};

use crate::ReadOptions;
use crate::assemble::Roles;
use crate::error::{Quoted, quoted_list};
use crate::names;
use crate::nested::{self, Parent};

/// Taken for the time column if there is no `time`.
const PLAIN_TIME_NAMES: [&str; 9] = [
    "timestamp",
    "@timestamp",
    "ts",
    "date",
    "datetime",
    "date/time",
    "eventtime",
    "epoch",
    "unixtime",
];

const MAX_WARNINGS: usize = 50;

/// The meaning of one CSV header, or of one sequence of JSON keys.
pub(crate) struct Layout {
    pub(crate) names: Vec<String>,
    pub(crate) time: usize,
    /// Only a message may lack one, and `time` is then the first column.
    pub(crate) has_time: bool,
    pub(crate) ty: Option<usize>,
    /// The type that the latest row named exactly.
    pub(crate) latest_type: Option<EventType>,
    /// Whether these are all the columns that the input will ever have.
    is_header: bool,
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
pub(crate) struct Binder {
    pub(crate) schemas: Schemas,
    pub(crate) purpose: Purpose,
    /// The type of an event that names none, if there is only one type of input.
    pub(crate) sole_type: Option<EventType>,
    /// Once found, this holds for the rest of the input.
    time_field: Option<String>,
    type_field: Option<String>,
    warnings: Vec<String>,
    warnings_taken: usize,
}

impl Sources {
    fn uses(&self, column: usize) -> bool {
        self.columns.contains(&Some(column)) || self.parents.iter().any(|(at, _)| *at == column)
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
    /// Where the fields of this type are.
    #[inline]
    pub(crate) fn sources(&mut self, ty: EventType, binder: &mut Binder) -> &Sources {
        self.fields[ty.index()].get_or_insert_with(|| binder.bind(ty, &self.names, self.is_header))
    }
}

impl Binder {
    pub(crate) fn new(schemas: &Schemas, options: &ReadOptions) -> Self {
        // A rule may feed its own input, so a lone schema is the input even if it is derived.
        let is_alone = schemas.iter().len() == 1;
        let mut inputs = schemas.iter().filter(|(_, schema)| is_alone || !schema.derived);
        Self {
            schemas: schemas.clone(),
            purpose: Purpose::Events,
            sole_type: inputs.next().filter(|_| inputs.next().is_none()).map(|(ty, _)| ty),
            time_field: options.time_field.clone(),
            type_field: options.type_field.clone(),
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
    pub(crate) fn sole_type_claims(&mut self, column: usize, layout: &mut Layout) -> bool {
        let sole_type = self.sole_type.filter(|_| !self.is_type_field_given());
        sole_type.is_some_and(|ty| layout.sources(ty, self).uses(column))
    }

    pub(crate) fn could_be_time(&self, name: &str) -> bool {
        match &self.time_field {
            Some(field) => names::are_alike(field, name),
            None => names::are_alike("time", name) || is_plain_time_name(name),
        }
    }

    pub(crate) fn is_type_or_field(&self, name: &str) -> bool {
        let mut fields = self.schemas.iter().flat_map(|(_, schema)| &schema.fields);
        names::are_alike(self.type_field(), name)
            || fields.any(|field| nested::could_supply(name, &field.name))
    }

    /// The layout of a JSON object with these keys, or why it has no time.
    pub(crate) fn object_layout(&mut self, names: Vec<String>) -> Result<Layout, String> {
        let (time, has_time) = if self.purpose == Purpose::Messages {
            self.find_time(&names).map_or((0, false), |time| (time, true))
        } else {
            let time = self.find_time(&names)?;
            self.time_field.get_or_insert_with(|| names[time].clone());
            (time, true)
        };
        let ty = names::find(&names, self.type_field());
        let ty = self.first_of(&ty, &names);
        let fields = vec![None; self.schemas.iter().len()];
        Ok(Layout {
            names,
            time,
            has_time,
            ty,
            latest_type: None,
            is_header: false,
            fields,
            roles: None,
        })
    }

    /// The layout of a table with this header, or why no row of it could be read.
    pub(crate) fn header_layout(&mut self, names: Vec<String>) -> Result<Layout, String> {
        let layout = Layout { is_header: true, ..self.object_layout(names)? };
        let needs_type = self.purpose == Purpose::Events && self.sole_type.is_none();
        if layout.ty.is_none() && (needs_type || self.is_type_field_given()) {
            return Err(format!(
                "there is no {} column to tell the event types apart; name one of {} with \
                 --type-field",
                Quoted(self.type_field()),
                quoted_list(&layout.names)
            ));
        }
        Ok(layout)
    }

    pub(crate) fn take_warnings(&mut self) -> Vec<String> {
        let fresh = self.warnings[self.warnings_taken..].to_vec();
        self.warnings_taken = self.warnings.len();
        fresh
    }

    fn find_time(&mut self, names: &[String]) -> Result<usize, String> {
        let named = names::find(names, self.time_field.as_deref().unwrap_or("time"));
        if let Some(column) = self.first_of(&named, names) {
            return Ok(column);
        }
        let plain: Vec<_> = (0..names.len()).filter(|&at| is_plain_time_name(&names[at])).collect();
        match (&self.time_field, &plain[..]) {
            (None, &[column]) => Ok(column),
            _ if names.is_empty() => Err("there is no time".to_owned()),
            (Some(field), _) => Err(format!(
                "the time field {} is not among {}; name it with --time-field",
                Quoted(field),
                quoted_list(names)
            )),
            (None, []) => Err(format!(
                "cannot tell which of {} is the time; name it with --time-field",
                quoted_list(names)
            )),
            (None, _) => Err(format!(
                "each of {} could be the time; name one with --time-field",
                quoted_list(plain.iter().map(|&at| &names[at]))
            )),
        }
    }

    #[cold]
    pub(crate) fn bind(&mut self, ty: EventType, names: &[String], is_header: bool) -> Sources {
        let schema = self.schemas[ty].clone();
        let columns: Box<_> = schema
            .fields
            .iter()
            .map(|field| self.find_field(&schema, &field.name, names))
            .collect();
        let mut sources = Sources { columns, parents: Vec::new() };
        let mut missing = Vec::new();
        for (slot, field) in schema.fields.iter().enumerate() {
            if sources.columns[slot].is_some() {
                continue;
            }
            let inside = nested::splits(&field.name)
                .find_map(|(parent, path)| Some((self.find_field(&schema, parent, names)?, path)));
            match inside {
                Some((column, path)) => sources.parent(column).add(path, slot),
                None => missing.push(field),
            }
        }

        for field in missing {
            let unused = (0..names.len()).filter(|&at| !sources.uses(at));
            let suggestion = names::closest(unused.map(|at| names[at].as_str()), &field.name);
            let subject = format!("the field `{}` of `{}`", field.name, schema.name);
            match suggestion {
                Some(name) => self.warn(format!(
                    "{subject} is not in the input, so it is null; did you mean {}?",
                    Quoted(name)
                )),
                None if is_header => self.warn(format!(
                    "{subject} has no column, so it is always null; the columns are {}",
                    quoted_list(names)
                )),
                None => {}
            }
        }
        sources
    }

    fn find_field(&mut self, schema: &Schema, field: &str, names: &[String]) -> Option<usize> {
        let mut found = names::find(names, field);
        // A column that has another field's exact name belongs to that field alone.
        found.retain(|&at| names[at] == field || schema.slot(&names[at]).is_none());
        self.first_of(&found, names)
    }

    fn first_of(&mut self, columns: &[usize], names: &[String]) -> Option<usize> {
        if let [first, _, ..] = *columns {
            self.warn(format!(
                "{} appears more than once; the first is used",
                Quoted(&names[first])
            ));
        }
        columns.first().copied()
    }

    pub(crate) fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

fn is_plain_time_name(name: &str) -> bool {
    PLAIN_TIME_NAMES.iter().any(|plain| names::are_alike(plain, name))
}
