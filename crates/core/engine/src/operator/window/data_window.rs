//! A stream's data window: one buffer (a queue of rows with its expiry policies), or the union of
//! several. A batch window *releases* its rows to the aggregates when the batch ends.

use portent_event::{Timestamp, Value};
use portent_plan as plan;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::buffer::{BufferState, RowAdmission, WindowBuffer};
use crate::collections::{RowPool, WindowRow, earliest};
use crate::context::BudgetTracker;
use crate::expr::{Env, WindowHistory};

/// A callback for each row of a window. It gets the row's time, its values and its batch's end.
pub(crate) type RowVisitor<'a> = &'a mut dyn FnMut(Timestamp, &[Value], Option<Timestamp>);

/// A stream's compiled window. A row stays for as long as any of the buffers holds it.
pub(super) struct DataWindow {
    buffers: Vec<WindowBuffer>,
    /// Whether any buffer needs a timer.
    is_timed: bool,
}

/// One key's state in a [`DataWindow`]: a state for each buffer.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct DataWindowState(SmallVec<[BufferState; 1]>);

impl DataWindow {
    pub(super) fn new(plan: &plan::DataWindows, max_keys: usize) -> Self {
        let buffers: Vec<WindowBuffer> =
            plan.buffers.iter().map(|buffer| WindowBuffer::new(buffer, max_keys)).collect();
        Self { is_timed: buffers.iter().any(WindowBuffer::is_timed), buffers }
    }

    /// An empty state for a key that is created at `now`.
    pub(super) fn fresh(&self, now: Timestamp) -> DataWindowState {
        DataWindowState(self.buffers.iter().map(|buffer| buffer.fresh(now)).collect())
    }

    pub(super) fn is_batch(&self) -> bool {
        self.buffers[0].batch.is_some()
    }

    /// Offers the window a row, all of whose fields are in `env`. The rows that it pushes out are
    /// added to `leaving`.
    #[inline]
    pub(super) fn admit(
        &self,
        state: &mut DataWindowState,
        entry: WindowRow,
        env: &Env,
        leaving: &mut Vec<WindowRow>,
        rows: &mut RowPool,
        budget: &mut BudgetTracker,
    ) -> RowAdmission {
        if let ([buffer], [held]) = (self.buffers.as_slice(), state.0.as_mut_slice()) {
            return buffer.admit(held, entry, env, leaving, rows, budget);
        }
        let mut admission = RowAdmission::Refused;
        for (buffer, held) in self.buffers.iter().zip(&mut state.0) {
            if buffer.admit(held, entry.clone(), env, leaving, rows, budget)
                == RowAdmission::Entered
            {
                admission = RowAdmission::Entered;
            }
        }
        state.retain_departed(leaving);
        admission
    }

    pub(super) fn remove(&self, state: &mut DataWindowState, id: u64, budget: &mut BudgetTracker) {
        self.buffers.iter().zip(&mut state.0).for_each(|(it, held)| it.remove(held, id, budget));
    }

    /// Moves the rows whose time is up to `leaving`. Returns true if there were any.
    #[inline]
    pub(super) fn expire(
        &self,
        state: &mut DataWindowState,
        env: &Env,
        leaving: &mut Vec<WindowRow>,
    ) -> bool {
        self.buffers.iter().zip(&mut state.0).for_each(|(it, held)| it.expire(held, env, leaving));
        if self.buffers.len() > 1 {
            state.retain_departed(leaving);
        }
        !leaving.is_empty()
    }

    /// Ends a batch whose time is up. Returns true if it was released, even with no rows.
    pub(super) fn release_if_due(
        &self,
        state: &mut DataWindowState,
        now: Timestamp,
        leaving: &mut Vec<WindowRow>,
    ) -> bool {
        self.buffers[0].release_if_due(&mut state.0[0], now, leaving)
    }

