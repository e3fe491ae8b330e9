use portent_event::Period;

/// What one rule may take in one engine. `@limit` changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// A key that has had no event for this long is evicted.
    pub idle: Option<Period>,
    /// How many keys each of its tables holds before the least recently used are evicted.
    pub keys: usize,
    /// How many attempts it keeps open before those that have waited longest are evicted.
    pub attempts: usize,
    /// With more state than this, by the engine's estimate, it is suspended.
    pub state_bytes: usize,
    /// And so it is if it goes on taking more steps than this for each event.
    pub steps: u64,
    /// And in the services, if it gives more results than this for one message.
    pub output_bytes: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            idle: None,
            keys: 1_000_000,
            attempts: 1_000_000,
            state_bytes: 2 << 30,
            steps: 10_000,
            output_bytes: 128 << 20,
        }
    }
}
