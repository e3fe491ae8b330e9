//! If ingest goes down together with its only NATS server, nobody remembers the last readings that
//! it acknowledged. So each ingest replica registers itself with the server's incarnation (an id
//! that changes at each restart), and deregisters at a clean shutdown. A silent replica that is
//! registered with an earlier incarnation means a possible loss.

use std::time::Duration;

use portent_bus::{BusError, BusResult, retry_while_unavailable};
use portent_proto::state::v1::Witnesses;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};

use crate::platform::Platform;
use crate::streams::{READINGS, STATUS};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Within this time, a live replica has sent a status report and has registered again after a
/// restart of NATS.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(10);

const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);

const COMPONENT: &str = "ingest";

impl Platform {
    /// Runs the detection beside ingest, until shutdown. Does nothing on a NATS cluster.
    pub async fn detect_power_loss(&self) -> BusResult<()> {
        if self.bus().incarnation().is_none() {
            return Ok(());
        }
        self.shutdown().run_until_cancelled(self.stay_registered()).await.transpose()?;
        timeout(SHUTDOWN_TIMEOUT, self.register(self.replica(), None)).await.unwrap_or(Ok(()))
    }

    /// Registers this replica again whenever NATS restarts, and checks the other replicas in
    /// between.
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

    /// Deregisters silent replicas, and reports a possible loss for each that was registered with
    /// an incarnation other than `present`.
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
            // NATS may have restarted during the reads above.
            if !is_silent || self.bus().incarnation().as_deref() != present {
                continue;
            }
            if Some(&*incarnation) != present {
                let from_ms = last_ms(format!("{}.*.{replica}", READINGS.name)).await?;
                let evidence = "ingest was killed or outlived NATS, which has restarted, as after a power loss";
                let loss = self.possible_loss(READINGS.name, from_ms);
                self.report_loss(COMPONENT, evidence, loss).await?;
            }
            self.register(&replica, None).await?;
        }
        Ok(())
    }

    /// Registers a replica with the server's incarnation, or with `None` deregisters it.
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
