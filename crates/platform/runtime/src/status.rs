//! The status reports that each replica sends the console: throughput, lag and health.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use portent_bus::{BusError, KvEntry, Stall, now_ms};
use portent_proto::status::v1::{Replica, Stage};
use prost::Message;
use tokio::time::{Instant, sleep, timeout};

use crate::health::HealthCondition;
use crate::log::Entry;
use crate::platform::Platform;
use crate::streams::STATUS;

/// How often a replica sends a status report.
pub const STATUS_INTERVAL: Duration = Duration::from_secs(2);

/// A partition counts as lagging if its next message has waited for longer than this.
pub const LAGGING_MS: u64 = 5_000;

/// How long a service waits at start-up for its first report to be stored.
const FIRST_REPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// How long shutdown waits to store the final report. If that fails, the replica's silence shows
/// that it has stopped.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(250);

/// The throughput and lag of one component of one process, by stage.
#[derive(Clone, Default)]
pub struct WorkStats(Arc<Mutex<BTreeMap<&'static str, StageStats>>>);

#[derive(Default)]
struct StageStats {
    /// The items processed since the last report.
    items: u64,
    /// By partition: how many input messages are waiting, and when the last one read was stored.
    waiting: BTreeMap<u32, (u64, i64)>,
}

/// Records one partition's throughput and lag. Dropping it removes the partition from the replica's
/// status reports.
pub(crate) struct PartitionStats {
    stats: WorkStats,
    stage: &'static str,
    number: u32,
}

impl WorkStats {
    /// Counts items that a stage without partitions has handled.
    pub fn count(&self, stage: &'static str, items: u64) {
        self.stages().entry(stage).or_default().items += items;
    }

    pub(crate) fn partition(&self, stage: &'static str, number: u32) -> PartitionStats {
        self.stages().entry(stage).or_default().waiting.insert(number, (0, 0));
        PartitionStats { stats: self.clone(), stage, number }
    }

    /// Each stage's rate over the past `period`, and its lag. Resets the counts of items.
    fn take(&self, period: Duration) -> Vec<Stage> {
        let now_ms = now_ms();
        let report = |(name, work): (&&str, &mut StageStats)| {
            let waiting = work.waiting.values().filter(|(messages, _)| *messages > 0);
            let lags = waiting.clone().map(|(_, since_ms)| (now_ms - since_ms).max(0) as u64);
            Stage {
                name: (*name).to_owned(),
                partitions: work.waiting.len() as u32,
                rate: std::mem::take(&mut work.items) as f64 / period.as_secs_f64().max(0.001),
                lag_messages: waiting.map(|(messages, _)| messages).sum(),
                lag_ms: lags.clone().max().unwrap_or_default(),
                lagging_partitions: lags.filter(|lag_ms| *lag_ms > LAGGING_MS).count() as u32,
            }
        };
        self.stages().iter_mut().map(report).collect()
    }

    fn stages(&self) -> MutexGuard<'_, BTreeMap<&'static str, StageStats>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PartitionStats {
    /// Notes that processing of a message has begun. The message counts as waiting until
    /// [`Self::end_message`], so that a partition that hangs shows lag.
    pub(crate) fn begin_message(&self, entry: &Entry) {
        self.record(0, entry.pending + 1, entry.stored_ms);
    }

    pub(crate) fn end_message(&self, entry: &Entry, items: usize) {
        self.record(items, entry.pending, entry.stored_ms);
    }

    fn record(&self, items: usize, waiting: u64, since_ms: i64) {
        let mut stages = self.stats.stages();
        let work = stages.entry(self.stage).or_default();
        work.items += items as u64;
        work.waiting.insert(self.number, (waiting, since_ms));
    }
}

impl Drop for PartitionStats {
    fn drop(&mut self) {
        self.stats.stages().entry(self.stage).or_default().waiting.remove(&self.number);
    }
}

impl Platform {
    /// Returns a handle for the named component, with work statistics and health conditions that
    /// are separate from those of the process's other components.
    pub fn for_component(&self, name: &str) -> Self {
        let mut own = self.clone();
        (own.stats, own.health) = (WorkStats::default(), self.health.of_component(name));
        own
    }

    /// Runs a component's service, and reports its work and health for as long as that runs.
    pub async fn report_while<F: Future>(self, service: F) -> F::Output {
        let replica = Replica {
            component: self.health.component().to_owned(),
            name: self.replica().to_owned(),
            host: std::env::var("HOSTNAME").unwrap_or_default(),
            release: env!("CARGO_PKG_VERSION").to_owned(),
            started_ms: now_ms(),
            ..Replica::default()
        };
        let process = self.health.of_process();
        let clock = process.indicator(HealthCondition::ClockWrong, &replica.host);
        let replica_with = |stages| {
            for Stall { stream, cause } in self.bus().stalls() {
                let text = format!("cannot read the stream `{stream}`: {cause}");
                process.raise_for(HealthCondition::Lagging, stream, text, 2 * STATUS_INTERVAL);
            }
            clock.set(self.clock().describe_skew(&replica.host));
            let (findings, failures) = (self.health.findings(), self.health.failures());
            let troubles =
                findings.iter().filter(|it| it.condition != HealthCondition::NotReady.name());
            let troubles = troubles.map(|finding| finding.text.clone()).collect();
            Replica { stages, failures, troubles, findings, ..replica.clone() }
        };
        // Send a report before the service starts. Reporting checks this machine's clock against
        // NATS's, which must happen before the service timestamps anything.
        _ = timeout(FIRST_REPORT_TIMEOUT, self.report(replica_with(Vec::new()))).await;
        let reports = async {
            let mut stages = Vec::new();
            loop {
                let taken = Instant::now();
                self.report(replica_with(stages)).await;
                sleep(STATUS_INTERVAL).await;
                stages = self.stats.take(taken.elapsed());
            }
        };
        let ending = tokio::select! {
            ending = service => ending,
            never = reports => never,
        };
        _ = timeout(SHUTDOWN_TIMEOUT, self.report(Replica { stopped: true, ..replica.clone() }))
            .await;
        ending
    }

    /// Stores one status report, and uses its storage time to check this machine's clock.
    async fn report(&self, replica: Replica) {
        let subject = format!("{}.{}.{}", STATUS.name, replica.component, replica.name);
        let mut entry = KvEntry::new(self.bus().clone(), subject.clone());
        // Read the entry first to learn its current revision for the compare-and-set, as the
        // previous report may have expired.
        let stored = async {
            entry.read().await?;
            let sent_ms = now_ms();
            entry.write(replica.encode_to_vec().into()).await?;
            if !replica.stopped
                && let Some(report) = self.bus().last(&subject).await?
            {
                self.clock().compare(sent_ms..=now_ms(), report.stored_ms);
            }
            Ok::<_, BusError>(())
        };
        if let Err(error) = stored.await {
            tracing::debug!("cannot report the replica's status: {error}");
        }
    }
}
