//! Decides how much history the journals keep, so that they fit in a partition's journal size.
//!
//! The horizon shrinks by halves, one level at a time. First the history kept around gaps (pauses
//! in an entity's events, which late events may fill) goes from a week to about an hour. Then
//! orderly entities, whose events arrive in order, lose their journals, and last the others.

use serde::{Deserialize, Serialize};

use super::journal::Retention;
use super::wall_clock::{DAY_MS, HOUR_MS, MINUTE_MS};

const WEEK_MS: i64 = 7 * DAY_MS;

/// The level at which history around gaps is kept for only about an hour.
const GAPS_SHRUNK: u32 = 7;
/// The level at which entities whose events arrive in order keep no journal.
const ORDERLY_OFF: u32 = 14;
/// The highest level, at which the other entities keep only some seconds.
const LAST_LEVEL: u32 = 22;

/// The journal size when the stored batches do not give one.
const DEFAULT_SIZE_BYTES: usize = 16 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Horizon {
    /// How far the horizon has shrunk. 0 is the full horizon.
    level: u32,
    /// The partition's journal size, from the latest batch.
    size_bytes: Option<u64>,
    /// When the level was last reviewed, and how many events have arrived since.
    changed_ms: i64,
    events: u64,
    /// Events a minute, in the first minute after orderly entities lost their journals.
    heavy_load: Option<u64>,
    /// When orderly entities lost their journals.
    off_ms: i64,
}

impl Horizon {
    pub(super) fn note_batch(&mut self, events: usize, size_bytes: Option<u64>) {
        self.events += events as u64;
        self.size_bytes = size_bytes;
    }

    /// How much history an entity keeps at this level. `is_disordered` says that its events have
    /// recently arrived out of order.
    #[inline]
    pub(super) fn retention(&self, is_disordered: bool) -> Retention {
        let gap_ms = match self.level {
            level @ ..=GAPS_SHRUNK => WEEK_MS >> level,
            level => HOUR_MS >> level.saturating_sub(ORDERLY_OFF),
        };
        let any_ms = match self.level {
            _ if is_disordered => gap_ms.min(HOUR_MS),
            ORDERLY_OFF.. => 0,
            level => HOUR_MS >> level.saturating_sub(GAPS_SHRUNK),
        };
        Retention { any_ms, gap_ms, is_disordered }
    }

    /// The journals' size limit at this level. Journals enlarge checkpoints, so gaps older than an
    /// hour get only a quarter of the size.
    pub(super) fn limit_bytes(&self) -> usize {
        self.limit_at(self.level)
    }

    fn limit_at(&self, level: u32) -> usize {
        if level < GAPS_SHRUNK { self.size_bytes() / 4 } else { self.size_bytes() }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes.map_or(DEFAULT_SIZE_BYTES, |bytes| bytes as usize)
    }

    /// Shrinks by one level. Returns false if the horizon is already at its shortest.
    pub(super) fn shrink(&mut self, now_ms: i64) -> bool {
        let can_shrink = self.level < LAST_LEVEL;
        self.level += u32::from(can_shrink);
        (self.changed_ms, self.events) = (now_ms, 0);
        if self.level == ORDERLY_OFF {
            (self.heavy_load, self.off_ms) = (None, now_ms);
        }
        can_shrink
    }

    /// Grows by one level a minute, while the journals are well under their limit.
    pub(super) fn grow(&mut self, used_bytes: usize, now_ms: i64) {
        let passed_ms = now_ms - self.changed_ms;
        if self.level == 0 || passed_ms < MINUTE_MS {
            return;
        }
        let load = std::mem::take(&mut self.events) * MINUTE_MS as u64 / passed_ms as u64;
        self.changed_ms = now_ms;
        // Disabled journals always fit, and restarting them is costly. So wait for the load to
        // fall.
        let is_still_heavy = self.level >= ORDERLY_OFF
            && 2 * load > *self.heavy_load.get_or_insert(load)
            && now_ms - self.off_ms < HOUR_MS / 2;
        if 3 * used_bytes < self.limit_at(self.level - 1)
            && !(self.level == ORDERLY_OFF && is_still_heavy)
        {
            self.level -= 1;
        }
    }

    /// The horizon for any event, and the horizon for gaps. Each is `None` unless it has shrunk.
    pub(super) fn shrunk_ms(&self) -> (Option<i64>, Option<i64>) {
        let Retention { any_ms, gap_ms, .. } = self.retention(false);
        ((any_ms < HOUR_MS).then_some(any_ms), (gap_ms < WEEK_MS).then_some(gap_ms))
    }
}
