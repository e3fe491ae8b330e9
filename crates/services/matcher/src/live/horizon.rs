//! Decides how much history the journals keep, so that they fit in the **journal size**: the
//! partition's part of `--journal-size`.
//!
//! The horizon shrinks by halves, one **level** at a time. First the history kept around gaps
//! (pauses in an entity's events, which late events may fill) goes from a week to about an hour.
//! Then the history of **orderly** entities, whose events arrive in order, shrinks to nothing.
//! Last, the history of the other entities shrinks.

use serde::{Deserialize, Serialize};

use super::journal::JournalRetention;
use super::wall_clock::{DAY_MS, HOUR_MS, MINUTE_MS};

const WEEK_MS: i64 = 7 * DAY_MS;

/// The shrink level at which history around gaps is kept for only about an hour.
const GAPS_SHRUNK_LEVEL: u32 = 7;
/// The shrink level at which entities whose events arrive in order keep no journal.
const ORDERLY_OFF_LEVEL: u32 = 14;
/// The highest shrink level, at which even out-of-order entities keep only seconds of history.
const LAST_LEVEL: u32 = 22;

/// The journal size that is used if the batches of events do not carry one.
const DEFAULT_SIZE_BYTES: usize = 16 << 20;

/// How far a partition's horizon has shrunk, and the measurements that decide when it regrows.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Horizon {
    /// How far the horizon has shrunk. 0 is the full horizon.
    level: u32,
    /// The partition's journal size, from the latest batch.
    size_bytes: Option<u64>,
    /// The wall time at which the horizon last shrank, or was last considered for growing.
    reviewed_ms: i64,
    /// How many events have arrived since `reviewed_ms`.
    events: u64,
    /// The load in events a minute, measured just after orderly entities lost their journals. They
    /// get them back early if the load falls to half of this.
    heavy_load: Option<u64>,
    /// The wall time at which orderly entities lost their journals.
    orderly_off_ms: i64,
}

impl Horizon {
    pub(super) fn note_batch(&mut self, events: usize, size_bytes: Option<u64>) {
        self.events += events as u64;
        self.size_bytes = size_bytes;
    }

    /// How much history an entity keeps at this level. `is_disordered` says that its events have
    /// recently arrived out of order.
    #[inline]
    pub(super) fn retention(&self, is_disordered: bool) -> JournalRetention {
        let gap_ms = match self.level {
            level @ ..=GAPS_SHRUNK_LEVEL => WEEK_MS >> level,
            level => HOUR_MS >> level.saturating_sub(ORDERLY_OFF_LEVEL),
        };
        let any_ms = match self.level {
            _ if is_disordered => gap_ms.min(HOUR_MS),
            ORDERLY_OFF_LEVEL.. => 0,
            level => HOUR_MS >> level.saturating_sub(GAPS_SHRUNK_LEVEL),
        };
        JournalRetention { any_ms, gap_ms, is_disordered }
    }

    /// The size limit of all journals at the current level. Journals enlarge checkpoints, so while
    /// gaps older than an hour are still kept, the limit is only a quarter of the journal size.
    pub(super) fn limit_bytes(&self) -> usize {
        self.limit_at(self.level)
    }

    /// The size limit of all journals at the shrink level `level`.
    fn limit_at(&self, level: u32) -> usize {
        if level < GAPS_SHRUNK_LEVEL { self.size_bytes() / 4 } else { self.size_bytes() }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes.map_or(DEFAULT_SIZE_BYTES, |bytes| bytes as usize)
    }

    /// Shrinks by one level. Returns false if the horizon is already at its shortest.
    pub(super) fn shrink(&mut self, now_ms: i64) -> bool {
        let can_shrink = self.level < LAST_LEVEL;
        self.level += u32::from(can_shrink);
        (self.reviewed_ms, self.events) = (now_ms, 0);
        if self.level == ORDERLY_OFF_LEVEL {
            (self.heavy_load, self.orderly_off_ms) = (None, now_ms);
        }
        can_shrink
    }

    /// Grows the horizon by at most one level a minute, if the journals are well under their limit.
    pub(super) fn grow(&mut self, used_bytes: usize, now_ms: i64) {
        let passed_ms = now_ms - self.reviewed_ms;
        if self.level == 0 || passed_ms < MINUTE_MS {
            return;
        }
        let load = std::mem::take(&mut self.events) * MINUTE_MS as u64 / passed_ms as u64;
        self.reviewed_ms = now_ms;
        // From `ORDERLY_OFF_LEVEL` on, orderly entities have no journals, so `used_bytes` does not
        // show whether theirs would fit. Restarting those journals is costly, so wait until the
        // load (events a minute) has halved, or half an hour has passed.
        let is_still_heavy = self.level >= ORDERLY_OFF_LEVEL
            && 2 * load > *self.heavy_load.get_or_insert(load)
            && now_ms - self.orderly_off_ms < HOUR_MS / 2;
        if 3 * used_bytes < self.limit_at(self.level - 1)
            && !(self.level == ORDERLY_OFF_LEVEL && is_still_heavy)
        {
            self.level -= 1;
        }
    }

    /// The horizon for any late event, and the horizon for late events that fill a gap. Each is
    /// `None` unless it has shrunk.
    pub(super) fn shrunk_ms(&self) -> (Option<i64>, Option<i64>) {
        let JournalRetention { any_ms, gap_ms, .. } = self.retention(false);
        ((any_ms < HOUR_MS).then_some(any_ms), (gap_ms < WEEK_MS).then_some(gap_ms))
    }
}
