//! The implementation of the bus on NATS JetStream.

mod login;
mod namespace;
mod permissions;
mod quota;
mod read;
mod stalls;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{self, DiscardPolicy, RawMessageError, RawMessageErrorKind};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{Client, HeaderMap};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use tokio::sync::{Semaphore, broadcast, watch};

pub use self::login::Login;
pub use self::namespace::{Domain, Prefix};
pub use self::permissions::{Grant, Permissions};
pub use self::quota::Quota;
use self::stalls::Stalls;
use crate::bus::{Bus, Stall};
use crate::error::{BusError, BusResult, unavailable};
use crate::message::{
    Bookmark, Headers, MAX_PAYLOAD_BYTES, Message, Retention, StreamSpec, StreamUsage, stream_of,
};

/// The oldest supported nats-server, as major and minor version. Earlier ones can accept a stale
/// writer's message when a stream changes leader.
const OLDEST_SERVER: (u32, u32) = (2, 11);

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// The space allowed for a message's headers when the server's `max_payload` is checked.
const MAX_HEADER_BYTES: usize = 4 << 10;

/// The error code that a replicated stream gives while another write to the subject is under way.
const WRITE_IN_PROGRESS: ErrorCode = ErrorCode(10164);

/// The error code that a standalone server gives when asked for a stream with several replicas.
const NOT_A_CLUSTER: ErrorCode = ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED;

/// The server's answer to a request for one message.
type RawAnswer = Result<StreamMessage, RawMessageError>;

/// A [`Bus`] on NATS JetStream.
#[derive(Clone)]
pub struct JetStream {
    context: Context,
    prefix: Prefix,
    /// How many copies of each new stream the cluster keeps.
    replicas: usize,
    /// Whether to fall back to one replica if the servers turn out not to be a cluster.
    can_fall_back: bool,
    /// Broadcasts the server's error messages, such as permission violations.
    server_errors: broadcast::Sender<String>,
    /// Why reconnecting to NATS fails. `None` while connected.
    outage: watch::Receiver<Option<String>>,
    /// Limits the bytes that all readers together have requested and not yet received.
    window: Arc<Semaphore>,
    stalls: Stalls,
}

/// Fails if nats-server is too old, or its limit on a message's size is too low.
fn check_server(version: &str, max_payload: usize) -> BusResult<()> {
    let mut parts = version.split('.').map(|part| part.parse().unwrap_or(0));
    let (major, minor) = OLDEST_SERVER;
    if (parts.next().unwrap_or(0), parts.next().unwrap_or(0)) < OLDEST_SERVER {
        return Err(BusError::Refused(format!(
            "nats-server {version} is too old: Portent needs {major}.{minor} or later"
        )));
    }
    if max_payload < MAX_PAYLOAD_BYTES + MAX_HEADER_BYTES {
        return Err(BusError::Refused(format!(
            "nats-server has a max_payload of {max_payload} bytes: Portent needs 1 MiB"
        )));
    }
    Ok(())
}

impl JetStream {
    /// Connects to any of a comma-separated list of servers. New streams get `replicas` copies, or
    /// by default three in a cluster.
    pub async fn connect(urls: &str, prefix: Prefix, replicas: Option<usize>) -> BusResult<Self> {
        Self::connect_as(&Login::default(), urls, prefix, replicas).await
    }

    /// As [`Self::connect`], with credentials.
    pub async fn connect_as(
        login: &Login,
        urls: &str,
        prefix: Prefix,
        replicas: Option<usize>,
    ) -> BusResult<Self> {
        let refusals = broadcast::Sender::new(256);
        let (reporter, outage) = watch::channel(None);
        let client = login.connect(urls, &prefix, refusals.clone(), reporter).await?;
        let server = client.server_info();
        check_server(&server.version, server.max_payload)?;
        // Whether JetStream must be on this one server. That is not so in a cluster, or on a leaf
        // node (which also reports a cluster), or when a domain names another server's JetStream.
        let is_alone = server.cluster.is_none() && login.domain.is_none();
        if is_alone && !server.jetstream {
            let reason = "nats-server runs without JetStream: pass it -js";
            return Err(BusError::Refused(reason.into()));
        }
        let mut context = match &login.domain {
            Some(domain) => jetstream::with_prefix(client, &domain.api()),
            None => jetstream::new(client),
        };
        context.set_timeout(REQUEST_TIMEOUT);
        if !server.jetstream || login.domain.is_some() {
            let silent = |error| format!("no JetStream answers; is --nats-domain right? {error}");
            context.query_account().await.map_err(|error| unavailable(silent(error)))?;
        }
        let can_fall_back = replicas.is_none();
        let replicas = replicas.unwrap_or(if is_alone { 1 } else { 3 });
        let window = Arc::new(Semaphore::new(read::WINDOW_BYTES));
        let stalls = Stalls::default();
        Ok(Self {
            context,
            prefix,
            replicas,
            can_fall_back,
            server_errors: refusals,
            outage,
            window,
            stalls,
        })
    }

