//! `TuningService`: admits each call, and hands it to the module that answers it.

mod capture;
mod datasets;
mod jobs;
mod shelf;

use portent_proto::console::v1::tuning_service_server::TuningService;
use portent_proto::console::v1::*;
use tonic::Request;

use crate::api::{Answer, Console};

#[tonic::async_trait]
impl TuningService for Console {
    async fn capture_dataset(
        &self,
        request: Request<CaptureDatasetRequest>,
    ) -> Answer<CaptureDatasetResponse> {
        self.answer("CaptureDataset", datasets::capture(&self.platform, request.into_inner())).await
    }

    async fn list_datasets(&self, _: Request<ListDatasetsRequest>) -> Answer<ListDatasetsResponse> {
        self.answer("ListDatasets", datasets::list(&self.platform)).await
    }

    async fn get_dataset(&self, request: Request<GetDatasetRequest>) -> Answer<GetDatasetResponse> {
        self.answer("GetDataset", datasets::get(&self.platform, request.into_inner())).await
    }

    async fn label_dataset(
        &self,
        request: Request<LabelDatasetRequest>,
    ) -> Answer<LabelDatasetResponse> {
        self.answer("LabelDataset", datasets::label(&self.platform, request.into_inner())).await
    }

    async fn remove_dataset(
        &self,
        request: Request<RemoveDatasetRequest>,
    ) -> Answer<RemoveDatasetResponse> {
        self.answer("RemoveDataset", datasets::remove(&self.platform, request.into_inner())).await
    }

    async fn start_job(&self, request: Request<StartJobRequest>) -> Answer<StartJobResponse> {
        self.answer("StartJob", jobs::start(self, request.into_inner())).await
    }

    async fn list_jobs(&self, _: Request<ListJobsRequest>) -> Answer<ListJobsResponse> {
        self.answer("ListJobs", jobs::list(&self.platform)).await
    }

    async fn get_job(&self, request: Request<GetJobRequest>) -> Answer<GetJobResponse> {
        self.answer("GetJob", jobs::get(&self.platform, request.into_inner())).await
    }

    async fn cancel_job(&self, request: Request<CancelJobRequest>) -> Answer<CancelJobResponse> {
        self.answer("CancelJob", jobs::cancel(&self.platform, request.into_inner())).await
    }

    async fn promote_job(&self, request: Request<PromoteJobRequest>) -> Answer<PromoteJobResponse> {
        self.answer("PromoteJob", jobs::promote(self, request.into_inner())).await
    }
}
