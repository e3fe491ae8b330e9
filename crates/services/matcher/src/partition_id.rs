//! Identifies a partition of the matcher.

/// One partition of the matcher's local stage or of its shared stage.
#[derive(Clone, Copy, Default)]
pub(crate) struct PartitionId {
    pub(crate) stage: &'static str,
    pub(crate) partition: u32,
    /// How many partitions the stage has.
    pub(crate) partitions: u32,
}

impl PartitionId {
    pub(crate) fn of(stage: &'static str, place: portent_runtime::PartitionInfo) -> Self {
        Self { stage, partition: place.partition, partitions: place.partitions }
    }
}
