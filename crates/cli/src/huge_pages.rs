//! Huge pages make a large state quicker to reach, and a small one several times its size.

use std::time::Duration;

use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

const LARGE_KIBIBYTES: u64 = 32 << 10;
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Goes without them until the process has grown. Where the system refuses, nothing changes.
pub(crate) fn put_off() {
    if transparent_huge_pages_are_disabled() != Ok(false)
        || disable_transparent_huge_pages(true).is_err()
    {
        return;
    }
    std::thread::spawn(|| {
        while private_kibibytes().is_some_and(|used| used < LARGE_KIBIBYTES) {
            std::thread::sleep(CHECK_INTERVAL);
        }
        _ = disable_transparent_huge_pages(false);
    });
}

fn private_kibibytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()
}