    /// Why reconnecting fails. `None` while connected.
    pub fn outage(&self) -> watch::Receiver<Option<String>> {
        self.outage.clone()
    }

    /// The NATS client, for plain messages that are not stored in a stream.
    pub fn client(&self) -> Client {
        self.context.client()
    }

    /// A handle on the stream that holds `subject`. The stream is not checked to exist.
    async fn stream(&self, subject: &str) -> BusResult<stream::Stream<()>> {
        self.context.get_stream_no_info(self.prefix.stream(subject)).await.map_err(unavailable)
    }

    /// Converts the server's answer to a [`Message`]. `None` if there is no such message.
    fn to_message(&self, answer: RawAnswer) -> BusResult<Option<Message>> {
        match answer {
            Ok(message) => Ok(Some(Message {
                subject: self.prefix.strip(&message.subject).to_owned(),
                sequence: message.sequence,
                stored_ms: (message.time.unix_timestamp_nanos() / 1_000_000) as i64,
                headers: headers_of(&message.headers),
                payload: message.payload,
                pending: 0,
            })),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(unavailable(error)),
        }
    }

    /// The JetStream configuration for a new stream.
    fn config(&self, StreamSpec { name, max_bytes, retention }: StreamSpec) -> stream::Config {
        let base = stream::Config {
            name: self.prefix.stream(name),
            subjects: vec![self.prefix.subject(&format!("{name}.>"))],
            max_bytes: max_bytes as i64,
            num_replicas: self.replicas,
            discard: DiscardPolicy::New,
            // Forbid deleting single messages. A reader can detect that the oldest messages are
            // gone, but not a deletion in the middle.
            deny_delete: true,
            ..Default::default()
        };
        match retention {
            Retention::UntilTrimmed => base,
            Retention::Latest => stream::Config { max_messages_per_subject: 1, ..base },
            Retention::Expiring(max_age) => {
                stream::Config { max_age, discard: DiscardPolicy::Old, ..base }
            }
        }
    }
}

fn headers_of(headers: &HeaderMap) -> Headers {
    let first = |(name, values): (&async_nats::HeaderName, &Vec<async_nats::HeaderValue>)| {
        Some((name.to_string(), values.first()?.to_string()))
    };
    headers.iter().filter_map(first).collect()
}

/// Classifies the error of a failed append as a conflict, a full stream or an outage.
fn append_error(error: PublishError, subject: &str) -> BusError {
    let server_error = error.source().and_then(|cause| cause.downcast_ref::<jetstream::Error>());
    match (error.kind(), server_error.map(jetstream::Error::error_code)) {
        (PublishErrorKind::WrongLastSequence, _) | (_, Some(WRITE_IN_PROGRESS)) => {
            BusError::Conflict
        }
        (_, Some(ErrorCode::STREAM_STORE_FAILED)) if error.to_string().contains("maximum") => {
            BusError::Full(stream_of(subject).to_owned())
        }
        _ => unavailable(error),
    }
}

