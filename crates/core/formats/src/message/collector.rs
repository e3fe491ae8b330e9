//! Turns a message's rows into readings, each independently of the others, and collects them.

use std::collections::BTreeMap;

use portent_event::{Reading, Readings, Timestamp, Value};

use super::envelope::{Envelope, MappedHeader, RowTime};
use super::payload::Rejected;
use crate::cell::{Cell, MAX_FIELDS, Syntax};
use crate::error::{Fault, Recovery, Setting};
use crate::options::ReadOptions;
use crate::schema::assemble::{Assembler, ColumnRoles, EntityOrigin, ReadingHeader};
use crate::schema::layout::Layout;
use crate::schema::resolver::ColumnResolver;
use crate::syntax::format::Format;
use crate::text::lines::MAX_LINE_BYTES;
use crate::time::arrival::resolve_by_order;
use crate::time::columns::{TimeColumns, ambiguous_time};
use crate::time::date::looks_like_time;
use crate::time::epoch::is_plausible_date;
use crate::time::notation::Notation;
use crate::time::parser::{as_repeated, read_standalone, read_unrepeated};
use crate::time::repeated_hour::RepeatedTime;

/// The longest entity name, type name or id.
pub(super) const MAX_NAME_BYTES: usize = 512;

/// The most memory that one message's readings and rejected parts may take. A header or an
/// enclosing message is repeated for each row, so a small message can expand greatly.
const MAX_OUTPUT_BYTES: usize = 256 << 20;

/// Collects the readings of one message, and the lines, rows or array elements that were rejected.
#[derive(Default)]
pub(crate) struct Collector {
    pub(crate) readings: Readings,
    /// The indexes of the readings that are dated by the message's arrival. They serve to recognise
    /// a retry by its id despite its new time, so readings without an id need not be listed.
    pub(crate) timed_by_arrival: Vec<usize>,
    /// The readings whose local time occurs twice because clocks go back, by index.
    pub(crate) repeated: BTreeMap<usize, RepeatedTime>,
    pub(crate) rejected: Vec<Rejected>,
    /// The approximate size of `readings` and `rejected`, for [`MAX_OUTPUT_BYTES`].
    pub(crate) output_bytes: usize,
    pub(crate) options: ReadOptions,
    pub(crate) resolver: ColumnResolver,
    /// Builds a reading from each row's cells.
    pub(crate) assembler: Assembler,
}

impl Collector {
    /// Creates a collector. `columns` are the expected column names, which help to distinguish a
    /// table's header from title rows above it.
    pub(super) fn new(options: ReadOptions, columns: &[&str]) -> Self {
        let resolver = ColumnResolver::for_messages(columns, &options);
        let assembler = Assembler::new(&options);
        Self { options, resolver, assembler, ..Self::default() }
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.output_bytes > MAX_OUTPUT_BYTES
    }

    /// Records a part of the message that gave no reading.
    #[cold]
    pub(crate) fn reject(&mut self, fault: Fault, bytes: Vec<u8>, format: Format, id: &str) {
        self.push_rejected(Rejected::new(fault, bytes, Some(format), id));
    }

    pub(crate) fn push_rejected(&mut self, piece: Rejected) {
        self.output_bytes +=
            size_of::<Rejected>() + piece.bytes.len() + piece.problem.cause.len() + piece.id.len();
        self.rejected.push(piece);
    }

    /// Adds the reading or tick of a flat row: one whose own column names, and no mapping's
    /// selectors, say which cells are its time, type, key and id.
    #[inline]
    pub(crate) fn add_flat(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        mapped: &MappedHeader<'_>,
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
        let roles = self.assembler.roles(layout, &self.resolver);
        self.add(cells, (roles, could_be_tick), mapped, envelope)
    }

