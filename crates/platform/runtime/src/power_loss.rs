//! Detects that acknowledged readings may have been lost, because ingest and its only NATS server
//! went down together.
//!
//! No process then remembers the last readings. So each ingest replica registers itself with the
//! server's *incarnation* (an id that changes at each restart), and deregisters at a clean
//! shutdown. A replica that has stopped reporting, and is registered with an earlier incarnation,
//! indicates a possible loss.

use std::time::Duration;

use portent_bus::{BusError, BusResult, retry_while_unavailable};
use portent_proto::state::v1::Witnesses;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};

use crate::platform::Platform;
use crate::streams::{READINGS, STATUS};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The time within which a running replica sends a status report, and registers again after a
/// restart of NATS. A replica that takes longer is assumed to be dead.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(10);

/// How long shutdown waits for this replica to be deregistered.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);

/// The component whose replicas are registered, and checked for having died with NATS.
const COMPONENT: &str = "ingest";

impl Platform {
    /// Watches for power losses that may have lost acknowledged readings, until shutdown. Each
    /// ingest replica runs this. Does nothing on a NATS cluster.
    pub async fn detect_power_loss(&self) -> BusResult<()> {
        if self.bus().incarnation().is_none() {
            return Ok(());
        }
        self.shutdown().run_until_cancelled(self.stay_registered()).await.transpose()?;
        timeout(SHUTDOWN_TIMEOUT, self.register(self.replica(), None)).await.unwrap_or(Ok(()))
    }

    /// Registers this replica again at each restart of NATS, and checks the others in between.
    async fn stay_registered(&self) -> BusResult<()> {
        let (mut registered, mut next_check) = (None, Instant::now());
        loop {
            let incarnation = self.bus().incarnation();
            if incarnation != registered {
                self.register(self.replica(), incarnation.as_deref()).await?;
                (registered, next_check) = (incarnation, Instant::now() + LIVENESS_TIMEOUT);
            } else if Instant::now() >= next_check {
                self.check_others(registered.as_deref()).await?;
                next_check = Instant::now() + LIVENESS_TIMEOUT;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Deregisters the replicas that have stopped sending status reports. Reports a possible loss
    /// for each that was registered before the server's last restart, that is, with an incarnation
    /// other than `present`.
    async fn check_others(&self, present: Option<&str>) -> BusResult<()> {
        let table = self.kv_entry("witnesses").read().await?.unwrap_or_default();
        let others = Witnesses::decode(table).unwrap_or_default().incarnations.into_iter();
        let last_ms = async |filter: String| {
            let last = retry_while_unavailable(|| self.bus().last(&filter)).await?;
            Ok::<_, BusError>(last.map_or(0, |last| last.stored_ms))
        };
        for (replica, incarnation) in others.filter(|(replica, _)| replica != self.replica()) {
            let reported_ms = last_ms(format!("{}.{COMPONENT}.{replica}", STATUS.name)).await?;
            let is_silent =
                self.clock().now_ms() - reported_ms > LIVENESS_TIMEOUT.as_millis() as i64;
            // Skip a replica that is alive. Also skip it if NATS has restarted during the reads
            // above, as the replica may not have reconnected yet.
            if !is_silent || self.bus().incarnation().as_deref() != present {
                continue;
            }
            if Some(&*incarnation) != present {
                let from_ms = last_ms(format!("{}.*.{replica}", READINGS.name)).await?;
                let symptom = "ingest was killed or outlived NATS, which has restarted, as after a power loss";
                let loss = self.possible_loss(READINGS.name, from_ms);
                self.report_loss(COMPONENT, symptom, loss).await?;
            }
            self.register(&replica, None).await?;
        }
        Ok(())
    }

    /// Records that a replica runs under this incarnation of the server, or with `None` removes the
    /// record.
    async fn register(&self, replica: &str, incarnation: Option<&str>) -> BusResult<()> {
        let mut entry = self.kv_entry("witnesses");
        loop {
            let stored = entry.read().await?.unwrap_or_default();
            let mut table = Witnesses::decode(stored).unwrap_or_default();
            table.incarnations.remove(replica);
            table.incarnations.extend(incarnation.map(|it| (replica.to_owned(), it.to_owned())));
            match entry.write(table.encode_to_vec().into()).await {
                Err(BusError::Conflict | BusError::Full(_)) => sleep(POLL_INTERVAL / 20).await,
                written => return written,
            }
        }
    }
}
