//! MQTT, as a client of the user's broker.
//!
//! A broker keeps unacknowledged messages in the session that it gave them to, so a session that
//! belonged to a replica would strand them when that replica went. Instead the installation has a
//! fixed set of persistent sessions, which replicas lease as they do partitions. Each replica
//! subscribes with the lowest that it holds, and only drains the others. So one replica reads in
//! order, several split the load, and session 0 is subscribed even when none is running.

mod broker;
mod connection;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use portent_runtime::Lease;
use tokio::sync::watch;

use self::broker::Broker;
use crate::Context;
use crate::filters::MQTT;

/// The most replicas that can split the load.
const SESSIONS: u32 = 8;

const HEALTH_PART: &str = "ingest's MQTT subscription";

/// A broker that is down keeps the other protocols from being ready for only this long.
const FIRST_SUBSCRIPTION_WAIT: Duration = Duration::from_secs(10);

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Ingest from MQTT")]
pub(crate) struct MqttArgs {
    /// An MQTT 5 broker to read from: mqtt://HOST:1883 or mqtts://HOST:8883
    #[arg(long, env = "PORTENT_MQTT", value_name = "URL", hide_env_values = true)]
    mqtt: Option<String>,

    /// The user to log in to the broker as
    #[arg(long, env = "PORTENT_MQTT_USERNAME", value_name = "NAME")]
    mqtt_username: Option<String>,

    /// That user's password
    #[arg(long, env = "PORTENT_MQTT_PASSWORD", value_name = "TEXT", hide_env_values = true)]
    mqtt_password: Option<String>,

    /// Topic filters to subscribe to, besides those of the mapping
    #[arg(long, env = "PORTENT_MQTT_TOPIC", value_name = "FILTER", value_delimiter = ',')]
    mqtt_topic: Vec<String>,

    /// Let one replica at a time read the broker, which keeps its messages in order
    #[arg(long, env = "PORTENT_MQTT_ORDERED")]
    mqtt_ordered: bool,

    /// Skip even new messages that are published as retained, as a bridge repeats old ones so
    #[arg(long, env = "PORTENT_MQTT_SKIP_RETAINED")]
    mqtt_skip_retained: bool,
}

impl MqttArgs {
    pub(crate) fn has_broker(&self) -> bool {
        self.mqtt.is_some()
    }
}

pub(crate) struct Mqtt {
    context: Arc<Context>,
    broker: Broker,
    filters: Vec<String>,
    is_ordered: bool,
    skips_retained: bool,
    /// The sessions that this replica holds.
    held: watch::Sender<BTreeSet<u32>>,
}

/// A leased session, which counts as held until this is dropped.
struct Session {
    mqtt: Arc<Mqtt>,
    number: u32,
    lease: Lease,
}

impl Mqtt {
    /// Nothing, if the flags name no broker.
    pub(crate) fn configure(
        context: &Arc<Context>,
        args: &MqttArgs,
    ) -> anyhow::Result<Option<Self>> {
        let Some(url) = &args.mqtt else {
            ensure!(args.mqtt_topic.is_empty(), "--mqtt-topic needs a broker; give --mqtt");
            return Ok(None);
        };
        let filters = [args.mqtt_topic.clone(), context.mapping.mqtt_topics()].concat();
        ensure!(
            !filters.is_empty(),
            "--mqtt needs topics; give --mqtt-topic, or a --mapping with some"
        );
        for filter in &filters {
            ensure!(rumqttc::valid_filter(filter), "{filter:?} is not an MQTT topic filter");
            ensure!(
                !filter.starts_with("$share/"),
                "ingest shares {filter:?} itself; leave that out"
            );
        }
        context.platform.health().fail_for(HEALTH_PART, "connecting", FIRST_SUBSCRIPTION_WAIT);
        Ok(Some(Self {
            context: context.clone(),
            broker: Broker::new(url, args.mqtt_username.clone(), args.mqtt_password.clone())?,
            filters: MQTT.disjoint(filters)?,
            is_ordered: args.mqtt_ordered,
            skips_retained: args.mqtt_skip_retained,
            held: watch::Sender::default(),
        }))
    }

    /// Runs this replica's share of the sessions until shutdown.
    pub(crate) async fn serve(self) -> anyhow::Result<()> {
        let (platform, mqtt) = (self.context.platform.clone(), Arc::new(self));
        let job = move |number, lease| Session::new(mqtt.clone(), number, lease).run();
        platform.lead("mqtt", SESSIONS, job).await
    }
}

impl Session {
    fn new(mqtt: Arc<Mqtt>, number: u32, lease: Lease) -> Self {
        mqtt.held.send_modify(|held| _ = held.insert(number));
        Self { mqtt, number, lease }
    }

    async fn run(self) -> anyhow::Result<()> {
        let (stale, mut last_error) = (self.stale_filters().await?, String::new());
        let mut lease = self.lease.clone();
        loop {
            // Connecting throws out whoever has the session, which must not be its next holder.
            tokio::select! {
                biased;
                () = self.lease.handing_over() => return Ok(()),
                () = lease.held() => {}
            }
            let Err(error) = connection::attend(&self, &stale, &mut last_error).await else {
                return Ok(());
            };
            let error = error.to_string();
            if error != last_error && self.is_lowest() {
                tracing::warn!(broker = %self.mqtt.broker, "reconnecting to MQTT: {error}");
            }
            last_error = error;
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    /// Filters of earlier configurations. The session outlives those, and a broker cannot list them.
    async fn stale_filters(&self) -> anyhow::Result<Vec<String>> {
        let mut record =
            self.mqtt.context.platform.record(&format!("mqtt-filters.v1.{}", self.number));
        let stored = record.read().await?.map(|stored| serde_json::from_slice(&stored));
        let mut filters: Vec<String> = stored.transpose()?.unwrap_or_default();
        let known = filters.len();
        filters.retain(|filter| !self.mqtt.filters.contains(filter));
        let all = [filters.as_slice(), &self.mqtt.filters].concat();
        if all.len() > known {
            record.write(serde_json::to_vec(&all)?.into()).await?;
        }
        Ok(filters)
    }

    fn is_lowest(&self) -> bool {
        self.mqtt.held.borrow().first() == Some(&self.number)
    }

    fn should_subscribe(&self, is_leaving: bool) -> bool {
        self.number == 0 || self.is_lowest() && !is_leaving && !self.mqtt.is_ordered
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.mqtt.held.send_modify(|held| _ = held.remove(&self.number));
    }
}
