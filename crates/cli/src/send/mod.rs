//! `portent send`: sends a file of events to ingest. Other commands share its ingest client.

mod acknowledged;
mod grpc;
mod http;
mod requests;
mod retry;
mod tcp;

use std::str::FromStr;

use anyhow::{Context, bail, ensure};
use portent_event::Readings;
use portent_ingest::IngestCounts;
use reqwest::Url;
use tokio::sync::mpsc;

pub(crate) use self::http::post_with_retries;
pub(crate) use self::retry::RetryArgs;
use crate::credentials::Credentials;
use crate::exit::Exit;
use crate::input::InputArgs;
use crate::report::{counted, printable};
use crate::runtime::block_on;

/// How many batches may be read ahead of the connection.
const BATCHES_QUEUED: usize = 32;

#[derive(clap::Args)]
#[command(mut_arg("catalog", |flag| flag.hide(true)))]
pub(crate) struct SendArgs {
    /// Ingest's URL: http://HOST:PORT, grpc:// or tcp://; for TLS, https://, grpcs:// or tls://
    #[arg(long, env = "PORTENT_TO", value_name = "URL", hide_env_values = true)]
    to: IngestAddress,

    #[command(flatten)]
    credentials: Credentials,

    #[command(flatten)]
    retry: RetryArgs,

    #[command(flatten)]
    input: InputArgs,
}

/// The protocol and address of one of ingest's listeners.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum IngestAddress {
    Http(Url),
    /// gRPC, at a URL that starts with `http://`, or with `https://` for TLS.
    Grpc(String),
    /// JSON lines over TCP. `address` is `HOST:PORT`.
    Tcp {
        address: String,
        has_tls: bool,
    },
}

pub(crate) fn send(args: SendArgs) -> anyhow::Result<()> {
    let SendArgs { to, credentials, retry, input } = args;
    if input.catalog.is_some() {
        eprintln!("error: the services have their own catalog; use `portent catalog apply`");
        bail!(Exit::Usage);
    }
    let (summary, counts) = send_all(to, &credentials, retry, move |queue| {
        input.stream_readings(1, |readings| queue.send(readings.clone()))
    })?;
    eprint!("{summary}");
    report_counts(&counts)?;
    ensure!(summary.fault_count() == 0, Exit::Fault);
    Ok(())
}

/// The sending end of the queue of readings for ingest.
pub(crate) struct ReadingQueue(mpsc::Sender<Readings>);

impl ReadingQueue {
    /// Queues a batch. Blocks while ingest is behind.
    pub(crate) fn send(&self, readings: Readings) -> anyhow::Result<()> {
        self.0.blocking_send(readings).ok().context("the connection has been given up")
    }
}

/// Runs `produce` on a thread of its own, and sends the readings that it queues. Returns its result
/// and ingest's counts, once ingest has answered for all the readings.
pub(crate) fn send_all<T: Send + 'static>(
    to: IngestAddress,
    credentials: &Credentials,
    RetryArgs { retry_for }: RetryArgs,
    produce: impl FnOnce(&ReadingQueue) -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<(T, IngestCounts)> {
    block_on(async {
        let (queue, batches) = mpsc::channel(BATCHES_QUEUED);
        let producer = tokio::task::spawn_blocking(move || produce(&ReadingQueue(queue)));
        let counts = match &to {
            IngestAddress::Http(url) => {
                acknowledged::send(http::Http::new(url, credentials)?, batches, retry_for).await
            }
            IngestAddress::Grpc(address) => {
                acknowledged::send(grpc::Grpc::new(address, credentials)?, batches, retry_for).await
            }
            IngestAddress::Tcp { address, has_tls } => {
                tcp::send(address, *has_tls, credentials, batches, retry_for).await
            }
        }?;
        let produced = producer.await?.inspect_err(|_| {
            if counts.accepted > 0 {
                eprintln!("Sent {} before this error.", counted(counts.accepted, "reading"));
            }
        })?;
        Ok((produced, counts))
    })
}

/// Prints how many readings ingest accepted, and fails if it rejected any.
pub(crate) fn report_counts(counts: &IngestCounts) -> anyhow::Result<()> {
    eprintln!("Sent {}.", counted(counts.accepted, "reading"));
    if counts.rejected == 0 {
        return Ok(());
    }
    eprintln!("Ingest rejected {} more; `portent dead-letters list` has them:", counts.rejected);
    counts.reasons.iter().for_each(|reason| eprintln!("  {}", printable(reason)));
    bail!(Exit::Fault)
}

impl FromStr for IngestAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const HINT: &str = "write it like http://localhost:7401, or with grpc:// or tcp://";
        let scheme = if text.contains("://") { "" } else { "http://" };
        let mut url = Url::parse(&format!("{scheme}{}", text.trim()))
            .map_err(|error| format!("{error}; {HINT}"))?;
        let address = url.host_str().zip(url.port()).map(|(host, port)| format!("{host}:{port}"));
        let address = address.ok_or_else(|| format!("it needs a host and a port; {HINT}"));
        match url.scheme() {
            "http" | "https" => {
                let base = url.path().trim_end_matches('/').trim_end_matches(http::EVENTS_PATH);
                url.set_path(&format!("{base}{}", http::EVENTS_PATH));
                Ok(Self::Http(url))
            }
            "grpc" => Ok(Self::Grpc(format!("http://{}", address?))),
            "grpcs" => Ok(Self::Grpc(format!("https://{}", address?))),
            scheme @ ("tcp" | "tls") => {
                Ok(Self::Tcp { address: address?, has_tls: scheme == "tls" })
            }
            other => Err(format!("ingest does not listen on {other}://; {HINT}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        let http = IngestAddress::Http("http://localhost:7401/v1/events".parse().unwrap());
        for text in ["localhost:7401", "http://localhost:7401/", "localhost:7401/v1/events"] {
            assert_eq!(text.parse(), Ok(http.clone()), "{text}");
        }
        assert_eq!(
            "grpc://[::1]:80".parse(),
            Ok(IngestAddress::Grpc("http://[::1]:80".to_owned()))
        );
        for text in ["", "tcp://localhost", "mqtt://localhost:1883", "localhost:port"] {
            assert!(text.parse::<IngestAddress>().is_err(), "{text}");
        }
    }
}
