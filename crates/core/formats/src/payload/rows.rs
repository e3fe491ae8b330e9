//! A message's rows to readings, each as if it were the only one.

use std::borrow::Cow;
use std::collections::BTreeMap;

use portent_event::{Reading, Readings, Timestamp, Value};

use super::reading_plan::ReadingPlan;
use super::{Format, Rejected, Topic};
use crate::assemble::{Assembler, Entity, Head, Roles};
use crate::cell::{Cell, Row, Syntax};
use crate::error::{Fault, Remedy, Setting};
use crate::json::JsonLines;
use crate::json::templates::Templates;
use crate::layout::{Columns, Layout};
use crate::text::{Lines, MAX_LINE_BYTES};
use crate::time::{Notation, Repeated, TimeColumns};
use crate::{ReadOptions, time};

pub(crate) const MAX_FIELDS: usize = 1024;

/// For an entity, a type or an id.
pub(super) const MAX_NAME_BYTES: usize = 512;

/// A header or an enclosing message is repeated for each row, so a small message can grow large.
const MAX_OUTPUT_BYTES: usize = 256 << 20;

/// What surrounds a row, and stands in for whatever the row leaves out.
#[derive(Clone, Copy, Default)]
pub(crate) struct Envelope<'a> {
    pub(crate) time: Option<Timestamp>,
    /// Absent where it must have no say in a time, as in a file.
    pub(crate) arrival: Option<Timestamp>,
    pub(crate) valid_times: Option<(Timestamp, Timestamp)>,
    pub(crate) ty: &'a str,
    pub(crate) entity: Option<&'a Value>,
    pub(crate) id: &'a str,
    pub(crate) topic: Option<Topic<'a>>,
}

/// A row's time, and what else it could be if only its arrival has told.
pub(crate) type Dating = (Timestamp, Option<Repeated>);

/// What a mapping says of a row, whatever the row says itself.
#[derive(Default)]
pub(crate) struct Mapped<'a> {
    pub(crate) time: Option<Dating>,
    pub(crate) ty: Option<Cow<'a, str>>,
    pub(crate) entity: Option<Value>,
    pub(crate) id: Option<String>,
}

/// Collects what the rows of one message give.
pub(crate) struct Rows {
    pub(crate) readings: Readings,
    /// The places of those that are dated by their arrival. One without an id may be left out.
    pub(crate) undated: Vec<usize>,
    /// Those whose local time occurs twice, by place.
    pub(crate) repeated: BTreeMap<usize, Repeated>,
    pub(crate) rejected: Vec<Rejected>,
    pub(crate) output_bytes: usize,
    pub(crate) options: ReadOptions,
    pub(crate) columns: Columns,
    pub(crate) assembler: Assembler,
}

/// Reads flat objects.
#[derive(Default)]
pub(crate) struct Objects {
    json: JsonLines,
    templates: Templates<ReadingPlan>,
    line: String,
}

impl Envelope<'_> {
    #[inline]
    pub(super) fn default_time(&self) -> Option<Timestamp> {
        self.time.or(self.arrival)
    }
}

impl Mapped<'_> {
    #[inline]
    fn is_empty(&self) -> bool {
        matches!(self, Self { time: None, ty: None, entity: None, id: None })
    }
}

impl Rows {
    /// `columns` are names by which a table's header can be told from its title.
    pub(super) fn new(options: ReadOptions, columns: &[&str]) -> Self {
        Self {
            readings: Readings::default(),
            undated: Vec::new(),
            repeated: BTreeMap::new(),
            rejected: Vec::new(),
            output_bytes: 0,
            columns: Columns::for_messages(columns, &options),
            assembler: Assembler::new(options.key_field.as_deref(), options.decimal_mark),
            options,
        }
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.output_bytes > MAX_OUTPUT_BYTES
    }

    #[cold]
    pub(crate) fn reject(&mut self, fault: Fault, bytes: Vec<u8>, format: Format, id: &str) {
        self.keep(Rejected {
            format: Some(format),
            id: id.to_owned(),
            ..Rejected::new(fault, bytes)
        });
    }

    pub(crate) fn keep(&mut self, piece: Rejected) {
        self.output_bytes +=
            size_of::<Rejected>() + piece.bytes.len() + piece.problem.cause.len() + piece.id.len();
        self.rejected.push(piece);
    }

