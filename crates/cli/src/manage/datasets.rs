//! `portent datasets`: manages data sets, the captured or uploaded events and labels for tuning.

use std::fs;
use std::io::{self, Read};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, ensure};
use portent_console::{FILE_FIELD_KEY, MAX_FILE_BYTES};
use portent_formats::{DateOrder, DecimalMark, RepeatedHour, TimeUnit, TimeZone};
use portent_proto::console::v1::*;
use portent_proto::tuning::v1::{Dataset, Label};
use tonic::Status;

use crate::client::Server;
use crate::listing::TimeRange;
use crate::report::{Columns, timestamp_ms};
use crate::tuning::report_warnings;

#[derive(clap::Args)]
pub(crate) struct DatasetsArgs {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a data set from a time range of the installation's stored events
    Capture {
        /// The name of the new data set
        name: String,
        #[command(flatten)]
        time: TimeRange,
        /// Capture only the events of this entity; may be repeated
        #[arg(long = "entity", value_name = "NAME")]
        entities: Vec<String>,
        /// Capture only the events of this type; may be repeated
        #[arg(long = "type", value_name = "NAME")]
        types: Vec<String>,
    },
    /// Create a data set from a file of events
    Upload {
        /// The name of the new data set
        name: String,
        #[command(flatten)]
        file: FileArgs,
        /// Skip the lines that cannot be read, instead of rejecting the file
        #[arg(long)]
        skip_bad_lines: bool,
    },
    /// Add the labels of a CSV file to a data set
    Label {
        /// The name of the data set
        name: String,
        #[command(flatten)]
        file: FileArgs,
        /// Remove the data set's existing labels first
        #[arg(long)]
        replace: bool,
    },
    /// List a data set's labels
    Labels {
        /// The name of the data set
        name: String,
    },
    /// List the data sets
    List,
    /// Remove a data set with its labels
    Remove {
        /// The name of the data set
        name: String,
    },
}

// A file to upload, and the flags that say how to read it.
#[derive(clap::Args)]
struct FileArgs {
    /// The file to upload, in a format that `portent tune` reads; at most 32 MiB, may be gzipped
    file: PathBuf,

    /// The column that holds the time [default: `time`, or the only one with a name like `ts`]
    #[arg(long, value_name = "NAME")]
    time_field: Option<String>,

    /// The unit of numeric times [default: the unit in the column's name, or ms]
    #[arg(long, value_name = "d|h|min|s|ms|us|ns", value_parser = validate_as::<TimeUnit>)]
    time_unit: Option<String>,

    /// The zone of times that have no offset, such as Europe/Stockholm or +01:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    #[arg(value_parser = validate_as::<TimeZone>)]
    time_zone: Option<String>,

    /// The column that holds the event type [default: `type`]
    #[arg(long, value_name = "NAME")]
    type_field: Option<String>,

    /// The order of day, month and year in dates like 03/04/2024, if the file leaves it ambiguous
    #[arg(long, value_name = "dmy|mdy|ymd", value_parser = validate_as::<DateOrder>)]
    date_order: Option<String>,

    /// The decimal mark in numbers like 1,234 or 1.234, if the file leaves it ambiguous
    #[arg(long, value_name = "comma|point", value_parser = validate_as::<DecimalMark>)]
    decimal: Option<String>,

    /// Which occurrence an ambiguous local time means, in the hour repeated as summer time ends
    #[arg(long, value_name = "first|second", value_parser = validate_as::<RepeatedHour>)]
    repeated_hour: Option<String>,
}

/// Checks that a flag's value parses as a `T`, but keeps the text, which is what the console takes.
fn validate_as<T: FromStr>(text: &str) -> Result<String, T::Err> {
    text.parse::<T>().map(|_| text.to_owned())
}

