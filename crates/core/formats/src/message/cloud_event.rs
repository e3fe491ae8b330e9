//! Unwraps CloudEvents 1.0. An event's data is read like any other message.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use portent_event::Value;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::envelope::Envelope;
use super::parser::MessageParser;
use super::payload::Rejected;
use crate::cell::{Cell, Syntax};
use crate::error::Fault;
use crate::syntax::format::Format;
use crate::time::parser::read_standalone;

/// A CloudEvent in structured mode, that is, as one JSON object. The field names are the
/// specification's attributes.
#[derive(Clone, Deserialize, Serialize)]
struct Event<'a> {
    specversion: String,
    id: String,
    source: String,
    r#type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    datacontenttype: Option<String>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    data: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_base64: Option<String>,
}

/// Converts a CloudEvent in binary mode (attributes in headers) to structured mode (one JSON
/// object). `None` if the message is not in binary mode. A `format` of CloudEvents always means
/// structured mode, because such an event may repeat its attributes in headers.
pub(super) fn structured(
    headers: &[(&str, &str)],
    data: &[u8],
    format: Option<Format>,
) -> Option<Vec<u8>> {
    if format == Some(Format::CloudEvents) {
        return None;
    }
    let mut event = serde_json::Map::new();
    for (name, value) in headers {
        if let Some(attribute) = name.to_ascii_lowercase().strip_prefix("ce-") {
            event.insert(attribute.into(), percent_decode_str(value).decode_utf8_lossy().into());
        }
    }
    event.get("specversion")?;
    event.extend(format.map(|format| ("datacontenttype".into(), format.content_type().into())));
    event.insert("data_base64".into(), BASE64_STANDARD.encode(data).into());
    serde_json::to_vec(&event).ok()
}

/// Shortens a type such as `com.example.Sensor.v2` to `Sensor`.
fn short_type(ty: &str) -> &str {
    let is_version = |word: &&str| word.strip_prefix('v').is_some_and(|n| n.parse::<u32>().is_ok());
    ty.rsplit('.').find(|word| !is_version(word)).unwrap_or(ty)
}

impl MessageParser {
    /// Adds the readings of one CloudEvent. Each rejected line, row or element of its data is
    /// wrapped in a CloudEvent of its own, so that it can be resent.
    pub(super) fn add_cloud_event(
        &mut self,
        json: &str,
        outer: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let event: Event = serde_json::from_str(json)
            .map_err(|error| Fault::bad_line(format!("this is not a CloudEvent: {error}")))?;
        if event.specversion != "1.0" {
            return Err(Fault::bad_value(&event.specversion, "is not the specversion 1.0"));
        }
        let time = event.time.as_deref().map(|time| Cell::new(time, Syntax::String));
        let read = |cell| read_standalone(&cell, &Default::default(), &Default::default());
        let time = time.map(read).transpose()?;
        let entity = Value::from(&**event.subject.as_ref().unwrap_or(&event.source));
        let envelope = Envelope {
            time: time.or(outer.time),
            ty: short_type(&event.r#type),
            entity: Some(&entity),
            id: &format!("{} {}", event.source, event.id),
            ..*outer
        };

        let format = event.datacontenttype.as_deref().and_then(Format::from_content_type);
        if format == Some(Format::CloudEvents) {
            return Err(Fault::bad_line("a CloudEvent's data cannot be another CloudEvent"));
        }
        let text = event.data.and_then(|data| serde_json::from_str::<String>(data.get()).ok());
        let data = match (&event.data_base64, text, event.data) {
            (Some(encoded), ..) => BASE64_STANDARD
                .decode(encoded)
                .map_err(|_| Fault::bad_line("`data_base64` is not base64"))?,
            (None, Some(text), _) => text.into(),
            (None, None, data) => data.map_or("", RawValue::get).into(),
        };
        let data = if data.is_empty() { b"{}" } else { &data[..] };
        let own_format = self.format().filter(|format| *format != Format::CloudEvents);
        let rejected_before = self.collector.rejected.len();
        self.add_payload(data, own_format.or(format), &envelope)?;

        for piece in self.collector.rejected.split_off(rejected_before) {
            let alone = Event {
                id: piece.id.get(event.source.len() + 1..).unwrap_or(&event.id).to_owned(),
                datacontenttype: piece.format.map(|format| format.content_type().to_owned()),
                data: None,
                data_base64: Some(BASE64_STANDARD.encode(&piece.bytes)),
                ..event.clone()
            };
            let bytes = serde_json::to_vec(&alone).expect("its keys are text");
            let format = Some(Format::CloudEvents);
            let id = outer.id.to_owned();
            self.collector.push_rejected(Rejected { bytes, format, id, line: None, ..piece });
            if self.collector.is_full() {
                break;
            }
        }
        Ok(())
    }
}
