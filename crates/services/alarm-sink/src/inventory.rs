//! Closes alarms that are open in the register (the stage that stores all alarm updates), but
//! unknown to the partition that raised them.
//!
//! This happens only after NATS has lost messages, and not even an operator could end such an
//! alarm. So each partition periodically sends the register an inventory: a list of its open
//! alarms.

use std::collections::HashSet;

use portent_alarm::Reason;
use portent_proto::alarm::v1::{Alarm, AlarmState, Change, Inventory, Update};
use portent_runtime::OpenAlarms;
use xxhash_rust::xxh3::xxh3_64;

/// The minimum time between two inventories (lists of open alarms) from one partition.
pub(crate) const INTERVAL_MS: i64 = 5 * 60_000;

/// A partition's inventory: the hashes of its open alarms' ids.
pub(crate) fn from_ids<'a>(partition: u32, ids: impl Iterator<Item = &'a str>) -> Inventory {
    Inventory { partition, digests: ids.map(|id| xxh3_64(id.as_bytes())).collect() }
}

/// Returns an update that closes each of the partition's `open` alarms that its inventory does not
/// list, except early warnings. Alarms in `updates` stay open: they arrived in the same message, so
/// they may be newer than the inventory.
pub(crate) fn close_missing(
    open: &OpenAlarms,
    inventory: Inventory,
    updates: &[Alarm],
    time_ms: i64,
) -> Vec<Alarm> {
    let mut known = HashSet::<u64>::from_iter(inventory.digests);
    known.extend(updates.iter().map(|alarm| xxh3_64(alarm.id.as_bytes())));
    let is_missing = |alarm: &&Alarm| {
        alarm.partition == inventory.partition
            && alarm.warning.is_none()
            && !known.contains(&xxh3_64(alarm.id.as_bytes()))
    };
    let close = |alarm: &Alarm| Alarm {
        revision: alarm.revision + 1,
        state: AlarmState::Closed.into(),
        shelved_until_ms: None,
        end_ms: alarm.end_ms.or(Some(time_ms)),
        update: Some(Update {
            change: Change::Closed.into(),
            time_ms,
            quiet: !alarm.is_firing(),
            reason: Reason::Lost.describe().to_owned(),
            ..Update::default()
        }),
        ..alarm.clone()
    };
    open.iter().filter(is_missing).map(close).collect()
}
