//! `TuningService`: hands each call to the module that answers it.

mod backtest;
mod capture;
pub(crate) mod datasets;
mod jobs;
mod marks;
pub(crate) mod open_jobs;
mod storage;
pub(crate) mod upload;

use portent_proto::console::v1::tuning_service_server::TuningService;
use portent_proto::console::v1::*;

use crate::replica::{Answer, Console, impl_service};
use crate::roles::Authorship;

impl_service!(TuningService, |console, request, by| {
    capture_dataset(CaptureDatasetRequest) -> CaptureDatasetResponse:
        datasets::capture(&console.platform, request, by.author);
    upload_dataset(UploadDatasetRequest) -> UploadDatasetResponse:
        datasets::upload(console, request, by.author);
    list_datasets(ListDatasetsRequest) -> ListDatasetsResponse: datasets::list(&console.platform);
    get_dataset(GetDatasetRequest) -> GetDatasetResponse:
        datasets::get(&console.platform, request);
    label_dataset(LabelDatasetRequest) -> LabelDatasetResponse:
        datasets::label(&console.platform, request, by.author);
    remove_dataset(RemoveDatasetRequest) -> RemoveDatasetResponse:
        datasets::remove(&console.platform, request);
    mark_alarm(MarkAlarmRequest) -> MarkAlarmResponse:
        marks::mark(&console.platform, request, by.author);
    list_marks(ListMarksRequest) -> ListMarksResponse: marks::list(&console.platform);
    backtest(BacktestRequest) -> BacktestResponse: async {
        let _permit = console.backtests.try_acquire()?;
        backtest::run(&console.platform, request).await
    };
    start_job(StartJobRequest) -> StartJobResponse: jobs::start(console, request, by.author);
    list_jobs(ListJobsRequest) -> ListJobsResponse: jobs::list(&console.platform);
    get_job(GetJobRequest) -> GetJobResponse: jobs::get(&console.platform, request);
    cancel_job(CancelJobRequest) -> CancelJobResponse: jobs::cancel(&console.platform, request);
    promote_job(PromoteJobRequest) -> PromoteJobResponse: jobs::promote(console, request, by);
});
