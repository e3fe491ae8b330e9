//! The flags for reading from an MQTT broker.

use std::path::PathBuf;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Ingest from MQTT")]
pub(crate) struct MqttArgs {
    /// A broker of MQTT 5 or 3.1.1 to read from: mqtt://HOST:1883 or mqtts://HOST:8883
    #[arg(long, env = "PORTENT_MQTT", value_name = "URL", hide_env_values = true)]
    pub(super) mqtt: Option<String>,

    /// The user to log in to the broker as
    #[arg(long, env = "PORTENT_MQTT_USERNAME", value_name = "NAME")]
    pub(super) mqtt_username: Option<String>,

    /// That user's password
    #[arg(long, env = "PORTENT_MQTT_PASSWORD", value_name = "TEXT", hide_env_values = true)]
    pub(super) mqtt_password: Option<String>,

    /// The certificates to trust for the broker instead of the system's
    #[arg(long, env = "PORTENT_MQTT_CA", value_name = "FILE")]
    pub(super) mqtt_ca: Option<PathBuf>,

    /// A client certificate for the broker
    #[arg(long, env = "PORTENT_MQTT_CERT", value_name = "FILE", requires = "mqtt_key")]
    pub(super) mqtt_cert: Option<PathBuf>,

    /// Its private key
    #[arg(long, env = "PORTENT_MQTT_KEY", value_name = "FILE", requires = "mqtt_cert")]
    pub(super) mqtt_key: Option<PathBuf>,

    /// Protocol names to offer in the TLS handshake, for a broker that shares its port
    #[arg(long, env = "PORTENT_MQTT_ALPN", value_name = "NAME", value_delimiter = ',')]
    pub(super) mqtt_alpn: Vec<String>,

    /// Topic filters to subscribe to, besides those of the mapping
    #[arg(long, env = "PORTENT_MQTT_TOPIC", value_name = "FILTER", value_delimiter = ',')]
    pub(super) mqtt_topic: Vec<String>,

    /// Split the load among replicas by shared subscriptions, which Mosquitto loses at a restart
    #[arg(long, env = "PORTENT_MQTT_SHARED", conflicts_with = "mqtt_ordered")]
    pub(super) mqtt_shared: bool,

    /// Let one replica at a time read the broker, which keeps its messages in order [default]
    #[arg(long, env = "PORTENT_MQTT_ORDERED")]
    pub(super) mqtt_ordered: bool,

    /// Skip even new messages that are published as retained, as a bridge repeats old ones so
    #[arg(long, env = "PORTENT_MQTT_SKIP_RETAINED")]
    pub(super) mqtt_skip_retained: bool,
}
