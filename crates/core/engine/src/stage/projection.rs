//! `having` and the select list, and where the resulting rows go.

use portent_epl::plan::{self, Insert, StepSet, Streams};
use portent_event::Value;

use crate::eval::{Env, Getter, Test, passes};
use crate::output::{Output, Row, Turn, pending_columns};
use crate::watch::Watcher;

pub(super) struct Projection {
    rule: usize,
    having: Option<Test>,
    columns: Vec<Getter>,
    reported: Option<Streams>,
    insert: Option<Insert>,
    /// For each column of a forecast, the steps that it waits for and the part of the key it holds.
    previews: Vec<(Vec<StepSet>, Option<usize>)>,
    watcher: Option<Box<Watcher>>,
    watches_having: bool,
    is_tap: bool,
    pub(super) values: Vec<Value>,
    /// Rows of the remove stream, which go out after those of the insert stream.
    removed: Vec<Value>,
    removed_rows: usize,
    /// How many insert-stream rows have passed `having`.
    pub(super) results: u64,
}

impl Projection {
    pub(super) fn new(rule: usize, plan: &plan::Rule, progress: bool) -> Self {
        let watcher = Watcher::new(rule, plan).filter(|_| progress).map(Box::new);
        let needs = plan.forecast().into_iter().flat_map(|anticipation| &anticipation.needs);
        let is_keyed = matches!(plan.placement, plan::Placement::PerKey(_));
        let preview = |(column, needs): (usize, &Vec<StepSet>)| {
            (needs.clone(), plan.choice_behind(column).filter(|_| is_keyed))
        };
        Self {
            rule,
            having: Test::of_all(&plan.output.having),
            columns: Getter::all(&plan.output.values),
            reported: plan.reports.then_some(plan.output.streams),
            insert: plan.output.insert,
            previews: needs.enumerate().map(preview).collect(),
            watches_having: watcher.is_some() && plan.gate().is_none(),
            is_tap: progress && plan.role == plan::Role::Tap,
            watcher,
            values: Vec::new(),
            removed: Vec::new(),
            removed_rows: 0,
            results: 0,
        }
    }

    #[inline(always)]
    pub(super) fn inserted(&mut self, env: &Env, turn: &mut Turn) {
        let holds = passes(&self.having, env);
        if self.watches_having {
            self.measure(env, holds, turn);
        }
        if holds {
            self.select(env, turn);
        }
    }

    #[cold]
    fn measure(&mut self, env: &Env, holds: bool, turn: &mut Turn) {
        if let Some(watcher) = &mut self.watcher {
            watcher.measure(env, holds, turn);
        }
    }

    fn select(&mut self, env: &Env, turn: &mut Turn) {
        self.results += 1;
        self.values.clear();
        self.values.extend(self.columns.iter().map(|column| column.get(env)));
        self.send(env.key, &self.values, Streams::Insert, turn);
        if let Some(watcher) = &self.watcher {
            watcher.fire(env, &self.values, turn);
        }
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
            None if self.is_tap => (turn.sink)(Output::Tap(row)),
            _ => {}
        }
        if let Some(Insert { streams, ty }) = self.insert
            && (streams == stream || streams == Streams::Both)
        {
            turn.derived.push_event(turn.now, ty, values.iter().cloned());
        }
    }

    pub(super) fn preview(&mut self, env: &Env, taken: StepSet) -> (&[Value], u64) {
        self.values.clear();
        let known = self.columns.iter().zip(&self.previews).map(|(column, (needs, key_part))| {
            let value = if needs.iter().all(|steps| steps & taken != 0) {
                Some(column.get(env))
            } else {
                key_part.and_then(|part| env.key.get(part).cloned())
            };
            let is_known = value.is_some();
            self.values.push(value.into());
            is_known
        });
        let pending = pending_columns(known);
        (&self.values, pending)
    }
}
