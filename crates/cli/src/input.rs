//! The flags that name and describe an events file, and the loop that reads it.

mod binding;
mod feed;
mod progress;

use std::cmp::Reverse;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use portent_catalog::UnknownSensor;
use portent_event::{Batch, Readings, Schemas};
use portent_formats::{
    DateOrder, DecimalMark, EventReader, ReadOptions, ReadingReader, RepeatedHour, TimeUnit,
    TimeZone, UnknownTypes,
};

use self::binding::Binding;
pub(crate) use self::binding::load_catalog;
use self::feed::{Delivery, Feed, Reader};
use self::progress::Progress;
use crate::report::{counted, printable};

const MAX_BAD_LINES_SHOWN: u64 = 100;
const MAX_UNKNOWN_TYPES_SHOWN: usize = 10;

// Where the events are, and how to read them. A doc comment would replace the command's own help.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct InputArgs {
    /// The events: JSON lines or CSV, gzipped or not; `-` is standard input
    #[arg(long, value_name = "FILE")]
    pub(crate) events: PathBuf,

    /// The column that holds the time [default: `time`, or the one plain time column]
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    time_field: Option<String>,

    /// The unit of times that are numbers [default: ms]
    #[arg(long, value_name = "s|ms|us|ns", help_heading = "Input")]
    time_unit: Option<TimeUnit>,

    /// The zone of times without an offset, such as Europe/Stockholm or +01:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, help_heading = "Input")]
    time_zone: Option<TimeZone>,

    /// The column that holds the event type [default: `type`]
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    type_field: Option<String>,

    /// The field that names the entity, such as the vehicle
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    pub(crate) key_field: Option<String>,

    /// How to read a file of devices' own messages
    #[arg(long, value_name = "FILE", help_heading = "Input")]
    mapping: Option<PathBuf>,

    /// The source of the mapping that reads it [default: the only one]
    #[arg(long, value_name = "NAME", requires = "mapping", help_heading = "Input")]
    source: Option<String>,

    /// A catalog that turns raw readings into observations
    #[arg(long, value_name = "FILE", help_heading = "Input")]
    pub(crate) catalog: Option<PathBuf>,

    /// Read the whole input and put it in time order first
    #[arg(long, help_heading = "Input")]
    sort: bool,

    /// Whether 03/04/2024 has the day or the month first, if the data do not tell
    #[arg(long, value_name = "dmy|mdy", help_heading = "Input")]
    date_order: Option<DateOrder>,

    /// The decimal mark, if the data do not tell what 1,234 or 1.234 is
    #[arg(long, value_name = "comma|point", help_heading = "Input")]
    decimal: Option<DecimalMark>,

    /// Which pass of the hour that repeats in autumn is meant, if the order does not tell
    #[arg(long, value_name = "first|second", help_heading = "Input")]
    repeated_hour: Option<RepeatedHour>,
}

/// What was in the input besides events for the rules.
///
/// It displays as one line for each kind of thing left out, and as nothing if there were none.
#[derive(Debug, Default)]
pub(crate) struct InputSummary {
    /// Lines that could not be read. Any at all should make the exit status 1.
    pub(crate) bad_lines: u64,
    pub(crate) unknown_types: UnknownTypes,
    unknown_sensors: Vec<UnknownSensor>,
}

impl InputArgs {
    /// Passes the input to `on_batch` in order, and reports its faults on standard error.
    ///
    /// With more than one thread, reading runs beside `on_batch`. No batch is empty.
    pub(crate) fn stream(
        &self,
        schemas: &Schemas,
        threads: usize,
        mut on_batch: impl FnMut(&Batch) -> anyhow::Result<()>,
    ) -> anyhow::Result<InputSummary> {
        if self.mapping.is_some() || self.catalog.is_some() {
            let catalog = self.catalog.as_deref().map(load_catalog).transpose()?;
            let catalog = catalog.unwrap_or_default().0;
            let knows_entities = self.key_field.is_some() || self.mapping.is_some();
            ensure!(
                knows_entities || catalog.entity_count() == 0,
                "the catalog lists entities; name the field that holds them with --key-field"
            );
            let mut binding = Binding::new(catalog, schemas);
            let read =
                self.stream_readings(threads, |readings| on_batch(binding.bind(readings)))?;
            binding.summary.bad_lines += read.bad_lines;
            return Ok(binding.summary);
        }
        let read = |source| EventReader::new(source, schemas, &self.options_for(threads));
        let (reader, bad_lines) = self.feed(read, threads, on_batch)?;
        let unknown_types = reader.unknown_types().clone();
        Ok(InputSummary { bad_lines, unknown_types, unknown_sensors: Vec::new() })
    }

    /// As [`Self::stream`], but with no schemas and no catalog.
    pub(crate) fn stream_readings(
        &self,
        threads: usize,
        on_readings: impl FnMut(&Readings) -> anyhow::Result<()>,
    ) -> anyhow::Result<InputSummary> {
        let mapping = self.mapping.as_deref().map(portent_ingest::load_mapping).transpose()?;
        let (options, key_field) = (&self.options_for(threads), self.key_field.as_deref());
        let read = |file| match &mapping {
            Some(mapping) => {
                ReadingReader::mapped(file, options, key_field, mapping, self.source.as_deref())
            }
            None => ReadingReader::new(file, options, key_field),
        };
        let (_, bad_lines) = self.feed(read, threads, on_readings)?;
        Ok(InputSummary { bad_lines, ..InputSummary::default() })
    }

