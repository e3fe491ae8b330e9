//! The queue of tuning jobs.
//!
//! Each job is one entry in NATS. A worker (an optimizer replica) claims a job by compare-and-set,
//! and keeps rewriting the entry to show that it is alive. An entry that stops changing has lost
//! its worker. If a worker's write conflicts, the job has been taken over or cancelled.

use std::collections::BTreeMap;
use std::time::Duration;

use portent_bus::{BusError, KvEntry};
use portent_proto::tuning::v1::{Job, JobState};
use portent_runtime::streams::{JOBS, job_subject};
use portent_runtime::{Platform, Reader};
use prost::Message;
use tokio::time::{Instant, timeout};

/// A running job whose entry has not changed for this long has lost its worker.
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for an entry to change before looking for abandoned jobs.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A job fails once this many workers have died running it, since it may be what kills them.
const MAX_LOST_WORKERS: u32 = 3;

pub(crate) struct JobQueue {
    platform: Platform,
    /// A reader that yields each new version of any job's entry.
    changes: Reader,
    /// Each job that has not ended, by number, with the time when its entry last changed.
    open_jobs: BTreeMap<u64, (Job, Instant)>,
}

/// A job that this worker has taken, with the handle for rewriting its entry.
pub(crate) struct Claim {
    pub(crate) job: Job,
    entry: KvEntry,
}

impl JobQueue {
    pub(crate) fn open(platform: Platform) -> Self {
        Self {
            changes: platform.read(JOBS, Default::default()),
            platform,
            open_jobs: BTreeMap::new(),
        }
    }

    /// Waits until a job is queued or has lost its worker, and claims the oldest such job.
    pub(crate) async fn claim(&mut self) -> anyhow::Result<Claim> {
        loop {
            if let Ok(message) = timeout(POLL_INTERVAL, self.changes.next()).await {
                let message = message?;
                self.update(Job::decode(message.payload).unwrap_or_default());
                if message.pending > 0 {
                    continue;
                }
            }
            let is_free = |(job, changed): &&(Job, Instant)| {
                job.state() == JobState::Queued || changed.elapsed() > KEEPALIVE_TIMEOUT
            };
            let Some((seen, _)) = self.open_jobs.values().find(is_free).cloned() else { continue };
            // Stop tracking the job. If the claim fails, that is because the entry has changed,
            // and the job is tracked again when that change is read.
            self.open_jobs.remove(&seen.number);
            match self.try_claim(seen).await {
                Ok(Some(claim)) => return Ok(claim),
                Ok(None) | Err(BusError::Conflict) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Tracks a new version of a job's entry, or stops tracking the job if it has ended.
    fn update(&mut self, job: Job) {
        if job.is_open() {
            self.open_jobs.insert(job.number, (job, Instant::now()));
        } else {
            self.open_jobs.remove(&job.number);
        }
    }

    /// Claims a job whose entry was last read as `seen`. Returns `None` if the entry has changed
    /// since, or if the job has lost too many workers, in which case it is marked as failed.
    async fn try_claim(&mut self, seen: Job) -> Result<Option<Claim>, BusError> {
        let mut entry = KvEntry::new(self.platform.bus().clone(), job_subject(seen.number));
        if entry.read().await?.and_then(|stored| Job::decode(stored).ok()).as_ref() != Some(&seen) {
            return Ok(None);
        }
        let deaths = seen.lost_workers + u32::from(seen.state() == JobState::Running);
        let worker = self.platform.replica().to_owned();
        let job = Job { worker, lost_workers: deaths, evaluations_done: 0, ..seen };
        let mut claim = Claim { job, entry };
        if deaths >= MAX_LOST_WORKERS {
            claim.job.error =
                format!("{deaths} workers died running it; they may need more memory");
            return claim.store(JobState::Failed).await.map(|()| None);
        }
        claim.store(JobState::Running).await.map(|()| Some(claim))
    }
}

impl Claim {
    /// Writes the job's entry. Fails with a conflict if the job is no longer this worker's.
    pub(crate) async fn store(&mut self, state: JobState) -> Result<(), BusError> {
        self.job.set_state(state);
        self.job.heartbeat += 1;
        self.entry.write(self.job.encode_to_vec().into()).await
    }
}
