//! The calls on data sets.

use portent_proto::console::v1::*;
use portent_proto::tuning::v1::{Dataset, Label};
use portent_runtime::streams::{DATASETS, dataset_subject};
use portent_runtime::{Platform, now_ms};
use prost::Message;
use tonic::Status;

use super::shelf;
use crate::rules::{check_name, key_field};

const MAX_DATASETS: usize = 100;

/// A data set and its labels are one message.
const MAX_LABEL_BYTES: usize = 800 << 10;

fn unknown(name: &str) -> Status {
    Status::not_found(format!("there is no data set {name:?}"))
}

pub(super) async fn find(platform: &Platform, name: &str) -> Result<Dataset, Status> {
    shelf::find(platform, &dataset_subject(name)).await?.ok_or_else(|| unknown(name))
}

pub(super) async fn capture(
    platform: &Platform,
    request: CaptureDatasetRequest,
) -> Result<CaptureDatasetResponse, Status> {
    let name = &request.name;
    check_name("a data set", name)?;
    let taken = || Status::already_exists(format!("there is a data set {name:?}; remove it first"));
    let all = list(platform).await?.datasets;
    if all.iter().any(|dataset| dataset.name == *name) {
        return Err(taken());
    } else if all.len() >= MAX_DATASETS {
        return Err(Status::resource_exhausted(format!(
            "there are {MAX_DATASETS} data sets; remove one"
        )));
    }
    let (counted, table) = super::capture::capture(platform, &request).await?;
    let dataset = Dataset {
        name: name.clone(),
        time_ms: now_ms(),
        key_field: key_field(platform).await?,
        blob: shelf::put_blob(platform, &table).await?,
        ..counted
    };
    let create = |old: Option<Dataset>| old.map_or_else(|| Ok(dataset.clone()), |_| Err(taken()));
    let created = shelf::update(platform, dataset_subject(name), create).await;
    if created.as_ref().is_err_and(|status| status.code() == tonic::Code::AlreadyExists) {
        shelf::remove_blobs(platform, &dataset.blob).await?;
    }
    Ok(CaptureDatasetResponse { dataset: Some(created?) })
}

pub(super) async fn list(platform: &Platform) -> Result<ListDatasetsResponse, Status> {
    let mut datasets: Vec<Dataset> = shelf::all(platform, DATASETS).await?;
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
    LabelDatasetRequest { name, labels, replace }: LabelDatasetRequest,
) -> Result<LabelDatasetResponse, Status> {
    if labels.iter().any(|label| label.end_ms < label.start_ms) {
        return Err(Status::invalid_argument("a label ends before it starts"));
    }
    let add = |stored: Option<Dataset>| {
        let mut dataset = stored.ok_or_else(|| unknown(&name))?;
        let overlaps =
            |label: &Label| label.start_ms <= dataset.last_ms && dataset.first_ms <= label.end_ms;
        if !labels.is_empty() && !labels.iter().any(overlaps) {
            return Err(Status::invalid_argument(
                "the labels match no event, as none is within the data set's time; check their zone",
            ));
        }
        dataset.labels.retain(|_| !replace);
        dataset.labels.extend_from_slice(&labels);
        let order = |l: &Label| (l.start_ms, l.end_ms, l.entity.clone(), l.kind.clone());
        dataset.labels.sort_by_cached_key(order);
        dataset.labels.dedup();
        dataset.label_count = dataset.labels.len() as u32;
        if dataset.encoded_len() > MAX_LABEL_BYTES {
            return Err(Status::resource_exhausted("a data set's labels may take 800 KiB"));
        }
        Ok(dataset)
    };
    Ok(LabelDatasetResponse {
        dataset: Some(shelf::update(platform, dataset_subject(&name), add).await?),
    })
}

pub(super) async fn remove(
    platform: &Platform,
    RemoveDatasetRequest { name }: RemoveDatasetRequest,
) -> Result<RemoveDatasetResponse, Status> {
    shelf::remove(platform, &dataset_subject(&name), &find(platform, &name).await?.blob).await?;
    Ok(RemoveDatasetResponse {})
}
