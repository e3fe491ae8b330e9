//! The health conditions: the problems that an installation can report. `docs/guides/operations.md`
//! says what to do about each.

use strum::{EnumIter, IntoStaticStr};

/// A kind of fault that may delay or lose an alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum HealthCondition {
    /// No replica of a component runs.
    ComponentMissing,
    /// Part of a process does not work. Only this condition fails the readiness probe.
    NotReady,
    /// A stage is behind its input, cannot read it, or cannot store its output.
    Lagging,
    /// A stream is nearly at its size limit, and will soon refuse writes.
    StreamFull,
    /// A partition is still processing input, but cannot store its checkpoints.
    CheckpointFailing,
    /// Stored messages were lost before they were processed or delivered.
    MessagesLost,
    /// A process's clock differs from NATS's.
    ClockWrong,
    /// A destination is accepting no alarm updates.
    DestinationDown,
    /// A destination takes alarms more slowly than they come.
    DestinationLagging,
    /// The alarm sink has given up delivering some alarm updates to a destination.
    AlarmsAbandoned,
    /// An MQTT broker refuses ingest, or cannot be reached.
    BrokerUnavailable,
    /// A listener is at its limit on connections.
    ConnectionsExhausted,
    /// A certificate has expired, or soon will.
    CertificateExpiring,
    /// The access file, a certificate or its key has changed and cannot be reloaded.
    AccessFileUnusable,
    /// A rules file or the catalog file has an error, and has not been deployed.
    FileNotDeployed,
    /// A rule is over its budget, and gives no results.
    RuleSuspended,
    /// An entity has used up its share of a limit, and loses keys or alarms.
    EntityOverShare,
    /// A partition's rules or alarms are at their limit on state, so the least recent is dropped.
    OutOfRoom,
    /// After an upgrade, a rule's saved state could not be restored, and the rule started afresh.
    StateLost,
    /// Events arrived later than the horizon, so they were too late to correct earlier results.
    EventsTooLate,
    /// Events arrived behind the watermark, too late for a rule across entities.
    WatermarkMissed,
    /// Readings arrive that no rule reads.
    ReadingsUnread,
    /// A rule reads a field that its events never have.
    FieldNeverArrives,
}

impl HealthCondition {
    /// The name used in status reports and in the metric's label.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Every health condition.
    pub fn all() -> impl Iterator<Item = Self> {
        <Self as strum::IntoEnumIterator>::iter()
    }
}
