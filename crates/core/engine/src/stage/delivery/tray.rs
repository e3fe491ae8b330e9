//! Gathers results, change by change, in place of sending them.

use portent_event::Value;
use portent_plan as plan;
use serde::{Deserialize, Serialize};

use crate::containers::{Key, SharedRow, row_bytes};
use crate::eval::{Env, Getter};
use crate::evidence::Evidence;

pub(in crate::stage) struct Tray {
    order: Vec<Getter>,
    /// Whether a group's result may have to be worked out again from one of its rows.
    keeps_rows: bool,
    pub(super) judged: Vec<Judged>,
    pub(super) changes: Vec<Change>,
}

/// What one change in the rows has given.
pub(super) struct Change {
    pub(super) judged: Vec<Judged>,
    /// How many rows entered, and how many left.
    pub(super) moved: [usize; 2],
    /// The group of each of them, with whether it left.
    pub(super) touched: Vec<(Key, bool)>,
}

/// A row or a group that `having` has been asked about.
pub(super) struct Judged {
    pub(super) is_removed: bool,
    pub(super) group: Key,
    pub(super) row: SharedRow,
    pub(super) result: Option<Held>,
}

/// A result that has yet to go out.
#[derive(Serialize, Deserialize)]
pub(super) struct Held {
    pub(super) values: Vec<Value>,
    pub(super) order: Vec<Value>,
    pub(super) evidence: Option<Box<Evidence>>,
}

impl Held {
    pub(super) fn bytes(&self) -> usize {
        const EVIDENCE_BYTES: usize = 2 << 10;
        size_of::<Self>()
            + row_bytes(&self.values)
            + self.evidence.as_ref().map_or(0, |_| EVIDENCE_BYTES)
    }
}

impl Tray {
    pub(in crate::stage) fn new(rule: &plan::Rule) -> Option<Self> {
        let delivery = rule.output.clause.as_ref()?;
        let order = Getter::all(delivery.order.iter().map(|key| &key.value));
        let keeps_rows =
            delivery.rate.is_some() && (rule.windowing.grouped || rule.output.per_group);
        Some(Self { order, keeps_rows, judged: Vec::new(), changes: Vec::new() })
    }

    /// There are no values if `having` fails.
    pub(in crate::stage) fn gather(
        &mut self,
        env: &Env,
        is_removed: bool,
        values: Option<&[Value]>,
        evidence: Option<Evidence>,
    ) {
        let result = values.map(|values| Held {
            values: values.to_vec(),
            order: self.order.iter().map(|key| key.get(env)).collect(),
            evidence: evidence.map(Box::new),
        });
        let row = if self.keeps_rows { env.row.into() } else { SharedRow::default() };
        self.judged.push(Judged { is_removed, group: env.group_key.into(), row, result });
    }

    pub(in crate::stage) fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub(in crate::stage) fn close(&mut self, moved: [usize; 2], touched: Vec<(Key, bool)>) {
        if moved != [0, 0] || !self.judged.is_empty() {
            self.changes.push(Change { judged: std::mem::take(&mut self.judged), moved, touched });
        }
    }
}
