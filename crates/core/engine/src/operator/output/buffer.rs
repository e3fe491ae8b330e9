//! Gathers results, change by change, in place of sending them.

use portent_event::Value;
use portent_plan as plan;
use serde::{Deserialize, Serialize};

use crate::collections::{Key, SharedRow, row_bytes};
use crate::context::Evidence;
use crate::expr::{CompiledExpr, Env};

pub(crate) struct OutputBuffer {
    order: Vec<CompiledExpr>,
    /// Whether a group's result may have to be worked out again from one of its rows.
    keeps_rows: bool,
    pub(crate) judged: Vec<Candidate>,
    pub(crate) changes: Vec<BufferedChange>,
}

/// What one change in the rows has given.
pub(crate) struct BufferedChange {
    pub(crate) judged: Vec<Candidate>,
    /// How many rows entered, and how many left.
    pub(crate) moved: [usize; 2],
    /// The group of each of them, with whether it left.
    pub(crate) touched: Vec<(Key, bool)>,
}

/// A row or a group that `having` has been asked about.
pub(crate) struct Candidate {
    pub(crate) is_removed: bool,
    pub(crate) group: Key,
    pub(crate) row: SharedRow,
    pub(crate) result: Option<PendingResult>,
}

/// A result that has yet to go out.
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
    pub(crate) fn new(rule: &plan::Rule) -> Option<Self> {
        let delivery = rule.output.clause.as_ref()?;
        let order = CompiledExpr::all(delivery.order.iter().map(|key| &key.value));
        let keeps_rows =
            delivery.rate.is_some() && (rule.windowing.grouped || rule.output.per_group);
        Some(Self { order, keeps_rows, judged: Vec::new(), changes: Vec::new() })
    }

    /// There are no values if `having` fails.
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
        self.judged.push(Candidate { is_removed, group: env.group_key.into(), row, result });
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub(crate) fn close(&mut self, moved: [usize; 2], touched: Vec<(Key, bool)>) {
        if moved != [0, 0] || !self.judged.is_empty() {
            self.changes.push(BufferedChange {
                judged: std::mem::take(&mut self.judged),
                moved,
                touched,
            });
        }
    }
}
