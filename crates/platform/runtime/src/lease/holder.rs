//! Runs a job for each partition that this replica has a lease on, and starts and stops those jobs
//! as other replicas join and leave.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use portent_bus::{BusError, KvEntry};
use portent_proto::state::v1::Leases;
use prost::Message;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Lease;
use super::table::{LEASE_TIME, LeaseMember};
use crate::health::Health;
use crate::platform::Platform;
use crate::telemetry;

const RENEW_INTERVAL: Duration = Duration::from_millis(400);

/// An update of the lease table that takes longer than this is abandoned, and counts as an outage.
const RENEW_TIMEOUT: Duration = Duration::from_secs(3);

/// How long a job may take to stop before it is aborted. The partition's next owner then starts
/// from the last checkpoint that was stored.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// How long to wait before restarting a job that has ended or failed.
const RESTART_PAUSE: Duration = Duration::from_secs(1);

/// Makes the future that does one partition's work, given the partition's number and its lease.
type JobFn = Arc<dyn Fn(u32, Lease) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>;

struct RunningJob {
    /// Cancelled to ask the job to save its work and end.
    stop: CancellationToken,
    /// Cancelled once the job has ended.
    ended: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

/// Renews this replica's leases for one job, and starts and stops the job's partitions.
struct LeaseHolder {
    /// The job's name, which is the same on every replica.
    name: Arc<str>,
    job: JobFn,
    health: Health,
    /// This replica's view of the lease table.
    member: LeaseMember,
    /// The key-value entry that holds the lease table.
    entry: KvEntry,
    /// When this replica's leases run out, unless they are renewed.
    expiry: watch::Sender<Instant>,
    running: BTreeMap<u32, RunningJob>,
    /// Notified when a partition's job ends, so that the lease table is updated at once.
    job_ended: Arc<Notify>,
}

impl Platform {
    /// Divides the partitions of a named job among the replicas that call this method, and runs
    /// `job` for each of this replica's partitions until shutdown.
    ///
    /// A job that fails is restarted. A job whose lease has gone to another replica is aborted.
    pub async fn run_leased<F>(
        &self,
        name: &str,
        partitions: u32,
        job: impl Fn(u32, Lease) -> F + Send + Sync + 'static,
    ) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let mut holder = LeaseHolder {
            name: name.into(),
            job: Arc::new(move |partition, lease| job(partition, lease).boxed()),
            health: self.health().clone(),
            member: LeaseMember::new(self.replica(), partitions),
            entry: self.kv_entry(&format!("leases.{name}")),
            expiry: watch::Sender::new(Instant::now()),
            running: BTreeMap::new(),
            job_ended: Arc::default(),
        };
        self.health().mark_unready(name, "it has not joined the other replicas yet");
        loop {
            let leaving = self.shutdown().is_cancelled();
            if leaving {
                holder.running.values().for_each(|running| running.stop.cancel());
            }
            match timeout(RENEW_TIMEOUT, holder.renew(leaving)).await {
                Ok(Ok(())) => self.health().mark_ready(name),
                Ok(Err(error)) if error.downcast_ref() == Some(&BusError::Conflict) => {
                    sleep(Duration::from_millis(fastrand::u64(1..20))).await;
                    continue;
                }
                Ok(Err(error)) => return Err(error.context(format!("the leases of {name}"))),
                Err(_) => {
                    self.health().mark_unready(name, "NATS does not answer");
                    holder.member.reset_heartbeat_timers();
                }
            }
            if leaving && holder.running.is_empty() {
                return Ok(());
            }
            tokio::select! {
                () = sleep(RENEW_INTERVAL) => {}
                () = holder.job_ended.notified() => {}
                () = self.shutdown().cancelled(), if !leaving => {}
            }
        }
    }
}

impl LeaseHolder {
    /// Updates the lease table once, then starts and stops jobs to match. With `leaving`, this
    /// replica gives its partitions up.
    async fn renew(&mut self, leaving: bool) -> anyhow::Result<()> {
        self.running.retain(|_, running| !running.ended.is_cancelled());
        let started = Instant::now();
        // Replace a lease table that cannot be decoded with an empty one. That is safe, because the
        // writers' fences keep the output correct even without leases.
        let stored = self.entry.read().await?.unwrap_or_default();
        let mut table = Leases::decode(stored).unwrap_or_default();
        self.running.retain(|&partition, _| {
            self.member.reclaim(&mut table, partition, started);
            let is_owned = self.member.owns(&table, partition);
            if !is_owned {
                tracing::warn!(job = &*self.name, partition, "lost a lease");
            }
            is_owned
        });
        let busy: BTreeSet<u32> = self.running.keys().copied().collect();
        let wanted = self.member.renew(&mut table, &busy, leaving, Instant::now());
        self.entry.write(table.encode_to_vec().into()).await?;
        self.expiry.send_replace(started + LEASE_TIME);

        for partition in busy.difference(&wanted) {
            self.running[partition].stop.cancel();
        }
        for &partition in wanted.difference(&busy) {
            self.running.insert(partition, self.start(partition));
        }
        telemetry::record_partitions(&self.name, wanted.len());
        Ok(())
    }

    fn start(&self, partition: u32) -> RunningJob {
        let (stop, ended) = (CancellationToken::new(), CancellationToken::new());
        let lease = Lease { expiry: Some(self.expiry.subscribe()), stop: stop.clone() };
        let (name, job, health) = (self.name.clone(), self.job.clone(), self.health.clone());
        let ends = ended.clone().drop_guard();
        let job_ended = self.job_ended.clone();
        let task = tokio::spawn(async move {
            tracing::info!(job = &*name, partition, "took a partition");
            let too_slow = lease.stop_requested().then(|()| sleep(STOP_TIMEOUT));
            tokio::select! {
                () = supervise(&name, &job, partition, &lease, &health) => {}
                () = too_slow => tracing::warn!(job = &*name, partition, "gave up on saving"),
            }
            tracing::info!(job = &*name, partition, "handed over a partition");
            drop(ends);
            job_ended.notify_one();
        });
        RunningJob { stop, ended, _task: AbortOnDropHandle::new(task) }
    }
}

/// Runs a job, and restarts it whenever it ends, until its lease is handed over.
async fn supervise(name: &str, job: &JobFn, partition: u32, lease: &Lease, health: &Health) {
    while !lease.stop.is_cancelled() {
        // Run the job in a separate task, so that it can be restarted after a panic.
        let run = AbortOnDropHandle::new(tokio::spawn(job(partition, lease.clone())));
        if let Err(error) = run.await.map_err(anyhow::Error::from).flatten() {
            tracing::error!(job = name, partition, "{error:#}");
            let reason = format!("{error:#}");
            health.mark_unready_for(&format!("{name} {partition}"), &reason, 3 * RESTART_PAUSE);
        }
        _ = timeout(RESTART_PAUSE, lease.stop_requested()).await;
    }
}