    /// Adds a row's reading or, if `could_be_tick` and the row has a time of its own, a tick.
    #[inline]
    pub(crate) fn add(
        &mut self,
        cells: &[Cell<'_>],
        (roles, could_be_tick): (&mut ColumnRoles, bool),
        mapped: &MappedHeader<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let filled = |column: Option<usize>| column.map(|at| &cells[at]).filter(|c| is_filled(c));
        let own_time = match mapped.time {
            None => roles.time.as_ref().map_or(Ok(None), |it| self.time_in(cells, it, envelope))?,
            mapped => mapped,
        };
        let (time, repeated) =
            own_time.map_or_else(|| default_time(roles, envelope).map(|it| (it, None)), Ok)?;
        if could_be_tick && own_time.is_some() {
            return self.add_tick(time, envelope);
        }
        check_time(time, envelope)?;
        let own_type = mapped.ty.as_deref().unwrap_or_else(|| roles.type_name(cells));
        let ty = if own_type.is_empty() { envelope.ty } else { own_type };

        let own_id = mapped.id.as_deref().or(filled(roles.id).map(|cell| &*cell.text));
        let id = within_limit("id", own_id.unwrap_or(envelope.id))?.into();
        let entity = match (&mapped.entity, envelope.entity) {
            (Some(entity), _) => EntityOrigin::Always(entity),
            (None, Some(entity)) => EntityOrigin::KeyOr(entity),
            (None, None) => EntityOrigin::Key,
        };
        self.assembler.decimal_marks.reset();
        if cells.iter().any(|cell| cell.syntax == Syntax::Untyped) {
            self.assembler.decimal_marks.learn(cells);
        }
        let head = ReadingHeader { time, ty: within_limit("type", ty)?, id, entity };
        let reading = self.assembler.assemble(cells, roles, head)?;
        if reading.entity.as_bytes().len() > MAX_NAME_BYTES {
            return Err(name_too_long("entity", reading.entity.as_str()));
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

    /// The time in a row's own cells, if it has one.
    #[inline]
    pub(super) fn time_in(
        &self,
        cells: &[Cell<'_>],
        columns: &TimeColumns,
        envelope: &Envelope<'_>,
    ) -> Result<Option<RowTime>, Fault> {
        if !is_filled(&cells[columns.main]) {
            return Ok(None);
        }
        let cell = columns.cell(cells, self.options.time_unit.is_some());
        let time = cell.and_then(|cell| self.read_time(&cell, &columns.notation, envelope));
        // If the time column was only guessed from a name such as `time_ms` or `elapsed`, it may
        // hold a duration. So when there is a default time to fall back on, use the column only if
        // it gives a plausible date.
        if columns.is_guess
            && envelope.default_time().is_some()
            && !looks_like_time(&cells[columns.main].text)
        {
            return Ok(time.ok().filter(|(time, _)| is_plausible_date(*time)));
        }
        time.map(Some)
    }

    /// Parses a cell as a time. A local time that occurs twice is resolved provisionally, using the
    /// arrival time.
    #[inline]
    pub(super) fn read_time(
        &self,
        cell: &Cell<'_>,
        notation: &Notation,
        envelope: &Envelope<'_>,
    ) -> Result<RowTime, Fault> {
        let Some(arrival) = envelope.arrival else {
            return Ok((read_standalone(cell, notation, &self.options)?, None));
        };
        read_unrepeated(cell, notation, &self.options).map(|time| (time, None)).or_else(|fault| {
            let repeated = as_repeated(cell, notation, &self.options).ok_or(fault)?;
            Ok((repeated.by_arrival(arrival, self.options.repeated_hour), Some(repeated)))
        })
    }

    /// Once the whole message is read, resolves repeated local times by the readings' order.
    pub(super) fn resolve_repeated_times(&mut self, arrival: Timestamp) {
        let repeated = std::mem::take(&mut self.repeated);
        if !repeated.is_empty() {
            self.readings = resolve_by_order(&self.readings, &repeated, arrival);
        }
    }

    /// Call before appending a `reading` that has no time of its own. Adds its index to
    /// `timed_by_arrival` if it has an id and took the arrival time.
    #[inline]
    pub(super) fn note_default_time(&mut self, reading: &Reading, envelope: &Envelope<'_>) {
        if envelope.time.is_none() && !reading.id.is_empty() {
            self.timed_by_arrival.push(self.readings.len());
        }
    }
}

pub(crate) fn check_length(line: &str) -> Result<(), Fault> {
    if line.len() > MAX_LINE_BYTES + 1 {
        return Err(Fault::bad_line("the line or object is longer than the limit of 1 MiB"));
    }
    Ok(())
}

/// Whether the cell is neither null nor blank.
#[inline]
fn is_filled(cell: &Cell<'_>) -> bool {
    cell.syntax == Syntax::Number || !cell.is_blank()
}

/// The default time for a row that has none. Fails if there is no default, or if several columns
/// could be the time.
fn default_time(roles: &ColumnRoles, envelope: &Envelope<'_>) -> Result<Timestamp, Fault> {
    if !roles.ambiguous_times.is_empty() {
        return Err(Fault::bad_line(ambiguous_time(&roles.ambiguous_times)));
    }
    let missing = || Fault::bad_line("there is no `time`").hint(Setting::TimeField, &[]);
    envelope.default_time().ok_or_else(missing)
}

#[inline]
fn check_time(time: Timestamp, envelope: &Envelope<'_>) -> Result<(), Fault> {
    match envelope.valid_times {
        Some((earliest, latest)) if !(earliest..=latest).contains(&time) => {
            Err(time_out_of_range(time, time.clamp(earliest.min(latest), latest)))
        }
        _ => Ok(()),
    }
}

/// The fault for a `time` that is outside the accepted range, whose nearest bound is `limit`.
#[cold]
fn time_out_of_range(time: Timestamp, limit: Timestamp) -> Fault {
    let show = |time: Timestamp| match jiff::Timestamp::from_millisecond(time.millis()) {
        Ok(instant) => instant.to_string(),
        Err(_) => time.millis().to_string(),
    };
    let side = if time < limit { "before the earliest" } else { "after the latest" };
    let (time, limit) = (show(time), show(limit));
    let advice = "check the device's clock, and the unit and zone of its times";
    let cause = format!("the time {time} is {side} that is accepted, {limit}; {advice}");
    Fault::new(Recovery::TimeOutOfRange, cause)
}

/// Returns `name`, or fails if it exceeds [`MAX_NAME_BYTES`]. The error calls it `what`.
#[inline]
fn within_limit<'a>(what: &str, name: &'a str) -> Result<&'a str, Fault> {
    if name.len() > MAX_NAME_BYTES { Err(name_too_long(what, name)) } else { Ok(name) }
}

fn name_too_long(what: &str, name: &str) -> Fault {
    let predicate = format!("is too long for the {what}; the limit is {MAX_NAME_BYTES} bytes");
    Fault::bad_value(name, predicate)
}
