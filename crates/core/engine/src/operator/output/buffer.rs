//! Collects a rule's results for its *output clause* (such as `output` or `order by`), which
//! decides which results are sent, and when. They are grouped by the change in the window that
//! produced them.

use portent_event::Value;
use portent_plan as plan;
use serde::{Deserialize, Serialize};

use crate::collections::{Key, SharedRow, row_bytes};
use crate::context::Evidence;
use crate::expr::{CompiledExpr, Env};

/// Holds a rule's results until its output clause decides which to send.
pub(crate) struct OutputBuffer {
    /// The `order by` expressions.
    order: Vec<CompiledExpr>,
    /// Whether each candidate keeps its input row, from which the output clause may later have to
    /// recompute a group's result.
    keeps_rows: bool,
    /// The candidates of the change that is in progress.
    pub(crate) candidates: Vec<Candidate>,
    /// The completed changes, which the output clause has yet to process.
    pub(crate) changes: Vec<BufferedChange>,
}

/// The results of one change in the window.
pub(crate) struct BufferedChange {
    pub(crate) candidates: Vec<Candidate>,
    /// How many rows entered the window, and how many left it.
    pub(crate) moved: [usize; 2],
    /// For each row that entered or left: its group's key, and whether the row left.
    pub(crate) touched: Vec<(Key, bool)>,
}

/// A row or a group on which `having` has been evaluated. It has no result if `having` failed.
pub(crate) struct Candidate {
    /// Whether the candidate is on the remove stream.
    pub(crate) is_removed: bool,
    pub(crate) group: Key,
    /// The input row. Empty unless the buffer keeps rows.
    pub(crate) row: SharedRow,
    pub(crate) result: Option<PendingResult>,
}

/// A result that has yet to be sent.
#[derive(Serialize, Deserialize)]
pub(crate) struct PendingResult {
    pub(crate) values: Vec<Value>,
    /// The values of the `order by` expressions.
    pub(crate) order: Vec<Value>,
    pub(crate) evidence: Option<Box<Evidence>>,
}

impl PendingResult {
    pub(crate) fn bytes(&self) -> usize {
        /// The assumed size of one result's evidence.
        const EVIDENCE_BYTES: usize = 2 << 10;
        size_of::<Self>()
            + row_bytes(&self.values)
            + self.evidence.as_ref().map_or(0, |_| EVIDENCE_BYTES)
    }
}

impl OutputBuffer {
    /// `None` if the rule has no output clause.
    pub(crate) fn new(rule: &plan::Rule) -> Option<Self> {
        let clause = rule.output.clause.as_ref()?;
        let order = CompiledExpr::all(clause.order.iter().map(|key| &key.value));
        let keeps_rows = clause.rate.is_some() && (rule.windowing.grouped || rule.output.per_group);
        Some(Self { order, keeps_rows, candidates: Vec::new(), changes: Vec::new() })
    }

    /// Adds a candidate. `values` is `None` if `having` failed.
    pub(crate) fn gather(
        &mut self,
        env: &Env,
        is_removed: bool,
        values: Option<&[Value]>,
        evidence: Option<Evidence>,
    ) {
        let result = values.map(|values| PendingResult {
            values: values.to_vec(),
            order: self.order.iter().map(|key| key.get(env)).collect(),
            evidence: evidence.map(Box::new),
        });
        let row = if self.keeps_rows { env.row.into() } else { SharedRow::default() };
        self.candidates.push(Candidate { is_removed, group: env.group_key.into(), row, result });
    }

    /// Whether no completed change awaits the output clause. The change in progress does not count.
    pub(crate) fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Ends the current change, whose candidates have all been added.
    pub(crate) fn close(&mut self, moved: [usize; 2], touched: Vec<(Key, bool)>) {
        if moved != [0, 0] || !self.candidates.is_empty() {
            let candidates = std::mem::take(&mut self.candidates);
            self.changes.push(BufferedChange { candidates, moved, touched });
        }
    }
}
