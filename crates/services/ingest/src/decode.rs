//! Decodes a device's message into readings and dead letters, for every protocol that carries text.

use portent_event::Timestamp;
use portent_formats::{Payload, PayloadDecoder, PayloadOptions, Topic};

use crate::batch::IngestBatch;
use crate::context::IngestContext;
use crate::metrics;

pub(crate) const JSON_LINES: &str = "application/x-ndjson";

/// A device's message, with the metadata that its protocol provides.
#[derive(Default)]
pub(crate) struct DeviceMessage<'a> {
    pub(crate) payload: &'a [u8],
    pub(crate) content_type: &'a str,
    pub(crate) topic: Option<Topic<'a>>,
    /// The mapping's source (message shape) to decode the message with, if the sender named one.
    pub(crate) source: Option<&'a str>,
    /// The id that the sender gave the message, for recognising retries. Empty if it has none.
    pub(crate) id: &'a str,
    pub(crate) headers: &'a [(&'a str, &'a str)],
    /// When the message first arrived, if it is being resent.
    pub(crate) received: Option<Timestamp>,
}

pub(crate) struct MessageDecoder<'a> {
    pub(crate) context: &'a IngestContext,
    decoder: PayloadDecoder,
}

impl<'a> MessageDecoder<'a> {
    pub(crate) fn new(context: &'a IngestContext) -> Self {
        let mut options = PayloadOptions::default();
        options.read_options.key_field = context.settings.key_field.clone();
        options.requires_time = context.settings.clock == portent_proto::event::v1::Clock::Replay;
        options.mapping = context.mapping.clone();
        Self { context, decoder: PayloadDecoder::new(&options) }
    }

    pub(crate) fn decode(&mut self, message: &DeviceMessage<'_>, batch: &mut IngestBatch) {
        let mut payload = Payload::new(message.payload, message.received.unwrap_or(batch.arrival));
        payload.source = message.source;
        payload.valid_times = self.context.settings.valid_times(batch.arrival);
        payload.format = portent_formats::Format::from_content_type(message.content_type);
        (payload.topic, payload.id, payload.headers) = (message.topic, message.id, message.headers);
        let mut rejected = Vec::new();
        batch.undated.extend(self.decoder.decode(&payload, &mut batch.readings, &mut rejected));
        batch.bytes += message.payload.len();
        for piece in rejected {
            if piece.is_time_out_of_range {
                metrics::count_quarantined();
            }
            let letter = batch.reject(piece.reason(), &piece.bytes);
            letter.id = piece.id;
            letter.time_ms = payload.arrival.millis();
            if let Some(source) = self.decoder.source_of(&payload) {
                source.clone_into(&mut letter.source);
            }
            letter.content_type =
                piece.format.map_or("", |format| format.content_type()).to_owned();
            if let Some(Topic::Mqtt(topic) | Topic::Nats(topic)) = message.topic {
                letter.topic = topic.to_owned();
                let is_mqtt = matches!(message.topic, Some(Topic::Mqtt(_)));
                letter.protocol = if is_mqtt { "mqtt" } else { "nats" }.to_owned();
            }
        }
    }
}