    /// Returns the reader at its end, and the number of bad lines.
    fn feed<R: Reader>(
        &self,
        read: impl FnOnce(Box<dyn Read + Send>) -> R,
        threads: usize,
        mut on_batch: impl FnMut(&R::Batch) -> anyhow::Result<()>,
    ) -> anyhow::Result<(R, u64)> {
        let (source, size) = self.open()?;
        let progress = Progress::new(size);
        let feed = Feed {
            reader: read(Box::new(progress.track(source))),
            announces_waiting: size.is_none() && !self.sort,
        };
        let mut report = Report { name: self.name(), bad_lines: 0 };
        let mut consume = |delivery: &Delivery<R::Batch>| {
            if !delivery.remarks.is_empty() || !delivery.bad_lines.is_empty() {
                progress.hide_while(|| report.print(delivery));
            }
            if !R::is_empty(&delivery.batch) {
                progress.hide_from_output(|| on_batch(&delivery.batch))?;
            }
            progress.refresh();
            Ok(())
        };

        let ending =
            if threads > 1 { feed.run_beside(&mut consume) } else { feed.run(&mut consume) }?;
        match ending {
            Ok(reader) => Ok((reader, report.bad_lines)),
            Err(error) => Err(anyhow!("{}: {error}", report.place(error.line()))),
        }
    }

    /// Also returns the size, if the input is a plain file.
    fn open(&self) -> anyhow::Result<(Box<dyn Read + Send>, Option<u64>)> {
        if self.is_standard_input() {
            return Ok((Box::new(io::stdin()), None));
        }
        let file =
            File::open(&self.events).with_context(|| format!("cannot open {}", self.name()))?;
        let size = file.metadata().ok().filter(|data| data.is_file()).map(|data| data.len());
        Ok((Box::new(file), size))
    }

    fn is_standard_input(&self) -> bool {
        self.events == Path::new("-")
    }

    fn name(&self) -> String {
        if self.is_standard_input() {
            "<stdin>".to_owned()
        } else {
            self.events.display().to_string()
        }
    }

    fn options_for(&self, threads: usize) -> ReadOptions {
        let mut options = self.options();
        options.reads_ahead = threads > 1;
        options
    }

    pub(crate) fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        options.time_field = self.time_field.clone();
        options.time_unit = self.time_unit;
        options.time_zone = self.time_zone.clone();
        options.type_field = self.type_field.clone();
        options.date_order = self.date_order;
        options.decimal_mark = self.decimal;
        options.repeated_hour = self.repeated_hour;
        options.sort = self.sort;
        options
    }
}

impl fmt::Display for InputSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.bad_lines > 0 {
            writeln!(f, "skipped {}", counted(self.bad_lines, "bad line"))?;
        }
        if !self.unknown_sensors.is_empty() {
            let shown = self.unknown_sensors.iter().take(MAX_UNKNOWN_TYPES_SHOWN);
            let list: Vec<_> =
                shown.map(|sensor| format!("{} {}", sensor.entity, sensor.mac)).collect();
            let sensors = counted(self.unknown_sensors.len() as u64, "sensor");
            writeln!(f, "the catalog lacks {sensors}, such as: {}", printable(&list.join(", ")))?;
        }
        let total = self.unknown_types.total();
        if total > 0 {
            let mut counts: Vec<_> = self.unknown_types.iter().collect();
            counts.sort_by_key(|&(_, count)| Reverse(count));
            counts.truncate(MAX_UNKNOWN_TYPES_SHOWN);
            let others = total - counts.iter().map(|(_, count)| count).sum::<u64>();
            counts.extend((others > 0).then_some(("others", others)));
            let list: Vec<_> = counts
                .iter()
                .map(|(name, count)| format!("{} {count}", name.escape_debug()))
                .collect();
            let (events, list) = (counted(total, "event"), list.join(", "));
            writeln!(f, "skipped {events} whose type no schema declares: {list}")?;
        }
        Ok(())
    }
}

/// Prints the input's faults.
struct Report {
    name: String,
    bad_lines: u64,
}

impl Report {
    fn print<B>(&mut self, delivery: &Delivery<B>) {
        for (line, remark) in &delivery.remarks {
            eprintln!("{}: {remark}", self.place(*line));
        }
        for bad in &delivery.bad_lines {
            if self.bad_lines < MAX_BAD_LINES_SHOWN {
                eprintln!("{}: {}", self.place(Some(bad.line)), bad.reason);
            } else if self.bad_lines == MAX_BAD_LINES_SHOWN {
                eprintln!("{}: further bad lines are counted, but not shown", self.name);
            }
            self.bad_lines += 1;
        }
    }

    fn place(&self, line: Option<u64>) -> String {
        line.map_or_else(|| self.name.clone(), |line| format!("{}:{line}", self.name))
    }
}
