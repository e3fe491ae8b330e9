//! Turns bytes into text on a thread of its own.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Instant;
use std::{mem, thread};

use crate::text::TextSource;
use crate::{BadLine, ErrorKind, ReadError};

/// Enough to last while the thread waits for a core.
const CHUNKS_IN_FLIGHT: usize = 8;

/// A [`TextSource`] that keeps a few reads ahead.
///
/// The thread is not waited for, as it may be blocked on a source that never ends. It stops after
/// its next read.
pub(crate) struct ReadAhead {
    full: Receiver<Chunk>,
    used: SyncSender<String>,
    /// One that has been waited for.
    next: Option<Chunk>,
}

/// What one call of [`TextSource::fill`] gave.
struct Chunk {
    text: String,
    bad_lines: Vec<BadLine>,
    goes_on: Result<bool, ReadError>,
}

impl ReadAhead {
    pub(crate) fn start(mut source: TextSource) -> Result<Self, ReadError> {
        let (send_full, full) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        let (used, receive_used) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        let started = thread::Builder::new().name("text".to_owned()).spawn(move || {
            for mut text in vec![String::new(); CHUNKS_IN_FLIGHT].into_iter().chain(receive_used) {
                text.clear();
                let mut bad_lines = Vec::new();
                let goes_on = source.fill(&mut text, &mut bad_lines);
                let is_last = !matches!(goes_on, Ok(true));
                if send_full.send(Chunk { text, bad_lines, goes_on }).is_err() || is_last {
                    break;
                }
            }
        });
        started.map(|_| Self { full, used, next: None }).map_err(|error| {
            ReadError::new(
                ErrorKind::Io,
                None,
                format!("cannot start a thread to read it: {error}"),
            )
        })
    }

    /// Waits until [`Self::fill`] would not, but no longer than until then.
    pub(crate) fn is_ready_by(&mut self, deadline: Instant) -> bool {
        if self.next.is_none() {
            match self.full.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Err(RecvTimeoutError::Timeout) => return false,
                received => self.next = received.ok(),
            }
        }
        true
    }

    /// Does what [`TextSource::fill`] does.
    pub(crate) fn fill(
        &mut self,
        text: &mut String,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<bool, ReadError> {
        let stopped = |_| ReadError::new(ErrorKind::Io, None, "the reading thread has stopped");
        let mut chunk = self.next.take().map_or_else(|| self.full.recv(), Ok).map_err(stopped)?;
        if text.is_empty() {
            mem::swap(text, &mut chunk.text);
        } else {
            text.push_str(&chunk.text);
        }
        bad_lines.append(&mut chunk.bad_lines);
        // This fails only once the source has ended.
        let _ = self.used.send(chunk.text);
        chunk.goes_on
    }
}
