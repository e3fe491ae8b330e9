//! The API's calls on the optimizer's jobs.

use portent_proto::console::v1::*;
use portent_proto::tuning::v1::{Job, JobInput, JobResult, JobState, Verdict};
use portent_runtime::streams::{JOBS, job_subject};
use portent_runtime::{Platform, now_ms};
use prost::Message;
use tonic::{Code, Result, Status};

use super::{datasets, storage};
use crate::changes::with_default_note;
use crate::replica::Console;
use crate::roles::Authorship;

const JOBS_KEPT: usize = 200;
/// The largest encoded specification of a job: its names and options.
const MAX_SPEC_BYTES: usize = 4 << 10;

fn not_found(number: u64) -> Status {
    Status::not_found(format!("there is no job {number}"))
}

/// Queues a job, and removes the oldest jobs beyond [`JOBS_KEPT`].
pub(super) async fn start(
    console: &Console,
    request: StartJobRequest,
    author: String,
) -> Result<StartJobResponse> {
    let platform = &console.platform;
    let spec = request.spec.unwrap_or_default();
    if spec.encoded_len() > MAX_SPEC_BYTES {
        return Err(Status::invalid_argument("the job's names and options are over 4 KiB"));
    }
    let present = GetRuleSetRequest { name: spec.rule_set.clone(), version: 0 };
    let rule_set = console.rules.get(present).await?.rule_set.unwrap_or_default();
    let rule_set_version = rule_set.version;
    let mut input = JobInput { rule_set: Some(rule_set), train: None, test: None };
    input.train = Some(datasets::find(platform, &spec.dataset).await?);
    if !spec.test_dataset.is_empty() {
        input.test = Some(datasets::find(platform, &spec.test_dataset).await?);
    }
    let mut sets = input.train.iter().chain(&input.test);
    if let Some(unlabelled) = sets.find(|set| set.labels.iter().all(|label| label.is_false)) {
        return Err(Status::failed_precondition(format!(
            "the data set {:?} has no labels of when the rule should fire",
            unlabelled.name
        )));
    }

    let jobs = list(platform).await?.jobs;
    for old in jobs.iter().skip(JOBS_KEPT - 1) {
        if old.is_open() {
            let refusal = format!("job {} has not ended; cancel it", old.number);
            return Err(Status::resource_exhausted(refusal));
        }
        storage::remove(platform, &job_subject(old.number), &old.input_blob).await?;
    }
    let mut job = Job {
        number: jobs.first().map_or(0, |newest| newest.number),
        time_ms: now_ms(),
        spec: Some(spec),
        rule_set_version,
        state: JobState::Queued.into(),
        author,
        input_blob: storage::put_blob(platform, &input.encode_to_vec().into()).await?,
        ..Job::default()
    };
    loop {
        job.number += 1;
        let create = |old: Option<Job>| match old {
            // An earlier try at this write stored the job, but its acknowledgement was lost. Return
            // an OK status as the error, which skips the write: a worker may have started on the
            // job.
            Some(ours) if ours.input_blob == job.input_blob => Err(Status::ok("")),
            Some(_) => Err(Status::already_exists("")),
            None => Ok(job.clone()),
        };
        match storage::update(platform, job_subject(job.number), create).await {
            Err(status) if status.code() == Code::AlreadyExists => {}
            Err(status) if status.code() != Code::Ok => return Err(status),
            _ => return Ok(StartJobResponse { job: Some(job) }),
        }
    }
}

pub(super) async fn list(platform: &Platform) -> Result<ListJobsResponse> {
    let mut jobs: Vec<Job> = storage::all(platform, JOBS).await?;
    jobs.sort_by_key(|job| std::cmp::Reverse(job.number));
    Ok(ListJobsResponse { jobs })
}

pub(super) async fn get(
    platform: &Platform,
    GetJobRequest { number }: GetJobRequest,
) -> Result<GetJobResponse> {
    let job: Job =
        storage::find(platform, &job_subject(number)).await?.ok_or_else(|| not_found(number))?;
    let result = match job.state() {
        JobState::Done => Some(storage::get_blob(platform, &job.result_blob).await?),
        _ => None,
    };
    Ok(GetJobResponse { job: Some(job), result })
}

/// Cancels a job. Its worker notices when it next writes the job's entry.
pub(super) async fn cancel(
    platform: &Platform,
    CancelJobRequest { number }: CancelJobRequest,
) -> Result<CancelJobResponse> {
    let cancel = |job: Option<Job>| match job.ok_or_else(|| not_found(number))? {
        job if job.is_open() || job.state() == JobState::Cancelled => {
            Ok(Job { state: JobState::Cancelled.into(), ..job })
        }
        _ => Err(Status::failed_precondition(format!("job {number} has already ended"))),
    };
    let job = storage::update(platform, job_subject(number), cancel).await?;
    Ok(CancelJobResponse { job: Some(job) })
}

/// Deploys a finished job's tuned rules or, if the set follows a file, returns the file's new text.
pub(super) async fn promote(
    console: &Console,
    PromoteJobRequest { number, force, options }: PromoteJobRequest,
    by: Authorship,
) -> Result<PromoteJobResponse> {
    let found = get(&console.platform, GetJobRequest { number }).await?;
    let (Some(job), Some(JobResult { tuned_rules, .. })) = (found.job, found.result) else {
        return Err(Status::failed_precondition(format!("job {number} has no result")));
    };
    if job.verdict() == Verdict::Worse && !force {
        return Err(Status::failed_precondition(
            "the tuned rule tests worse than the present one; force it if you are sure",
        ));
    }
    let name = job.spec.unwrap_or_default().rule_set;
    let present = console.rules.get(GetRuleSetRequest { name: name.clone(), version: 0 }).await;
    if let Ok(GetRuleSetResponse { read_only: true, version, .. }) = present {
        if version.is_some_and(|it| it.number != job.rule_set_version) && !force {
            return Err(Status::aborted(
                "the rule set has changed since the job began; force it if you are sure",
            ));
        }
        let file_name = format!("{name}.epl");
        return Ok(PromoteJobResponse { receipt: None, file_name, file_text: tuned_rules });
    }
    let request = ApplyRuleSetRequest {
        name,
        draft: Some(Draft { source: tuned_rules, ..Draft::default() }),
        options: Some(with_default_note(options, format!("tuned by job {number}"))),
        base_version: (!force).then_some(job.rule_set_version),
    };
    let receipt = console.rules.apply(request, by).await?.receipt;
    Ok(PromoteJobResponse { receipt, ..PromoteJobResponse::default() })
}
