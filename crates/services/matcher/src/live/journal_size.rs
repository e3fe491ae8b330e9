//! Trims a partition's journals to the horizon, and to the partition's part of `--journal-size`.

use std::collections::BTreeSet;

use super::LiveMatcher;
use super::entities::LiveEntity;
use super::partition_state::PartitionState;

impl LiveMatcher {
    /// The size of all journals, plus that of the table of their events' shapes.
    pub(super) fn used_bytes(&self) -> usize {
        self.partition.journal_bytes + self.partition.shapes.bytes()
    }

    /// Drops the journal segments beyond the horizon, and the event shapes and past versions of the
    /// rules that only those segments needed.
    pub(super) fn trim_journals(&mut self) {
        let PartitionState { wall, horizon, shapes, past, .. } = &mut self.partition;
        let (mut in_use, mut oldest_change) = (BTreeSet::new(), u64::MAX);
        for LiveEntity { arrivals, buffer, timeline, .. } in self.entities.iter_mut() {
            let retention = horizon.retention(arrivals.is_disordered(wall));
            let keeps_last = timeline.position.is_provisional() || buffer.is_some();
            timeline.journal.trim(retention, timeline.position, keeps_last, wall.now_ms);
            in_use.extend(timeline.journal.shapes());
            in_use.extend(buffer.iter().flat_map(|it| it.shapes()));
            oldest_change = oldest_change.min(timeline.journal.oldest_change().unwrap_or(u64::MAX));
        }
        shapes.retain(&in_use);
        past.retain(|past| past.last_change() >= oldest_change);
        self.recount();
    }

    /// Recomputes the partition's totals of journal bytes and buffered events.
    pub(super) fn recount(&mut self) {
        let entities = || self.entities.slots().iter().flatten();
        self.partition.journal_bytes = entities().map(|it| it.timeline.journal.bytes()).sum();
        self.partition.buffered_events = entities().map(LiveEntity::buffered_events).sum();
    }

    /// Shrinks the horizon until the journals fit in their size limit. Before each shrink, trims
    /// any journal that is far larger than the rest, which may be enough.
    pub(super) fn fit_journals(&mut self) {
        while self.used_bytes() > self.partition.horizon.limit_bytes() {
            let limit_bytes = self.partition.horizon.limit_bytes();
            let share_bytes = self.partition.horizon.size_bytes() / self.entities.len().clamp(1, 8);
            self.cap_journals(share_bytes / 4 * 3);
            if self.used_bytes() <= limit_bytes / 8 * 7 {
                return;
            }
            if !self.partition.horizon.shrink(self.now_ms()) {
                return self.drop_largest_journals(limit_bytes / 4 * 3);
            }
            self.trim_journals();
        }
    }

    /// Trims every journal to at most `bytes`.
    fn cap_journals(&mut self, bytes: usize) {
        let now_ms = self.now_ms();
        self.entities.iter_mut().for_each(|entity| entity.timeline.journal.trim_to(bytes, now_ms));
        self.trim_journals();
    }

    /// Keeps the smallest journals that together fit in `keep_bytes`, and trims the rest.
    fn drop_largest_journals(&mut self, keep_bytes: usize) {
        let mut journals =
            Vec::from_iter(self.entities.iter_mut().map(|it| &mut it.timeline.journal));
        journals.sort_by_key(|journal| journal.bytes());
        let mut kept_bytes = self.partition.shapes.bytes();
        for journal in journals {
            journal.trim_to(keep_bytes.saturating_sub(kept_bytes), self.partition.wall.now_ms);
            kept_bytes += journal.bytes();
        }
        self.trim_journals();
    }
}
