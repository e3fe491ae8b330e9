//! Connects commands to the console's gRPC API.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use portent_proto::console::v1::console_service_client::ConsoleServiceClient;
use portent_proto::console::v1::monitor_service_client::MonitorServiceClient;
use portent_proto::console::v1::tuning_service_client::TuningServiceClient;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Uri;
use tonic::{Code, Response, Status};

use crate::credentials::{Bearer, Credentials};
use crate::report::printable;

pub(crate) const DEFAULT_PORT: u16 = 7400;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How long to retry a refused connection, since a console that has just been started does not
/// listen yet.
const CONNECT_RETRY_TIME: Duration = Duration::from_secs(3);
const CONNECT_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// How often to ping the console. A call may take minutes, so calls have no timeout, and a lost
/// console is detected by an unanswered ping.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// A gRPC channel that adds the bearer token to each call.
type Channel = InterceptedService<tonic::transport::Channel, Bearer>;
pub(crate) type ConsoleClient = ConsoleServiceClient<Channel>;
pub(crate) type TuningClient = TuningServiceClient<Channel>;

/// The flags that say where the console is, and how to authenticate to it.
#[derive(Clone, clap::Args)]
pub(crate) struct Server {
    /// The address of the console, as given to its --api-listen
    #[arg(long = "server", env = "PORTENT_SERVER", value_name = "URL", global = true)]
    #[arg(default_value = "http://127.0.0.1:7400", value_parser = parse_url)]
    url: String,

    #[command(flatten)]
    pub(crate) credentials: Credentials,
}

/// Parses `--server` into an `http://` or `https://` URL with a port.
fn parse_url(text: &str) -> Result<String, &'static str> {
    const SYNTAX_HINT: &str =
        "expected HOST:PORT, or that after http://, https://, grpc:// or grpcs://";
    let (scheme, address) = text.trim().split_once("://").unwrap_or(("grpc", text.trim()));
    let uri: Uri = format!("http://{address}").parse().map_err(|_| SYNTAX_HINT)?;
    let host = uri.host().filter(|host| !host.is_empty()).ok_or(SYNTAX_HINT)?;
    let (scheme, usual_port) = match &*scheme.to_lowercase() {
        "http" => ("http", 80),
        "https" => ("https", 443),
        "grpc" => ("http", DEFAULT_PORT),
        "grpcs" => ("https", DEFAULT_PORT),
        _ => return Err(SYNTAX_HINT),
    };
    let port = uri.port_u16().unwrap_or(usual_port);
    // Refuse an address with more than a host and a port, such as a path or a password, since the
    // extra part would be ignored.
    let is_plain = [host, &format!("{host}:{port}")].contains(&address.trim_end_matches('/'));
    if is_plain { Ok(format!("{scheme}://{host}:{port}")) } else { Err(SYNTAX_HINT) }
}

/// An error, and then its chain of sources.
fn causes<'e>(error: &'e (dyn Error + 'static)) -> impl Iterator<Item = &'e (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn is_connection_refused(error: &(dyn Error + 'static)) -> bool {
    let mut failures = causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>());
    failures.any(|failure| failure.kind() == io::ErrorKind::ConnectionRefused)
}

impl From<SocketAddr> for Server {
    fn from(address: SocketAddr) -> Self {
        Self { url: format!("http://{address}"), credentials: Credentials::default() }
    }
}

impl Server {
    pub(crate) async fn connect(&self) -> anyhow::Result<ConsoleClient> {
        Ok(ConsoleClient::new(self.channel().await?).max_decoding_message_size(usize::MAX))
    }

    pub(crate) async fn connect_for_tuning(&self) -> anyhow::Result<TuningClient> {
        Ok(TuningClient::new(self.channel().await?).max_decoding_message_size(usize::MAX))
    }

    pub(crate) async fn connect_for_monitoring(
        &self,
    ) -> anyhow::Result<MonitorServiceClient<Channel>> {
        Ok(MonitorServiceClient::new(self.channel().await?))
    }

    async fn channel(&self) -> anyhow::Result<Channel> {
        let endpoint = self
            .credentials
            .endpoint(&self.url)?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        let deadline = Instant::now() + CONNECT_RETRY_TIME;
        let channel = loop {
            match endpoint.connect().await {
                Err(error) if is_connection_refused(&error) && Instant::now() < deadline => {
                    tokio::time::sleep(CONNECT_RETRY_INTERVAL).await
                }
                result => break result.map_err(|error| self.connection_error(&error))?,
            }
        };
        Ok(Channel::new(channel, self.credentials.bearer()?))
    }

    /// Returns a call's response, or converts its failure to an error message for the user.
    pub(crate) fn answer<T>(&self, result: Result<Response<T>, Status>) -> anyhow::Result<T> {
        result.map(Response::into_inner).map_err(|status| self.failure(&status))
    }

    /// Converts a failed call to an error message for the user, with advice where there is any.
    pub(crate) fn failure(&self, status: &Status) -> anyhow::Error {
        match status.source() {
            Some(cause) => self.connection_error(cause),
            // The server does not implement the gRPC method, or is an ordinary HTTP server, whose
            // answer gRPC reports as a "protocol error".
            None if status.code() == Code::Unimplemented
                || status.message().starts_with("protocol error") =>
            {
                anyhow!("the server at {} is not a console, or is too old for this", self.url)
            }
            None if status.code() == Code::Unauthenticated => {
                anyhow!("{}; give one in PORTENT_TOKEN", printable(status.message()))
            }
            None => anyhow!(Vec::from_iter(status.message().lines().map(printable)).join("\n")),
        }
    }

    fn connection_error(&self, error: &(dyn Error + 'static)) -> anyhow::Error {
        let cause = causes(error).last().unwrap_or(error);
        let url = &self.url;
        if cause.to_string().contains("certificate") {
            return anyhow!("cannot trust {url}: {cause}; give its CA's certificate as --ca");
        }
        anyhow!(
            "no console answers at {url}: {cause}; start `portent serve console`, or give --server \
             its --api-listen address, with https:// if it has TLS"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_may_be_spelled_in_several_ways() {
        for text in ["http://a:7400", "grpc://a:7400/", "a:7400", " a ", "HTTP://a:7400"] {
            assert_eq!(parse_url(text).as_deref(), Ok("http://a:7400"), "{text}");
        }
        assert_eq!(parse_url("[::1]:5").as_deref(), Ok("http://[::1]:5"));
        assert_eq!(parse_url("https://a").as_deref(), Ok("https://a:443"));
        assert_eq!(parse_url("grpcs://a").as_deref(), Ok("https://a:7400"));
        for text in ["", ":1", "nats://a:1", "a:99999", "a:1/x", "u:p@a:1", "a b"] {
            assert!(parse_url(text).is_err(), "{text}");
        }
    }
}
