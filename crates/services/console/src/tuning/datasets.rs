//! The API's calls on data sets.

use std::collections::HashSet;

use bytes::Bytes;
use portent_proto::DatasetEvents;
use portent_proto::console::v1::*;
use portent_proto::tuning::v1::{Dataset, Label};
use portent_runtime::streams::{DATASETS, dataset_subject};
use portent_runtime::{Platform, now_ms};
use prost::Message;
use tonic::{Result, Status};

use super::{capture, marks, storage, upload};
use crate::limits::{self, WorkPermit};
use crate::replica::Console;
use crate::rules::{check_name, key_field};

const MAX_DATASETS: usize = 100;

/// The largest entry of a data set, which is mostly its labels. It must fit in one NATS message.
const MAX_ENTRY_BYTES: usize = 800 << 10;

fn not_found(name: &str) -> Status {
    Status::not_found(format!("there is no data set {name:?}"))
}

fn already_exists(name: &str) -> Status {
    Status::already_exists(format!("there is a data set {name:?}; remove it first"))
}

pub(super) async fn find(platform: &Platform, name: &str) -> Result<Dataset> {
    storage::find(platform, &dataset_subject(name)).await?.ok_or_else(|| not_found(name))
}

/// A data set with its events.
pub(crate) async fn events_of(platform: &Platform, name: &str) -> Result<(Dataset, DatasetEvents)> {
    let dataset = find(platform, name).await?;
    let table = storage::get_blob(platform, &dataset.blob).await?;
    Ok((dataset, table))
}

/// Creates a data set from stored events, labelled with the alarms that operators have marked.
pub(super) async fn capture(
    platform: &Platform,
    request: CaptureDatasetRequest,
    author: String,
) -> Result<CaptureDatasetResponse> {
    check_can_create(platform, &request.name).await?;
    let (counted, table) = capture::capture(platform, &request).await?;
    let mut dataset = Dataset { name: request.name, entities: request.entities, author, ..counted };
    let marks = marks::list(platform).await?.labels.into_iter();
    dataset.labels = marks.filter(|label| marks::covers(&dataset, label)).collect();
    Ok(CaptureDatasetResponse { dataset: Some(create(platform, dataset, table).await?) })
}

pub(super) async fn upload(
    Console { platform, catalogs, .. }: &Console,
    UploadDatasetRequest { name, file, skip_bad_lines }: UploadDatasetRequest,
    author: String,
) -> Result<UploadDatasetResponse> {
    check_can_create(platform, &name).await?;
    let key_field = key_field(platform).await?;
    let catalog = catalogs.current().await?;
    let work = WorkPermit::for_dataset().await.run(move || {
        let (events, warnings) =
            upload::events(file.unwrap_or_default(), &key_field, catalog.clone(), skip_bad_lines)?;
        let entities =
            HashSet::<_>::from_iter(events.iter().map(|(event, _)| event.entity.as_str()));
        let attributes = catalog.attributes(|entity| entities.contains(entity));
        let encoded = capture::encode_in_order(&events, &attributes, &Default::default(), None)?;
        Ok::<_, Status>((encoded, warnings))
    });
    let ((counted, table), warnings) = work.await??;
    let dataset =
        create(platform, Dataset { name, uploaded: true, author, ..counted }, table).await?;
    Ok(UploadDatasetResponse { dataset: Some(dataset), warnings })
}

async fn check_can_create(platform: &Platform, name: &str) -> Result<()> {
    check_name("a data set", name)?;
    let all = all(platform).await?;
    if all.iter().any(|dataset| dataset.name == name) {
        return Err(already_exists(name));
    } else if all.len() >= MAX_DATASETS {
        return Err(Status::resource_exhausted(format!(
            "there are {MAX_DATASETS} data sets; remove one"
        )));
    }
    Ok(())
}

/// Stores a new data set: its encoded events as a blob, and then its entry.
async fn create(platform: &Platform, mut dataset: Dataset, table: Bytes) -> Result<Dataset> {
    normalize_labels(&mut dataset)?;
    (dataset.time_ms, dataset.key_field) = (now_ms(), key_field(platform).await?);
    dataset.blob = storage::put_blob(platform, &table).await?;
    let name = &dataset.name;
    let create = |old: Option<Dataset>| {
        old.map_or_else(|| Ok(dataset.clone()), |_| Err(already_exists(name)))
    };
    let created = storage::update(platform, dataset_subject(name), create).await;
    if created.as_ref().is_err_and(|status| status.code() == tonic::Code::AlreadyExists) {
        storage::remove_blobs(platform, &dataset.blob).await?;
    }
    created
}

