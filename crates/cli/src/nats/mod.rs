//! The flags for connecting to NATS, and for creating its streams.

mod certificates;

use std::path::PathBuf;

use bytesize::ByteSize;
use portent_bus::{BusError, Domain, JetStream, Login, Prefix};
use portent_runtime::PlatformOptions;
use portent_runtime::health::Health;

use self::certificates::Certificates;

#[derive(clap::Args)]
#[command(next_help_heading = "NATS")]
pub(crate) struct NatsArgs {
    /// The NATS servers, separated by commas: nats://HOST:4222, or tls://HOST:4222
    #[arg(long, env = "PORTENT_NATS", value_name = "URL", hide_env_values = true)]
    nats: String,

    /// The installation's name prefix, which separates installations that share a NATS
    #[arg(long, env = "PORTENT_PREFIX", default_value = "portent")]
    pub(crate) prefix: Prefix,

    /// The JetStream domain that holds the streams, if it differs from that of the --nats servers
    #[arg(long, env = "PORTENT_NATS_DOMAIN", value_name = "NAME")]
    pub(crate) nats_domain: Option<Domain>,

    /// A PEM file of CA certificates to trust instead of the system's; makes TLS mandatory
    #[arg(long, env = "PORTENT_NATS_CA", value_name = "FILE")]
    nats_ca: Option<PathBuf>,

    /// The .creds file of the NATS user to log in as
    #[arg(long, env = "PORTENT_NATS_CREDS", value_name = "FILE")]
    nats_creds: Option<PathBuf>,

    /// The NATS user to log in as
    #[arg(long, env = "PORTENT_NATS_USER", value_name = "NAME", requires = "nats_password")]
    nats_user: Option<String>,

    /// The password of --nats-user
    #[arg(long, env = "PORTENT_NATS_PASSWORD", value_name = "TEXT", hide_env_values = true)]
    #[arg(requires = "nats_user")]
    nats_password: Option<String>,

    /// A file with the client certificate to present to NATS
    #[arg(long, env = "PORTENT_NATS_CERT", value_name = "FILE", requires = "nats_key")]
    nats_cert: Option<PathBuf>,

    /// A file with the private key of --nats-cert
    #[arg(long, env = "PORTENT_NATS_KEY", value_name = "FILE", requires = "nats_cert")]
    nats_key: Option<PathBuf>,
}

/// The flags that size and replicate the streams when they are created.
#[derive(clap::Args)]
#[command(next_help_heading = "Fixed at the first start")]
pub(crate) struct StreamArgs {
    /// The size limit of the `readings` stream, with which the other streams' limits scale
    /// [default: 1GiB, or for `restore` the size in the backup]
    #[arg(long, env = "PORTENT_STREAM_SIZE", value_name = "SIZE")]
    stream_size: Option<ByteSize>,

    /// How many NATS servers hold a copy of each stream [default: 3 in a cluster]
    #[arg(long, env = "PORTENT_STREAM_REPLICAS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=5))]
    stream_replicas: Option<u8>,
}

impl NatsArgs {
    /// Connects to NATS under the client name `name`. That must be the name for which `portent
    /// permissions` printed the NATS user's permissions.
    pub(crate) async fn connect(
        &self,
        name: &str,
        streams: Option<&StreamArgs>,
    ) -> Result<JetStream, BusError> {
        portent_runtime::prepare_tls();
        let mut login = Login::default();
        login.name = name.to_owned();
        login.user = self.nats_user.clone().zip(self.nats_password.clone());
        (login.credentials, login.ca) = (self.nats_creds.clone(), self.nats_ca.clone());
        login.certificate = self.nats_cert.clone().zip(self.nats_key.clone());
        login.domain = self.nats_domain.clone();
        let replicas = streams.and_then(|streams| streams.stream_replicas).map(usize::from);
        JetStream::connect_as(&login, &self.nats, self.prefix.clone(), replicas).await
    }

    /// Prepares to check the servers' certificates. From now on, faults in the client certificate
    /// are reported to `health`.
    pub(crate) fn certificates(&self, health: &Health) -> anyhow::Result<Certificates> {
        let identity = self.nats_cert.as_deref().zip(self.nats_key.as_deref());
        Certificates::new(&self.nats, self.nats_ca.clone(), identity, health)
    }
}

/// Marks the process unready, with the reason, whenever the connection to NATS is down.
pub(crate) async fn report_outages(bus: JetStream, health: Health) {
    let mut outage = bus.outage();
    while outage.changed().await.is_ok() {
        match &*outage.borrow_and_update() {
            Some(reason) => health.mark_unready("NATS", reason),
            None => health.mark_ready("NATS"),
        }
    }
}

impl StreamArgs {
    /// The value of `--stream-size` in bytes, if it was given.
    pub(crate) fn bytes(&self) -> Option<u64> {
        self.stream_size.map(|size| size.as_u64())
    }

    pub(crate) fn options(&self) -> PlatformOptions {
        let mut options = PlatformOptions::default();
        options.stream_bytes = self.bytes().unwrap_or(options.stream_bytes);
        options
    }
}
