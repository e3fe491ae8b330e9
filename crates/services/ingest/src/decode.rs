//! Decodes a device's message into readings and dead letters, for every protocol that carries text.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use portent_event::Timestamp;
use portent_formats::{Mapping, Payload, PayloadDecoder, PayloadOptions, Topic};
use portent_runtime::health::Condition;

use crate::run::Run;
use crate::{Context, metrics};

pub(crate) const JSON_LINES: &str = "application/x-ndjson";

/// A device's message, with the metadata that its protocol provides.
#[derive(Default)]
pub(crate) struct Message<'a> {
    pub(crate) payload: &'a [u8],
    pub(crate) content_type: &'a str,
    pub(crate) topic: Option<Topic<'a>>,
    /// The name of the source in the mapping that the sender asks for.
    pub(crate) source: Option<&'a str>,
    pub(crate) id: &'a str,
    pub(crate) headers: &'a [(&'a str, &'a str)],
    /// When the message first arrived, if it is being resent.
    pub(crate) received: Option<Timestamp>,
}

/// Reads a mapping file.
pub fn load_mapping(path: &Path) -> anyhow::Result<Mapping> {
    let text = portent_formats::read_text(path, Mapping::MAX_BYTES);
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    Mapping::parse(&text).with_context(|| path.display().to_string())
}

pub(crate) struct Decoder<'a> {
    pub(crate) context: &'a Context,
    decoder: PayloadDecoder,
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(context: &'a Context) -> Self {
        let mut options = PayloadOptions::default();
        options.reading.key_field = context.settings.key_field.clone();
        options.requires_time = context.settings.clock == portent_proto::event::v1::Clock::Replay;
        options.mapping = context.mapping.clone();
        Self { context, decoder: PayloadDecoder::new(&options) }
    }

    pub(crate) fn decode(&mut self, message: &Message<'_>, run: &mut Run) {
        let mut payload = Payload::new(message.payload, message.received.unwrap_or(run.arrival));
        payload.source = message.source;
        payload.valid_times = self.context.settings.valid_times(run.arrival);
        payload.format = portent_formats::Format::from_content_type(message.content_type);
        (payload.topic, payload.id, payload.headers) = (message.topic, message.id, message.headers);
        let mut rejected = Vec::new();
        run.undated.extend(self.decoder.decode(&payload, &mut run.readings, &mut rejected));
        run.bytes += message.payload.len();
        for piece in rejected {
            if piece.is_untimely {
                metrics::count_quarantined();
            }
            let letter = run.reject(piece.reason(), &piece.bytes);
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

/// Logs each of the mapping's selectors that finds nothing, and reports those that look misspelt.
pub(crate) async fn watch_mapping(context: Arc<Context>) {
    const INTERVAL: Duration = Duration::from_secs(1);
    /// How many readings must lack a field before that is logged, as a field may just be rare. One
    /// that looks misspelt is logged at once.
    const ENOUGH_READINGS: u64 = 100;
    let Context { platform, mapping, .. } = &*context;
    let indicator = platform.health().indicator(Condition::FieldNeverArrives, "mapping");
    let mut logged = HashSet::new();
    while platform.shutdown().run_until_cancelled(tokio::time::sleep(INTERVAL)).await.is_some() {
        let misspelt =
            Vec::from_iter(mapping.absences(1).into_iter().filter(|it| it.looks_misspelt));
        indicator
            .set(misspelt.first().map(|it| format!("has a fault in its mapping: {}", it.text)));
        for absence in misspelt.into_iter().chain(mapping.absences(ENOUGH_READINGS)) {
            if logged.insert(absence.text.clone()) {
                tracing::warn!("{}", absence.text);
            }
        }
    }
}
