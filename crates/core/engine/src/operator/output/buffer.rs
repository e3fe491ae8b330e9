//! Collects results for an output clause, grouped by the change in the window that gave them.

use portent_event::Value;
use portent_plan as plan;
use serde::{Deserialize, Serialize};

use crate::collections::{Key, SharedRow, row_bytes};
use crate::context::Evidence;
use crate::expr::{CompiledExpr, Env};

/// Holds a rule's results until its output clause decides which to send.
pub(crate) struct OutputBuffer {
    order: Vec<CompiledExpr>,
    /// Whether a group's result may have to be recomputed from one of its rows.
    keeps_rows: bool,
    pub(crate) candidates: Vec<Candidate>,
    pub(crate) changes: Vec<BufferedChange>,
}

/// The results of one change in the window.
pub(crate) struct BufferedChange {
    pub(crate) candidates: Vec<Candidate>,
    /// How many rows entered, and how many left.
    pub(crate) moved: [usize; 2],
    /// The group of each row that entered or left, with true if it left.
    pub(crate) touched: Vec<(Key, bool)>,
}

/// A row or a group on which `having` has been evaluated. It has no result if `having` failed.
pub(crate) struct Candidate {
    pub(crate) is_removed: bool,
    pub(crate) group: Key,
    pub(crate) row: SharedRow,
    pub(crate) result: Option<PendingResult>,
}

/// A result that has yet to be sent.
#[derive(Serialize, Deserialize)]
pub(crate) struct PendingResult {
    pub(crate) values: Vec<Value>,
    pub(crate) order: Vec<Value>,
    pub(crate) evidence: Option<Box<Evidence>>,
}

impl PendingResult {
    pub(crate) fn bytes(&self) -> usize {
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
