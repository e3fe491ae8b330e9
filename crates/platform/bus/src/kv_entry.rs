//! A key-value entry that several processes may update by compare-and-set.

use std::sync::Arc;

use bytes::Bytes;

use crate::bus::Bus;
use crate::error::{BusError, BusResult};
use crate::message::Headers;
use crate::retry::{Backoff, retry_while_unavailable};

/// A value stored as the last message on one subject. The methods retry while the bus is
/// unavailable.
pub struct KvEntry {
    bus: Arc<dyn Bus>,
    subject: String,
    /// The sequence of the value last read or written, or 0 if there was none.
    revision: u64,
}

impl KvEntry {
    /// A handle for the value on `subject`. A write before any read expects the subject to be
    /// empty.
    pub fn new(bus: Arc<dyn Bus>, subject: String) -> Self {
        Self { bus, subject, revision: 0 }
    }

    /// Reads the present value, which the next write expects to replace. `None` if there is none.
    pub async fn read(&mut self) -> BusResult<Option<Bytes>> {
        let message = retry_while_unavailable(|| self.bus.last(&self.subject)).await?;
        self.revision = message.as_ref().map_or(0, |message| message.sequence);
        Ok(message.map(|message| message.payload))
    }

    /// Replaces the value last read or written, or fails with [`BusError::Conflict`].
    pub async fn write(&mut self, value: Bytes) -> BusResult<()> {
        let mut backoff = Backoff::default();
        loop {
            let headers = Headers::new();
            match self.bus.append(&self.subject, self.revision, &headers, value.clone()).await {
                Ok(revision) => {
                    self.revision = revision;
                    return Ok(());
                }
                // This write or an earlier try may have been stored although no acknowledgement
                // arrived. Read the value back to find out.
                Err(error @ (BusError::Conflict | BusError::Unavailable(_))) => {
                    match retry_while_unavailable(|| self.bus.last(&self.subject)).await? {
                        last if last.as_ref().map_or(0, |last| last.sequence) == self.revision => {
                            backoff.pause(&error).await
                        }
                        Some(last) if last.payload == value => {
                            self.revision = last.sequence;
                            return Ok(());
                        }
                        _ => return Err(BusError::Conflict),
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }
}
