//! The rows behind a result, as far as its stage holds them anyway.

use portent_event::{Timestamp, Value};

use super::latest::LatestRows;
use super::numeric::{Numeric, NumericState};
use super::pane::PaneState;
use crate::aggregate::Lanes;
use crate::eval::{Env, Getter};
use crate::evidence::MAX_READINGS;

/// How far back a window that many groups share is searched for one group's rows.
const MAX_ROWS_SEARCHED: usize = 4_096;

/// Only references, so that it costs nothing until it is asked.
#[derive(Clone, Copy)]
pub(crate) struct Grounds<'a> {
    pub(crate) cause: Cause,
    pub(super) window: Held<'a>,
}

/// Why a row is judged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The row at hand has just come, and is whole.
    Arrival,
    /// A batch has been released.
    Batch,
    /// Rows have left the group.
    Expiry,
    /// The row at hand is leaving, and is shown on the remove stream.
    Departure,
}

#[derive(Clone, Copy)]
pub(super) enum Held<'a> {
    Nothing,
    Latest(&'a LatestRows),
    Ring(&'a Numeric, &'a NumericState),
    /// With the keys of `group by`, and how many rows the group has.
    Pane(&'a PaneState, &'a [Getter], u64),
}

pub(crate) struct HeldRow<'a> {
    pub(crate) time: Option<Timestamp>,
    /// Null but for the slots that are kept, and perhaps empty.
    pub(crate) row: &'a [Value],
    /// What each lane took from it, of those that still know.
    pub(crate) lanes: Vec<(usize, Value)>,
}

impl<'a> Grounds<'a> {
    pub(super) const ALONE: Self = Self { cause: Cause::Arrival, window: Held::Nothing };

    /// The group's latest rows but for one that is arriving, oldest first, and how many precede them.
    pub(crate) fn earlier_rows(self, env: &Env) -> (Vec<HeldRow<'a>>, usize) {
        let arriving = usize::from(self.cause == Cause::Arrival);
        let (mut rows, count): (Vec<_>, usize) = match self.window {
            Held::Nothing => return (Vec::new(), 0),
            Held::Latest(latest) => (latest.newest_first().collect(), latest.count()),
            Held::Ring(stage, state) => {
                let positions =
                    stage.newest_first(state, MAX_ROWS_SEARCHED).skip(arriving).take(MAX_READINGS);
                let positions = Vec::from_iter(positions);
                // Counting those that passed `where` would take the whole window's time.
                let before = positions.last().filter(|_| positions.len() == MAX_READINGS).copied();
                let count = positions.len() + before.unwrap_or(0);
                (positions.into_iter().map(|position| stage.held(state, position)).collect(), count)
            }
            Held::Pane(pane, keys, count) => {
                // A rollup's group has null for the keys that it leaves out.
                let is_in_group = |row: &[Value]| {
                    let mut parts = keys.iter().zip(env.group_key);
                    parts.all(|(key, own)| own.is_null() || key.get(&Env { row, ..*env }) == *own)
                };
                let lanes = if let Lanes::Folded(lanes) = env.lanes { lanes } else { &[] };
                // Rows are marked only after their results have been given.
                let entries = pane.delivered().iter().rev().take(MAX_ROWS_SEARCHED);
                let own = entries.filter(|entry| {
                    (entry.marks != 0 || self.cause == Cause::Batch) && is_in_group(&entry.row)
                });
                let rows = own.take(MAX_READINGS).map(|entry| HeldRow {
                    time: Some(entry.time),
                    row: &entry.row,
                    lanes: lanes
                        .iter()
                        .enumerate()
                        .filter_map(|(lane, state)| Some((lane, state.taken_from(entry.id)?)))
                        .collect(),
                });
                (rows.collect(), (count as usize).saturating_sub(arriving))
            }
        };
        rows.reverse();
        let omitted = count.saturating_sub(rows.len());
        (rows, omitted)
    }
}
