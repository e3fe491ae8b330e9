//! Runs one of the installation's persistent MQTT sessions while this replica holds its lease.

use std::collections::BTreeSet;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use portent_bus::KvEntry;
use portent_runtime::Lease;
use portent_runtime::health::{HealthCondition, INCIDENT_PERIOD};

use super::{Mqtt, READINESS_NAME, connection};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

/// A leased session. It is listed in `Mqtt::held` until dropped.
pub(super) struct Session {
    pub(super) mqtt: Arc<Mqtt>,
    /// Which of the installation's sessions this is, from 0.
    pub(super) number: u32,
    pub(super) lease: Lease,
}

impl Session {
    pub(super) fn new(mqtt: Arc<Mqtt>, number: u32, lease: Lease) -> Self {
        mqtt.held.send_modify(|held| _ = held.insert(number));
        Self { mqtt, number, lease }
    }

    /// Keeps the session connected, reconnecting after failures, until its lease is given up.
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (mut entry, mut known) = self.known_subscriptions().await?;
        let wanted = BTreeSet::from_iter(self.subscriptions());
        if known.is_empty() && wanted.is_empty() {
            self.report_broker_health(None);
            self.lease.stop_requested().await;
            return Ok(());
        }
        let id = format!("{}-{}", self.group(), self.number);
        let mut lease = self.lease.clone();
        let stale = Vec::from_iter(known.difference(&wanted).cloned());
        loop {
            // The broker disconnects any other client with the same id, so connect only while the
            // lease is valid.
            tokio::select! {
                biased;
                () = self.lease.stop_requested() => return Ok(()),
                () = lease.wait_until_valid() => {}
            }
            let ending = match self.mqtt.broker.connect(&id, true).await {
                Err(error) => Err(error),
                Ok(connected) => {
                    if !connected.is_resumed && !known.is_empty() && self.number == 0 {
                        self.report_loss();
                    }
                    if !known.is_superset(&wanted) {
                        known.extend(wanted.iter().cloned());
                        entry.write(serde_json::to_vec(&known)?.into()).await?;
                    }
                    connection::run(&self, connected, &stale).await
                }
            };
            let Err(error) = ending else { return Ok(()) };
            self.report_broker_health(Some(error.to_string()));
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    /// Every filter that the session has ever subscribed to, and the entry that stores them. They
    /// are stored because a session outlives a configuration, and a broker cannot list them.
    async fn known_subscriptions(&self) -> anyhow::Result<(KvEntry, BTreeSet<String>)> {
        let read = async |version: u8| {
            let key = format!("mqtt-filters.v{version}.{}", self.number);
            let mut entry = self.mqtt.context.platform.kv_entry(&key);
            let stored = entry.read().await?.map(|stored| serde_json::from_slice(&stored));
            let filters: BTreeSet<String> = stored.transpose()?.unwrap_or_default();
            anyhow::Ok((entry, filters))
        };
        // Version 1 of the stored list held only shared subscriptions, without their
        // `$share/GROUP/` prefix.
        let ((_, shared), (entry, mut known)) = (read(1).await?, read(2).await?);
        known.extend(shared.iter().map(|filter| self.shared(filter)));
        Ok((entry, known))
    }

    /// The topic filters that this session subscribes to when [`Self::should_subscribe`] is true.
    pub(super) fn subscriptions(&self) -> Vec<String> {
        match (self.mqtt.is_shared, self.number) {
            (true, _) => self.mqtt.filters.iter().map(|filter| self.shared(filter)).collect(),
            (false, 0) => self.mqtt.filters.clone(),
            (false, _) => Vec::new(),
        }
    }

    /// Whether the session should be subscribed now. `is_leaving` is true while this replica is
    /// giving up the session's lease.
    pub(super) fn should_subscribe(&self, is_leaving: bool) -> bool {
        self.number == 0 || self.mqtt.is_shared && self.is_lowest() && !is_leaving
    }

    /// Raises the health condition that the broker cannot be read, or with `None` clears it. Either
    /// way, marks MQTT as ready. Does nothing unless this is the replica's lowest-numbered session.
    pub(super) fn report_broker_health(&self, error: Option<String>) {
        if !self.is_lowest() {
            return;
        }
        let Mqtt { context, broker, unavailable, last_error, .. } = &*self.mqtt;
        context.platform.health().mark_ready(READINESS_NAME);
        unavailable.set(error.as_ref().map(|error| {
            format!("cannot read the MQTT broker {broker}, so its devices are not heard: {error}")
        }));
        let mut last_error = last_error.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(error) = error.as_ref().filter(|_| error != *last_error) {
            tracing::warn!(%broker, "reconnecting to MQTT: {error}");
        }
        *last_error = error;
    }

    /// Reports that the broker has forgotten the session, and so may have dropped messages.
    fn report_loss(&self) {
        let Mqtt { context, broker, .. } = &*self.mqtt;
        let text = format!(
            "may have missed messages, as the MQTT broker {broker} has forgotten its session; \
             have the broker persist sessions"
        );
        tracing::error!("ingest {text}");
        let health = context.platform.health();
        health.raise_for(HealthCondition::MessagesLost, broker.to_string(), text, INCIDENT_PERIOD);
    }

    /// Whether this is the lowest-numbered session that this replica holds.
    fn is_lowest(&self) -> bool {
        self.mqtt.held.borrow().first() == Some(&self.number)
    }

    /// The name of the installation's shared subscription group, which also starts each client id.
    fn group(&self) -> String {
        format!("portent-{}", self.mqtt.context.platform.installation())
    }

    /// Turns a topic filter into a shared subscription (`$share/GROUP/FILTER`).
    fn shared(&self, filter: &str) -> String {
        format!("$share/{}/{filter}", self.group())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.report_broker_health(None);
        self.mqtt.held.send_modify(|held| _ = held.remove(&self.number));
    }
}
