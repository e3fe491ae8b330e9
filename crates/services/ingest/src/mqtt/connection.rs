//! One connection of one session.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, bail};
use portent_formats::Topic;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{Filter, Packet, Publish, RetainForwardRule, SubscribeReasonCode};
use rumqttc::v5::{AsyncClient, ConnectionError, Event, EventLoop};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::broker::MESSAGES_IN_FLIGHT;
use super::{HEALTH_PART, Session};
use crate::decode::{Decoder, Message};
use crate::intake::Receipt;
use crate::metrics::{self, Connected};
use crate::run::Run;

const PROTOCOL: &str = "mqtt";

/// No queue fills with QoS 1 messages, so pings go on while those wait.
const QUEUE_LENGTH: usize = 2 * MESSAGES_IN_FLIGHT as usize;
const MESSAGES_IN_A_RUN: usize = 512;

/// How long the broker has to read the last acknowledgements and hang up.
const FAREWELL: Duration = Duration::from_secs(2);

/// Returns once the session has been left in good order, or the connection has failed.
pub(super) async fn attend(
    session: &Session,
    stale: &[String],
    last_error: &mut String,
) -> anyhow::Result<()> {
    let mqtt = &session.mqtt;
    let group = format!("portent-{}", mqtt.context.platform.installation());
    let options = mqtt.broker.options(format!("{group}-{}", session.number));
    let (client, mut events) = AsyncClient::new(options, QUEUE_LENGTH);
    events.poll().await?;
    last_error.clear();
    let _connected = (Connected::by(PROTOCOL), mqtt.context.intake.link());

    let ((messages, inbox), (confirmer, confirmations)) =
        (mpsc::channel(QUEUE_LENGTH), mpsc::channel(1));
    let mut pump = pin!(pump(events, messages, confirmer));
    let subscriber = Subscriber { session, client: &client, group, confirmations };
    let (leaving, (receipts, queued)) = (CancellationToken::new(), mpsc::channel(QUEUE_LENGTH));
    let work = async {
        tokio::try_join!(
            subscriber.follow_lease(stale, &leaving),
            take(session, inbox, receipts, &leaving),
            acknowledge(&client, queued),
        )
    };
    tokio::select! {
        error = &mut pump => bail!(error),
        done = work => done?,
    };
    client.disconnect().await?;
    _ = tokio::time::timeout(FAREWELL, pump).await;
    Ok(())
}

/// Moves packets both ways. A message that is no longer taken stays in the session.
async fn pump(
    mut events: EventLoop,
    messages: mpsc::Sender<Publish>,
    confirmer: mpsc::Sender<Vec<SubscribeReasonCode>>,
) -> ConnectionError {
    loop {
        match events.poll().await {
            Ok(Event::Incoming(Packet::Publish(message))) => _ = messages.send(message).await,
            Ok(Event::Incoming(Packet::SubAck(answer))) => {
                _ = confirmer.try_send(answer.return_codes)
            }
            Ok(Event::Incoming(Packet::UnsubAck(_))) => _ = confirmer.try_send(Vec::new()),
            Ok(_) => {}
            Err(error) => return error,
        }
    }
}

struct Subscriber<'a> {
    session: &'a Session,
    client: &'a AsyncClient,
    group: String,
    confirmations: mpsc::Receiver<Vec<SubscribeReasonCode>>,
}

