//! Every stream, with its limits. `docs/reference/nats.md` lists their subjects and messages.

use std::time::Duration;

use portent_bus::{Retention, StreamSpec, blob};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

const HOUR: Duration = Duration::from_secs(3_600);
const DAY: Duration = Duration::from_secs(24 * 3_600);

/// Each ingest process writes to subjects of its own. Readers forget such a subject once it has
/// been idle for this long.
pub(crate) const IDLE_WRITER_TIMEOUT: Duration = DAY;

/// A stream of the installation.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    /// The stream's name, and the first token of its subjects.
    pub name: &'static str,
    pub(crate) retention: RetentionPolicy,
    /// The stream's size limit, in sixteenths of the size limit of [`READINGS`].
    sixteenths: u64,
}

/// How long a stream keeps a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetentionPolicy {
    /// A message is kept until the stage that reads it has checkpointed it, and then for up to this
    /// long while the stream is under half full.
    UntilProcessed(Duration),
    /// A message is kept for this long, or until the stream is full, whether or not it has been
    /// read.
    For(Duration),
    /// A message is kept until the next message on the same subject replaces it.
    Latest,
    /// A message is kept until a component removes it explicitly.
    Always,
}

const fn stream(name: &'static str, retention: RetentionPolicy, sixteenths: u64) -> Stream {
    Stream { name, retention, sixteenths }
}

/// Readings, from ingest to the semantic service.
pub const READINGS: Stream = stream("readings", RetentionPolicy::UntilProcessed(HOUR), 16);
/// Events, from the semantic service to the matcher.
pub const EVENTS: Stream = stream("events", RetentionPolicy::UntilProcessed(HOUR), 16);
/// Events that matcher partitions pass on to the partitions that run rules across entities.
pub const FORWARDED: Stream = stream("forwarded", RetentionPolicy::UntilProcessed(HOUR), 8);
/// Rules' matches, from the matcher to the alarm sink.
pub const MATCHES: Stream = stream("matches", RetentionPolicy::UntilProcessed(DAY), 8);
/// The progress of partial matches, from the matcher to the predictor. Messages expire even if
/// unread, so that a slow predictor never blocks the matcher.
pub const PROGRESS: Stream = stream("progress", RetentionPolicy::For(DAY), 8);
/// The predictor's forecasts.
pub const FORECASTS: Stream = stream("forecasts", RetentionPolicy::For(DAY), 4);
/// Changes in alarms' conditions and early warnings, from the alarm sink's partitions and the
/// predictor to [`REGISTER`].
pub const TRANSITIONS: Stream = stream("transitions", RetentionPolicy::UntilProcessed(HOUR), 4);
/// Every update of every alarm. Updates expire even if undelivered, so that a destination that is
/// down does not hold up the others.
pub const ALARMS: Stream = stream("alarms", RetentionPolicy::For(DAY.saturating_mul(90)), 8);
/// Dead letters: rejected input, and reports of failures.
pub const DEAD: Stream = stream("dead", RetentionPolicy::For(DAY.saturating_mul(14)), 2);
/// Reports of sensors that have sent readings but are not in the catalog.
pub const DEVICES: Stream = stream("devices", RetentionPolicy::For(DAY.saturating_mul(14)), 1);
/// Every version of the rules and the catalog.
pub const CONTROL: Stream = stream("control", RetentionPolicy::Always, 2);
/// The last change of the rules or the catalog that each matcher partition has applied.
pub const APPLIED: Stream = stream("applied", RetentionPolicy::Latest, 1);
/// Settings, leases, checkpoints and other [key-value entries](crate::Platform::kv_entry).
pub const STATE: Stream = stream("state", RetentionPolicy::Latest, 4);
/// Each replica's status reports.
pub const STATUS: Stream = stream("status", RetentionPolicy::For(Duration::from_secs(60)), 1);
/// Data sets, tuning jobs, and alarms that operators have marked as true or false.
pub const TUNING: Stream = stream("tuning", RetentionPolicy::Latest, 2);
/// Content that is too large for one message: large checkpoints, large changes of the rules or the
/// catalog, and data sets.
pub const BLOBS: Stream = stream(blob::STREAM, RetentionPolicy::Always, 32);

/// Every stream.
pub const ALL: [Stream; 16] = [
    STATE,
    BLOBS,
    CONTROL,
    APPLIED,
    READINGS,
    EVENTS,
    FORWARDED,
    MATCHES,
    PROGRESS,
    FORECASTS,
    TRANSITIONS,
    ALARMS,
    DEAD,
    DEVICES,
    TUNING,
    STATUS,
];

/// The subject in [`DEAD`] for reports of lost messages.
pub const LOSSES: &str = "dead.lost";

/// The last token of the subjects on which the console relays changes of rules and the catalog.
pub const CHANGE_WRITER: &str = "control";

/// The one subject of [`CONTROL`].
pub const CHANGES: &str = "control.changes";

/// The subject filter that matches all tuning jobs.
pub const JOBS: &str = "tuning.job.*";
/// The subject filter that matches all data sets.
pub const DATASETS: &str = "tuning.dataset.*";
/// The subject filter that matches all operators' marks of alarms as true or false.
pub const MARKS: &str = "tuning.mark.*";

/// The subject of one tuning job.
pub fn job_subject(number: u64) -> String {
    format!("tuning.job.{number}")
}

/// The subject of one data set. The name is hashed, as it need not be a valid subject token.
pub fn dataset_subject(name: &str) -> String {
    format!("tuning.dataset.{:032x}", xxh3_128(name.as_bytes()))
}

