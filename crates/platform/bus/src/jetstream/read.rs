//! Reading a stream in order.
//!
//! The client's own ordered consumer starts again from sequence 1 if it is recreated before its
//! first message. So this keeps the position itself, and replaces its consumer at any doubt.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use futures_util::{Stream, StreamExt};

use super::{JetStream, headers_of, unavailable};
use crate::{Backoff, Bus, BusError, Headers, Message, stream_of};

const PULL_MESSAGES: usize = 256;
const PULL_BYTES: usize = 4 << 20;
const PULL_EXPIRY: Duration = Duration::from_secs(10);
const HEARTBEAT: Duration = Duration::from_millis(1_500);

/// How long the server keeps the consumer of a reader that has gone.
const ABANDONED_AFTER: Duration = Duration::from_secs(20);

pub(super) fn read(
    bus: JetStream,
    filter: String,
    from: u64,
) -> impl Stream<Item = Result<Message, BusError>> {
    async_stream::try_stream! {
        let (mut last, mut backoff) = (from.saturating_sub(1), Backoff::default());
        loop {
            let cause = match open(&bus, &filter, last).await {
                Err(error @ BusError::Refused(_)) => Err(error)?,
                Err(error) => error,
                Ok(mut messages) => {
                    let mut delivered = 0;
                    loop {
                        delivered += 1;
                        match next(&bus, &mut messages, delivered).await {
                            Ok(message) if message.sequence <= last => {}
                            Ok(message) => {
                                (last, backoff) = (message.sequence, Backoff::default());
                                yield message;
                            }
                            Err(error) => break error,
                        }
                    }
                }
            };
            backoff.pause(&cause).await;
        }
    }
}

async fn open(bus: &JetStream, filter: &str, last: u64) -> Result<pull::Stream, BusError> {
    let stream = stream_of(filter);
    let end = bus.usage(stream).await?.last_sequence;
    if end < last {
        return Err(BusError::Refused(format!(
            "the stream `{stream}` ends at message {end}, but has been read up to {last}: \
             NATS has lost messages, or the stream has been replaced"
        )));
    }
    let config = pull::Config {
        filter_subject: bus.prefix.subject(filter),
        deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: last + 1 },
        ack_policy: AckPolicy::None,
        inactive_threshold: ABANDONED_AFTER,
        memory_storage: true,
        num_replicas: 1,
        ..Default::default()
    };
    let consumer = bus.context.create_consumer_on_stream(config, bus.prefix.stream(filter)).await;
    let consumer = consumer.map_err(unavailable)?;
    let pulls = consumer.stream().max_messages_per_batch(PULL_MESSAGES);
    let pulls = pulls.max_bytes_per_batch(PULL_BYTES).expires(PULL_EXPIRY).heartbeat(HEARTBEAT);
    pulls.messages().await.map_err(unavailable)
}

/// Fails unless the message is the consumer's `delivered`th, since one may be lost on the way.
async fn next(
    bus: &JetStream,
    messages: &mut pull::Stream,
    delivered: u64,
) -> Result<Message, BusError> {
    let message = messages.next().await.ok_or_else(|| unavailable("the consumer has ended"))?;
    let message = message.map_err(unavailable)?;
    let info = message.info().map_err(unavailable)?;
    if info.consumer_sequence != delivered {
        return Err(unavailable("a delivery was lost"));
    }
    Ok(Message {
        subject: bus.prefix.strip(&message.subject).to_owned(),
        sequence: info.stream_sequence,
        stored_ms: (info.published.unix_timestamp_nanos() / 1_000_000) as i64,
        headers: message.headers.as_ref().map_or_else(Headers::new, headers_of),
        payload: message.payload.clone(),
        pending: info.pending,
    })
}
