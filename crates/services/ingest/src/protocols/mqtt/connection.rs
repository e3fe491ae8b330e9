//! Runs one connection of an MQTT session: subscribes, queues messages and acknowledges them.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use portent_formats::Topic;
use rumqttc::v5::mqttbytes::v5::Publish;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::PROTOCOL;
use super::broker::BrokerConnection;
use super::client::{BrokerPacket, EventLoop, MqttClient, QUEUE_LENGTH};
use super::session::Session;
use crate::batch::IngestBatch;
use crate::context::MAX_MESSAGE_BYTES;
use crate::decode::{DeviceMessage, MessageDecoder};
use crate::metrics::{self, OpenConnection};
use crate::queue::{Receipt, SubscriptionGuard};

const MESSAGES_PER_BATCH: usize = 512;

/// How long to wait for the broker to read the last acknowledgements and close the connection.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// A queued batch's receipt, and the messages to acknowledge once the batch is stored.
type Queued = (Receipt, Vec<Publish>);

/// Runs a connection until it fails, or until this replica gives up the session's lease. `stale`
/// lists the topic filters of an earlier configuration, to unsubscribe from.
pub(super) async fn run(
    session: &Session,
    connection: BrokerConnection,
    stale: &[String],
) -> Result<()> {
    let BrokerConnection { client, events, .. } = connection;
    let _connected = OpenConnection::new(PROTOCOL);
    let (messages, inbox) = mpsc::channel(QUEUE_LENGTH);
    let (answer_sender, answers) = mpsc::channel(1);
    let mut poll_events = pin!(poll_events(events, messages, answer_sender));
    let subscriber = Subscriber { session, client: &client, answers, subscription: None };
    let leaving = CancellationToken::new();
    let (receipts, queued) = mpsc::channel(QUEUE_LENGTH);
    let work = async {
        tokio::try_join!(
            subscriber.follow_lease(stale, &leaving),
            queue_messages(session, inbox, receipts, &leaving),
            acknowledge(&client, queued),
        )
    };
    tokio::select! {
        error = &mut poll_events => return Err(error),
        done = work => done?,
    };
    client.disconnect().await?;
    _ = tokio::time::timeout(DISCONNECT_TIMEOUT, poll_events).await;
    Ok(())
}

/// Polls the event loop until it fails, and passes on its messages and answers. Once `messages` is
/// closed, further messages go unacknowledged, and so the broker keeps them.
async fn poll_events(
    mut events: EventLoop,
    messages: mpsc::Sender<Publish>,
    answer_sender: mpsc::Sender<Result<()>>,
) -> anyhow::Error {
    loop {
        match events.next().await {
            Ok(BrokerPacket::Message(message)) => _ = messages.send(*message).await,
            Ok(BrokerPacket::Answer(answer)) => _ = answer_sender.try_send(answer),
            Err(error) => return error,
        }
    }
}

/// Manages the subscriptions of one connection.
struct Subscriber<'a> {
    session: &'a Session,
    client: &'a MqttClient,
    /// The broker's answers to subscribe and unsubscribe requests.
    answers: mpsc::Receiver<Result<()>>,
    /// `Some` while the session is subscribed.
    subscription: Option<SubscriptionGuard<'a>>,
}

