//! Logs of messages, in JetStream or in memory.
//!
//! A [`Bus`] has one primitive: a stream whose subjects are appended to with compare-and-set.
//! [`KvEntry`] and [`blob`] are built on that primitive, so they work on both backends.

pub mod blob;
mod bus;
mod error;
mod jetstream;
mod kv_entry;
mod memory;
mod message;
mod retry;

pub use async_nats::ServerAddr;
pub use bus::{Bus, Stall, remove_all};
pub use error::{BusError, BusResult};
pub use jetstream::{Domain, Grant, JetStream, Login, Permissions, Prefix, Quota};
pub use kv_entry::KvEntry;
pub use memory::{Memory, StreamSnapshot};
pub use message::{
    Bookmark, Headers, MAX_PAYLOAD_BYTES, Message, Retention, StreamSpec, StreamUsage, now_ms,
    stream_of,
};
pub use retry::{Backoff, retry_while_unavailable};
