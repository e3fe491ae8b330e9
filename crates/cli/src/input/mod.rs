//! The flags that name and describe an events file, and the loop that reads it.

mod binding;
mod faults;
mod progress;
mod read_loop;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use portent_event::{Batch, Readings, Timestamp};
use portent_formats::{
    ByteInput, DateOrder, DecimalMark, EventReader, ReadOptions, ReadingReader, RepeatedHour,
    RequiredInputs, TimeUnit, TimeZone,
};
use portent_plan::Program;

use self::binding::ReadingConverter;
pub(crate) use self::binding::load_catalog;
use self::faults::FaultReporter;
pub(crate) use self::faults::{InputSummary, message_with_flag_hint};
use self::progress::InputProgress;
use self::read_loop::{BatchReader, ReadLoop, ReadOutput};

// The flags that name an events file and say how to read it.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct InputArgs {
    /// The events file, in JSON, CSV, line protocol or Parquet; `-` is standard input
    #[arg(long, value_name = "FILE")]
    pub(crate) events: PathBuf,

    /// The column that holds the time [default: `time`, or the only one with a name like `ts`]
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    time_field: Option<String>,

    /// The unit of numeric times [default: the unit in the column's name, or ms]
    #[arg(long, value_name = "d|h|min|s|ms|us|ns", help_heading = "Input")]
    time_unit: Option<TimeUnit>,

    /// The zone of times that have no offset, such as Europe/Stockholm or +01:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, help_heading = "Input")]
    time_zone: Option<TimeZone>,

    /// The column that holds the event type [default: `type`]
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    type_field: Option<String>,

    /// The field that names each event's entity, such as `vehicle`
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    pub(crate) key_field: Option<String>,

    /// A mapping file, with which to read --events as devices' own messages
    #[arg(long, value_name = "FILE", help_heading = "Input")]
    mapping: Option<PathBuf>,

    /// Which of the mapping's sources to read the file with [default: the only one]
    #[arg(long, value_name = "NAME", requires = "mapping", help_heading = "Input")]
    source: Option<String>,

    /// A catalog file of sensors and entity attributes, to apply to the events
    #[arg(long, value_name = "FILE", help_heading = "Input")]
    pub(crate) catalog: Option<PathBuf>,

    /// Read the whole input and sort it by time before processing it
    #[arg(long, help_heading = "Input")]
    sort: bool,

    /// The order of day, month and year in dates like 03/04/2024, if the data leave it ambiguous
    #[arg(long, value_name = "dmy|mdy|ymd", help_heading = "Input")]
    date_order: Option<DateOrder>,

    /// The decimal mark in numbers like 1,234 or 1.234, if the data leave it ambiguous
    #[arg(long, value_name = "comma|point", help_heading = "Input")]
    decimal: Option<DecimalMark>,

    /// Which occurrence an ambiguous local time means, in the hour repeated as summer time ends
    #[arg(long, value_name = "first|second", help_heading = "Input")]
    repeated_hour: Option<RepeatedHour>,

    // Whether events may come in any order. Set by the method `ignore_order`, and not by a flag.
    #[arg(skip)]
    ignores_order: bool,
}

impl InputArgs {
    /// Passes the input to `on_batch` in order, and reports its faults on standard error.
    ///
    /// With more than one thread, reading runs in parallel with `on_batch`. No batch is empty.
    pub(crate) fn stream(
        &self,
        rules: &Program,
        threads: usize,
        mut on_batch: impl FnMut(&Batch) -> anyhow::Result<()>,
    ) -> anyhow::Result<InputSummary> {
        let schemas = rules.schemas();
        let mut required = RequiredInputs::new(schemas, rules.fields_read(), |it| {
            rules.rules()[it].statement_name()
        });
        let mut on_batch = |batch: &Batch| {
            required.mark_seen(batch);
            on_batch(batch)
        };
        let mut summary = if self.is_mapped() || self.catalog.is_some() {
            let catalog = self.catalog.as_deref().map(load_catalog).transpose()?;
            let catalog = catalog.unwrap_or_default().0;
            ensure!(
                self.key_field.is_some() || self.is_mapped() || catalog.entity_count() == 0,
                "the catalog lists entities; name the field that holds them with --key-field"
            );
            let mut converter =
                ReadingConverter::new(catalog, schemas, FaultReporter::new(self.name()));
            let read = self.stream_readings(threads, |it| on_batch(converter.bind(it)))?;
            converter.extend_summary(read)
        } else {
            let read = |input| EventReader::new(input, schemas, &self.options_for(threads));
            let (reader, summary) = self.read_all(read, threads, on_batch)?;
            InputSummary { stats: reader.stats().clone(), ..summary }
        };
        summary.absences.extend(required.describe_missing(&summary.stats));
        Ok(summary)
    }

