//! The optimizer service, which runs tuning jobs, one at a time in each replica.
//!
//! A job's result depends only on its input and its seed, so a replica that takes over from a dead
//! worker starts again and gets the same result.

mod queue;
mod search;

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Context;
use opentelemetry::KeyValue;
use portent_bus::{Bus, BusError, blob};
use portent_proto::tuning::v1::{Dataset, Job, JobInput, JobState, Verdict};
use portent_runtime::Platform;
use portent_runtime::telemetry::{self, Span};
use portent_tune::Progress;
use prost::Message;
use tokio::sync::watch;

use crate::queue::{Claim, JobQueue};
use crate::search::JobProgress;

/// How often a worker rewrites its job's entry, to show that it is alive.
const KEEPALIVE_INTERVAL: Duration = Duration::from_millis(500);

/// How long shutdown waits to put a job back in the queue. If that fails, another worker takes the
/// job over once its entry stops changing.
const REQUEUE_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs the service until shutdown.
pub async fn serve(platform: Platform) -> anyhow::Result<()> {
    let ended = telemetry::counter("portent.optimizer.jobs", "Tuning jobs that have ended");
    let meter = telemetry::meter();
    let busy = meter.u64_gauge("portent.optimizer.busy");
    let busy = busy.with_description("1 while this replica runs a tuning job").build();
    let mut queue = JobQueue::open(platform.clone());
    let shutdown = platform.shutdown();
    loop {
        busy.record(0, &[]);
        let Some(claim) = shutdown.run_until_cancelled(queue.claim()).await else { return Ok(()) };
        let mut claim = claim?;
        let _span = Span::child_or_root(None, "optimizer");
        busy.record(1, &[]);
        tracing::info!(job = claim.job.number, "took a job");
        let outcome =
            match shutdown.run_until_cancelled(run_with_keepalive(&platform, &mut claim)).await {
                Some(Ok(())) => claim.job.state().as_str_name().trim_start_matches("JOB_STATE_"),
                Some(Err(BusError::Conflict)) => "CANCELLED",
                Some(Err(error)) => return Err(error.into()),
                None => {
                    _ = tokio::time::timeout(REQUEUE_TIMEOUT, claim.store(JobState::Queued)).await;
                    return Ok(());
                }
            };
        tracing::info!(job = claim.job.number, outcome, "left a job");
        ended.add(1, &[KeyValue::new("outcome", outcome.to_lowercase())]);
    }
}

/// Runs a job, and rewrites its entry with its progress every [`KEEPALIVE_INTERVAL`]. Dropping the
/// future stops the search.
async fn run_with_keepalive(platform: &Platform, claim: &mut Claim) -> Result<(), BusError> {
    let (reporter, job_progress) = watch::channel(JobProgress::default());
    let mut work = std::pin::pin!(run(&**platform.bus(), claim.job.clone(), reporter));
    loop {
        let result = tokio::time::timeout(KEEPALIVE_INTERVAL, &mut work).await;
        let job = &mut claim.job;
        let JobProgress { progress, improvements } = job_progress.borrow().clone();
        job.improvements = improvements;
        if let Some(Progress { done, total, best_score, .. }) = progress {
            let new_evaluations = done.saturating_sub(job.evaluations_done as usize);
            platform.stats().count("optimizer", new_evaluations as u64);
            (job.evaluations_done, job.evaluations_total) = (done as u32, total as u32);
            job.best_score = best_score;
        }
        match result {
            Err(_) => claim.store(JobState::Running).await?,
            Ok(Ok((verdict, blob))) => {
                (job.verdict, job.result_blob) = (verdict.into(), blob);
                return claim.store(JobState::Done).await;
            }
            Ok(Err(error)) => {
                job.error = format!("{error:#}");
                return claim.store(JobState::Failed).await;
            }
        }
    }
}

/// Loads a job's input and runs the search. Returns how the tuned rule compares with the current
/// one, and the name of the blob that holds the result.
async fn run(
    bus: &dyn Bus,
    job: Job,
    reporter: watch::Sender<JobProgress>,
) -> anyhow::Result<(Verdict, String)> {
    let input = JobInput::decode(blob::get(bus, &job.input_blob).await?)?;
    let mut recordings = Vec::new();
    for dataset in [input.train, input.test].into_iter().flatten() {
        let Dataset { name, blob, .. } = &dataset;
        let table =
            blob::get(bus, blob).await.with_context(|| format!("the data set {name:?} is gone"))?;
        recordings.push((dataset, table));
    }
    let (spec, rule_set) = (job.spec.unwrap_or_default(), input.rule_set.unwrap_or_default());
    let search = tokio::task::spawn_blocking(move || {
        let report_progress = &mut |progress: &JobProgress| match reporter.send(progress.clone()) {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        };
        search::tune(&spec, rule_set, recordings, report_progress)
    });
    let (verdict, result) = search.await??;
    let stored =
        blob::put(bus, blob::group_of(&job.input_blob), &result.encode_to_vec().into()).await?;
    Ok((verdict, stored.name))
}