    /// Calls `visit` once with each unexpired row of these windows, in order of arrival.
    pub(super) fn visit_rows<'s>(
        &self,
        states: impl IntoIterator<Item = &'s DataWindowState>,
        now: Timestamp,
        visit: RowVisitor,
    ) {
        let mut entries = Vec::new();
        for state in states {
            let due = self.next_due(state, false).filter(|_| self.is_batch());
            let buffers = self.buffers.iter().zip(&state.0);
            entries
                .extend(buffers.flat_map(|(it, held)| it.unexpired(held, now)).map(|it| (it, due)));
        }
        entries.sort_by_key(|(entry, _)| entry.id);
        entries.dedup_by_key(|(entry, _)| entry.id);
        entries.into_iter().for_each(|(entry, due)| visit(entry.time, &entry.row, due));
    }

    /// When a row next expires or the batch ends. `lazily` is for a window that drops expired rows
    /// only as new ones arrive, so that only the newest row's expiry counts.
    #[inline]
    pub(super) fn next_due(&self, state: &DataWindowState, lazily: bool) -> Option<Timestamp> {
        if !self.is_timed {
            return None;
        }
        let buffers = self.buffers.iter().zip(&state.0);
        buffers.map(|(buffer, held)| buffer.next_due(held, lazily)).fold(None, earliest)
    }
}

impl DataWindowState {
    /// Whether the state equals a fresh one, so that its key can be dropped.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.0.iter().all(BufferState::is_idle)
    }

    /// The number of rows in the fullest buffer.
    pub(super) fn row_count(&self) -> usize {
        self.0.iter().map(|buffer| buffer.held.len()).max().unwrap_or(0)
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(BufferState::bytes).sum()
    }

    /// Moves all rows that the aggregates currently include to `leaving`. The state must not be
    /// used afterwards.
    pub(super) fn empty_into(&mut self, leaving: &mut Vec<WindowRow>) {
        leaving.extend(self.0.drain(..).flat_map(BufferState::into_visible_rows));
        self.retain_departed(leaving);
    }

    /// The rows of every buffer. For a batch window, these are the last released batch if
    /// `is_last_batch`, and otherwise the batch that is filling.
    pub(super) fn held(&self, is_last_batch: bool) -> impl Iterator<Item = &WindowRow> {
        self.0.iter().flat_map(move |it| if is_last_batch { it.visible_rows() } else { &it.held })
    }

    /// The rows that `prev` reads. `age` is how many rows of the same batch arrived after the row
    /// that is being evaluated.
    #[inline]
    pub(super) fn history(&self, age: usize) -> WindowHistory<'_> {
        self.0[0].history(age)
    }

    /// Sets the [marks](WindowRow::marks) of the row with this id, in every buffer.
    #[inline]
    pub(super) fn mark(&mut self, id: u64, marks: u64) {
        self.0.iter_mut().for_each(|buffer| buffer.mark(id, marks));
    }

    /// Gives the rows of a released batch new ids, following `last_id`. Accumulators need
    /// increasing ids, and another `groupwin` window may already have released later rows.
    pub(super) fn renumber_batch(&mut self, last_id: &mut u64) {
        for entry in self.0[0].released() {
            *last_id += 1;
            entry.id = *last_id;
        }
    }

    /// Whether the batch that was released last has no rows.
    pub(super) fn is_batch_empty(&mut self) -> bool {
        self.0[0].released().next().is_none()
    }

    /// Sets the [marks](WindowRow::marks) of the released batch's rows, in order.
    pub(super) fn mark_batch(&mut self, marks: &[u64]) {
        self.0[0].released().zip(marks).for_each(|(entry, marks)| entry.marks = *marks);
    }

    /// Deduplicates `leaving`, and drops from it the rows that another buffer still holds.
    fn retain_departed(&self, leaving: &mut Vec<WindowRow>) {
        leaving.retain(|entry| !self.0.iter().any(|buffer| buffer.holds(entry.id)));
        leaving.sort_by_key(|entry| entry.id);
        leaving.dedup_by_key(|entry| entry.id);
    }
}