/// Every data set's entry, with its labels.
pub(super) async fn all(platform: &Platform) -> Result<Vec<Dataset>> {
    storage::all(platform, DATASETS).await
}

/// Lists the data sets by name, without their labels.
pub(super) async fn list(platform: &Platform) -> Result<ListDatasetsResponse> {
    let mut datasets = all(platform).await?;
    datasets.iter_mut().for_each(|dataset| dataset.labels = Vec::new());
    datasets.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(ListDatasetsResponse { datasets })
}

pub(super) async fn get(
    platform: &Platform,
    request: GetDatasetRequest,
) -> Result<GetDatasetResponse> {
    Ok(GetDatasetResponse { dataset: Some(find(platform, &request.name).await?) })
}

/// Adds, removes or replaces a data set's labels, as the request says.
pub(super) async fn label(
    platform: &Platform,
    LabelDatasetRequest { name, mut labels, replace, file, remove }: LabelDatasetRequest,
    author: String,
) -> Result<LabelDatasetResponse> {
    let mut warnings = Vec::new();
    if let Some(file) = file {
        let key_field = find(platform, &name).await?.key_field;
        let (read, file_warnings) =
            limits::run_check(move || upload::labels(file, key_field)).await??;
        labels.extend(read);
        warnings = file_warnings;
    }
    if labels.iter().any(|label| label.end_ms < label.start_ms) {
        return Err(Status::invalid_argument("a label ends before it starts"));
    }
    labels.iter_mut().for_each(|label| label.author.clone_from(&author));
    let remove: HashSet<Label> = remove.iter().map(without_author).collect();
    let change = |dataset: &mut Dataset| {
        if !labels.is_empty() && !labels.iter().any(|label| dataset.overlaps(label)) {
            return Err(Status::invalid_argument(
                "the labels match no event, as none is within the data set's time; check their zone",
            ));
        }
        dataset.labels.retain(|label| !replace && !remove.contains(&without_author(label)));
        dataset.labels.extend_from_slice(&labels);
        Ok(())
    };
    Ok(LabelDatasetResponse { dataset: Some(relabel(platform, &name, change).await?), warnings })
}

/// Applies `change` to a stored data set's labels, and returns the updated data set.
pub(super) async fn relabel(
    platform: &Platform,
    name: &str,
    change: impl Fn(&mut Dataset) -> Result<()>,
) -> Result<Dataset> {
    let update = |stored: Option<Dataset>| {
        let mut dataset = stored.ok_or_else(|| not_found(name))?;
        change(&mut dataset)?;
        normalize_labels(&mut dataset).map(|()| dataset)
    };
    storage::update(platform, dataset_subject(name), update).await
}

/// Copies a label without its author, so that labels can be compared regardless of who made them.
fn without_author(label: &Label) -> Label {
    Label { author: String::new(), ..label.clone() }
}

/// Sorts, deduplicates and counts a data set's labels, and checks their size.
fn normalize_labels(dataset: &mut Dataset) -> Result<()> {
    let order = |l: &Label| (l.start_ms, l.end_ms, l.entity.clone(), l.kind.clone(), l.is_false);
    dataset.labels.sort_by_cached_key(order);
    dataset.labels.dedup_by_key(|label| without_author(label));
    dataset.label_count = dataset.labels.len() as u32;
    if dataset.encoded_len() > MAX_ENTRY_BYTES {
        return Err(Status::resource_exhausted("a data set's labels may take 800 KiB"));
    }
    Ok(())
}

pub(super) async fn remove(
    platform: &Platform,
    RemoveDatasetRequest { name }: RemoveDatasetRequest,
) -> Result<RemoveDatasetResponse> {
    storage::remove(platform, &dataset_subject(&name), &find(platform, &name).await?.blob).await?;
    Ok(RemoveDatasetResponse {})
}
