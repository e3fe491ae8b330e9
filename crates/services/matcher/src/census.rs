//! Compares the readings that come with what the rules read, so that a misspelt name shows.
//!
//! One partition cannot tell that a type or a field never comes. The console sums their reports.

use std::sync::Arc;

use hashbrown::HashSet;
use portent_event::{Event, Shape, Value};
use portent_formats::{BadValue, find_name, is_misspelling, nearest_name, paths_in};
use portent_plan::Program;
use portent_proto::ENOUGH_READINGS;
use portent_proto::control::v1::{self as control, BadField, MissingField, ReadType, UnreadType};
use prost::Message;

use crate::deployment::Deployment;
use crate::limits::shortened;

/// So many names are kept of each kind, and as many again that look like one which is awaited.
const MAX_NAMES: usize = 8;

/// Keeps a report well within a message.
const MAX_REPORT_BYTES: usize = 256 << 10;

/// The last arrival of a type that no rule reads is reported this often.
const REFRESH_MS: i64 = 3_600_000;

/// Readings have these whatever their schema says.
const ENVELOPE: [&str; 4] = ["time", "timestamp", "type", "id"];

#[derive(Default)]
pub(crate) struct Census {
    /// For each set in turn, by type.
    sets: Vec<Vec<Option<Tally>>>,
    unread: Vec<UnreadType>,
    /// The addresses of the shapes that this batch has shown, to each set or to none.
    shapes: HashSet<(Option<usize>, usize)>,
    has_news: bool,
}

struct Tally {
    report: ReadType,
    /// Those of the missing fields.
    slots: Vec<usize>,
    declared: Vec<String>,
    /// Whether rules make such events, so that no reading need have the type.
    is_derived: bool,
}

fn has_room_for(name: &str, kept: usize, mut awaited: impl Iterator<Item: AsRef<str>>) -> bool {
    let is_like = |awaited: &str| {
        is_misspelling(awaited, name)
            || name.contains('.') && nearest_name([name].into_iter(), awaited).is_some()
    };
    kept < MAX_NAMES || kept < 2 * MAX_NAMES && awaited.any(|it| is_like(it.as_ref()))
}

fn tallies(set: &str, program: &Program, saved: &[ReadType]) -> Vec<Option<Tally>> {
    let (mut reads, statement) = (program.reads(), |rule: usize| program.rules()[rule].statement());
    let tallies = program.schemas().iter().map(|(ty, schema)| {
        let (rule, mut readers) = reads.remove(&ty)?;
        let declared = Vec::from_iter(schema.fields.iter().map(|field| field.name.clone()));
        let saved = saved.iter().find(|it| it.rule_set == set && it.name == schema.name);
        if let Some(ReadType { readings: 1.., missing, .. }) = saved {
            readers.retain(|slot, _| missing.iter().any(|it| it.name == declared[*slot]));
        }
        let missing = readers.iter().map(|(slot, rule)| MissingField {
            name: declared[*slot].clone(),
            rule: statement(*rule).to_owned(),
        });
        let report = ReadType {
            rule_set: set.to_owned(),
            name: schema.name.clone(),
            rule: statement(rule).to_owned(),
            missing: missing.collect(),
            ..saved.cloned().unwrap_or_default()
        };
        let slots = readers.into_keys().collect();
        Some(Tally { report, slots, declared, is_derived: schema.derived })
    });
    tallies.collect()
}

impl Tally {
    #[inline]
    fn is_complete(&self) -> bool {
        self.is_derived || self.slots.is_empty() && self.report.readings > 0
    }

    /// Says whether that is news.
    fn count(&mut self, values: &[Value]) -> bool {
        let (readings, missing, report) =
            (self.report.readings, self.slots.len(), &mut self.report);
        report.readings = ENOUGH_READINGS.min(readings + 1);
        while let Some(place) = self.slots.iter().position(|slot| !values[*slot].is_null()) {
            self.slots.remove(place);
            report.missing.remove(place);
        }
        [0, ENOUGH_READINGS - 1].contains(&readings) || self.slots.len() < missing
    }

