//! What every input protocol is given, and the limits that they share.

use portent_formats::Mapping;
use portent_runtime::Platform;

use crate::queue::IngestQueue;
use crate::settings::Settings;

/// The largest HTTP body, gRPC request or MQTT packet.
pub(crate) const MAX_MESSAGE_BYTES: usize = 8 << 20;

/// How many batches of one connection may be queued and not yet stored.
pub(crate) const MAX_BATCHES_IN_FLIGHT: usize = 64;

pub(crate) struct IngestContext {
    pub(crate) platform: Platform,
    pub(crate) settings: Settings,
    pub(crate) mapping: Mapping,
    /// Which source (message shape) of the mapping decodes lines sent over TCP.
    pub(crate) tcp_source: Option<String>,
    pub(crate) queue: IngestQueue,
}