    /// As [`Self::stream`], but gives readings, with no schemas and no catalog applied.
    pub(crate) fn stream_readings(
        &self,
        threads: usize,
        on_readings: impl FnMut(&Readings) -> anyhow::Result<()>,
    ) -> anyhow::Result<InputSummary> {
        let mapping = self.mapping.as_deref().map(portent_ingest::load_mapping).transpose()?;
        let options = &self.options_for(threads);
        let read = |input| match &mapping {
            Some(mapping) => ReadingReader::mapped(input, options, mapping, self.source.as_deref()),
            None => ReadingReader::new(input, options),
        };
        let (_, summary) = self.read_all(read, threads, on_readings)?;
        let absences = mapping.iter().flat_map(|mapping| mapping.unmatched_selectors(1));
        Ok(InputSummary { absences: absences.map(|absence| absence.text).collect(), ..summary })
    }

    /// Accepts events in any order, for a command whose result does not depend on their order.
    pub(crate) fn ignore_order(&mut self) {
        (self.sort, self.ignores_order) = (false, true);
    }

    /// The options with which to compile rules for this input, given the values of `--set`.
    pub(crate) fn compile_options(&self, variables: &[(String, String)]) -> portent_epl::Options {
        let mut options = portent_epl::Options::default();
        options.variables = variables.to_vec();
        options.key_field = self.key_field.clone();
        options
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.mapping.is_some()
    }

    /// Opens the input, wraps it in the reader that `read` builds, and passes that reader's batches
    /// to `on_batch`. Returns the exhausted reader, and a summary of the skipped lines.
    fn read_all<R: BatchReader>(
        &self,
        read: impl FnOnce(ByteInput) -> R,
        threads: usize,
        mut on_batch: impl FnMut(&R::Batch) -> anyhow::Result<()>,
    ) -> anyhow::Result<(R, InputSummary)> {
        let (input, size) = self.open().with_context(|| format!("cannot open {}", self.name()))?;
        let progress = InputProgress::new(size, input.progress());
        let read_loop =
            ReadLoop { reader: read(input), announces_waiting: size.is_none() && !self.sort };
        let mut report = FaultReporter::new(self.name());
        let mut consume = |output: &ReadOutput<R::Batch>| {
            if !output.remarks.is_empty() || !output.bad_lines.is_empty() {
                progress.hide_while(|| output.report(&mut report));
            }
            if !R::is_empty(&output.batch) {
                progress.hide_from_output(|| on_batch(&output.batch))?;
            }
            progress.refresh();
            Ok(())
        };

        let outcome = if threads > 1 {
            read_loop.run_threaded(&mut consume)
        } else {
            read_loop.run(&mut consume)
        }?;
        let reader = outcome.map_err(|it| {
            anyhow!("{}: {}", report.place(it.line()), message_with_flag_hint(it.problem()))
        })?;
        let skipped_lines = report.skipped_lines;
        Ok((reader, InputSummary { skipped_lines, ..InputSummary::default() }))
    }

    /// Opens the input. Also returns its size, if it is a plain file.
    fn open(&self) -> io::Result<(ByteInput, Option<u64>)> {
        if self.is_standard_input() {
            return Ok((ByteInput::live(io::stdin()), None));
        }
        let file = File::open(&self.events)?;
        let size = file.metadata().ok().filter(|data| data.is_file()).map(|data| data.len());
        Ok((ByteInput::file(file)?, size))
    }

    fn is_standard_input(&self) -> bool {
        self.events == Path::new("-")
    }

    /// The name by which messages refer to the input.
    fn name(&self) -> String {
        if self.is_standard_input() {
            "<stdin>".to_owned()
        } else {
            self.events.display().to_string()
        }
    }

    /// The reader's options, with reading ahead enabled if there is more than one thread.
    fn options_for(&self, threads: usize) -> ReadOptions {
        let mut options = self.options();
        options.reads_ahead = threads > 1;
        options
    }

    /// The reader's options, as the flags set them.
    pub(crate) fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        options.time_field = self.time_field.clone();
        options.time_unit = self.time_unit;
        options.time_zone = self.time_zone.clone();
        options.type_field = self.type_field.clone();
        options.key_field = self.key_field.clone();
        options.date_order = self.date_order;
        options.decimal_mark = self.decimal;
        options.repeated_hour = self.repeated_hour;
        options.now = Some(Timestamp::from_millis(portent_bus::now_ms()));
        (options.sort, options.ignores_order) = (self.sort, self.ignores_order);
        options
    }
}