    /// Likewise.
    fn note_undeclared(&mut self, shape: &Shape, values: &[Value]) -> bool {
        let ReadType { missing, undeclared, .. } = &mut self.report;
        let before = undeclared.len();
        for name in paths_in(shape, values).iter().map(|name| shortened(name)) {
            if !ENVELOPE.iter().any(|it| it.eq_ignore_ascii_case(name))
                && find_name(&self.declared, name).or(find_name(undeclared, name)).is_none()
                && has_room_for(name, undeclared.len(), missing.iter().map(|it| &it.name))
            {
                undeclared.push(name.to_owned());
            }
        }
        undeclared.len() > before
    }
}

impl Census {
    pub(crate) fn restore(saved: control::Census, rules: &Deployment) -> Self {
        let sets = rules.sets.iter().map(|(name, set)| tallies(name, set.program(), &saved.read));
        Self { sets: sets.collect(), unread: saved.unread, ..Self::default() }
    }

    pub(crate) fn save(&self) -> control::Census {
        let tallies = self.sets.iter().flatten().flatten().filter(|tally| !tally.is_derived);
        let report = |Tally { report, .. }: &Tally| {
            let missing = if report.readings > 0 { report.missing.clone() } else { Vec::new() };
            ReadType { missing, ..report.clone() }
        };
        control::Census { read: tallies.map(report).collect(), unread: self.unread.clone() }
    }

    /// As much of what it saves as a message has room for.
    pub(crate) fn report(&self) -> control::Census {
        let (mut report, mut bytes) = (self.save(), 0);
        report.read.retain(|read| {
            bytes += read.encoded_len();
            bytes <= MAX_REPORT_BYTES
        });
        report
    }

    /// Starts afresh for a set that has changed.
    pub(crate) fn follow_edit(&mut self, set: &str, rules: &Deployment) {
        let mut read = self.save().read;
        read.retain(|it| it.rule_set != set);
        *self = Self::restore(control::Census { read, unread: Vec::new() }, rules);
        self.has_news = true;
    }

    /// Counts an event of the set at this position. Returns whether a rule reads its type.
    #[inline]
    pub(crate) fn count(
        &mut self,
        set: usize,
        event: Event,
        (shape, values): (&Arc<Shape>, &[Value]),
    ) -> bool {
        let Some(tally) = &mut self.sets[set][event.ty.index()] else { return false };
        if !tally.is_complete() {
            self.has_news |= tally.count(event.values);
            if !tally.is_complete() && self.shapes.insert((Some(set), Arc::as_ptr(shape).addr())) {
                self.has_news |= tally.note_undeclared(shape, values);
            }
        }
        true
    }

    #[cold]
    pub(crate) fn count_bad(&mut self, set: usize, value: &BadValue) {
        let Some(Tally { report, declared, .. }) = &mut self.sets[set][value.ty.index()] else {
            return;
        };
        let name = &declared[value.slot];
        if report.bad.len() < MAX_NAMES && report.bad.iter().all(|field| field.name != *name) {
            report.bad.push(BadField {
                name: name.clone(),
                values: 0,
                cause: value.problem.cause.clone(),
            });
        }
        if let Some(field) = report.bad.iter_mut().find(|field| field.name == *name) {
            field.values += 1;
            self.has_news |= field.values.is_power_of_two();
        }
    }

    #[inline]
    pub(crate) fn count_unread(&mut self, shape: &Arc<Shape>, is_declared: bool, now_ms: i64) {
        if self.shapes.insert((None, Arc::as_ptr(shape).addr())) {
            self.note_unread(shortened(shape.ty.trim()), is_declared, now_ms);
        }
    }

    fn note_unread(&mut self, name: &str, is_declared: bool, arrival_ms: i64) {
        let reports = self.sets.iter().flatten().flatten().map(|tally| &tally.report);
        let awaited = reports.filter(|it| it.readings == 0).map(|it| &it.name);
        if let Some(known) = self.unread.iter_mut().find(|it| it.name == name) {
            if arrival_ms - known.arrival_ms >= REFRESH_MS {
                (known.arrival_ms, self.has_news) = (arrival_ms, true);
            }
        } else if has_room_for(name, self.unread.len(), awaited) {
            self.unread.push(UnreadType { name: name.to_owned(), is_declared, arrival_ms });
            self.has_news = true;
        }
    }

    /// Forgets the batch's shapes, as others may take their addresses.
    pub(crate) fn end_batch(&mut self) {
        self.shapes.clear();
    }

    /// Whether its report has changed since the last call.
    pub(crate) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }
}
