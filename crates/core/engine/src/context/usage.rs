//! What the engine reports about a rule's budget.

use std::fmt;
use std::ops::AddAssign;

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

/// What a rule has used of its budget since it was added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RuleUsage {
    /// The work steps that the rule has taken.
    pub steps: u64,
    /// What the rule has evicted to stay within its limits.
    pub evicted: Evicted,
    /// `Some` while the rule is suspended.
    pub suspension: Option<Suspension>,
}

/// Counts of what a rule has evicted to stay within its limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evicted {
    /// How many keys were evicted, plus the groups, rows and values evicted within keys.
    pub keys: u64,
    /// How many open attempts were evicted, including those of evicted keys.
    pub attempts: u64,
}

impl AddAssign for Evicted {
    fn add_assign(&mut self, more: Self) {
        (self.keys, self.attempts) = (self.keys + more.keys, self.attempts + more.attempts);
    }
}

/// When and why a rule was suspended. `Display` writes the reason and how to fix it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Suspension {
    /// The engine's time when the rule was suspended.
    pub time: Timestamp,
    /// The limit that the rule exceeded.
    pub exceeded: ExceededLimit,
}

/// A limit that a rule has exceeded, with the limit's value. `Display` writes what the rule did and
/// how to fix it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it")]
pub enum ExceededLimit {
    /// The limit on the size of the rule's state.
    State { mebibytes: usize },
    /// The limit on the rule's work steps.
    Work { steps_per_event: u64 },
    /// A pattern's operators started one another recursively, beyond the depth limit.
    Depth,
    /// The limit on the rule's output for one input message.
    Output { mebibytes: usize },
    /// The limit on the state that a partition's rules hold together.
    Room { kibibytes: usize },
    /// The limit on the rule's number of keys.
    Keys { count: usize },
    /// The limit on the rule's number of open attempts.
    Attempts { count: usize },
}

impl fmt::Display for Suspension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.exceeded.fmt(f)
    }
}

impl fmt::Display for ExceededLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::State { mebibytes } => write!(
                f,
                "it held more than {mebibytes} MiB; give it a shorter window or time limit, or \
                 raise `@limit(state_mib)`"
            ),
            Self::Work { steps_per_event } => write!(
                f,
                "it took more than {steps_per_event} steps an event; have it look through less, or \
                 raise `@limit(steps)`"
            ),
            Self::Depth => f.write_str(
                "too many parts of its pattern started one another in one instant; give its \
                 timers a length",
            ),
            Self::Output { mebibytes } => write!(
                f,
                "it gave more results than {mebibytes} MiB allow; narrow its join or pattern, or \
                 raise `@limit(output_mib)`"
            ),
            Self::Room { kibibytes } => write!(
                f,
                "it held most when its partition's rules outgrew their room of {:.1} MiB; give it a \
                 shorter window or `@limit(idle)`, or raise the limit of the stream `blobs` and \
                 resume the set",
                kibibytes as f64 / 1_024.0
            ),
            Self::Keys { count } => {
                write!(f, "it had more than {count} keys; raise `@limit(keys)` if it needs them")
            }
            Self::Attempts { count } => write!(
                f,
                "it had more than {count} attempts open; give them a time limit, or raise \
                 `@limit(attempts)`"
            ),
        }
    }
}
