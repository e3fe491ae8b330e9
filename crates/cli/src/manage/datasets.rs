//! `portent datasets`: captured events and their labels.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use anyhow::Context;
use portent_event::Timestamp;
use portent_formats::{DateOrder, ReadOptions, TimeUnit, TimeZone};
use portent_proto::console::v1::*;
use portent_proto::tuning::v1::{Dataset, Label};
use portent_tune::{Labels, RuleSet};

use crate::client::Server;
use crate::listing::TimeRange;
use crate::report::{Columns, counted, printable, timestamp};

#[derive(clap::Args)]
pub(crate) struct DatasetsArgs {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Copy a range of the stored events, as the rules have seen them
    Capture {
        /// What to call the data set
        name: String,
        #[command(flatten)]
        time: TimeRange,
        /// Only this entity's events; may be repeated
        #[arg(long = "entity", value_name = "NAME")]
        entities: Vec<String>,
        /// Only events of this type; may be repeated
        #[arg(long = "type", value_name = "NAME")]
        types: Vec<String>,
    },
    /// Add the labels of a CSV file to a data set
    Label(LabelArgs),
    /// List a data set's labels
    Labels {
        /// The data set
        name: String,
    },
    /// List the data sets
    List,
    /// Remove a data set with its labels
    Remove {
        /// The data set
        name: String,
    },
}

#[derive(clap::Args)]
struct LabelArgs {
    /// The data set
    name: String,

    /// The labels, as for `portent tune`
    file: PathBuf,

    /// Remove the labels that it has first
    #[arg(long)]
    replace: bool,

    /// The unit of times that are numbers [default: ms]
    #[arg(long, value_name = "s|ms|us|ns")]
    time_unit: Option<TimeUnit>,

    /// The zone of times without an offset [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    time_zone: Option<TimeZone>,

    /// Whether 03/04/2024 has the day or the month first, if the file does not tell
    #[arg(long, value_name = "dmy|mdy")]
    date_order: Option<DateOrder>,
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
        Action::Label(args) => {
            let found = client.get_dataset(GetDatasetRequest { name: args.name.clone() }).await;
            let key_field = server.answer(found)?.dataset.unwrap_or_default().key_field;
            let labels = args.read(key_field).with_context(|| args.file.display().to_string())?;
            let request = LabelDatasetRequest { name: args.name, labels, replace: args.replace };
            Vec::from_iter(server.answer(client.label_dataset(request).await)?.dataset)
        }
        Action::Labels { name } => {
            let found = server.answer(client.get_dataset(GetDatasetRequest { name }).await)?;
            let labels = found.dataset.unwrap_or_default().labels.into_iter();
            let rows = labels.map(|l| [time(l.start_ms), time(l.end_ms), l.entity, l.kind]);
            return Ok(
                Columns::new(["start", "end", "entity", "kind"]).write(&mut io::stdout(), rows)?
            );
        }
        Action::List => server.answer(client.list_datasets(ListDatasetsRequest {}).await)?.datasets,
        Action::Remove { name } => {
            return server
                .answer(client.remove_dataset(RemoveDatasetRequest { name }).await)
                .map(drop);
        }
    };
    if shown.is_empty() {
        eprintln!("no data sets");
    }
    let cells = |Dataset { name, events, label_count, first_ms, last_ms, .. }| {
        [name, events.to_string(), label_count.to_string(), time(first_ms), time(last_ms)]
    };
    let mut table = Columns::new(["name", "events", "labels", "from", "to"]);
    Ok(table.write(&mut io::stdout(), shown.into_iter().map(cells))?)
}

fn time(epoch_ms: i64) -> String {
    timestamp(Timestamp::from_millis(epoch_ms))
}

impl LabelArgs {
    fn read(&self, key_field: String) -> anyhow::Result<Vec<Label>> {
        // A data set belongs to no rules, so only the key field tells the entity's column.
        let mut settings = portent_epl::Options::default();
        settings.key_field = Some(key_field).filter(|field| !field.is_empty());
        let mut options = ReadOptions::default();
        (options.time_unit, options.date_order) = (self.time_unit, self.date_order);
        options.time_zone.clone_from(&self.time_zone);
        let labels =
            Labels::read(File::open(&self.file)?, &RuleSet::new("", &settings)?, &options)?;
        labels.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
        eprintln!("Read {}.", counted(labels.items.len() as u64, "label"));
        let label = |label: portent_tune::Label| Label {
            start_ms: label.start.millis(),
            end_ms: label.end.millis(),
            entity: label.entity.unwrap_or_default(),
            kind: label.kind.unwrap_or_default(),
            whole_days: label.whole_days,
        };
        Ok(labels.items.into_iter().map(label).collect())
    }
}
