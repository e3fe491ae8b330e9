//! The census: compares the types and fields of arriving readings with those that the rules read,
//! so that a misspelt name can be reported.
//!
//! A name that one partition never sees may arrive in another, so the console merges all
//! partitions' reports before it draws conclusions.

use std::sync::Arc;

use hashbrown::HashSet;
use portent_event::{Event, Shape, Value};
use portent_formats::{BadValue, field_paths, find_name, is_misspelling, nearest_name};
use portent_plan::Program;
use portent_proto::CENSUS_MAX_READINGS;
use portent_proto::control::v1::{self as control, BadField, MissingField, ReadType, UnreadType};
use prost::Message;

use crate::deployment::Deployment;
use crate::limits::truncate_name;

/// The most type or field names in each list of the census report. A list may grow to twice this
/// with names that look like misspellings of a name that a rule needs.
const MAX_NAMES: usize = 8;

/// The size limit of a census report, which must fit well within one NATS message.
const MAX_REPORT_BYTES: usize = 256 << 10;

/// The last arrival time of a type that no rule reads is refreshed this often.
const UNREAD_REFRESH_MS: i64 = 3_600_000;

/// Fields that any reading may have, and that are therefore never reported as undeclared.
const METADATA_FIELDS: [&str; 4] = ["time", "timestamp", "type", "id"];

/// The types and fields that arrive in one partition, compared with those that its rules read.
#[derive(Default)]
pub(crate) struct Census {
    /// The statistics by rule set index and then by event type. `None` if no rule reads the type.
    sets: Vec<Vec<Option<TypeStats>>>,
    /// Types that have arrived, and that no rule reads.
    unread: Vec<UnreadType>,
    /// The shapes (a type with its field names) already examined in this batch, as `(rule set
    /// index, shape address)`. The index is `None` if no rule set reads the shape.
    seen: HashSet<(Option<usize>, usize)>,
    has_changed: bool,
}

/// Statistics on the readings that have arrived of one event type that a rule set reads.
struct TypeStats {
    /// The report for the console: the count of readings, and the missing and undeclared fields.
    report: ReadType,
    /// The schema slot (field index) of each field in `report.missing`: those that rules read and
    /// that no reading has had.
    missing_slots: Vec<usize>,
    /// The names of the schema's fields, by slot.
    declared: Vec<String>,
    /// Whether rules produce events of this type, so that devices are not expected to send it.
    is_derived: bool,
}

/// Whether to add the unknown `name` to a list that already has `kept` names. A full list still
/// takes a name that resembles one of `wanted`, the names that rules read and that have not
/// arrived.
fn should_keep(name: &str, kept: usize, mut wanted: impl Iterator<Item: AsRef<str>>) -> bool {
    let is_like = |wanted: &str| {
        is_misspelling(wanted, name)
            || name.contains('.') && nearest_name([name].into_iter(), wanted).is_some()
    };
    kept < MAX_NAMES || kept < 2 * MAX_NAMES && wanted.any(|it| is_like(it.as_ref()))
}

/// The statistics of each event type of a set, continued from `saved`. `None` where no rule reads
/// the type.
fn type_stats(set: &str, program: &Program, saved: &[ReadType]) -> Vec<Option<TypeStats>> {
    let mut reads = program.fields_read();
    let statement = |rule: usize| program.rules()[rule].statement_name();
    let type_stats = program.schemas().iter().map(|(ty, schema)| {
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
        let missing_slots = readers.into_keys().collect();
        Some(TypeStats { report, missing_slots, declared, is_derived: schema.derived })
    });
    type_stats.collect()
}

impl TypeStats {
    /// Whether the census can stop examining this type: rules derive it, or it has arrived with
    /// every field that they read.
    #[inline]
    fn is_complete(&self) -> bool {
        self.is_derived || self.missing_slots.is_empty() && self.report.readings > 0
    }

    /// Counts one reading, and takes its fields off the missing list. Returns whether the console
    /// needs a new report: the list has shrunk, or the count has reached 1 or its maximum.
    fn count(&mut self, values: &[Value]) -> bool {
        let readings = self.report.readings;
        let missing = self.missing_slots.len();
        let report = &mut self.report;
        report.readings = CENSUS_MAX_READINGS.min(readings + 1);
        while let Some(index) = self.missing_slots.iter().position(|slot| !values[*slot].is_null())
        {
            self.missing_slots.remove(index);
            report.missing.remove(index);
        }
        [0, CENSUS_MAX_READINGS - 1].contains(&readings) || self.missing_slots.len() < missing
    }