impl Subscriber<'_> {
    /// Subscribes and unsubscribes as this replica gains and loses sessions. When it has to give up
    /// this session, cancels `leaving` and returns.
    async fn follow_lease(mut self, stale: &[String], leaving: &CancellationToken) -> Result<()> {
        let session = self.session;
        let mut is_leaving = false;
        let mut held = session.mqtt.held.subscribe();
        // `stale` holds the topic filters left over from earlier configurations. Subscribe to the
        // current ones before removing those, so that no message is missed.
        self.set_subscribed(session.should_subscribe(is_leaving)).await?;
        self.unsubscribe(stale).await?;
        while !is_leaving {
            session.report_broker_health(None);
            is_leaving = tokio::select! {
                () = session.lease.stop_requested() => true,
                _ = held.changed() => false,
            };
            let is_wanted = session.should_subscribe(is_leaving);
            if is_wanted != self.subscription.is_some() {
                self.set_subscribed(is_wanted).await?;
            }
        }
        leaving.cancel();
        Ok(())
    }

    async fn set_subscribed(&mut self, is_wanted: bool) -> Result<()> {
        let session = self.session;
        let filters = self.session.subscriptions();
        if !is_wanted {
            self.subscription = None;
            return self.unsubscribe(&filters).await;
        }
        for filter in &filters {
            self.client.subscribe(filter, session.mqtt.skips_retained).await?;
            self.answer().await.map_err(|error| anyhow!("{error} to {filter:?}"))?;
        }
        let version = self.client.version();
        tracing::info!(session = session.number, ?filters, version, "subscribed on MQTT");
        self.subscription = Some(session.mqtt.context.queue.subscription_guard());
        Ok(())
    }

    async fn unsubscribe(&mut self, filters: &[String]) -> Result<()> {
        for filter in filters {
            self.client.unsubscribe(filter).await?;
            self.answer().await?;
        }
        Ok(())
    }

    /// Waits for the broker's answer to the last subscribe or unsubscribe.
    async fn answer(&mut self) -> Result<()> {
        self.answers.recv().await.context("the connection has ended")?
    }
}

/// Decodes arriving messages in batches, and queues them. Once `leaving` is cancelled, it queues
/// the messages already received, and returns.
async fn queue_messages(
    session: &Session,
    mut inbox: mpsc::Receiver<Publish>,
    receipts: mpsc::Sender<Queued>,
    leaving: &CancellationToken,
) -> Result<()> {
    let context = &session.mqtt.context;
    let mut decoder = MessageDecoder::new(context);
    loop {
        let mut messages = Vec::new();
        tokio::select! {
            biased;
            () = leaving.cancelled(), if !inbox.is_closed() => inbox.close(),
            count = inbox.recv_many(&mut messages, MESSAGES_PER_BATCH) => {
                if count == 0 {
                    return Ok(());
                }
                let mut batch = IngestBatch::new(PROTOCOL, &context.platform);
                batch.is_from_broker = true;
                messages.iter_mut().for_each(|message| read(&mut decoder, message, &mut batch));
                _ = receipts.send((context.queue.submit(batch).await, messages)).await;
            }
        }
    }
}

/// Decodes a message into the batch. A message with the retain flag is skipped, as it may be a
/// broker's stored copy of an old reading. Moves the topic, payload and properties out of
/// `message`, leaving only what is needed to acknowledge it.
fn read(decoder: &mut MessageDecoder, message: &mut Publish, batch: &mut IngestBatch) {
    let topic = std::mem::take(&mut message.topic);
    let payload = std::mem::take(&mut message.payload);
    let topic = String::from_utf8_lossy(&topic);
    let properties = message.properties.take().unwrap_or_default();
    if message.retain {
        metrics::count_retained();
    } else if payload.len() > MAX_MESSAGE_BYTES {
        batch.bytes += payload.len();
        batch.reject("the message is larger than 8 MiB".to_owned(), &payload).topic = topic.into();
    } else if !payload.is_empty() {
        // Empty messages are skipped: in MQTT they only delete a topic's retained message.
        let message = DeviceMessage {
            payload: &payload,
            content_type: properties.content_type.as_deref().unwrap_or_default(),
            topic: Some(Topic::Mqtt(&topic)),
            ..DeviceMessage::default()
        };
        decoder.decode(&message, batch);
    }
}

/// Acknowledges messages once they are stored, in the order that they came, as MQTT requires.
async fn acknowledge(client: &MqttClient, mut queued: mpsc::Receiver<Queued>) -> Result<()> {
    while let Some((receipt, messages)) = queued.recv().await {
        receipt.stored().await?;
        for message in &messages {
            client.acknowledge(message).await?;
        }
    }
    Ok(())
}
