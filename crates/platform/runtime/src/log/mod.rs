//! Logs in which each message occurs once, and in which a missing message is noticed.
//!
//! After a power loss, a stream may have lost its newest messages, and NATS then reuses their
//! sequence numbers. So each output has a [`Position`] that is based on the time at which its input
//! was stored, and each message names the position that it follows. Later messages are then never
//! mistaken for repeats, and gaps can be detected.

mod append;
mod appender;
mod envelope;
mod position;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use position::serial_after;
pub use position::{Position, Provenance};
pub(crate) use reader::bookmark_of;
pub use reader::{Entry, ReadOutcome, Reader};
pub use writer::{WriteBarrier, Writer, Writers};
