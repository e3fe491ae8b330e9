//! Fills buffers on a background thread, ahead of their consumer.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Instant;
use std::{iter, thread};

use crate::error::{ErrorKind, ReadError};

/// The result of filling a buffer: `Ok(true)` if more input follows, and `Ok(false)` at the end.
type FillResult = Result<bool, ReadError>;

/// A background thread that fills a fixed pool of buffers.
///
/// The thread is never joined, as it may be blocked on a source that never ends. Once this is
/// dropped, it stops after its next read.
pub(crate) struct ReadAhead<B> {
    /// Receives the buffers that the thread has filled.
    full: Receiver<(B, FillResult)>,
    /// Returns emptied buffers to the thread.
    used: SyncSender<B>,
    /// A buffer that [`Self::is_ready_by`] has received and [`Self::take`] has not yet used.
    next: Option<(B, FillResult)>,
}

impl<B: Default + Send + 'static> ReadAhead<B> {
    /// Starts a thread that calls `fill` on each of `buffers` buffers in turn, until `fill` returns
    /// `Ok(false)` or an error.
    pub(crate) fn start(
        name: &str,
        buffers: usize,
        mut fill: impl FnMut(&mut B) -> FillResult + Send + 'static,
    ) -> Result<Self, ReadError> {
        let (send_full, full) = mpsc::sync_channel(buffers);
        let (used, receive_used) = mpsc::sync_channel(buffers);
        let started = thread::Builder::new().name(name.to_owned()).spawn(move || {
            for mut buffer in iter::repeat_with(B::default).take(buffers).chain(receive_used) {
                let has_more = fill(&mut buffer);
                let is_last = !matches!(has_more, Ok(true));
                if send_full.send((buffer, has_more)).is_err() || is_last {
                    break;
                }
            }
        });
        started.map(|_| Self { full, used, next: None }).map_err(|error| {
            let cause = format!("cannot start a thread to read it: {error}");
            ReadError::new(ErrorKind::Io, None, cause)
        })
    }

    /// Waits for the next buffer until `deadline`. Returns true if [`Self::take`] will not block.
    pub(crate) fn is_ready_by(&mut self, deadline: Instant) -> bool {
        if self.next.is_none() {
            match self.full.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Err(RecvTimeoutError::Timeout) => return false,
                received => self.next = received.ok(),
            }
        }
        true
    }

    /// Waits for the next filled buffer, passes it to `consume`, and returns it to the thread.
    /// Returns the result of filling it.
    pub(crate) fn take(&mut self, consume: impl FnOnce(&mut B)) -> FillResult {
        let stopped = |_| ReadError::new(ErrorKind::Io, None, "the reading thread has stopped");
        let (mut buffer, has_more) =
            self.next.take().map_or_else(|| self.full.recv(), Ok).map_err(stopped)?;
        consume(&mut buffer);
        // Sending fails only if the thread has stopped, and so needs no more buffers.
        _ = self.used.send(buffer);
        has_more
    }
}
