//! Reads frames on a thread of its own.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::{iter, mem, thread};

use super::frames::{Frame, Frames};
use crate::{ErrorKind, ReadError};

/// Enough to keep both threads busy, and few enough to stay in the processor's cache.
const FRAMES_IN_FLIGHT: usize = 3;

/// [`Frames`] that keep a few ahead.
pub(super) struct FramesAhead {
    full: Receiver<(Frame, Result<bool, ReadError>)>,
    used: SyncSender<Frame>,
}

impl FramesAhead {
    pub(super) fn start(mut frames: Frames) -> Result<Self, ReadError> {
        let (send_full, full) = mpsc::sync_channel(FRAMES_IN_FLIGHT);
        let (used, receive_used) = mpsc::sync_channel(FRAMES_IN_FLIGHT);
        let started = thread::Builder::new().name("parquet".to_owned()).spawn(move || {
            let fresh = iter::repeat_with(Frame::default).take(FRAMES_IN_FLIGHT);
            for mut frame in fresh.chain(receive_used) {
                let goes_on = frames.next(&mut frame);
                let is_last = !matches!(goes_on, Ok(true));
                if send_full.send((frame, goes_on)).is_err() || is_last {
                    break;
                }
            }
        });
        started.map(|_| Self { full, used }).map_err(|error| {
            ReadError::new(
                ErrorKind::Io,
                None,
                format!("cannot start a thread to read it: {error}"),
            )
        })
    }

    /// Does what [`Frames::next`] does.
    pub(super) fn next(&self, frame: &mut Frame) -> Result<bool, ReadError> {
        let stopped = |_| ReadError::new(ErrorKind::Io, None, "the reading thread has stopped");
        let (next, goes_on) = self.full.recv().map_err(stopped)?;
        // This fails only once the file has ended.
        _ = self.used.send(mem::replace(frame, next));
        goes_on
    }
}
