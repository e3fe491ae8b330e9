//! `TuningService`: admits each call, and hands it to the module that answers it.

mod backtest;
mod capture;
mod datasets;
mod jobs;
mod marks;
mod open_jobs;
mod shelf;
mod upload;

use portent_proto::console::v1::tuning_service_server::TuningService;
use portent_proto::console::v1::*;
use tonic::Request;

pub(crate) use self::datasets::events_of;
pub(crate) use self::open_jobs::OpenJobs;
pub use self::upload::{FILE_FIELD_KEY, MAX_FILE_BYTES};
use crate::api::{Answer, Console};
use crate::roles::{Authorship, author_of};

#[tonic::async_trait]
impl TuningService for Console {
    async fn capture_dataset(
        &self,
        request: Request<CaptureDatasetRequest>,
    ) -> Answer<CaptureDatasetResponse> {
        let author = author_of(&request);
        self.answer(
            "CaptureDataset",
            datasets::capture(&self.platform, request.into_inner(), author),
        )
        .await
    }

    async fn upload_dataset(
        &self,
        request: Request<UploadDatasetRequest>,
    ) -> Answer<UploadDatasetResponse> {
        let author = author_of(&request);
        self.answer("UploadDataset", datasets::upload(self, request.into_inner(), author)).await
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
        let author = author_of(&request);
        self.answer("LabelDataset", datasets::label(&self.platform, request.into_inner(), author))
            .await
    }

    async fn remove_dataset(
        &self,
        request: Request<RemoveDatasetRequest>,
    ) -> Answer<RemoveDatasetResponse> {
        self.answer("RemoveDataset", datasets::remove(&self.platform, request.into_inner())).await
    }

    async fn mark_alarm(&self, request: Request<MarkAlarmRequest>) -> Answer<MarkAlarmResponse> {
        let author = author_of(&request);
        self.answer("MarkAlarm", marks::mark(&self.platform, request.into_inner(), author)).await
    }

    async fn list_marks(&self, _: Request<ListMarksRequest>) -> Answer<ListMarksResponse> {
        self.answer("ListMarks", marks::list(&self.platform)).await
    }

    async fn backtest(&self, request: Request<BacktestRequest>) -> Answer<BacktestResponse> {
        self.answer("Backtest", async {
            let _place = self.backtests.take()?;
            backtest::run(&self.platform, request.into_inner()).await
        })
        .await
    }

    async fn start_job(&self, request: Request<StartJobRequest>) -> Answer<StartJobResponse> {
        let author = author_of(&request);
        self.answer("StartJob", jobs::start(self, request.into_inner(), author)).await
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
        let by = Authorship::of(&request);
        self.answer("PromoteJob", jobs::promote(self, request.into_inner(), by)).await
    }
}
