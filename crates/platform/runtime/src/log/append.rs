//! Appends to a subject that several processes write, by compare-and-set.

use bytes::Bytes;
use portent_bus::{Backoff, BusError, BusResult, MAX_PAYLOAD_BYTES, blob, retry_while_unavailable};
use portent_proto::state::v1::Cursor;

use super::envelope::{Envelope, Location};
use super::position::{Position, Provenance, serial_after};
use crate::platform::Platform;
use crate::streams::Stream;

impl Platform {
    /// Tries once to store a message, if the subject's last message has the sequence `after`.
    ///
    /// A payload that is too large for a message goes into a blob. The blob stays until it is
    /// [removed](Self::remove_blob_of), even if the message is never stored or is trimmed.
    pub async fn append(
        &self,
        subject: &str,
        after: u64,
        payload: Bytes,
        provenance: Provenance,
    ) -> BusResult<u64> {
        let last = self.bus().last(subject).await?;
        let follows = last.and_then(|last| Envelope::parse(&last).position).unwrap_or_default();
        let input = serial_after(follows.input, self.clock().now_ms());
        let envelope = Envelope {
            position: Some(Position { input, part: 0 }),
            follows: Some(follows),
            previous: after,
            provenance,
            ..Envelope::default()
        };
        self.append_with_envelope(envelope, subject, payload).await
    }

    /// Removes the blob with a message's payload, if any. Readers then treat the message as a gap.
    pub async fn remove_blob_of(&self, stream: Stream, sequence: u64) -> BusResult<()> {
        let Some(name) = self.blob_of(stream, sequence).await? else { return Ok(()) };
        blob::remove(&**self.bus(), &name).await
    }

    /// Whether a message's payload was in a blob that is gone.
    pub async fn lacks_blob_of(&self, stream: Stream, sequence: u64) -> BusResult<bool> {
        let Some(name) = self.blob_of(stream, sequence).await? else { return Ok(false) };
        Ok(!blob::has_last_chunk(&**self.bus(), &name).await?)
    }

    /// The name of the blob with a message's payload. `None` if the message is gone or has no blob.
    async fn blob_of(&self, stream: Stream, sequence: u64) -> BusResult<Option<String>> {
        let message = retry_while_unavailable(|| self.bus().get(stream.name, sequence)).await?;
        Ok(message.and_then(|message| match Envelope::parse(&message).location {
            Location::Blob(name) => Some(name),
            _ => None,
        }))
    }

    /// Stores a payload exactly once, despite competing writers and lost acknowledgements.
    pub async fn append_once(&self, subject: &str, payload: Bytes) -> BusResult<()> {
        let mut after = self.end_of(subject).await?;
        let mut backoff = Backoff::default();
        loop {
            match self.append(subject, after, payload.clone(), Provenance::default()).await {
                Err(error @ (BusError::Conflict | BusError::Unavailable(_))) => {
                    backoff.pause(&error).await
                }
                stored => return stored.map(drop),
            }
            let (tried, end) = (after, self.end_of(subject).await?);
            after = end;
            let cursor = Cursor { sequence: tried, ..Cursor::default() };
            if end > tried && self.read(subject, cursor).next().await?.payload == payload {
                return Ok(());
            }
        }
    }

    /// Stores a message on a subject that nobody else is writing, and whose last message has the
    /// sequence `after`. Retries through outages, and returns the new message's sequence.
    ///
    /// The message has no [`Position`], so readers never drop a stage's later output as a repeat of
    /// it.
    pub(crate) async fn put(&self, subject: &str, after: u64, payload: Bytes) -> BusResult<u64> {
        let envelope = Envelope { previous: after, ..Envelope::default() };
        let mut backoff = Backoff::default();
        loop {
            let append = || self.append_with_envelope(envelope.clone(), subject, payload.clone());
            match retry_while_unavailable(append).await {
                // With no other writer, a conflict means that an earlier try of this write has been
                // stored, or is still in progress.
                Err(error @ BusError::Conflict) => match self.end_of(subject).await? {
                    end if end == after => backoff.pause(&error).await,
                    end => return Ok(end),
                },
                stored => return stored,
            }
        }
    }

    /// Tries once to store a message with the headers in `envelope`. A payload that is too large
    /// for a message goes into a blob.
    async fn append_with_envelope(
        &self,
        mut envelope: Envelope,
        subject: &str,
        mut payload: Bytes,
    ) -> BusResult<u64> {
        if payload.len() > MAX_PAYLOAD_BYTES {
            let group = portent_bus::stream_of(subject);
            envelope.location =
                Location::Blob(blob::put(&**self.bus(), group, &payload).await?.name);
            payload.clear();
        }
        let after = envelope.previous;
        self.bus().append(subject, after, &envelope.into_headers(), payload).await
    }
}