impl Subscriber<'_> {
    /// Keeps the session's subscriptions as they should be, until it is handed over.
    async fn follow_lease(
        mut self,
        stale: &[String],
        leaving: &CancellationToken,
    ) -> anyhow::Result<()> {
        let (session, mut is_subscribed, mut is_leaving) = (self.session, None, false);
        let mut held = session.mqtt.held.subscribe();
        // A new filter comes before the one that it replaces goes, so that nothing falls between.
        self.adjust(&mut is_subscribed, is_leaving).await?;
        self.unsubscribe(stale).await?;
        while !is_leaving {
            is_leaving = tokio::select! {
                () = session.lease.handing_over() => true,
                _ = held.changed() => false,
            };
            self.adjust(&mut is_subscribed, is_leaving).await?;
        }
        leaving.cancel();
        Ok(())
    }

    async fn adjust(
        &mut self,
        is_subscribed: &mut Option<bool>,
        is_leaving: bool,
    ) -> anyhow::Result<()> {
        let (session, should) = (self.session, self.session.should_subscribe(is_leaving));
        if is_subscribed.replace(should) != Some(should) {
            let filters = &session.mqtt.filters;
            if should { self.subscribe(filters).await? } else { self.unsubscribe(filters).await? }
        }
        if session.is_lowest() {
            session.mqtt.context.platform.health().pass(HEALTH_PART);
        }
        Ok(())
    }

    async fn subscribe(&mut self, filters: &[String]) -> anyhow::Result<()> {
        for filter in filters {
            let subscription = Filter {
                // Without this, only a message that the broker had kept from before is marked.
                preserve_retain: self.session.mqtt.skips_retained,
                retain_forward_rule: RetainForwardRule::Never,
                ..Filter::new(self.shared(filter), QoS::AtLeastOnce)
            };
            self.client.subscribe_many([subscription]).await?;
            match self.confirmation().await?.as_slice() {
                [SubscribeReasonCode::Success(QoS::AtLeastOnce)] => {}
                other => {
                    bail!("the broker answers {other:?} to a QoS 1 subscription to {filter:?}")
                }
            }
        }
        tracing::info!(session = self.session.number, ?filters, "subscribed on MQTT");
        Ok(())
    }

    async fn unsubscribe(&mut self, filters: &[String]) -> anyhow::Result<()> {
        for filter in filters {
            self.client.unsubscribe(self.shared(filter)).await?;
            self.confirmation().await?;
        }
        Ok(())
    }

    async fn confirmation(&mut self) -> anyhow::Result<Vec<SubscribeReasonCode>> {
        self.confirmations.recv().await.context("the connection has ended")
    }

    fn shared(&self, filter: &str) -> String {
        format!("$share/{}/{filter}", self.group)
    }
}

async fn take(
    session: &Session,
    mut inbox: mpsc::Receiver<Publish>,
    receipts: mpsc::Sender<(Receipt, Vec<Publish>)>,
    leaving: &CancellationToken,
) -> anyhow::Result<()> {
    let context = &session.mqtt.context;
    let mut decoder = Decoder::new(context);
    loop {
        let mut messages = Vec::new();
        tokio::select! {
            biased;
            () = leaving.cancelled(), if !inbox.is_closed() => inbox.close(),
            count = inbox.recv_many(&mut messages, MESSAGES_IN_A_RUN) => {
                if count == 0 {
                    return Ok(());
                }
                let mut run = Run::new(PROTOCOL, &context.platform);
                messages.iter_mut().for_each(|message| read(&mut decoder, message, &mut run));
                _ = receipts.send((context.intake.submit(run).await, messages)).await;
            }
        }
    }
}

/// Takes the message's content, and leaves what its acknowledgement needs.
fn read(decoder: &mut Decoder, message: &mut Publish, run: &mut Run) {
    let (topic, payload) =
        (std::mem::take(&mut message.topic), std::mem::take(&mut message.payload));
    let topic = String::from_utf8_lossy(&topic);
    let properties = message.properties.take().unwrap_or_default();
    if message.retain {
        metrics::count_retained();
    } else if !payload.is_empty() {
        // An empty message only clears a retained one.
        let message = Message {
            payload: &payload,
            content_type: properties.content_type.as_deref().unwrap_or_default(),
            topic: Some(Topic::Mqtt(&topic)),
            ..Message::default()
        };
        decoder.decode(&message, run);
    }
}

/// In the order that the messages came, as MQTT requires.
async fn acknowledge(
    client: &AsyncClient,
    mut queued: mpsc::Receiver<(Receipt, Vec<Publish>)>,
) -> anyhow::Result<()> {
    while let Some((receipt, messages)) = queued.recv().await {
        receipt.stored().await?;
        for message in &messages {
            client.ack(message).await?;
        }
    }
    Ok(())
}
