//! Waits for something to happen in a test.

use std::time::{Duration, Instant};

/// How long tests wait for anything. It allows for a loaded machine, and only a failing test waits
/// this long.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Polls until there is a value, and panics with `what` after [`WAIT_TIMEOUT`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(started.elapsed() < WAIT_TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
