//! Tells the user what was wrong with the input, and which flag would help.

use std::cmp::Reverse;
use std::fmt;

use portent_catalog::UnknownSensor;
use portent_formats::{Hint, InputStats, Problem, Setting};

use crate::report::{counted, printable};

const MAX_FAULTS_SHOWN: u64 = 100;
/// The most unknown sensors, and the most unknown event types, that the summary lists.
const MAX_NAMES_SHOWN: usize = 10;

/// What was skipped or wrong in the input.
///
/// It displays as one line for each kind of thing left out, and as nothing if there were none.
#[derive(Debug, Default)]
pub(crate) struct InputSummary {
    pub(super) skipped_lines: u64,
    pub(super) stats: InputStats,
    pub(super) unknown_sensors: Vec<UnknownSensor>,
    /// Warnings about types and fields that the rules or the mapping read, but the input never had.
    pub(super) absences: Vec<String>,
}

/// Prints the input's faults as they come.
pub(super) struct FaultReporter {
    /// The name by which messages refer to the input.
    pub(super) name: String,
    /// How many bad lines and bad values there have been.
    faults: u64,
    pub(super) skipped_lines: u64,
}

/// Formats a problem as a message that names the flag that would solve it.
pub(crate) fn message_with_flag_hint(problem: &Problem) -> String {
    problem.to_message(|Hint { setting, choices }| {
        let (flag, advice) = match setting {
            Setting::TimeField => ("--time-field", "name the time with"),
            Setting::TimeUnit => ("--time-unit", "check"),
            Setting::TimeZone => ("--time-zone", "check"),
            Setting::TypeField => ("--type-field", "name the type's column with"),
            Setting::DateOrder => ("--date-order", "check"),
            Setting::DecimalMark => ("--decimal", "check"),
            Setting::RepeatedHour => ("--repeated-hour", "check"),
            Setting::Sort => ("--sort", "to put the events in order, pass"),
            Setting::Source => ("--source", "name one with"),
        };
        let choices = Vec::from_iter(choices.iter().map(|choice| format!("{flag} {choice}")));
        if choices.is_empty() {
            format!("{advice} {flag}")
        } else {
            format!("pass {}", choices.join(" or "))
        }
    })
}

impl InputSummary {
    /// How many lines and values could not be read. If not zero, the exit status should be 1.
    pub(crate) fn fault_count(&self) -> u64 {
        self.skipped_lines + self.stats.bad_values().map(|values| values.mistakes).sum::<u64>()
    }
}

impl fmt::Display for InputSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.skipped_lines > 0 {
            writeln!(f, "skipped {}", counted(self.skipped_lines, "bad line"))?;
        }
        self.stats.describe_bad_values().try_for_each(|line| writeln!(f, "{line}"))?;
        if let rows @ 1.. = self.stats.empty_rows() {
            writeln!(f, "{} had only a time, and moved the clock", counted(rows, "row"))?;
        }
        if !self.unknown_sensors.is_empty() {
            let shown = self.unknown_sensors.iter().take(MAX_NAMES_SHOWN);
            let list: Vec<_> =
                shown.map(|sensor| format!("{} {}", sensor.entity, sensor.mac)).collect();
            let sensors = counted(self.unknown_sensors.len() as u64, "sensor");
            writeln!(f, "the catalog lacks {sensors}, such as: {}", printable(&list.join(", ")))?;
        }
        let total = self.stats.unknown_events();
        if total > 0 {
            let mut counts: Vec<_> = self.stats.unknown_types().collect();
            counts.sort_by_key(|&(_, count)| Reverse(count));
            counts.truncate(MAX_NAMES_SHOWN);
            let others = total - counts.iter().map(|(_, count)| count).sum::<u64>();
            counts.extend((others > 0).then_some(("others", others)));
            let counts =
                counts.iter().map(|(name, count)| format!("{} {count}", name.escape_debug()));
            let list = Vec::from_iter(counts).join(", ");
            let events = counted(total, "event");
            writeln!(f, "skipped {events} whose type no schema declares: {list}")?;
        }
        self.absences.iter().try_for_each(|absence| writeln!(f, "warning: {absence}"))
    }
}

impl FaultReporter {
    pub(super) fn new(name: String) -> Self {
        Self { name, faults: 0, skipped_lines: 0 }
    }

    /// Counts a fault, and prints it unless [`MAX_FAULTS_SHOWN`] have been printed. `is_skipped`
    /// says that the whole line was dropped; otherwise one value was read as null.
    pub(super) fn report_fault(&mut self, place: &str, fault: &str, is_skipped: bool) {
        if self.faults < MAX_FAULTS_SHOWN {
            eprintln!("{place}: {fault}{}", if is_skipped { "" } else { " (read as null)" });
        } else if self.faults == MAX_FAULTS_SHOWN {
            eprintln!("{}: further bad lines and values are counted, but not shown", self.name);
        }
        self.faults += 1;
        self.skipped_lines += u64::from(is_skipped);
    }

    /// Where a fault is, as `FILE:LINE`, or just `FILE` without a line.
    pub(super) fn place(&self, line: Option<u64>) -> String {
        line.map_or_else(|| self.name.clone(), |line| format!("{}:{line}", self.name))
    }
}
