//! The flags for reading from an MQTT broker.

use std::path::PathBuf;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Ingest from MQTT")]
pub(crate) struct MqttArgs {
    /// The MQTT 5 or 3.1.1 broker to read from: mqtt://HOST:1883 or mqtts://HOST:8883
    #[arg(long, env = "PORTENT_MQTT", value_name = "URL", hide_env_values = true)]
    pub(super) mqtt: Option<String>,

    /// The user name for logging in to the MQTT broker
    #[arg(long, env = "PORTENT_MQTT_USERNAME", value_name = "NAME")]
    pub(super) mqtt_username: Option<String>,

    /// The password for logging in to the MQTT broker
    #[arg(long, env = "PORTENT_MQTT_PASSWORD", value_name = "TEXT", hide_env_values = true)]
    pub(super) mqtt_password: Option<String>,

    /// The CA certificates that verify the MQTT broker, instead of the system's
    #[arg(long, env = "PORTENT_MQTT_CA", value_name = "FILE")]
    pub(super) mqtt_ca: Option<PathBuf>,

    /// The TLS client certificate to present to the MQTT broker
    #[arg(long, env = "PORTENT_MQTT_CERT", value_name = "FILE", requires = "mqtt_key")]
    pub(super) mqtt_cert: Option<PathBuf>,

    /// The private key of the client certificate in --mqtt-cert
    #[arg(long, env = "PORTENT_MQTT_KEY", value_name = "FILE", requires = "mqtt_cert")]
    pub(super) mqtt_key: Option<PathBuf>,

    /// ALPN protocol names to offer in the TLS handshake, for a broker that shares its port
    #[arg(long, env = "PORTENT_MQTT_ALPN", value_name = "NAME", value_delimiter = ',')]
    pub(super) mqtt_alpn: Vec<String>,

    /// MQTT topic filters to subscribe to, besides those in the mapping file
    #[arg(long, env = "PORTENT_MQTT_TOPIC", value_name = "FILTER", value_delimiter = ',')]
    pub(super) mqtt_topic: Vec<String>,

    /// Split messages among replicas with shared subscriptions, which Mosquitto loses on restart
    #[arg(long, env = "PORTENT_MQTT_SHARED", conflicts_with = "mqtt_ordered")]
    pub(super) mqtt_shared: bool,

    /// Read the broker from one replica at a time, which keeps messages in order [default]
    #[arg(long, env = "PORTENT_MQTT_ORDERED")]
    pub(super) mqtt_ordered: bool,

    /// Also skip new messages that have the retain flag, such as old ones that a bridge republishes
    #[arg(long, env = "PORTENT_MQTT_SKIP_RETAINED")]
    pub(super) mqtt_skip_retained: bool,
}
