//! A rule's resource limits.

use portent_event::Period;

/// The resources that one rule may use in one engine. `@limit` changes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// A key that has had no event for this long is evicted.
    pub idle: Option<Period>,
    /// The most entries (keys, groups and so on) in any one of the rule's hash tables. Beyond that,
    /// the least recently used are evicted.
    pub keys: usize,
    /// The most open attempts. Beyond that, those that have waited longest are evicted.
    pub attempts: usize,
    /// The rule is suspended if the engine's estimate of its state exceeds this.
    pub state_bytes: usize,
    /// The rule is suspended if it keeps taking more work steps than this for each event.
    pub work_steps: u64,
    /// In the services, the rule is suspended if its results for one message exceed this size.
    pub output_bytes: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            idle: None,
            keys: 1_000_000,
            attempts: 1_000_000,
            state_bytes: 2 << 30,
            work_steps: 10_000,
            output_bytes: 128 << 20,
        }
    }
}
