//! Turns bytes into text on a thread of its own.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::{io, mem, thread};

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
}

/// What one call of [`TextSource::fill`] gave.
struct Chunk {
    text: String,
    bad_lines: Vec<BadLine>,
    goes_on: Result<bool, ReadError>,
}

impl ReadAhead {
    pub(crate) fn start(mut source: TextSource) -> io::Result<Self> {
        let (send_full, full) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        let (used, receive_used) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        thread::Builder::new().name("text".to_owned()).spawn(move || {
            for mut text in vec![String::new(); CHUNKS_IN_FLIGHT].into_iter().chain(receive_used) {
                text.clear();
                let mut bad_lines = Vec::new();
                let goes_on = source.fill(&mut text, &mut bad_lines);
                let is_last = !matches!(goes_on, Ok(true));
                if send_full.send(Chunk { text, bad_lines, goes_on }).is_err() || is_last {
                    break;
                }
            }
        })?;
        Ok(Self { full, used })
    }

    /// Does what [`TextSource::fill`] does.
    pub(crate) fn fill(
        &mut self,
        text: &mut String,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<bool, ReadError> {
        let stopped = |_| ReadError::new(ErrorKind::Io, None, "the reading thread has stopped");
        let mut chunk = self.full.recv().map_err(stopped)?;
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
