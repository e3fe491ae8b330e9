//! Where the broker is, and how to connect to it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rumqttc::v5::MqttOptions;
use rumqttc::{NetworkOptions, TlsConfiguration, Transport};
use rustls::{ClientConfig, RootCertStore};
use url::Url;

/// How many messages the broker may have sent to a session that are not yet acknowledged.
pub(super) const MESSAGES_IN_FLIGHT: u16 = 4_096;

const SESSION_EXPIRY_S: u32 = 7 * 24 * 3_600;
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(super) struct Broker {
    host: String,
    port: u16,
    transport: Transport,
    login: Option<(String, String)>,
}

impl Broker {
    /// No error repeats the URL, which may hold a password.
    pub(super) fn new(
        url: &str,
        user: Option<String>,
        password: Option<String>,
    ) -> anyhow::Result<Self> {
        const HINT: &str = "--mqtt looks like mqtt://HOST:1883 or mqtts://HOST:8883";
        let scheme = if url.contains("://") { "" } else { "mqtt://" };
        let url = Url::parse(&format!("{scheme}{url}")).context(HINT)?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "give the broker's user as --mqtt-username and PORTENT_MQTT_PASSWORD, not in its URL"
        );
        let (transport, default_port) = match url.scheme() {
            "mqtt" | "tcp" => (Transport::Tcp, 1883),
            "mqtts" | "ssl" => (tls()?, 8883),
            _ => bail!(HINT),
        };
        let has_login = user.is_some() || password.is_some();
        Ok(Self {
            host: url.host_str().context(HINT)?.to_owned(),
            port: url.port().unwrap_or(default_port),
            transport,
            login: has_login.then(|| (user.unwrap_or_default(), password.unwrap_or_default())),
        })
    }

    pub(super) fn options(&self, client_id: String) -> MqttOptions {
        let mut network = NetworkOptions::new();
        network.set_tcp_nodelay(true);
        let mut options = MqttOptions::new(client_id, &self.host, self.port);
        options
            .set_transport(self.transport.clone())
            .set_network_options(network)
            .set_keep_alive(KEEP_ALIVE)
            .set_clean_start(false)
            .set_session_expiry_interval(Some(SESSION_EXPIRY_S))
            .set_manual_acks(true)
            .set_receive_maximum(Some(MESSAGES_IN_FLIGHT))
            .set_max_packet_size(Some(crate::MAX_MESSAGE_BYTES as u32));
        if let Some((user, password)) = &self.login {
            options.set_credentials(user, password);
        }
        options
    }
}

fn tls() -> anyhow::Result<Transport> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ensure!(
        !roots.is_empty(),
        "found no certificates to trust; set SSL_CERT_FILE to the broker's CA"
    );
    let builder = ClientConfig::builder_with_provider(portent_runtime::prepare_tls());
    let config = builder
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Transport::Tls(TlsConfiguration::Rustls(Arc::new(config))))
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
