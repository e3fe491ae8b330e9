//! Defers transparent huge pages, which make a large state faster to access but a small one several
//! times its size.

use std::time::Duration;

use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

const LARGE_KIBIBYTES: u64 = 32 << 10;
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Keeps transparent huge pages disabled for the process, until it is dropped.
pub(crate) struct HugePagesDisabled(());

/// Disables huge pages. Returns `None` if they are disabled already, or the system refuses.
pub(crate) fn disable() -> Option<HugePagesDisabled> {
    let were_on = transparent_huge_pages_are_disabled() == Ok(false);
    (were_on && disable_transparent_huge_pages(true).is_ok()).then(|| HugePagesDisabled(()))
}

impl HugePagesDisabled {
    /// Enables huge pages again once the process uses [`LARGE_KIBIBYTES`] of private memory.
    pub(crate) fn enable_once_grown(self) {
        std::thread::spawn(move || {
            while private_kibibytes().is_some_and(|used| used < LARGE_KIBIBYTES) {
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

fn private_kibibytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()
}
