//! Reads from the user's MQTT broker, as its client.
//!
//! A broker keeps unacknowledged messages in the session that they were delivered to. If each
//! replica had its own session, those messages would be stranded when the replica was removed. So
//! the installation has a fixed set of persistent sessions, which replicas lease as they do
//! partitions.
//!
//! Session 0 is always subscribed, even when no replica runs. By default it is the only one, and
//! has plain subscriptions, because Mosquitto forgets shared subscriptions when it restarts. With
//! `--mqtt-shared`, each replica subscribes with the lowest-numbered session that it holds, and
//! only reads the leftover messages of its other sessions.

pub(crate) mod args;
mod broker;
mod client;
mod connection;
mod session;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use portent_formats::Mapping;
use portent_runtime::health::{Health, HealthCondition, Indicator};
use tokio::sync::watch;

use self::args::MqttArgs;
use self::broker::{Broker, BrokerConnection};
use self::client::BrokerPacket;
use self::session::Session;
use crate::context::IngestContext;
use crate::topic_filters::MQTT;

pub(super) const PROTOCOL: &str = "mqtt";

/// How many persistent sessions an installation has. At most this many replicas can share the
/// broker's messages.
const SESSIONS: u32 = 8;

/// The name under which the subscription reports whether it is ready.
const READINESS_NAME: &str = "ingest's MQTT subscription";

/// How long the service reports itself as not ready while it waits for the broker's first answer.
const FIRST_SUBSCRIPTION_WAIT: Duration = Duration::from_secs(10);

/// How long a trial connection to the broker may take.
const CHECK_TIMEOUT: Duration = Duration::from_secs(15);

impl MqttArgs {
    pub(crate) fn has_broker(&self) -> bool {
        self.mqtt.is_some()
    }

    /// The broker and the topic filters. `None` if the flags name no broker.
    fn resolve(&self, mapping: &Mapping, health: &Health) -> Result<Option<(Broker, Vec<String>)>> {
        let Some(url) = &self.mqtt else {
            ensure!(self.mqtt_topic.is_empty(), "--mqtt-topic needs a broker; give --mqtt");
            return Ok(None);
        };
        let filters = [self.mqtt_topic.clone(), mapping.mqtt_topics()].concat();
        let has_topics = !filters.is_empty();
        ensure!(has_topics, "--mqtt needs topics; give --mqtt-topic, or a --mapping with some");
        for filter in &filters {
            ensure!(rumqttc::valid_filter(filter), "{filter:?} is not an MQTT topic filter");
            let has_group = filter.starts_with("$share/");
            ensure!(!has_group, "leave the group out of {filter:?}, and give --mqtt-shared");
        }
        Ok(Some((Broker::new(url, self, health)?, MQTT.disjoint(filters)?)))
    }

    /// Tests the flags by connecting and subscribing, and describes the result. It uses a temporary
    /// session, which takes no messages away from running replicas. `None` if the flags name no
    /// broker.
    pub(crate) async fn check(&self, mapping: &Mapping) -> Result<Option<String>> {
        let health = Health::default();
        let Some((broker, filters)) = self.resolve(mapping, &health)? else { return Ok(None) };
        health.check()?;
        let check = async {
            let id = format!("portent-doctor-{}", portent_runtime::now_ms());
            let BrokerConnection { client, mut events, .. } = broker.connect(&id, false).await?;
            for filter in &filters {
                client.subscribe(filter, false).await?;
                let answer = loop {
                    if let BrokerPacket::Answer(answer) = events.next().await? {
                        break answer;
                    }
                };
                answer.map_err(|error| anyhow!("{error} to {filter:?}"))?;
            }
            let (version, filters) = (client.version(), filters.join(", "));
            Ok(format!("{broker} speaks MQTT {version}, and takes subscriptions to {filters}"))
        };
        let outcome = tokio::time::timeout(CHECK_TIMEOUT, check).await;
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("it does not answer")));
        outcome.map(Some).map_err(|error| anyhow!("cannot read {broker}: {error}"))
    }
}

/// What this replica's MQTT sessions share.
pub(crate) struct Mqtt {
    context: Arc<IngestContext>,
    broker: Broker,
    filters: Vec<String>,
    /// Whether the replicas split the messages through MQTT shared subscriptions.
    is_shared: bool,
    /// Whether to skip every message that was published with the retain flag, and not only the old
    /// ones that the broker replays on subscribing.
    skips_retained: bool,
    /// The numbers of the sessions whose leases this replica holds.
    held: watch::Sender<BTreeSet<u32>>,
    /// The health condition that is raised while the broker cannot be read.
    unavailable: Indicator,
    /// The last error that was logged for the broker. `None` while the broker is available.
    last_error: Mutex<Option<String>>,
}

impl Mqtt {
    /// Sets up MQTT from the flags, without connecting yet. `None` if the flags name no broker.
    pub(crate) fn configure(context: &Arc<IngestContext>, args: &MqttArgs) -> Result<Option<Self>> {
        let health = context.platform.health();
        let Some((broker, filters)) = args.resolve(&context.mapping, health)? else {
            return Ok(None);
        };
        health.mark_unready_for(READINESS_NAME, "connecting", FIRST_SUBSCRIPTION_WAIT);
        Ok(Some(Self {
            context: context.clone(),
            unavailable: health.indicator(HealthCondition::BrokerUnavailable, broker.to_string()),
            broker,
            filters,
            is_shared: args.mqtt_shared,
            skips_retained: args.mqtt_skip_retained,
            held: watch::Sender::default(),
            last_error: Mutex::default(),
        }))
    }

    /// Runs the sessions that this replica leases, until shutdown.
    pub(crate) async fn serve(self) -> Result<()> {
        let platform = self.context.platform.clone();
        let mqtt = Arc::new(self);
        let job = move |number, lease| Session::new(mqtt.clone(), number, lease).run();
        platform.run_leased("mqtt", SESSIONS, job).await
    }
}
