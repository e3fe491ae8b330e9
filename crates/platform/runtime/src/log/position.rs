//! Where one output of a writer stands in its log, and where its content came from.

use std::fmt;
use std::str::FromStr;

use portent_proto::state::v1 as saved;

use crate::telemetry::Trace;

/// Orders one writer's output, however that output is cut into messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The [serial number](crate::Entry::serial) of the input message that caused the output. A
    /// writer that has no input log may use any rising count from 1.
    pub input: u64,
    /// The index among that input's outputs.
    pub part: u64,
}

/// Where a message's content came from. Each stage passes this on.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    /// When ingest received the oldest part of the content, in epoch milliseconds.
    pub arrival_ms: Option<i64>,
    /// The trace that the content belongs to, if it is traced.
    pub trace: Option<Trace>,
}

/// The serial number after `last`, for something that happens at `time_ms`. Serials count
/// microseconds. No subject takes a thousand messages a millisecond, so they never get ahead of the
/// clock.
pub(crate) fn serial_after(last: u64, time_ms: i64) -> u64 {
    (last + 1).max(time_ms.max(0) as u64 * 1_000)
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.input, self.part)
    }
}

impl FromStr for Position {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (input, part) = text.split_once('.').unwrap_or((text, ""));
        Ok(Self { input: input.parse()?, part: part.parse()? })
    }
}

impl From<saved::Position> for Position {
    fn from(saved::Position { input, part }: saved::Position) -> Self {
        Self { input, part }
    }
}

impl From<Position> for saved::Position {
    fn from(Position { input, part }: Position) -> Self {
        Self { input, part }
    }
}