    /// Adds a row whose names tell what its cells are.
    #[inline]
    pub(crate) fn add_flat(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        mapped: &Mapped<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        if cells.len() > MAX_FIELDS {
            return Err(Fault::bad_line(format!("there are over {MAX_FIELDS} fields, the limit")));
        }
        if cells.is_empty() && envelope.ty.is_empty() && mapped.ty.is_none() {
            return Err(Fault::bad_line("the object is empty"));
        }
        let names_type = mapped.ty.is_some() || !envelope.ty.is_empty();
        let could_be_tick = !names_type && layout.is_tick(cells);
        let roles = self.assembler.roles(layout, &self.columns);
        self.add(cells, (roles, could_be_tick), mapped, envelope)
    }

    #[inline]
    pub(crate) fn add(
        &mut self,
        cells: &[Cell<'_>],
        (roles, could_be_tick): (&mut Roles, bool),
        mapped: &Mapped<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let filled = |column: Option<usize>| column.map(|at| &cells[at]).filter(|c| is_filled(c));
        let own_time = match mapped.time {
            None => roles.time.as_ref().map_or(Ok(None), |it| self.time_in(cells, it, envelope))?,
            mapped => mapped,
        };
        let (time, repeated) =
            own_time.map_or_else(|| missing_time(roles, envelope).map(|it| (it, None)), Ok)?;
        if could_be_tick && own_time.is_some() {
            return self.add_tick(time, envelope);
        }
        check_time(time, envelope)?;
        let own_type = mapped.ty.as_deref().unwrap_or_else(|| roles.type_name(cells));
        let ty = if own_type.is_empty() { envelope.ty } else { own_type };

        let own_id = mapped.id.as_deref().or(filled(roles.id).map(|cell| &*cell.text));
        let id = within_limit("id", own_id.unwrap_or(envelope.id))?.into();
        let entity = match (&mapped.entity, envelope.entity) {
            (Some(entity), _) => Entity::Always(entity),
            (None, Some(entity)) => Entity::KeyOr(entity),
            (None, None) => Entity::Key,
        };
        self.assembler.marks.forget();
        if cells.iter().any(|cell| cell.syntax == Syntax::Untyped) {
            self.assembler.marks.learn(cells);
        }
        let head = Head { time, ty: within_limit("type", ty)?, id, entity };
        let reading = self.assembler.assemble(cells, roles, head)?;
        if reading.entity.as_bytes().len() > MAX_NAME_BYTES {
            return Err(too_long("entity", reading.entity.as_str()));
        }
        self.output_bytes += size_of::<Reading>() + size_of::<Value>() * cells.len();
        if own_time.is_none() {
            self.note_default_time(&reading, envelope);
        }
        if let Some(repeated) = repeated {
            self.repeated.insert(self.readings.len(), repeated);
        }
        self.assembler.push(reading, &mut self.readings);
        Ok(())
    }

    pub(super) fn add_tick(
        &mut self,
        time: Timestamp,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        check_time(time, envelope)?;
        self.output_bytes += size_of::<Reading>();
        self.readings.push(Reading::tick(time), []);
        Ok(())
    }

    /// The time that a row has among its cells, if it has one.
    #[inline]
    pub(super) fn time_in(
        &self,
        cells: &[Cell<'_>],
        columns: &TimeColumns,
        envelope: &Envelope<'_>,
    ) -> Result<Option<Dating>, Fault> {
        if !is_filled(&cells[columns.main]) {
            return Ok(None);
        }
        let cell = columns.cell(cells, self.options.time_unit.is_some());
        let time = cell.and_then(|cell| self.read_time(&cell, &columns.notation, envelope));
        // Where there is another time to go by, `time_ms` or `elapsed` may well be a duration.
        if columns.is_guess
            && envelope.default_time().is_some()
            && !time::looks_like_time(&cells[columns.main].text)
        {
            return Ok(time.ok().filter(|(time, _)| time::is_usual(*time)));
        }
        time.map(Some)
    }

    #[inline]
    pub(super) fn read_time(
        &self,
        cell: &Cell<'_>,
        notation: &Notation,
        envelope: &Envelope<'_>,
    ) -> Result<Dating, Fault> {
        let Some(arrival) = envelope.arrival else {
            return Ok((time::read_alone(cell, notation, &self.options)?, None));
        };
        time::read_unrepeated(cell, notation, &self.options).map(|time| (time, None)).or_else(
            |fault| {
                let repeated = time::repeated(cell, notation, &self.options).ok_or(fault)?;
                Ok((repeated.by_arrival(arrival, self.options.repeated_hour), Some(repeated)))
            },
        )
    }

    /// Has the last word on local times that occur twice, once the whole message has been read.
    pub(super) fn settle_times(&mut self, arrival: Timestamp) {
        let repeated = std::mem::take(&mut self.repeated);
        if !repeated.is_empty() {
            self.readings = time::settle_by_order(&self.readings, &repeated, arrival);
        }
    }

    /// Notes that the next reading has no time of its own.
    #[inline]
    pub(super) fn note_default_time(&mut self, reading: &Reading, envelope: &Envelope<'_>) {
        if envelope.time.is_none() && !reading.id.is_empty() {
            self.undated.push(self.readings.len());
        }
    }
}

impl Objects {
    /// Adds the object on the next line, and moves past it.
    #[inline]
    pub(crate) fn add_line<'a>(
        &mut self,
        lines: &mut Lines<'a>,
        cells: &mut Vec<Cell<'a>>,
        rows: &mut Rows,
        mapped: &Mapped<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let stands_alone = mapped.is_empty() && envelope.ty.is_empty() && envelope.entity.is_none();
        if stands_alone && self.add_alike(lines, rows, envelope).is_some() {
            return Ok(());
        }
        let start = *lines;
        if lines.rest.len() > MAX_LINE_BYTES + 1 {
            let mut after = *lines;
            check_length(after.next().unwrap_or_default()).inspect_err(|_| *lines = after)?;
        }
        let Row::Cells(layout) = self.json.next_row(lines, cells, &mut rows.columns)? else {
            return Ok(());
        };
        rows.add_flat(cells, layout, mapped, envelope)?;
        if stands_alone
            && self.templates.wants_lesson()
            && let Some(plan) = ReadingPlan::new(cells, layout, rows)
        {
            self.templates.learn(start, layout.ty, plan);
        }
        Ok(())
    }

    #[inline(never)]
    fn add_alike(
        &mut self,
        lines: &mut Lines<'_>,
        rows: &mut Rows,
        envelope: &Envelope<'_>,
    ) -> Option<()> {
        self.templates.read(lines, |plan, line, scalars| plan.follow(line, scalars, envelope, rows))
    }

    /// Adds a valid JSON value, which should be an object.
    pub(crate) fn add(
        &mut self,
        json: &str,
        rows: &mut Rows,
        mapped: &Mapped<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        if !json.starts_with('{') {
            return Err(Fault::bad_value(
                json,
                "is not a JSON object; other shapes need a mapping",
            ));
        }
        let mut line = std::mem::take(&mut self.line);
        line.clear();
        // Valid JSON breaks its lines only between tokens.
        line.extend(json.split('\n').chain(["\n"]));
        let mut lines = Lines { rest: &line, number: 1, is_final: true };
        let added = self.add_line(&mut lines, &mut Vec::new(), rows, mapped, envelope);
        self.line = line;
        added
    }
}

pub(crate) fn check_length(line: &str) -> Result<(), Fault> {
    if line.len() > MAX_LINE_BYTES + 1 {
        return Err(Fault::bad_line("the line or object is longer than the limit of 1 MiB"));
    }
    Ok(())
}

#[inline]
fn is_filled(cell: &Cell<'_>) -> bool {
    cell.syntax == Syntax::Number || !cell.is_blank()
}

fn missing_time(roles: &Roles, envelope: &Envelope<'_>) -> Result<Timestamp, Fault> {
    if !roles.rival_times.is_empty() {
        return Err(Fault::bad_line(time::several_times(&roles.rival_times)));
    }
    let missing = || Fault::bad_line("there is no `time`").hint(Setting::TimeField, &[]);
    envelope.default_time().ok_or_else(missing)
}

#[inline]
fn check_time(time: Timestamp, envelope: &Envelope<'_>) -> Result<(), Fault> {
    match envelope.valid_times {
        Some((earliest, latest)) if !(earliest..=latest).contains(&time) => {
            Err(untimely(time, time.clamp(earliest.min(latest), latest)))
        }
        _ => Ok(()),
    }
}

#[cold]
fn untimely(time: Timestamp, limit: Timestamp) -> Fault {
    let show = |time: Timestamp| match jiff::Timestamp::from_millisecond(time.millis()) {
        Ok(instant) => instant.to_string(),
        Err(_) => time.millis().to_string(),
    };
    let side = if time < limit { "before the earliest" } else { "after the latest" };
    let (time, limit) = (show(time), show(limit));
    let advice = "check the device's clock, and the unit and zone of its times";
    let cause = format!("the time {time} is {side} that is accepted, {limit}; {advice}");
    Fault::new(Remedy::Quarantine, cause)
}

#[inline]
fn within_limit<'a>(what: &str, name: &'a str) -> Result<&'a str, Fault> {
    if name.len() > MAX_NAME_BYTES { Err(too_long(what, name)) } else { Ok(name) }
}

fn too_long(what: &str, name: &str) -> Fault {
    Fault::bad_value(
        name,
        format_args!("is too long for the {what}; the limit is {MAX_NAME_BYTES} bytes"),
    )
}
