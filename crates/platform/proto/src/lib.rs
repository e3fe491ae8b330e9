//! The protobuf messages of `proto/`, and their conversions to and from Portent's own types.

mod accounts;
mod alarms;
mod attributes;
mod codec;
mod datasets;
mod delivery;
mod forecasts;
mod matches;
mod rule_set;
mod stamp;
mod table;
mod transitions;
mod value;

pub use codec::{Undecodable, decode_untrusted};
pub use datasets::DatasetEvents;
pub use rule_set::{SHADOW_SUFFIX, is_shadow};
pub use table::{MalformedTable, Table, TableWriter};
pub use transitions::{AlarmDetail, shard_of};
pub use value::{fields, from_wire, text_of, to_wire};

/// Every file of `proto/`, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The grace of the live clock, where a batch gives none.
pub const DEFAULT_GRACE_MS: i64 = 5_000;

/// A census counts a type's readings this far, which is enough to say that a field does not come.
pub const ENOUGH_READINGS: u32 = 1_000;

/// Where each class of `Timeliness.events_by_delay` ends. One more has the rest.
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
