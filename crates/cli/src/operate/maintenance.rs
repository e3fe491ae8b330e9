//! `portent backup`, `restore` and `repartition`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use bytesize::ByteSize;
use portent_runtime::StageSpec;
use portent_runtime::maintenance::{self, BackupContents};
use portent_runtime::telemetry::log_as_json;

use crate::nats::{NatsArgs, StreamArgs};
use crate::report::{counted, timestamp_ms};

/// The name under which these commands connect to NATS.
pub(super) const CLIENT_NAME: &str = "maintenance";

/// Every stage, in the order that data flows through them.
const STAGES: [StageSpec; 7] = [
    portent_console::STAGE,
    portent_semantic::STAGE,
    portent_matcher::STAGES[0],
    portent_matcher::STAGES[1],
    portent_predictor::STAGE,
    portent_alarm_sink::STAGES[0],
    portent_alarm_sink::STAGES[1],
];

#[derive(clap::Args)]
pub(crate) struct BackupArgs {
    /// The backup file to write
    file: PathBuf,

    #[command(flatten)]
    nats: NatsArgs,
}

#[derive(clap::Args)]
pub(crate) struct RestoreArgs {
    /// The backup file, as written by `portent backup`
    file: PathBuf,

    /// First delete all data of any existing installation with this --prefix
    #[arg(long)]
    replace: bool,

    #[command(flatten)]
    nats: NatsArgs,

    #[command(flatten)]
    streams: StreamArgs,
}

#[derive(clap::Args)]
pub(crate) struct RepartitionArgs {
    /// The new number of partitions
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    partitions: u32,

    #[command(flatten)]
    nats: NatsArgs,
}

async fn connect(
    nats: &NatsArgs,
    streams: Option<&StreamArgs>,
) -> anyhow::Result<Arc<dyn portent_bus::Bus>> {
    // Enable the logging of warnings, so that the user sees the retries during a NATS outage.
    log_as_json(tracing::Level::WARN);
    Ok(Arc::new(nats.connect(CLIENT_NAME, streams).await?))
}

fn describe_contents(contents: BackupContents) -> String {
    format!(
        "{}, {}, {}, and the state of {}",
        counted(contents.versions, "version"),
        counted(contents.alarm_updates, "alarm update"),
        counted(contents.datasets, "data set"),
        counted(contents.states, "partition"),
    )
}

pub(crate) async fn backup(BackupArgs { file, nats }: &BackupArgs) -> anyhow::Result<()> {
    let (bytes, contents) = maintenance::back_up(connect(nats, None).await?, &STAGES).await?;
    super::replace_file(file, &bytes)?;
    let size = ByteSize(bytes.len() as u64);
    Ok(writeln!(io::stdout(), "{} ({size}) has {}", file.display(), describe_contents(contents))?)
}

pub(crate) async fn restore(
    RestoreArgs { file, replace, nats, streams }: &RestoreArgs,
) -> anyhow::Result<()> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let bus = connect(nats, Some(streams)).await?;
    let contents = maintenance::restore(bus, streams.bytes(), &STAGES, &bytes, *replace).await?;
    let time = timestamp_ms(contents.time_ms);
    Ok(writeln!(io::stdout(), "restored {}, as of {time}", describe_contents(contents))?)
}

pub(crate) async fn repartition(
    RepartitionArgs { partitions, nats }: &RepartitionArgs,
) -> anyhow::Result<()> {
    let before = maintenance::repartition(connect(nats, None).await?, &STAGES, *partitions).await?;
    let now = counted((*partitions).into(), "partition");
    Ok(writeln!(io::stdout(), "the installation has {now}, and had {before}")?)
}
