//! Which partition of which stage some state belongs to.

/// Identifies one partition of one of the two stages.
#[derive(Clone, Copy, Default)]
pub(crate) struct PartitionId {
    pub(crate) stage: &'static str,
    pub(crate) partition: u32,
    pub(crate) partitions: u32,
}

impl PartitionId {
    pub(crate) fn of(stage: &'static str, place: portent_runtime::PartitionInfo) -> Self {
        Self { stage, partition: place.partition, partitions: place.partitions }
    }
}
