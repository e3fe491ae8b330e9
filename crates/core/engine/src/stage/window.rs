//! A stream's window: one pane, or the union of several.

use portent_event::Timestamp;
use portent_plan as plan;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::pane::{Entry, History, Pane, PaneState, Verdict};
use super::{RowVisitor, earliest};
use crate::containers::Rows;
use crate::eval::Env;
use crate::meter::Meter;

pub(super) struct Window {
    panes: Vec<Pane>,
    timed: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct WindowState(SmallVec<[PaneState; 1]>);

impl Window {
    pub(super) fn new(plan: &plan::DataWindows, most_keys: usize) -> Self {
        let panes: Vec<Pane> = plan.buffers.iter().map(|pane| Pane::new(pane, most_keys)).collect();
        Self { timed: panes.iter().any(Pane::is_timed), panes }
    }

    pub(super) fn fresh(&self, now: Timestamp) -> WindowState {
        WindowState(self.panes.iter().map(|pane| pane.fresh(now)).collect())
    }

    pub(super) fn is_batch(&self) -> bool {
        self.panes[0].batch.is_some()
    }

    /// `env` holds the entry's whole row. The rows that it pushes out are added to `leaving`.
    #[inline]
    pub(super) fn admit(
        &self,
        state: &mut WindowState,
        entry: Entry,
        env: &Env,
        leaving: &mut Vec<Entry>,
        rows: &mut Rows,
        meter: &mut Meter,
    ) -> Verdict {
        if let ([pane], [held]) = (self.panes.as_slice(), state.0.as_mut_slice()) {
            return pane.admit(held, entry, env, leaving, rows, meter);
        }
        let mut verdict = Verdict::Refused;
        for (pane, held) in self.panes.iter().zip(&mut state.0) {
            if pane.admit(held, entry.clone(), env, leaving, rows, meter) == Verdict::Entered {
                verdict = Verdict::Entered;
            }
        }
        state.keep_those_gone(leaving);
        verdict
    }

    pub(super) fn remove(&self, state: &mut WindowState, id: u64, meter: &mut Meter) {
        self.panes.iter().zip(&mut state.0).for_each(|(pane, held)| pane.remove(held, id, meter));
    }

    /// Moves the rows whose time is up to `leaving`, and says whether there were any.
    #[inline]
    pub(super) fn expire(
        &self,
        state: &mut WindowState,
        env: &Env,
        leaving: &mut Vec<Entry>,
    ) -> bool {
        self.panes
            .iter()
            .zip(&mut state.0)
            .for_each(|(pane, held)| pane.expire(held, env, leaving));
        if self.panes.len() > 1 {
            state.keep_those_gone(leaving);
        }
        !leaving.is_empty()
    }

    /// Ends a batch whose time is up, and says whether there is something to deliver.
    pub(super) fn release_if_due(
        &self,
        state: &mut WindowState,
        now: Timestamp,
        leaving: &mut Vec<Entry>,
    ) -> bool {
        self.panes[0].release_if_due(&mut state.0[0], now, leaving)
    }

    pub(super) fn visit_rows(&self, state: &WindowState, now: Timestamp, visit: RowVisitor) {
        let due = self.next_due(state, false).filter(|_| self.is_batch());
        let mut entries = Vec::from_iter(
            self.panes.iter().zip(&state.0).flat_map(|(pane, held)| pane.unexpired(held, now)),
        );
        entries.sort_by_key(|entry| entry.id);
        entries.dedup_by_key(|entry| entry.id);
        entries.into_iter().for_each(|entry| visit(entry.time, &entry.row, due));
    }

    /// When the next row expires, or with `lazily`, the last.
    #[inline]
    pub(super) fn next_due(&self, state: &WindowState, lazily: bool) -> Option<Timestamp> {
        if !self.timed {
            return None;
        }
        self.panes
            .iter()
            .zip(&state.0)
            .map(|(pane, held)| pane.next_due(held, lazily))
            .fold(None, earliest)
    }
}

impl WindowState {
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.0.iter().all(PaneState::is_idle)
    }

    pub(super) fn rows(&self) -> usize {
        self.0.iter().map(|pane| pane.held.len()).max().unwrap_or(0)
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(PaneState::bytes).sum()
    }

    /// Takes out the rows that the groups have. The state is of no use afterwards.
    pub(super) fn empty_into(&mut self, leaving: &mut Vec<Entry>) {
        leaving.extend(self.0.drain(..).flat_map(PaneState::into_delivered));
        self.keep_those_gone(leaving);
    }

    pub(super) fn held(&self, is_last_batch: bool) -> impl Iterator<Item = &Entry> {
        self.0
            .iter()
            .flat_map(move |pane| if is_last_batch { pane.delivered() } else { &pane.held })
    }

    /// The rows as `prev` sees them from the row of this age.
    #[inline]
    pub(super) fn history(&self, age: usize) -> History<'_> {
        History { pane: &self.0[0], age }
    }

    /// Records which lanes have taken a row.
    #[inline]
    pub(super) fn mark(&mut self, id: u64, marks: u64) {
        self.0.iter_mut().for_each(|pane| pane.mark(id, marks));
    }

    /// Gives a released batch new ids. Lanes need rising ones, and other windows' batches may have
    /// overtaken this one.
    pub(super) fn renumber_batch(&mut self, last_id: &mut u64) {
        for entry in self.0[0].released() {
            *last_id += 1;
            entry.id = *last_id;
        }
    }

    pub(super) fn is_batch_empty(&mut self) -> bool {
        self.0[0].released().next().is_none()
    }

    pub(super) fn mark_batch(&mut self, marks: &[u64]) {
        self.0[0].released().zip(marks).for_each(|(entry, marks)| entry.marks = *marks);
    }

    /// Reduces rows that some pane has let go to those that no pane holds, once each.
    fn keep_those_gone(&self, leaving: &mut Vec<Entry>) {
        leaving.retain(|entry| !self.0.iter().any(|pane| pane.holds(entry.id)));
        leaving.sort_by_key(|entry| entry.id);
        leaving.dedup_by_key(|entry| entry.id);
    }
}
