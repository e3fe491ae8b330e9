//! [`Position`], which orders a writer's outputs, and [`Provenance`], which records when and in
//! which trace their content arrived.

use std::fmt;
use std::str::FromStr;

use portent_proto::state::v1 as saved;

use crate::telemetry::Trace;

/// Identifies and orders one output of a writer, however outputs are joined into messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The [serial number](crate::Entry::serial) of the input message that caused the output. A
    /// writer that has no input log may use any rising count from 1.
    pub input: u64,
    /// This output's index among all the outputs that the input message caused.
    pub part: u64,
}

/// When a message's content arrived at ingest, and in which trace. Each stage passes this on.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    /// When ingest received the oldest part of the content, in epoch milliseconds.
    pub arrival_ms: Option<i64>,
    /// The trace that the content belongs to, if it is traced.
    pub trace: Option<Trace>,
}

/// Returns the serial number that follows `last`, for a message stored at `time_ms`. It is that
/// time in microseconds, or `last + 1` if that is greater. No subject receives a thousand messages
/// a millisecond, so serial numbers never run ahead of the clock.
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