/// The subject of the label that an operator has made by marking an alarm as true or false.
pub fn mark_subject(alarm_id: &str) -> String {
    format!("tuning.mark.{:032x}", xxh3_128(alarm_id.as_bytes()))
}

/// The [key](crate::Platform::kv_entry) of a destination's delivery state.
pub fn delivery_key(destination: &str) -> String {
    format!("delivery.{destination}")
}

/// The key of the entry that holds the last request to resend alarm updates to a destination.
pub fn resend_key(destination: &str) -> String {
    format!("resend.{destination}")
}

/// Whether a character is allowed in a destination's name, which is used as a subject token and a
/// metric label.
pub fn is_destination_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_')
}

/// The name of the semantic service's stage.
pub const SEMANTIC: &str = "semantic";
/// The name of the matcher's stage for local rules, which look at each entity separately.
pub const LOCAL_MATCHER: &str = "matcher";
/// The name of the matcher's stage for rules across entities.
pub const SHARED_MATCHER: &str = "matcher-shared";
/// The name of the predictor's stage.
pub const PREDICTOR: &str = "predictor";
/// The name of the alarm sink's stage that turns matches into alarms.
pub const SINK: &str = "alarm-sink";
/// The name of the console's one-partition stage, which relays rule and catalog changes to the
/// other stages.
pub const RELAY: &str = "relay";
/// The name of the alarm sink's stage that stores all alarm updates. It has one partition, and is
/// the only writer of [`ALARMS`].
pub const REGISTER: &str = "alarm-register";

impl Stream {
    /// The subject on which one writer feeds a partition.
    pub fn subject(&self, partition: u32, writer: impl std::fmt::Display) -> String {
        format!("{}.{partition}.{writer}", self.name)
    }

    /// The subject filter that matches all of one partition's input.
    pub fn partition(&self, partition: u32) -> String {
        self.subject(partition, '*')
    }

    /// The subject filter that matches the whole stream.
    pub fn all(&self) -> String {
        format!("{}.>", self.name)
    }

    /// Whether the stream holds a stage's input, and makes its writers wait while it is full.
    pub fn has_backpressure(&self) -> bool {
        matches!(self.retention, RetentionPolicy::UntilProcessed(_))
    }

    /// Whether the stream will soon refuse writes, given the fraction of its limit that is in use.
    /// A stream whose messages expire unread never does: it drops its oldest instead. The threshold
    /// is high because a stage's input normally includes processed messages, which can be trimmed.
    pub fn is_full_at(&self, fill: f64) -> bool {
        fill > 0.85 && !matches!(self.retention, RetentionPolicy::For(_))
    }

    /// What an operator should do when the stream [is full](Self::is_full_at).
    pub fn remedy(&self) -> &'static str {
        match self.name {
            _ if self.has_backpressure() => "mend its reader, or raise its limit",
            name if name == BLOBS.name || name == TUNING.name => {
                "remove data sets and jobs, or raise its limit"
            }
            _ => "raise its limit",
        }
    }

    pub(crate) fn of_subject(subject: &str) -> Option<Self> {
        ALL.into_iter().find(|stream| stream.name == portent_bus::stream_of(subject))
    }

    /// The stream's settings on the bus, in an installation whose [`READINGS`] has the size
    /// `stream_bytes`.
    pub fn spec(&self, stream_bytes: u64) -> StreamSpec {
        let retention = match self.retention {
            RetentionPolicy::UntilProcessed(_) | RetentionPolicy::Always => Retention::UntilTrimmed,
            RetentionPolicy::For(age) => Retention::Expiring(age),
            RetentionPolicy::Latest => Retention::Latest,
        };
        // Apply minimum sizes. Streams that hold state need the same space however small
        // `stream_bytes` is, and every stream must hold several messages.
        let is_state = matches!(self.retention, RetentionPolicy::Latest | RetentionPolicy::Always);
        let least = if is_state { 4 << 20 } else { 1 << 16 };
        let max_bytes = (stream_bytes / 16).max(least).saturating_mul(self.sixteenths);
        StreamSpec { name: self.name, max_bytes, retention }
    }
}

/// The partition of an entity or any other key: XXH3-64 of its text, modulo the number of
/// partitions.
///
/// Stored state depends on this function, so it must never change. A whole number is hashed in its
/// shortest form, since `007` and `7.0` are the same key to a rule that declares the field as a
/// number.
pub fn partition_of(key: &str, partitions: u32) -> u32 {
    let trimmed = key.trim();
    let hash = match trimmed.strip_suffix(".0").unwrap_or(trimmed).parse::<i64>() {
        Ok(number) => xxh3_64(number.to_string().as_bytes()),
        Err(_) => xxh3_64(key.as_bytes()),
    };
    (hash % u64::from(partitions)) as u32
}

/// The predictor partition that forecasts a rule. With an empty `rule`, the partition that runs
/// those of the set's rules that take predictions as input.
pub fn predictor_partition_of(rule_set: &str, rule: &str, partitions: u32) -> u32 {
    partition_of(&predictor_shard(rule_set, rule), partitions)
}

/// The key `SET/RULE`, whose hash selects a rule's predictor partition.
pub fn predictor_shard(rule_set: &str, rule: &str) -> String {
    format!("{rule_set}/{rule}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_partition_hash_is_stable_and_ignores_how_an_integer_is_spelled() {
        // XXH3-64 of no bytes is 0x2d06800538d394c2.
        assert_eq!(partition_of("", 256), 0xc2);
        for spelling in ["007", " 7", "+7", "7.0"] {
            assert_eq!(partition_of(spelling, u32::MAX), partition_of("7", u32::MAX));
        }
        assert_ne!(partition_of("T7", u32::MAX), partition_of("T07", u32::MAX));
    }
}
