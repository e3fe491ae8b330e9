//! Appends to a subject that several processes write, by compare-and-set.

use bytes::Bytes;
use portent_bus::{Backoff, BusError, MAX_PAYLOAD_BYTES, blob, persist};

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
        payload: Bytes,
        provenance: Provenance,
    ) -> Result<u64, BusError> {
        let position = Some(Position { input: number, part: 0 });
        let envelope = Envelope { position, previous: after, blob: None, provenance };
        self.append_in(envelope, subject, payload).await
    }

    /// Stores a message that has no position, and so covers nothing that a stage will write. It
    /// waits out outages. Nobody else may be writing the subject, whose last message is `after`.
    pub(crate) async fn put(
        &self,
        subject: &str,
        after: u64,
        payload: Bytes,
    ) -> Result<u64, BusError> {
        let envelope = || Envelope { previous: after, ..Envelope::default() };
        let mut backoff = Backoff::default();
        loop {
            match persist(|| self.append_in(envelope(), subject, payload.clone())).await {
                // An earlier try has been stored, or is still under way.
                Err(error @ BusError::Conflict) => match self.end_of(subject).await? {
                    end if end == after => backoff.pause(&error).await,
                    end => return Ok(end),
                },
                stored => return stored,
            }
        }
    }

    async fn append_in(
        &self,
        mut envelope: Envelope,
        subject: &str,
        mut payload: Bytes,
    ) -> Result<u64, BusError> {
        if payload.len() > MAX_PAYLOAD_BYTES {
            let group = portent_bus::stream_of(subject);
            envelope.blob = Some(blob::put(&**self.bus(), group, &payload).await?.name);
            payload.clear();
        }
        let after = envelope.previous;
        self.bus().append(subject, after, &envelope.into_headers(), payload).await
    }
}
