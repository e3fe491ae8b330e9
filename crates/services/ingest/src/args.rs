//! Ingest's command-line flags.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use portent_formats::Mapping;

use crate::mapping::load_mapping;
use crate::protocols::mqtt::args::MqttArgs;

/// Ingest's command-line flags.
#[derive(Clone, Default, clap::Args)]
#[group(id = "ingest")]
#[command(next_help_heading = "Ingest", about = None, long_about = None)]
pub struct Args {
    /// The address to accept HTTP and gRPC on [default: 127.0.0.1:7401, if no listener is given]
    #[arg(long, env = "PORTENT_HTTP_LISTEN", value_name = "ADDR")]
    http_listen: Option<SocketAddr>,

    /// The TCP address to accept JSON lines on [default: 127.0.0.1:7402, if no listener is given]
    #[arg(long, env = "PORTENT_TCP_LISTEN", value_name = "ADDR")]
    tcp_listen: Option<SocketAddr>,

    /// The address to accept gRPC and HTTP on [default: 127.0.0.1:7403, if no listener is given]
    #[arg(long, env = "PORTENT_GRPC_LISTEN", value_name = "ADDR")]
    grpc_listen: Option<SocketAddr>,

    /// A mapping file, which describes how to decode devices' own message formats
    #[arg(long, env = "PORTENT_MAPPING", value_name = "FILE")]
    pub(crate) mapping: Option<PathBuf>,

    /// The name of the source in the mapping file that decodes lines sent over TCP
    #[arg(long, env = "PORTENT_TCP_SOURCE", value_name = "NAME")]
    pub(crate) tcp_source: Option<String>,

    /// NATS subjects to subscribe to, besides PREFIX.ingest.> and those in the mapping file
    #[arg(long, env = "PORTENT_NATS_SUBJECT", value_name = "SUBJECT", value_delimiter = ',')]
    pub(crate) nats_subject: Vec<String>,

    /// Reject readings that are dated more than this far in the future, on the live clock
    #[arg(long, env = "PORTENT_MAX_AHEAD", value_name = "D", default_value = "1min")]
    #[arg(value_parser = humantime::parse_duration)]
    pub(crate) max_ahead: Duration,

    /// The minimum wait for late readings before a silent entity's timers fire, on the live clock
    /// [default: 5s]
    #[arg(long, env = "PORTENT_GRACE", value_name = "D", value_parser = parse_grace)]
    pub(crate) grace: Option<Duration>,

    /// The total size of the history kept to correct results after late readings [default: 256MiB]
    #[arg(long, env = "PORTENT_JOURNAL_SIZE", value_name = "SIZE")]
    pub(crate) journal_size: Option<ByteSize>,

    #[command(flatten)]
    pub(crate) mqtt: MqttArgs,
}

/// Parses `--grace`, which must be from 1 s to 1 h.
fn parse_grace(text: &str) -> Result<Duration, String> {
    let grace = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let is_valid = (Duration::from_secs(1)..=Duration::from_secs(3_600)).contains(&grace);
    is_valid.then_some(grace).ok_or_else(|| "it must be from 1s to 1h".to_owned())
}

impl Args {
    pub(crate) fn load_mapping(&self) -> anyhow::Result<Mapping> {
        Ok(self.mapping.as_deref().map(load_mapping).transpose()?.unwrap_or_default())
    }

    /// The name and address of each listener that was given, or else of all three defaults.
    pub(crate) fn listeners(&self) -> impl Iterator<Item = (&'static str, SocketAddr)> {
        let listeners = [
            ("http", self.http_listen, 7401),
            ("tcp", self.tcp_listen, 7402),
            ("grpc", self.grpc_listen, 7403),
        ];
        let none_given = listeners.iter().all(|(_, given, _)| given.is_none());
        listeners.into_iter().filter_map(move |(name, given, port)| {
            Some((name, given.or(none_given.then_some((Ipv4Addr::LOCALHOST, port).into()))?))
        })
    }
}
