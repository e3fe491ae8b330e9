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
    /// The size limit, in sixteenths of the installation's stream size.
    sixteenths: u64,
}

/// How long a stream keeps a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetentionPolicy {
    /// Until the reading stage has checkpointed it, and then for up to this long while the stream
    /// is under half full.
    UntilProcessed(Duration),
    /// For this long, or until the stream is full, whether it has been read or not.
    For(Duration),
    /// Until the next message on the same subject.
    Latest,
    /// Until the message's owner removes it.
    Always,
}

const fn stream(name: &'static str, retention: RetentionPolicy, sixteenths: u64) -> Stream {
    Stream { name, retention, sixteenths }
}

/// From ingest to the semantic service.
pub const READINGS: Stream = stream("readings", RetentionPolicy::UntilProcessed(HOUR), 16);
/// From the semantic service to the matcher.
pub const EVENTS: Stream = stream("events", RetentionPolicy::UntilProcessed(HOUR), 16);
/// Events that matcher partitions pass on to the partitions that run rules across entities.
pub const FORWARDED: Stream = stream("forwarded", RetentionPolicy::UntilProcessed(HOUR), 8);
/// From the matcher to the alarm sink.
pub const MATCHES: Stream = stream("matches", RetentionPolicy::UntilProcessed(DAY), 8);
/// How far attempts have got, from the matcher to the predictor, which must never hold the matcher
/// up.
pub const PROGRESS: Stream = stream("progress", RetentionPolicy::For(DAY), 8);
/// The predictor's forecasts.
pub const FORECASTS: Stream = stream("forecasts", RetentionPolicy::For(DAY), 4);
/// Changes in alarms' conditions and early warnings, from the alarm sink's partitions and the
/// predictor to [`REGISTER`].
pub const TRANSITIONS: Stream = stream("transitions", RetentionPolicy::UntilProcessed(HOUR), 4);
/// Every update of every alarm. Updates expire even if undelivered, so that a destination that is
/// down does not hold up the others.
pub const ALARMS: Stream = stream("alarms", RetentionPolicy::For(DAY.saturating_mul(90)), 8);
/// Input that was rejected.
pub const DEAD: Stream = stream("dead", RetentionPolicy::For(DAY.saturating_mul(14)), 2);
/// Sensors that the catalog lacks.
pub const DEVICES: Stream = stream("devices", RetentionPolicy::For(DAY.saturating_mul(14)), 1);
/// Every version of the rules and the catalog.
pub const CONTROL: Stream = stream("control", RetentionPolicy::Always, 2);
/// The last change that each matcher partition has applied.
pub const APPLIED: Stream = stream("applied", RetentionPolicy::Latest, 1);
/// Settings, leases, checkpoints and other [key-value entries](crate::Platform::kv_entry).
pub const STATE: Stream = stream("state", RetentionPolicy::Latest, 4);
/// Each replica's status reports.
pub const STATUS: Stream = stream("status", RetentionPolicy::For(Duration::from_secs(60)), 1);
/// Data sets, jobs and marked alarms.
pub const TUNING: Stream = stream("tuning", RetentionPolicy::Latest, 2);
/// Large checkpoints and changes, and data sets.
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

/// The filter for all tuning jobs.
pub const JOBS: &str = "tuning.job.*";
/// The filter for all data sets.
pub const DATASETS: &str = "tuning.dataset.*";
/// The filter for the labels that operators have made by marking alarms as true or false.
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

/// The semantic service's stage.
pub const SEMANTIC: &str = "semantic";
/// The matcher's stage for rules that are local to an entity.
pub const LOCAL_MATCHER: &str = "matcher";
/// The matcher's stage for the other rules.
pub const SHARED_MATCHER: &str = "matcher-shared";
/// The predictor's stage.
pub const PREDICTOR: &str = "predictor";
/// The alarm sink's stage that turns matches into alarms.
pub const SINK: &str = "alarm-sink";
/// The console's stage, which has one partition and relays changes to the other stages.
pub const RELAY: &str = "relay";
/// The alarm sink's stage that has one partition, and is the only writer of [`ALARMS`].
pub const REGISTER: &str = "alarm-register";

impl Stream {
    /// The subject on which one writer feeds a partition.
    pub fn subject(&self, partition: u32, writer: impl std::fmt::Display) -> String {
        format!("{}.{partition}.{writer}", self.name)
    }

    /// The filter for all of one partition's input.
    pub fn partition(&self, partition: u32) -> String {
        self.subject(partition, '*')
    }

    /// The filter for the whole stream.
    pub fn all(&self) -> String {
        format!("{}.>", self.name)
    }

    /// Whether the stream holds a stage's input, and makes its writers wait while it is full.
    pub fn has_backpressure(&self) -> bool {
        matches!(self.retention, RetentionPolicy::UntilProcessed(_))
    }

    /// Whether the stream will soon refuse writes, with this fraction of its limit in use. Below
    /// the threshold, a stage's input may consist of processed messages that can be trimmed.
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
        // Minimum sizes: state does not shrink with the stream size, and any stream must hold
        // several messages.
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

/// The predictor's partition for a rule. An empty `rule` stands for the set's rules that read
/// predictions.
pub fn predictor_partition_of(rule_set: &str, rule: &str, partitions: u32) -> u32 {
    partition_of(&predictor_shard(rule_set, rule), partitions)
}

/// The text that [`predictor_partition_of`] hashes.
pub fn predictor_shard(rule_set: &str, rule: &str) -> String {
    format!("{rule_set}/{rule}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_never_changes() {
        // XXH3-64 of no bytes is 0x2d06800538d394c2.
        assert_eq!(partition_of("", 256), 0xc2);
        for spelling in ["007", " 7", "+7", "7.0"] {
            assert_eq!(partition_of(spelling, u32::MAX), partition_of("7", u32::MAX));
        }
        assert_ne!(partition_of("T7", u32::MAX), partition_of("T07", u32::MAX));
    }
}
