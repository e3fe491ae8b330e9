//! `portent catalog`: apply, check, import and roll back the catalog.

use std::collections::HashSet;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use portent_catalog::Catalog;
use portent_proto::console::v1::*;
use portent_proto::reading::v1::UnknownDevice;
use tonic::Code;

use super::{ChangeArgs, HistoryArgs, print_source};
use crate::client::{ConsoleClient, Server};
use crate::input::load_catalog;
use crate::listing::Paging;
use crate::report::{Columns, ListFormat, timestamp_ms};

/// The name by which printed messages refer to the catalog.
const NAME: &str = "catalog";

#[derive(clap::Args)]
pub(crate) struct CatalogArgs {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Deploy a file as the catalog's next version, and wait until every partition uses it
    Apply {
        /// The catalog file
        file: PathBuf,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// Check a catalog file, and show its errors
    Check {
        /// The catalog file
        file: PathBuf,
    },
    /// Add the entities and sensors of a CSV file to the catalog
    Import {
        /// The CSV file of entities and sensors
        file: PathBuf,
        /// The column that names the entity
        #[arg(long, value_name = "NAME", default_value = "entity")]
        entity_column: String,
        /// Merge the CSV into this catalog file and print the result, without deploying it
        #[arg(long, value_name = "FILE")]
        base: Option<PathBuf>,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// Print the catalog
    Show {
        /// The version to print [default: the current one]
        version: Option<NonZeroU64>,
    },
    /// List the catalog's versions, newest first
    History(HistoryArgs),
    /// Deploy the text of an earlier version as the catalog's next version
    Rollback {
        /// The version to return to [default: the one before the current one]
        version: Option<NonZeroU64>,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// List the sensors that have sent readings but are not in the catalog
    Unknown {
        #[command(flatten)]
        paging: Paging,
        /// The output format
        #[arg(long, value_enum, default_value_t = ListFormat::Table)]
        format: ListFormat,
    },
}

/// A sensor that the catalog lacks, as a line of JSON output.
#[derive(serde::Serialize)]
struct JsonDevice<'a> {
    entity: &'a str,
    mac: &'a str,
    /// When the sensor was seen, in epoch milliseconds.
    time: i64,
}

pub(crate) async fn catalog(CatalogArgs { action, server }: CatalogArgs) -> anyhow::Result<()> {
    match &action {
        Action::Check { file } => {
            let (catalog, _) = load_catalog(file)?;
            let (entities, sensors) = (catalog.entity_count(), catalog.sensor_count());
            eprintln!("{}: no errors; entities: {entities}, sensors: {sensors}", file.display());
            return Ok(());
        }
        Action::Import { file, entity_column, base: Some(base), .. } => {
            return Ok(print_source(&import(&load_catalog(base)?.1, file, entity_column)?)?);
        }
        _ => {}
    }
    let mut client = server.connect().await?;
    let or_default = |version: Option<NonZeroU64>| version.map_or(0, NonZeroU64::get);
    match action {
        Action::Apply { file, change } => {
            // Parse the file locally first, since the console's error cannot name the file or list
            // every fault.
            let (_, source) = load_catalog(&file)?;
            let request =
                ApplyCatalogRequest { source, base_version: None, options: change.options() };
            change.report(NAME, server.answer(client.apply_catalog(request).await)?.receipt)
        }
        Action::Check { .. } => Ok(()),
        Action::Import { file, entity_column, change, .. } => {
            let present = match client.get_catalog(GetCatalogRequest::default()).await {
                Err(status) if status.code() == Code::NotFound => GetCatalogResponse::default(),
                found => server.answer(found)?,
            };
            let request = ApplyCatalogRequest {
                source: import(&present.source, &file, &entity_column)?,
                base_version: Some(present.version.unwrap_or_default().number),
                options: change.options(),
            };
            change.report(NAME, server.answer(client.apply_catalog(request).await)?.receipt)
        }
        Action::Show { version } => {
            let request = GetCatalogRequest { version: or_default(version) };
            let found = server.answer(client.get_catalog(request).await)?;
            eprintln!("{NAME}: version {}", found.version.unwrap_or_default().number);
            Ok(print_source(&found.source)?)
        }
        Action::History(history) => {
            let printed = history.print(async |page| {
                let request = ListCatalogVersionsRequest { page: Some(page) };
                let found = server.answer(client.list_catalog_versions(request).await)?;
                Ok((found.versions, found.next_page_token))
            });
            printed.await
        }
        Action::Rollback { version, change } => {
            let request =
                RollBackCatalogRequest { version: or_default(version), options: change.options() };
            change.report(NAME, server.answer(client.roll_back_catalog(request).await)?.receipt)
        }
        Action::Unknown { paging, format } => {
            list_unknown_sensors(&server, &mut client, &paging, format).await
        }
    }
}

/// Adds a CSV file's entities and sensors to a catalog's text, and returns the new text.
fn import(catalog: &str, file: &Path, entity_column: &str) -> anyhow::Result<String> {
    let csv = portent_formats::read_text(file, Catalog::MAX_BYTES);
    let csv = csv.with_context(|| format!("cannot read {}", file.display()))?;
    Catalog::import(catalog, &csv, entity_column)
        .map_err(|error| anyhow!(error.in_file(file.display())))
}

async fn list_unknown_sensors(
    server: &Server,
    client: &mut ConsoleClient,
    paging: &Paging,
    format: ListFormat,
) -> anyhow::Result<()> {
    let mut table = Columns::new(["entity", "mac", "seen"]);
    let mut shown = HashSet::new();
    let listed = paging.for_each_page(async |page| {
        let request = ListUnknownDevicesRequest { page: Some(page) };
        let mut found = server.answer(client.list_unknown_devices(request).await)?;
        found.devices.retain(|device| shown.insert((device.entity.clone(), device.mac.clone())));
        table.print(format, found.devices.iter(), table_cells, to_json)?;
        Ok((found.devices.len(), found.next_page_token))
    });
    if listed.await? == 0 {
        eprintln!("no unknown devices");
    }
    Ok(())
}

fn table_cells(device: &UnknownDevice) -> [String; 3] {
    [device.entity.clone(), device.mac.clone(), timestamp_ms(device.time_ms)]
}

fn to_json(device: &UnknownDevice) -> JsonDevice<'_> {
    JsonDevice { entity: &device.entity, mac: &device.mac, time: device.time_ms }
}