#[async_trait]
impl Bus for JetStream {
    async fn create(&self, spec: StreamSpec) -> BusResult<()> {
        use async_nats::jetstream::context::CreateStreamErrorKind::JetStream;

        if self.info(spec.name).await?.is_some() {
            return Ok(());
        }
        let config = self.config(spec);
        let Err(error) = self.context.create_stream(&config).await else { return Ok(()) };
        // These errors are transient: a cluster that is still forming has too few peers.
        let transient = [ErrorCode::CLUSTER_NOT_AVAILABLE, ErrorCode::CLUSTER_NO_PEERS];
        match error.kind() {
            JetStream(cause) if cause.error_code() == ErrorCode::STREAM_NAME_EXIST => Ok(()),
            JetStream(cause) if cause.error_code() == NOT_A_CLUSTER && self.can_fall_back => {
                Self { replicas: 1, can_fall_back: false, ..self.clone() }.create(spec).await
            }
            JetStream(cause) if !transient.contains(&cause.error_code()) => {
                let stream = format!("the stream {} of {} MiB", config.name, spec.max_bytes >> 20);
                Err(BusError::Refused(format!("cannot create {stream}: {cause}")))
            }
            _ => Err(unavailable(error)),
        }
    }

    async fn delete_unused(&self, stream: &str) -> BusResult<()> {
        if self.info(stream).await?.is_some_and(|info| info.state.last_sequence == 0) {
            self.context.delete_stream(self.prefix.stream(stream)).await.map_err(unavailable)?;
        }
        Ok(())
    }

    async fn append(
        &self,
        subject: &str,
        after: u64,
        headers: &Headers,
        payload: Bytes,
    ) -> BusResult<u64> {
        if payload.len() > MAX_PAYLOAD_BYTES {
            return Err(BusError::Refused(format!("a message for {subject} is too large")));
        }
        let mut message = PublishMessage::build().payload(payload);
        for (name, value) in headers {
            message = message.header(name.as_str(), value.as_str());
        }
        let message = message.expected_last_subject_sequence(after);
        let stored =
            async { self.context.send_publish(self.prefix.subject(subject), message).await?.await };
        stored.await.map(|ack| ack.sequence).map_err(|error| append_error(error, subject))
    }

    async fn last(&self, filter: &str) -> BusResult<Option<Message>> {
        // Ask the stream's leader: a JetStream direct get may reach a replica that is behind.
        let stream = self.stream(filter).await?;
        self.to_message(stream.get_last_raw_message_by_subject(&self.prefix.subject(filter)).await)
    }

    async fn get(&self, stream: &str, sequence: u64) -> BusResult<Option<Message>> {
        if sequence == 0 {
            return Ok(None);
        }
        self.to_message(self.stream(stream).await?.get_raw_message(sequence).await)
    }

    fn read(&self, filter: &str, after: Bookmark) -> BoxStream<'static, BusResult<Message>> {
        Box::pin(read::read(self.clone(), filter.to_owned(), after))
    }

    async fn trim(&self, filter: &str, before: u64) -> BusResult<()> {
        // No message precedes sequence 1, so skip the purge then. NATS would take a sequence of 0
        // to mean that it should purge everything.
        if before > 1 {
            let purge = self.stream(filter).await?.purge().filter(self.prefix.subject(filter));
            purge.sequence(before).await.map_err(unavailable)?;
        }
        Ok(())
    }

    async fn usage(&self, stream: &str) -> BusResult<StreamUsage> {
        let info = self.stream(stream).await?.get_info().await.map_err(unavailable)?;
        Ok(StreamUsage {
            bytes: info.state.bytes,
            max_bytes: u64::try_from(info.config.max_bytes).unwrap_or(u64::MAX),
            last_sequence: info.state.last_sequence,
        })
    }

    fn stalls(&self) -> Vec<Stall> {
        self.stalls.current()
    }

    fn incarnation(&self) -> Option<String> {
        let server = self.client().server_info();
        server.cluster.is_none().then_some(server.server_id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_server_is_refused_with_an_error_that_names_its_version() {
        for version in ["2.9.10", "2.10.27", "1.14.0"] {
            let refusal = check_server(version, 1 << 20).unwrap_err().to_string();
            let wanted = format!("nats-server {version} is too old: Portent needs 2.11 or later");
            assert_eq!(refusal, wanted);
        }
        for version in ["2.11.0-RC.1", "2.15.1", "3.0.0"] {
            assert_eq!(check_server(version, 1 << 20), Ok(()));
        }
    }
}
