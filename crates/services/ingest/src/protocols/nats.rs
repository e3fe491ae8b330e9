//! Receives readings on core NATS subjects (without JetStream). The replicas form a queue group, so
//! each message goes to one of them.

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_nats::{Client, Subject, Subscriber};
use futures_util::StreamExt;
use futures_util::stream::{SelectAll, select_all};
use portent_bus::Prefix;
use portent_formats::Topic;
use portent_runtime::telemetry::Trace;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::TaskTracker;

use crate::batch::{IngestBatch, IngestCounts};
use crate::context::IngestContext;
use crate::decode::{DeviceMessage, MessageDecoder};
use crate::metrics;
use crate::queue::Refusal;
use crate::topic_filters::NATS;

pub(super) const PROTOCOL: &str = "nats";

/// How many bytes of received messages may wait to be queued, counting [`MESSAGE_OVERHEAD_BYTES`]
/// extra for each. Plain NATS has no backpressure, and its client silently drops what is not read.
const BUFFER_BYTES: usize = 64 << 20;
const MESSAGE_OVERHEAD_BYTES: usize = 256;

/// A received message that is not yet queued, with the permit for its part of [`BUFFER_BYTES`].
type Waiting = (async_nats::Message, OwnedSemaphorePermit);

pub(crate) struct Subscriptions {
    client: Client,
    subscribers: SelectAll<Subscriber>,
}

/// The subjects to subscribe to: `PREFIX.ingest.>` and `others`. Fails if any overlaps the
/// installation's own traffic.
fn subjects(prefix: &Prefix, mut others: Vec<String>) -> Result<Vec<String>> {
    let default = format!("{prefix}.ingest.>");
    for subject in &others {
        let own = [&format!("{prefix}.>"), "_INBOX.>", "$JS.>", "$SYS.>"];
        ensure!(
            NATS.covers(&default, subject) || !own.iter().any(|own| NATS.overlap(own, subject)),
            "the NATS subject {subject:?} overlaps those of Portent or of NATS itself; \
             start it with a name of your own, or with {prefix}.ingest."
        );
        let is_token = |token: &str| !token.is_empty() && !token.contains(char::is_whitespace);
        ensure!(subject.split('.').all(is_token), "{subject:?} is not a NATS subject");
    }
    others.push(default);
    NATS.disjoint(others)
}

impl Subscriptions {
    pub(crate) async fn open(client: Client, prefix: &Prefix, others: Vec<String>) -> Result<Self> {
        let mut subscribers = Vec::new();
        for subject in subjects(prefix, others)? {
            tracing::info!(subject, "subscribing on NATS");
            subscribers.push(client.queue_subscribe(subject, format!("{prefix}-ingest")).await?);
        }
        client.flush().await?;
        Ok(Self { client, subscribers: select_all(subscribers) })
    }

    /// Serves until shutdown, and then until every message already received is stored and answered.
    pub(crate) async fn serve(self, context: Arc<IngestContext>) {
        let client = self.client.clone();
        let (buffer, waiting) = mpsc::unbounded_channel();
        tokio::join!(self.receive(&context, buffer), queue_and_reply(&context, &client, waiting));
        _ = client.flush().await;
    }

    /// Moves arriving messages to `buffer`. When there is no space, refuses those that expect a
    /// reply and drops the others.
    async fn receive(mut self, context: &IngestContext, buffer: mpsc::UnboundedSender<Waiting>) {
        let buffer_space = Arc::new(Semaphore::new(BUFFER_BYTES));
        let mut lost = 0_u64;
        let mut is_draining = false;
        loop {
            let message = tokio::select! {
                message = self.subscribers.next() => message,
                () = context.platform.shutdown().cancelled(), if !is_draining => {
                    is_draining = true;
                    for subscriber in self.subscribers.iter_mut() {
                        _ = subscriber.drain().await;
                    }
                    continue;
                }
            };
            let Some(message) = message else { return };
            let cost = (message.length + MESSAGE_OVERHEAD_BYTES) as u32;
            let permit = buffer_space.clone().try_acquire_many_owned(cost);
            let permit = permit.map_err(|_| Refusal::Full("the backlog of ingest is full".into()));
            // While the queue refuses input, immediately refuse any message that expects a reply.
            // Its sender can retry, and would time out if the message waited in `buffer`.
            let refusal = context.queue.refusal().filter(|_| message.reply.is_some());
            match refusal.map_or(permit, Err) {
                Ok(permit) => _ = buffer.send((message, permit)),
                Err(refusal) => {
                    metrics::count_refusal(PROTOCOL);
                    if let Some(subject) = message.reply {
                        reply(&self.client, subject, Err(refusal)).await;
                        continue;
                    }
                    lost += 1;
                    if lost.is_power_of_two() {
                        tracing::error!(lost, "losing NATS messages: {refusal}");
                    }
                }
            }
        }
    }
}

/// Queues each waiting message, and replies once it is stored if its sender expects that.
async fn queue_and_reply(
    context: &IngestContext,
    client: &Client,
    mut waiting: mpsc::UnboundedReceiver<Waiting>,
) {
    let mut decoder = MessageDecoder::new(context);
    let replies = TaskTracker::new();
    while let Some((message, _permit)) = waiting.recv().await {
        let receipt = context.queue.submit(decode(&mut decoder, &message)).await;
        if let Some(subject) = message.reply {
            let client = client.clone();
            replies.spawn(async move { reply(&client, subject, receipt.stored().await).await });
        }
    }
    replies.close();
    replies.wait().await;
}

fn decode(decoder: &mut MessageDecoder, message: &async_nats::Message) -> IngestBatch {
    let headers = message.headers.iter().flat_map(|headers| headers.iter());
    let headers =
        headers.filter_map(|(name, values)| Some((name.as_ref(), values.first()?.as_str())));
    let headers: &[(&str, &str)] = &headers.collect::<Vec<_>>();
    let header = |wanted| {
        headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|&(_, value)| value)
    };
    let mut batch = IngestBatch::new(PROTOCOL, &decoder.context.platform);
    batch.trace = header("traceparent").and_then(Trace::from_header);
    let message = DeviceMessage {
        payload: &message.payload,
        content_type: header("Content-Type").unwrap_or_default(),
        topic: Some(Topic::Nats(&message.subject)),
        id: header("Nats-Msg-Id").unwrap_or_default(),
        headers,
        ..DeviceMessage::default()
    };
    decoder.decode(&message, &mut batch);
    batch
}

async fn reply(client: &Client, subject: Subject, outcome: Result<IngestCounts, Refusal>) {
    let answer = match outcome {
        Ok(counts) => json!(counts),
        Err(refusal) => json!({ "error": refusal.to_string() }),
    };
    // Ignore a failure to reply: the sender then times out and retries.
    _ = client.publish(subject, answer.to_string().into()).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_subscription_overlaps_the_installations_own_subjects() {
        let subscribe =
            |subject: &str| subjects(&"plant".parse().unwrap(), vec![subject.to_owned()]);
        assert_eq!(subscribe("trucks.>").unwrap(), ["trucks.>", "plant.ingest.>"]);
        assert_eq!(subscribe("plant.ingest.trucks.*").unwrap(), ["plant.ingest.>"]);
        for subject in [">", "*.readings.>", "plant.>", "plant.dead.*", "_INBOX.*", "a..b", "a b"] {
            assert!(subscribe(subject).is_err(), "{subject}");
        }
    }
}
