//! Appends to a subject that several processes write, by compare-and-set.

use bytes::Bytes;
use portent_bus::{BusError, MAX_PAYLOAD_BYTES, blob};

use super::{Envelope, Position, Provenance};
use crate::Platform;

impl Platform {
    /// Tries once to store a subject's `number`th message, if its last has the sequence `after`.
    /// A payload of any size reaches a [`Reader`](super::Reader) whole.
    pub async fn append(
        &self,
        subject: &str,
        after: u64,
        number: u64,
        mut payload: Bytes,
        provenance: Provenance,
    ) -> Result<u64, BusError> {
        let mut blob = None;
        if payload.len() > MAX_PAYLOAD_BYTES {
            let group = portent_bus::stream_of(subject);
            blob = Some(blob::put(&**self.bus(), group, &payload).await?.name);
            payload.clear();
        }
        let position = Some(Position { input: number, part: 0 });
        let envelope = Envelope { position, previous: after, blob, provenance };
        self.bus().append(subject, after, &envelope.into_headers(), payload).await
    }
}