pub(crate) async fn datasets(DatasetsArgs { action, server }: DatasetsArgs) -> anyhow::Result<()> {
    let mut client = server.connect_for_tuning().await?;
    let shown = match action {
        Action::Capture { name, time, entities, types } => {
            let (since_ms, until_ms) = (time.since, time.until);
            let request = CaptureDatasetRequest { name, since_ms, until_ms, entities, types };
            let dataset = server.answer(client.capture_dataset(request).await)?.dataset;
            if dataset.as_ref().is_some_and(|dataset| dataset.starts_late) {
                eprintln!("note: earlier events are no longer stored");
            }
            Vec::from_iter(dataset)
        }
        Action::Upload { name, file, skip_bad_lines } => {
            let request = UploadDatasetRequest { name, file: Some(file.read()?), skip_bad_lines };
            let stored = server.answer(client.upload_dataset(request).await.map_err(add_flag_hint));
            let stored = stored.with_context(|| file.file.display().to_string())?;
            report_warnings(&stored.warnings, 0)?;
            Vec::from_iter(stored.dataset)
        }
        Action::Label { name, file, replace } => {
            let labels = Some(file.read()?);
            let request = LabelDatasetRequest { name, file: labels, replace, ..Default::default() };
            let stored = server.answer(client.label_dataset(request).await.map_err(add_flag_hint));
            let stored = stored.with_context(|| file.file.display().to_string())?;
            report_warnings(&stored.warnings, 0)?;
            Vec::from_iter(stored.dataset)
        }
        Action::Labels { name } => {
            let found = server.answer(client.get_dataset(GetDatasetRequest { name }).await)?;
            let labels = found.dataset.unwrap_or_default().labels.into_iter();
            let rows = labels.map(|Label { start_ms, end_ms, entity, kind, is_false, .. }| {
                let [start, end] = [start_ms, end_ms].map(timestamp_ms);
                [start, end, entity, kind, (!is_false).to_string()]
            });
            let mut table = Columns::new(["start", "end", "entity", "kind", "should fire"]);
            return Ok(table.write(&mut io::stdout(), rows)?);
        }
        Action::List => server.answer(client.list_datasets(ListDatasetsRequest {}).await)?.datasets,
        Action::Remove { name } => {
            let request = RemoveDatasetRequest { name };
            return server.answer(client.remove_dataset(request).await).map(drop);
        }
    };
    if shown.is_empty() {
        eprintln!("no data sets");
    }
    let cells = |Dataset { name, events, label_count, first_ms, last_ms, .. }| {
        let [from, to] = [first_ms, last_ms].map(timestamp_ms);
        [name, events.to_string(), label_count.to_string(), from, to]
    };
    let mut table = Columns::new(["name", "events", "labels", "from", "to"]);
    Ok(table.write(&mut io::stdout(), shown.into_iter().map(cells))?)
}

/// Appends to the console's error the flag for any file setting that the error recommends.
fn add_flag_hint(status: Status) -> Status {
    let field = status.metadata().get(FILE_FIELD_KEY).and_then(|field| field.to_str().ok());
    match field.map(|field| field.replace('_', "-")) {
        Some(flag) => Status::new(status.code(), format!("{}, with --{flag}", status.message())),
        None => status,
    }
}

impl FileArgs {
    fn read(&self) -> anyhow::Result<File> {
        let name = self.file.display();
        let mut content = Vec::new();
        let read = fs::File::open(&self.file)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut content));
        let size = read.with_context(|| format!("cannot read {name}"))?;
        ensure!(size <= MAX_FILE_BYTES, "{name} is over {} MiB; gzip it", MAX_FILE_BYTES >> 20);
        let text = |given: &Option<String>| given.clone().unwrap_or_default();
        Ok(File {
            content: content.into(),
            time_field: text(&self.time_field),
            time_unit: text(&self.time_unit),
            time_zone: text(&self.time_zone),
            type_field: text(&self.type_field),
            date_order: text(&self.date_order),
            decimal: text(&self.decimal),
            repeated_hour: text(&self.repeated_hour),
        })
    }
}
