//! Keeps transparent huge pages disabled until the process has grown. They speed up access to a
//! large state, but multiply the memory use of a small process.

use std::time::Duration;

use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

const ENABLE_AT_KIBIBYTES: u64 = 32 << 10;
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Keeps transparent huge pages disabled for the process, until it is dropped.
pub(crate) struct HugePagesDisabled(());

/// Disables huge pages. Returns `None` if they are disabled already, or the system refuses.
pub(crate) fn disable() -> Option<HugePagesDisabled> {
    let were_enabled = transparent_huge_pages_are_disabled() == Ok(false);
    (were_enabled && disable_transparent_huge_pages(true).is_ok()).then(|| HugePagesDisabled(()))
}

impl HugePagesDisabled {
    /// Enables huge pages again once the process uses [`ENABLE_AT_KIBIBYTES`] of private memory.
    pub(crate) fn enable_once_grown(self) {
        std::thread::spawn(move || {
            while private_kibibytes().is_some_and(|used| used < ENABLE_AT_KIBIBYTES) {
                std::thread::sleep(CHECK_INTERVAL);
            }
            drop(self);
        });
    }
}

impl Drop for HugePagesDisabled {
    fn drop(&mut self) {
        _ = disable_transparent_huge_pages(false);
    }
}

/// The process's resident anonymous memory, from `/proc`.
fn private_kibibytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()
}
