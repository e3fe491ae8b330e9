//! The calls on data sets.

use std::collections::HashSet;

use bytes::Bytes;
use portent_proto::DatasetEvents;
use portent_proto::console::v1::*;
use portent_proto::tuning::v1::{Dataset, Label};
use portent_runtime::streams::{DATASETS, dataset_subject};
use portent_runtime::{Platform, now_ms};
use prost::Message;
use tonic::Status;

use super::{capture, marks, shelf, upload};
use crate::api::Console;
use crate::limits::{self, Turn};
use crate::rules::{check_name, key_field};

const MAX_DATASETS: usize = 100;

/// A data set and its labels are one message.
const MAX_LABEL_BYTES: usize = 800 << 10;

fn unknown(name: &str) -> Status {
    Status::not_found(format!("there is no data set {name:?}"))
}

fn taken(name: &str) -> Status {
    Status::already_exists(format!("there is a data set {name:?}; remove it first"))
}

pub(super) async fn find(platform: &Platform, name: &str) -> Result<Dataset, Status> {
    shelf::find(platform, &dataset_subject(name)).await?.ok_or_else(|| unknown(name))
}

/// A data set with its events.
pub(crate) async fn events_of(
    platform: &Platform,
    name: &str,
) -> Result<(Dataset, DatasetEvents), Status> {
    let dataset = find(platform, name).await?;
    let table = shelf::get_blob(platform, &dataset.blob).await?;
    Ok((dataset, table))
}

pub(super) async fn capture(
    platform: &Platform,
    request: CaptureDatasetRequest,
    author: String,
) -> Result<CaptureDatasetResponse, Status> {
    check_room(platform, &request.name).await?;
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
) -> Result<UploadDatasetResponse, Status> {
    check_room(platform, &name).await?;
    let (key_field, catalog) = (key_field(platform).await?, catalogs.present().await?);
    let reading = Turn::for_dataset().await.run(move || {
        let (events, warnings) =
            upload::events(file.unwrap_or_default(), &key_field, catalog.clone(), skip_bad_lines)?;
        let entities =
            HashSet::<_>::from_iter(events.iter().map(|(event, _)| event.entity.as_str()));
        let attributes = catalog.attributes(|entity| entities.contains(entity));
        Ok::<_, Status>((
            capture::in_order((&events, &attributes), &Default::default(), None)?,
            warnings,
        ))
    });
    let ((counted, table), warnings) = reading.await??;
    let dataset =
        create(platform, Dataset { name, uploaded: true, author, ..counted }, table).await?;
    Ok(UploadDatasetResponse { dataset: Some(dataset), warnings })
}

async fn check_room(platform: &Platform, name: &str) -> Result<(), Status> {
    check_name("a data set", name)?;
    let all = all(platform).await?;
    if all.iter().any(|dataset| dataset.name == name) {
        return Err(taken(name));
    } else if all.len() >= MAX_DATASETS {
        return Err(Status::resource_exhausted(format!(
            "there are {MAX_DATASETS} data sets; remove one"
        )));
    }
    Ok(())
}

async fn create(
    platform: &Platform,
    mut dataset: Dataset,
    table: Bytes,
) -> Result<Dataset, Status> {
    tidy(&mut dataset)?;
    (dataset.time_ms, dataset.key_field) = (now_ms(), key_field(platform).await?);
    dataset.blob = shelf::put_blob(platform, &table).await?;
    let name = &dataset.name;
    let create =
        |old: Option<Dataset>| old.map_or_else(|| Ok(dataset.clone()), |_| Err(taken(name)));
    let created = shelf::update(platform, dataset_subject(name), create).await;
    if created.as_ref().is_err_and(|status| status.code() == tonic::Code::AlreadyExists) {
        shelf::remove_blobs(platform, &dataset.blob).await?;
    }
    created
}

pub(super) async fn all(platform: &Platform) -> Result<Vec<Dataset>, Status> {
    shelf::all(platform, DATASETS).await
}

pub(super) async fn list(platform: &Platform) -> Result<ListDatasetsResponse, Status> {
    let mut datasets = all(platform).await?;
    datasets.iter_mut().for_each(|dataset| dataset.labels = Vec::new());
    datasets.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(ListDatasetsResponse { datasets })
}

pub(super) async fn get(
    platform: &Platform,
    request: GetDatasetRequest,
) -> Result<GetDatasetResponse, Status> {
    Ok(GetDatasetResponse { dataset: Some(find(platform, &request.name).await?) })
}

pub(super) async fn label(
    platform: &Platform,
    LabelDatasetRequest { name, mut labels, replace, file, remove }: LabelDatasetRequest,
    author: String,
) -> Result<LabelDatasetResponse, Status> {
    let mut warnings = Vec::new();
    if let Some(file) = file {
        let key_field = find(platform, &name).await?.key_field;
        let (read, said) = limits::check(move || upload::labels(file, key_field)).await??;
        labels.extend(read);
        warnings = said;
    }
    if labels.iter().any(|label| label.end_ms < label.start_ms) {
        return Err(Status::invalid_argument("a label ends before it starts"));
    }
    labels.iter_mut().for_each(|label| label.author.clone_from(&author));
    let remove: HashSet<Label> = remove.iter().map(unsigned).collect();
    let change = |dataset: &mut Dataset| {
        if !labels.is_empty() && !labels.iter().any(|label| dataset.overlaps(label)) {
            return Err(Status::invalid_argument(
                "the labels match no event, as none is within the data set's time; check their zone",
            ));
        }
        dataset.labels.retain(|label| !replace && !remove.contains(&unsigned(label)));
        dataset.labels.extend_from_slice(&labels);
        Ok(())
    };
    Ok(LabelDatasetResponse { dataset: Some(relabel(platform, &name, change).await?), warnings })
}

pub(super) async fn relabel(
    platform: &Platform,
    name: &str,
    change: impl Fn(&mut Dataset) -> Result<(), Status>,
) -> Result<Dataset, Status> {
    let update = |stored: Option<Dataset>| {
        let mut dataset = stored.ok_or_else(|| unknown(name))?;
        change(&mut dataset)?;
        tidy(&mut dataset).map(|()| dataset)
    };
    shelf::update(platform, dataset_subject(name), update).await
}

/// Two labels are the same whoever has made them.
fn unsigned(label: &Label) -> Label {
    Label { author: String::new(), ..label.clone() }
}

/// Orders and counts its labels.
fn tidy(dataset: &mut Dataset) -> Result<(), Status> {
    let order = |l: &Label| (l.start_ms, l.end_ms, l.entity.clone(), l.kind.clone(), l.is_false);
    dataset.labels.sort_by_cached_key(order);
    dataset.labels.dedup_by_key(|label| unsigned(label));
    dataset.label_count = dataset.labels.len() as u32;
    if dataset.encoded_len() > MAX_LABEL_BYTES {
        return Err(Status::resource_exhausted("a data set's labels may take 800 KiB"));
    }
    Ok(())
}

pub(super) async fn remove(
    platform: &Platform,
    RemoveDatasetRequest { name }: RemoveDatasetRequest,
) -> Result<RemoveDatasetResponse, Status> {
    shelf::remove(platform, &dataset_subject(&name), &find(platform, &name).await?.blob).await?;
    Ok(RemoveDatasetResponse {})
}
