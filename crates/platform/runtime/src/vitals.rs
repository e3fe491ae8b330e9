//! What each replica tells the console about itself.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use portent_bus::{BusError, Record, now_ms};
use portent_proto::status::v1::{Replica, Stage};
use prost::Message;
use tokio::time::{Instant, sleep, timeout};

use crate::streams::STATUS;
use crate::{Entry, Platform};

/// How often a replica reports.
pub const STATUS_INTERVAL: Duration = Duration::from_secs(2);

/// A partition whose next message is older than this is behind.
pub const LAGGING_MS: u64 = 5_000;

/// How long a service waits for it.
const FIRST_REPORT: Duration = Duration::from_secs(1);

/// How long shutdown waits to say that it has stopped. Failing that, its silence says the same.
const FAREWELL: Duration = Duration::from_millis(250);

/// The work of one component of one process, by stage.
#[derive(Clone, Default)]
pub struct Vitals(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    stages: BTreeMap<&'static str, Work>,
    troubles: BTreeMap<String, String>,
}

/// What may go wrong without making the process unready. It is reported no longer than this lives.
pub struct Trouble {
    vitals: Vitals,
    subject: String,
}

#[derive(Default)]
struct Work {
    /// Since the last report.
    items: u64,
    /// By partition: how many messages waited behind its last one, and when that was stored.
    backlogs: BTreeMap<u32, (u64, i64)>,
}

/// A partition is in its replica's reports for as long as this lives.
pub(crate) struct PartitionVitals {
    vitals: Vitals,
    stage: &'static str,
    number: u32,
}

impl Vitals {
    /// Counts items that a stage without partitions has handled.
    pub fn count(&self, stage: &'static str, items: u64) {
        self.notes().stages.entry(stage).or_default().items += items;
    }

    /// Something to report on.
    pub fn trouble(&self, subject: impl Into<String>) -> Trouble {
        Trouble { vitals: self.clone(), subject: subject.into() }
    }

    pub(crate) fn partition(&self, stage: &'static str, number: u32) -> PartitionVitals {
        self.notes().stages.entry(stage).or_default().backlogs.insert(number, (0, 0));
        PartitionVitals { vitals: self.clone(), stage, number }
    }

    fn take(&self, period: Duration) -> Vec<Stage> {
        let now_ms = now_ms();
        let report = |(name, work): (&&str, &mut Work)| {
            let waiting = work.backlogs.values().filter(|(messages, _)| *messages > 0);
            let lags = waiting.clone().map(|(_, since_ms)| (now_ms - since_ms).max(0) as u64);
            Stage {
                name: (*name).to_owned(),
                partitions: work.backlogs.len() as u32,
                rate: std::mem::take(&mut work.items) as f64 / period.as_secs_f64().max(0.001),
                lag_messages: waiting.map(|(messages, _)| messages).sum(),
                lag_ms: lags.clone().max().unwrap_or_default(),
                lagging_partitions: lags.filter(|lag_ms| *lag_ms > LAGGING_MS).count() as u32,
            }
        };
        self.notes().stages.iter_mut().map(report).collect()
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Trouble {
    /// Says what is wrong, in words that follow the component's name, or that nothing is.
    pub fn set(&self, text: Option<String>) {
        let troubles = &mut self.vitals.notes().troubles;
        troubles.remove(&self.subject);
        troubles.extend(text.map(|text| (self.subject.clone(), text)));
    }
}

impl Drop for Trouble {
    fn drop(&mut self) {
        self.set(None);
    }
}

impl PartitionVitals {
    pub(crate) fn record_message(&self, entry: &Entry, items: usize) {
        let mut notes = self.vitals.notes();
        let work = notes.stages.entry(self.stage).or_default();
        work.items += items as u64;
        work.backlogs.insert(self.number, (entry.pending, entry.stored_ms));
    }
}

impl Drop for PartitionVitals {
    fn drop(&mut self) {
        self.vitals.notes().stages.entry(self.stage).or_default().backlogs.remove(&self.number);
    }
}

impl Platform {
    /// A handle whose work is counted apart from that of the process's other components.
    pub fn for_component(&self) -> Self {
        let mut own = self.clone();
        own.vitals = Vitals::default();
        own
    }

    /// Runs a component's service, and reports this handle's work for as long as that runs.
    pub async fn report_while<F: Future>(
        self,
        component: impl Into<String>,
        service: F,
    ) -> F::Output {
        let replica = Replica {
            component: component.into(),
            name: self.replica().to_owned(),
            host: std::env::var("HOSTNAME").unwrap_or_default(),
            release: env!("CARGO_PKG_VERSION").to_owned(),
            started_ms: now_ms(),
            ..Replica::default()
        };
        let with = |stages| {
            let mut troubles = Vec::from_iter(self.vitals.notes().troubles.values().cloned());
            troubles.extend(self.clock().trouble(&replica.host));
            Replica { stages, failures: self.health().failures(), troubles, ..replica.clone() }
        };
        // The service should date nothing before the clock has been checked.
        _ = timeout(FIRST_REPORT, self.report(with(Vec::new()))).await;
        let reports = async {
            let mut stages = Vec::new();
            loop {
                let taken = Instant::now();
                self.report(with(stages)).await;
                sleep(STATUS_INTERVAL).await;
                stages = self.vitals.take(taken.elapsed());
            }
        };
        let ending = tokio::select! {
            ending = service => ending,
            never = reports => never,
        };
        _ = timeout(FAREWELL, self.report(Replica { stopped: true, ..replica.clone() })).await;
        ending
    }

    async fn report(&self, replica: Replica) {
        let subject = format!("{}.{}.{}", STATUS.name, replica.component, replica.name);
        let mut record = Record::new(self.bus().clone(), subject.clone());
        // The last one may have expired.
        let stored = async {
            record.read().await?;
            let sent_ms = now_ms();
            record.write(replica.encode_to_vec().into()).await?;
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
