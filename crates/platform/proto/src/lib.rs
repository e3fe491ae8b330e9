//! The protobuf messages of `proto/`, and their conversions to and from the core's data types.
//!
//! The runtime and every service depend on this crate, so it must not depend on the engine, the
//! compiler, the forecaster or the tuner. Conversions that need those are in `portent-convert`.

mod alarm_places;
mod alarms;
mod attributes;
mod codec;
mod datasets;
mod matches;
mod outline;
mod shadow;
mod stamp;
mod table;
mod transitions;
mod value;

pub use codec::{Undecodable, decode_untrusted};
pub use datasets::DatasetEvents;
pub use shadow::{SHADOW_SUFFIX, is_shadow};
pub use table::{MalformedTable, Table, TableWriter};
pub use transitions::{AlarmDetail, shard_of_detail};
pub use value::{fields, from_wire, text_of, to_wire};

/// Every file of `proto/`, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The grace (minimum wait for late events) on the live clock, unless a batch specifies its own.
pub const DEFAULT_GRACE_MS: i64 = 5_000;

/// The most readings of one event type that a `Census` message counts. A census compares the fields
/// that arrive with those that the rules read, and this many readings are enough to conclude that a
/// field never arrives.
pub const CENSUS_MAX_READINGS: u32 = 1_000;

/// The upper bounds of the histogram buckets of `Timeliness.events_by_delay`. A last bucket counts
/// all longer delays.
pub const DELAY_BOUNDS_MS: [i64; 5] = [1_000, 10_000, 60_000, 600_000, 3_600_000];

macro_rules! packages {
    ($($module:ident: $package:literal),* $(,)?) => {$(
        #[doc = concat!("`portent.", $package, "`")]
        #[allow(missing_docs, clippy::large_enum_variant, reason = "generated")]
        pub mod $module {
            pub mod v1 {
                include!(concat!(env!("OUT_DIR"), "/portent.", $package, ".v1.rs"));
            }
        }
    )*};
}

packages! {
    alarm: "alarm",
    console: "console",
    control: "control",
    event: "event",
    evidence: "evidence",
    forecast: "forecast",
    ingest: "ingest",
    progress: "progress",
    r#match: "r#match",
    reading: "reading",
    state: "state",
    status: "status",
    tuning: "tuning",
}
