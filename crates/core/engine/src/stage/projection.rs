//! `having` and the select list, and where the resulting rows go.

use portent_epl::plan::{self, Insert, Streams};
use portent_event::Value;

use crate::eval::{Env, Getter, Test, passes};
use crate::output::{Output, Row, Turn};

pub(super) struct Projection {
    rule: usize,
    having: Option<Test>,
    columns: Vec<Getter>,
    reported: Option<Streams>,
    insert: Option<Insert>,
    values: Vec<Value>,
    /// Rows of the remove stream, which go out after those of the insert stream.
    removed: Vec<Value>,
    removed_rows: usize,
    /// How many insert-stream rows have passed `having`.
    pub(super) results: u64,
}

impl Projection {
    pub(super) fn new(rule: usize, plan: &plan::Rule) -> Self {
        Self {
            rule,
            having: Test::of_all(&plan.output.having),
            columns: Getter::all(&plan.output.values),
            reported: plan.reports.then_some(plan.output.streams),
            insert: plan.output.insert,
            values: Vec::new(),
            removed: Vec::new(),
            removed_rows: 0,
            results: 0,
        }
    }

    #[inline(always)]
    pub(super) fn inserted(&mut self, env: &Env, turn: &mut Turn) {
        if passes(&self.having, env) {
            self.select(env, turn);
        }
    }

    fn select(&mut self, env: &Env, turn: &mut Turn) {
        self.results += 1;
        self.values.clear();
        self.values.extend(self.columns.iter().map(|column| column.get(env)));
        self.send(env.key, &self.values, Streams::Insert, turn);
    }

    /// Evaluates a row now, for [`Projection::flush`] to send.
    pub(super) fn removed(&mut self, env: &Env) {
        if passes(&self.having, env) {
            self.removed_rows += 1;
            self.removed.extend(self.columns.iter().map(|column| column.get(env)));
        }
    }

    pub(super) fn flush(&mut self, key: &[Value], turn: &mut Turn) {
        let width = self.columns.len();
        for row in 0..std::mem::take(&mut self.removed_rows) {
            self.send(key, &self.removed[row * width..][..width], Streams::Remove, turn);
        }
        self.removed.clear();
    }

    fn send(&self, key: &[Value], values: &[Value], stream: Streams, turn: &mut Turn) {
        let row = Row { rule: self.rule, time: turn.now, key, values };
        match self.reported {
            Some(Streams::Both) if stream == Streams::Remove => {
                (turn.sink)(Output::Retraction(row))
            }
            Some(wanted) if wanted == stream || wanted == Streams::Both => {
                (turn.sink)(Output::Match(row))
            }
            _ => {}
        }
        if let Some(Insert { streams, ty }) = self.insert
            && (streams == stream || streams == Streams::Both)
        {
            turn.derived.push_event(turn.now, ty, values.iter().cloned());
        }
    }

    pub(super) fn preview(&mut self, env: &Env, known: impl Iterator<Item = bool>) -> &[Value] {
        self.values.clear();
        let values =
            self.columns.iter().zip(known).map(|(column, known)| known.then(|| column.get(env)));
        self.values.extend(values.map(Value::from));
        &self.values
    }
}
