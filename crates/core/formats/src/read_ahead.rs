//! Fills buffers on a thread of its own.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Instant;
use std::{iter, thread};

use crate::{ErrorKind, ReadError};

/// Whether more follows a buffer, or why reading has stopped.
type GoesOn = Result<bool, ReadError>;

/// Keeps a few buffers ahead of their reader.
///
/// The thread is not waited for, as it may be blocked on a source that never ends. It stops after
/// its next read.
pub(crate) struct ReadAhead<B> {
    full: Receiver<(B, GoesOn)>,
    used: SyncSender<B>,
    /// One that has been waited for.
    next: Option<(B, GoesOn)>,
}

impl<B: Default + Send + 'static> ReadAhead<B> {
    /// Has `fill` replace the contents of so many buffers in turn, until it does not go on.
    pub(crate) fn start(
        name: &str,
        buffers: usize,
        mut fill: impl FnMut(&mut B) -> GoesOn + Send + 'static,
    ) -> Result<Self, ReadError> {
        let (send_full, full) = mpsc::sync_channel(buffers);
        let (used, receive_used) = mpsc::sync_channel(buffers);
        let started = thread::Builder::new().name(name.to_owned()).spawn(move || {
            for mut buffer in iter::repeat_with(B::default).take(buffers).chain(receive_used) {
                let goes_on = fill(&mut buffer);
                let is_last = !matches!(goes_on, Ok(true));
                if send_full.send((buffer, goes_on)).is_err() || is_last {
                    break;
                }
            }
        });
        started.map(|_| Self { full, used, next: None }).map_err(|error| {
            let cause = format!("cannot start a thread to read it: {error}");
            ReadError::new(ErrorKind::Io, None, cause)
        })
    }

    /// Waits until [`Self::take`] would not, but no longer than until then.
    pub(crate) fn is_ready_by(&mut self, deadline: Instant) -> bool {
        if self.next.is_none() {
            match self.full.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Err(RecvTimeoutError::Timeout) => return false,
                received => self.next = received.ok(),
            }
        }
        true
    }

    /// Lends the next buffer to `empty`, and returns what filling it did.
    pub(crate) fn take(&mut self, empty: impl FnOnce(&mut B)) -> GoesOn {
        let stopped = |_| ReadError::new(ErrorKind::Io, None, "the reading thread has stopped");
        let (mut buffer, goes_on) =
            self.next.take().map_or_else(|| self.full.recv(), Ok).map_err(stopped)?;
        empty(&mut buffer);
        // This fails only once the source has ended.
        _ = self.used.send(buffer);
        goes_on
    }
}
