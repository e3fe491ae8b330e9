//! Counts the tuning jobs that are queued or running. The count is a metric, which an autoscaler
//! can use to start optimizer replicas when there are none.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use portent_proto::state::v1::Cursor;
use portent_proto::tuning::v1::Job;
use portent_runtime::Platform;
use portent_runtime::streams::JOBS;
use portent_runtime::telemetry::meter;
use prost::Message;

#[derive(Default)]
pub(crate) struct OpenJobs(AtomicUsize);

impl OpenJobs {
    pub(crate) fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Reads the jobs' entries as they change, and keeps the count and its metric up to date.
    /// Returns only if the jobs cannot be read.
    pub(crate) async fn follow(&self, platform: &Platform) -> anyhow::Error {
        let about = "Tuning jobs that are queued or running";
        let gauge = meter().u64_gauge("portent.console.open_jobs").with_description(about).build();
        let mut open = BTreeSet::new();
        let mut reader = platform.read(JOBS, Cursor::default());
        loop {
            gauge.record(open.len() as u64, &[]);
            self.0.store(open.len(), Ordering::Relaxed);
            let job = match reader.next().await {
                Ok(entry) => Job::decode(entry.payload).unwrap_or_default(),
                Err(error) => return anyhow::anyhow!(error).context("cannot read the jobs"),
            };
            _ = if job.is_open() { open.insert(job.number) } else { open.remove(&job.number) };
        }
    }
}
