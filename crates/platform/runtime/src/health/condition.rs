//! All that can be wrong with an installation. `docs/guides/operations.md` says what to do about each.

use strum::{EnumIter, IntoStaticStr};

/// A kind of fault that may delay or lose an alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum HealthCondition {
    /// No replica of a component runs.
    ComponentMissing,
    /// Part of a process does not work. Only this condition fails the readiness probe.
    NotReady,
    /// A stage is behind its input, or cannot read it.
    Lagging,
    /// A stream is nearly at its size limit, and will soon refuse writes.
    StreamFull,
    /// A partition goes on, but cannot store its checkpoints.
    CheckpointFailing,
    /// Stored messages were lost before they were processed or delivered.
    MessagesLost,
    /// A process's clock differs from NATS's.
    ClockWrong,
    /// A destination accepts nothing.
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
    /// A rules file or the catalog file has a fault.
    FileNotDeployed,
    /// A rule is over its budget, and gives no results.
    RuleSuspended,
    /// An entity has used up its share of a limit, and loses keys or alarms.
    EntityOverShare,
    /// A partition's rules or alarms have outgrown their room, and the least recent are dropped.
    OutOfRoom,
    /// After an upgrade, a rule's saved state could not be restored, and the rule started afresh.
    StateLost,
    /// Events came beyond the horizon.
    EventsTooLate,
    /// Events came too late for a rule across entities.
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
