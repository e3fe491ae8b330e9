//! One interface over the clients for MQTT 5 and MQTT 3.1.1.

use anyhow::ensure;
use rumqttc as v3;
use rumqttc::v5;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{Filter, Publish, RetainForwardRule, SubscribeReasonCode};

/// How many messages an MQTT 5 broker may have sent to a session that are not yet acknowledged.
pub(super) const MESSAGES_IN_FLIGHT: u16 = 4_096;

/// The capacity of a connection's channels. It exceeds the QoS 1 messages that can be in flight, so
/// the event loop never blocks on a full channel, and keeps sending keep-alive pings.
pub(super) const QUEUE_LENGTH: usize = 2 * MESSAGES_IN_FLIGHT as usize;

/// The sending half of a connection. It queues packets, which the [`EventLoop`] then sends.
pub(super) enum MqttClient {
    V5(v5::AsyncClient),
    V3(v3::AsyncClient),
}

/// The client's event loop, which sends and receives packets only while it is being polled.
pub(super) enum EventLoop {
    V5(Box<v5::EventLoop>),
    V3(Box<v3::EventLoop>),
}

/// The packets from the broker that ingest acts on.
pub(super) enum BrokerPacket {
    Message(Box<Publish>),
    /// The broker's answer to a subscribe or an unsubscribe.
    Answer(anyhow::Result<()>),
}

impl MqttClient {
    /// Subscribes with QoS 1. With `keeps_retain_flag` and MQTT 5, a new message that is published
    /// as retained arrives with that flag, so that `--mqtt-skip-retained` can skip it.
    pub(super) async fn subscribe(
        &self,
        filter: &str,
        keeps_retain_flag: bool,
    ) -> anyhow::Result<()> {
        match self {
            Self::V5(client) => {
                let subscription = Filter {
                    preserve_retain: keeps_retain_flag,
                    retain_forward_rule: RetainForwardRule::Never,
                    ..Filter::new(filter, QoS::AtLeastOnce)
                };
                Ok(client.subscribe_many([subscription]).await?)
            }
            Self::V3(client) => Ok(client.subscribe(filter, v3::QoS::AtLeastOnce).await?),
        }
    }

    pub(super) async fn unsubscribe(&self, filter: &str) -> anyhow::Result<()> {
        match self {
            Self::V5(client) => Ok(client.unsubscribe(filter).await?),
            Self::V3(client) => Ok(client.unsubscribe(filter).await?),
        }
    }

    pub(super) async fn acknowledge(&self, message: &Publish) -> anyhow::Result<()> {
        match self {
            Self::V5(client) => Ok(client.ack(message).await?),
            Self::V3(client) => {
                let mut own = v3::Publish::new("", v3::qos(message.qos as u8)?, []);
                own.pkid = message.pkid;
                Ok(client.ack(&own).await?)
            }
        }
    }

    pub(super) async fn disconnect(&self) -> anyhow::Result<()> {
        match self {
            Self::V5(client) => Ok(client.disconnect().await?),
            Self::V3(client) => Ok(client.disconnect().await?),
        }
    }

    pub(super) fn version(&self) -> &'static str {
        match self {
            Self::V5(_) => "5",
            Self::V3(_) => "3.1.1",
        }
    }
}

impl EventLoop {
    pub(super) async fn next(&mut self) -> anyhow::Result<BrokerPacket> {
        loop {
            let event = match self {
                Self::V5(events) => from_v5(events.poll().await?),
                Self::V3(events) => from_v3(events.poll().await?),
            };
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }
}

/// Converts an MQTT 5 event. `None` for one that ingest ignores.
fn from_v5(event: v5::Event) -> Option<BrokerPacket> {
    let v5::Event::Incoming(packet) = event else { return None };
    match packet {
        v5::Incoming::Publish(message) => Some(BrokerPacket::Message(message.into())),
        v5::Incoming::SubAck(answer) => {
            let granted = SubscribeReasonCode::Success(QoS::AtLeastOnce);
            Some(BrokerPacket::Answer(check_granted(&answer.return_codes, granted)))
        }
        v5::Incoming::UnsubAck(_) => Some(BrokerPacket::Answer(Ok(()))),
        _ => None,
    }
}

/// Converts an MQTT 3.1.1 event. `None` for one that ingest ignores.
fn from_v3(event: v3::Event) -> Option<BrokerPacket> {
    let v3::Event::Incoming(packet) = event else { return None };
    match packet {
        v3::Incoming::Publish(v3::Publish { dup, qos, retain, topic, pkid, payload }) => {
            let (qos, topic) = (v5::mqttbytes::qos(qos as u8)?, topic.into());
            let message = Publish { dup, qos, retain, topic, pkid, payload, properties: None };
            Some(BrokerPacket::Message(message.into()))
        }
        v3::Incoming::SubAck(answer) => {
            let granted = v3::SubscribeReasonCode::Success(v3::QoS::AtLeastOnce);
            Some(BrokerPacket::Answer(check_granted(&answer.return_codes, granted)))
        }
        v3::Incoming::UnsubAck(_) => Some(BrokerPacket::Answer(Ok(()))),
        _ => None,
    }
}

/// Fails unless the broker's answer to a subscription consists of exactly the one code `granted`.
fn check_granted<T: PartialEq + std::fmt::Debug>(codes: &[T], granted: T) -> anyhow::Result<()> {
    ensure!(codes == [granted], "it answers {codes:?} to a subscription with QoS 1");
    Ok(())
}
