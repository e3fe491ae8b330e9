//! Where the broker is, and how to connect to it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use portent_access::{TlsIdentity, client_config};
use portent_runtime::health::Health;
use rumqttc::v5::mqttbytes::v5::ConnectReturnCode;
use rumqttc::v5::{self, ConnectionError};
use rumqttc::{NetworkOptions, TlsConfiguration, Transport};
use url::Url;

use super::args::MqttArgs;
use super::client::{EventLoop, MESSAGES_IN_FLIGHT, MqttClient, QUEUE_LENGTH};

/// How long, in seconds, the broker keeps a disconnected persistent session.
const SESSION_EXPIRY_S: u32 = 7 * 24 * 3_600;
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// The largest packet accepted with MQTT 3.1.1, which is that protocol's own maximum. A 3.1.1
/// client cannot tell the broker a lower limit, and the broker would redeliver a refused packet for
/// ever.
const LARGEST_PACKET_BYTES: usize = 256 << 20;

pub(super) struct Broker {
    host: String,
    port: u16,
    transport: Transport,
    /// The user name and the password.
    login: Option<(String, String)>,
    /// Whether falling back to MQTT 3.1.1 is ruled out: the flags need MQTT 5, or the broker has
    /// spoken it before.
    needs_v5: AtomicBool,
}

/// A connection that the broker has accepted.
pub(super) struct BrokerConnection {
    pub(super) client: MqttClient,
    pub(super) events: EventLoop,
    /// Whether the broker resumed an existing session, instead of starting a new one.
    pub(super) is_resumed: bool,
}

impl Broker {
    /// Parses the broker's URL and flags. No error includes the URL, which may hold a password.
    pub(super) fn new(url: &str, args: &MqttArgs, health: &Health) -> Result<Self> {
        const URL_HINT: &str = "--mqtt looks like mqtt://HOST:1883 or mqtts://HOST:8883";
        let scheme = if url.contains("://") { "" } else { "mqtt://" };
        let url = Url::parse(&format!("{scheme}{url}")).context(URL_HINT)?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "give the broker's user as --mqtt-username and PORTENT_MQTT_PASSWORD, not in its URL"
        );
        let has_tls_flags =
            args.mqtt_ca.is_some() || args.mqtt_cert.is_some() || !args.mqtt_alpn.is_empty();
        let (transport, default_port) = match url.scheme() {
            "mqtt" | "tcp" if has_tls_flags => {
                bail!("--mqtt-ca, --mqtt-cert and --mqtt-alpn need a broker at mqtts://")
            }
            "mqtt" | "tcp" => (Transport::Tcp, 1883),
            "mqtts" | "ssl" => (tls(args, health)?, 8883),
            _ => bail!(URL_HINT),
        };
        let (user, password) = (args.mqtt_username.clone(), args.mqtt_password.clone());
        let has_login = user.is_some() || password.is_some();
        Ok(Self {
            host: url.host_str().context(URL_HINT)?.to_owned(),
            port: url.port().unwrap_or(default_port),
            transport,
            login: has_login.then(|| (user.unwrap_or_default(), password.unwrap_or_default())),
            needs_v5: (args.mqtt_shared || args.mqtt_skip_retained).into(),
        })
    }

    /// Connects with MQTT 5, or with 3.1.1 if the broker refuses that. A persistent session
    /// outlives the connection.
    pub(super) async fn connect(&self, id: &str, is_persistent: bool) -> Result<BrokerConnection> {
        let error = match self.connect_v5(id, is_persistent).await {
            Ok(connection) => {
                self.needs_v5.store(true, Ordering::Relaxed);
                return Ok(connection);
            }
            Err(error) => error,
        };
        // A broker that speaks only MQTT 3.1.1 may refuse with a packet that is invalid in MQTT 5,
        // which shows up as a `MqttState` error.
        let may_be_older = matches!(
            error,
            ConnectionError::MqttState(_)
                | ConnectionError::ConnectionRefused(ConnectReturnCode::UnsupportedProtocolVersion)
        );
        match (may_be_older, self.needs_v5.load(Ordering::Relaxed)) {
            (true, false) => self.connect_v3(id, is_persistent).await,
            (true, true) => bail!("it does not answer in MQTT 5: {error}"),
            (false, _) => bail!("{error}"),
        }
    }

    async fn connect_v5(
        &self,
        id: &str,
        is_persistent: bool,
    ) -> Result<BrokerConnection, ConnectionError> {
        let mut options = v5::MqttOptions::new(id, &self.host, self.port);
        options
            .set_transport(self.transport.clone())
            .set_network_options(socket_options())
            .set_keep_alive(KEEP_ALIVE)
            .set_clean_start(!is_persistent)
            .set_session_expiry_interval(is_persistent.then_some(SESSION_EXPIRY_S))
            .set_manual_acks(true)
            .set_receive_maximum(Some(MESSAGES_IN_FLIGHT))
            .set_max_packet_size(Some(crate::context::MAX_MESSAGE_BYTES as u32));
        if let Some((user, password)) = &self.login {
            options.set_credentials(user, password);
        }
        let (client, mut events) = v5::AsyncClient::new(options, QUEUE_LENGTH);
        let is_resumed = matches!(
            events.poll().await?,
            v5::Event::Incoming(v5::Incoming::ConnAck(answer)) if answer.session_present
        );
        Ok(BrokerConnection {
            client: MqttClient::V5(client),
            events: EventLoop::V5(events.into()),
            is_resumed,
        })
    }

    async fn connect_v3(&self, id: &str, is_persistent: bool) -> Result<BrokerConnection> {
        let mut options = rumqttc::MqttOptions::new(id, &self.host, self.port);
        options
            .set_transport(self.transport.clone())
            .set_keep_alive(KEEP_ALIVE)
            .set_clean_session(!is_persistent)
            .set_manual_acks(true)
            .set_max_packet_size(LARGEST_PACKET_BYTES, LARGEST_PACKET_BYTES);
        if let Some((user, password)) = &self.login {
            options.set_credentials(user, password);
        }
        let (client, mut events) = rumqttc::AsyncClient::new(options, QUEUE_LENGTH);
        events.set_network_options(socket_options());
        let is_resumed = matches!(
            events.poll().await?,
            rumqttc::Event::Incoming(rumqttc::Incoming::ConnAck(answer)) if answer.session_present
        );
        Ok(BrokerConnection {
            client: MqttClient::V3(client),
            events: EventLoop::V3(events.into()),
            is_resumed,
        })
    }
}

/// Socket options that send small packets without delay.
fn socket_options() -> NetworkOptions {
    let mut network = NetworkOptions::new();
    network.set_tcp_nodelay(true);
    network
}

fn tls(args: &MqttArgs, health: &Health) -> Result<Transport> {
    let files = args.mqtt_cert.as_ref().zip(args.mqtt_key.as_ref());
    let identity = files.map(|(chain, key)| TlsIdentity::watch(chain, key, health)).transpose()?;
    let mut config = client_config(args.mqtt_ca.as_deref(), identity)?;
    let is_valid = |name: &String| (1..=255).contains(&name.len());
    ensure!(args.mqtt_alpn.iter().all(is_valid), "a name in --mqtt-alpn has 1 to 255 bytes");
    config.alpn_protocols = args.mqtt_alpn.iter().map(|name| name.as_bytes().into()).collect();
    Ok(Transport::Tls(TlsConfiguration::Rustls(Arc::new(config))))
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