    /// Records the fields that the schema does not declare. Returns whether any was new.
    fn note_undeclared(&mut self, shape: &Shape, values: &[Value]) -> bool {
        let ReadType { missing, undeclared, .. } = &mut self.report;
        let before = undeclared.len();
        for name in field_paths(shape, values).iter().map(|name| truncate_name(name)) {
            if !METADATA_FIELDS.iter().any(|it| it.eq_ignore_ascii_case(name))
                && find_name(&self.declared, name).or(find_name(undeclared, name)).is_none()
                && should_keep(name, undeclared.len(), missing.iter().map(|it| &it.name))
            {
                undeclared.push(name.to_owned());
            }
        }
        undeclared.len() > before
    }
}

impl Census {
    pub(crate) fn restore(saved: control::Census, rules: &Deployment) -> Self {
        let sets =
            rules.sets.iter().map(|(name, set)| type_stats(name, set.program(), &saved.read));
        Self { sets: sets.collect(), unread: saved.unread, ..Self::default() }
    }

    pub(crate) fn save(&self) -> control::Census {
        let type_stats = self.sets.iter().flatten().flatten().filter(|stats| !stats.is_derived);
        let report = |TypeStats { report, .. }: &TypeStats| {
            let missing = if report.readings > 0 { report.missing.clone() } else { Vec::new() };
            ReadType { missing, ..report.clone() }
        };
        control::Census { read: type_stats.map(report).collect(), unread: self.unread.clone() }
    }

    /// The census to send to the console: as [`Self::save`], but truncated to [`MAX_REPORT_BYTES`].
    pub(crate) fn report(&self) -> control::Census {
        let (mut report, mut bytes) = (self.save(), 0);
        report.read.retain(|read| {
            bytes += read.encoded_len();
            bytes <= MAX_REPORT_BYTES
        });
        report
    }

    /// Resets the counts of an edited rule set, and of the unread types, which it may now read.
    pub(crate) fn apply_edit(&mut self, set: &str, rules: &Deployment) {
        let mut read = self.save().read;
        read.retain(|it| it.rule_set != set);
        *self = Self::restore(control::Census { read, unread: Vec::new() }, rules);
        self.has_changed = true;
    }

    /// Counts an event for the rule set with index `set`. Returns whether a rule reads its type.
    #[inline]
    pub(crate) fn count(
        &mut self,
        set: usize,
        event: Event,
        (shape, values): (&Arc<Shape>, &[Value]),
    ) -> bool {
        let Some(stats) = &mut self.sets[set][event.ty.index()] else { return false };
        if !stats.is_complete() {
            self.has_changed |= stats.count(event.values);
            if !stats.is_complete() && self.seen.insert((Some(set), Arc::as_ptr(shape).addr())) {
                self.has_changed |= stats.note_undeclared(shape, values);
            }
        }
        true
    }

    /// Counts a value that the rule set with index `set` could not read as its field's type.
    #[cold]
    pub(crate) fn count_bad(&mut self, set: usize, value: &BadValue) {
        let Some(TypeStats { report, declared, .. }) = &mut self.sets[set][value.ty.index()] else {
            return;
        };
        let name = &declared[value.slot];
        if report.bad.len() < MAX_NAMES && report.bad.iter().all(|field| field.name != *name) {
            let cause = value.problem.cause.clone();
            report.bad.push(BadField { name: name.clone(), values: 0, cause });
        }
        if let Some(field) = report.bad.iter_mut().find(|field| field.name == *name) {
            field.values += 1;
            self.has_changed |= field.values.is_power_of_two();
        }
    }

    /// Notes a reading whose type no rule reads, once for each shape in a batch.
    #[inline]
    pub(crate) fn count_unread(&mut self, shape: &Arc<Shape>, is_declared: bool, now_ms: i64) {
        if self.seen.insert((None, Arc::as_ptr(shape).addr())) {
            self.note_unread(truncate_name(shape.ty.trim()), is_declared, now_ms);
        }
    }

    /// Adds a type to `unread`, or refreshes its arrival time if it is already listed.
    fn note_unread(&mut self, name: &str, is_declared: bool, arrival_ms: i64) {
        let reports = self.sets.iter().flatten().flatten().map(|stats| &stats.report);
        let wanted = reports.filter(|it| it.readings == 0).map(|it| &it.name);
        if let Some(known) = self.unread.iter_mut().find(|it| it.name == name) {
            if arrival_ms - known.arrival_ms >= UNREAD_REFRESH_MS {
                (known.arrival_ms, self.has_changed) = (arrival_ms, true);
            }
        } else if should_keep(name, self.unread.len(), wanted) {
            self.unread.push(UnreadType { name: name.to_owned(), is_declared, arrival_ms });
            self.has_changed = true;
        }
    }

    /// Forgets which shapes have been examined. They are identified by address, and a later batch
    /// may reuse the addresses.
    pub(crate) fn end_batch(&mut self) {
        self.seen.clear();
    }

    /// Whether the report has changed since the last call.
    pub(crate) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }
}
