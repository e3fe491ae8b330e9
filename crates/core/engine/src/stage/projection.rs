//! `having` and the select list, and where the resulting rows go.

use portent_event::Value;
use portent_plan::{self as plan, EvaluatedOn, Insert, StepSet, StreamSelector, Write};

use super::delivery::Tray;
use super::grounds::{Cause, Grounds};
use crate::eval::{Env, Getter, Test, passes};
use crate::evidence::{Evidence, Witness};
use crate::judge::Judge;
use crate::loss::LossReporter;
use crate::output::{Output, Row, Turn, pending_columns};
use crate::watch::Watcher;

/// The default one sends nothing anywhere.
#[derive(Default)]
pub(super) struct Projection {
    rule: usize,
    having: Option<Test>,
    columns: Vec<Getter>,
    reported: Option<StreamSelector>,
    /// Whether its matches are the rows of the remove stream.
    shows_removed: bool,
    insert: Option<Insert>,
    write: Option<Write>,
    /// Present if results are gathered for a delivery, rather than sent.
    pub(super) tray: Option<Box<Tray>>,
    /// For each column of a forecast, the steps that it waits for and the part of the key it holds.
    previews: Vec<(Vec<StepSet>, Option<usize>)>,
    watcher: Option<Box<Watcher>>,
    measures_having: bool,
    pub(super) witness: Option<Box<Witness>>,
    /// Whether the watcher, the witness or the tray hears of rows that fail `having`, too.
    pub(super) is_observed: bool,
    /// Whether a match puts the rule among those that are watched.
    pub(super) has_condition: bool,
    pub(super) judge: Option<Box<Judge>>,
    pub(super) losses: Option<Box<LossReporter>>,
    is_tap: bool,
    pub(super) values: Vec<Value>,
    /// Rows of the remove stream, which go out after those of the insert stream.
    removed: Vec<Value>,
    /// One for each of those rows.
    removed_evidence: Vec<Option<Evidence>>,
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
        let measures_having = watcher.is_some() && plan.measured_filter().is_none();
        Self {
            rule,
            having: Test::of_all(&plan.output.having),
            columns: Getter::all(&plan.output.values),
            reported: plan.reports.then_some(plan.output.streams),
            shows_removed: plan.output.streams == StreamSelector::Remove,
            insert: plan.output.insert,
            write: plan.output.write.clone(),
            tray: Tray::new(plan).map(Box::new),
            previews: needs.enumerate().map(preview).collect(),
            measures_having,
            witness: None,
            is_observed: measures_having || plan.output.clause.is_some(),
            has_condition: false,
            judge: None,
            losses: None,
            is_tap: progress && plan.role == plan::Role::Tap,
            watcher,
            values: Vec::new(),
            removed: Vec::new(),
            removed_evidence: Vec::new(),
            results: 0,
        }
    }

    pub(super) fn appoint(&mut self, witness: Witness) {
        self.is_observed |= witness.verdicts.is_some();
        self.witness = Some(Box::new(witness));
    }

    #[inline(always)]
    pub(super) fn inserted(&mut self, env: &Env, grounds: Grounds, turn: &mut Turn) {
        let holds = passes(&self.having, env);
        if (!self.is_observed || self.observe(env, grounds, holds, turn)) && holds {
            self.select(env, grounds, turn);
        }
        // That rows have expired is no reading.
        if self.is_judging(turn) && grounds.cause != Cause::Expiry {
            self.judge(EvaluatedOn::Result, env, turn);
        }
    }

    #[inline(always)]
    pub(super) fn is_judging(&self, turn: &Turn) -> bool {
        self.judge.is_some() && turn.watched.has(self.rule)
    }

    #[cold]
    pub(super) fn judge(&mut self, what: EvaluatedOn, env: &Env, turn: &mut Turn) {
        if let Some(judge) = self.judge.as_mut().filter(|judge| judge.judged == what) {
            judge.judge(env, turn.sink);
        }
    }

    /// False if the tray has taken the row.
    #[cold]
    fn observe(&mut self, env: &Env, grounds: Grounds, holds: bool, turn: &mut Turn) -> bool {
        if let Some(watcher) = self.watcher.as_mut().filter(|_| self.measures_having) {
            watcher.measure(env, holds, turn);
        }
        if let Some(witness) = self.witness.as_mut().filter(|_| !self.shows_removed) {
            witness.record(env, grounds.cause, holds);
        }
        if self.tray.is_none() {
            return true;
        }
        self.gather(env, grounds, holds);
        self.watcher.iter().filter(|_| holds).for_each(|it| it.fire(env, &self.values, turn));
        false
    }

    fn gather(&mut self, env: &Env, grounds: Grounds, holds: bool) {
        self.values.clear();
        self.values.extend(self.columns.iter().filter(|_| holds).map(|column| column.get(env)));
        // The delivery decides which stream it goes out on.
        let witness = self.witness.as_ref().filter(|_| holds);
        let evidence = witness.and_then(|it| it.testify(&self.values, env, grounds));
        if let Some(tray) = &mut self.tray {
            tray.gather(
                env,
                grounds.cause == Cause::Departure,
                holds.then_some(&self.values),
                evidence,
            );
        }
    }

    /// None unless the row is a match that someone wants the evidence for.
    #[inline]
    fn evidence(&self, values: &[Value], env: &Env, grounds: Grounds) -> Option<Evidence> {
        let is_match = self.shows_removed == (grounds.cause == Cause::Departure);
        self.witness.as_ref().filter(|_| is_match)?.testify(values, env, grounds)
    }

    fn select(&mut self, env: &Env, grounds: Grounds, turn: &mut Turn) {
        self.results += 1;
        self.values.clear();
        self.values.extend(self.columns.iter().map(|column| column.get(env)));
        let evidence = self.evidence(&self.values, env, grounds);
        self.send(env.key, &self.values, evidence.as_ref(), StreamSelector::Insert, turn);
        if let Some(watcher) = &self.watcher {
            watcher.fire(env, &self.values, turn);
        }
    }

    /// Evaluates a row now, for [`Projection::flush`] to send.
    pub(super) fn removed(&mut self, env: &Env, grounds: Grounds) {
        let holds = passes(&self.having, env);
        if let Some(witness) = self.witness.as_mut().filter(|_| self.shows_removed) {
            witness.record(env, grounds.cause, holds);
        }
        if self.tray.is_some() {
            self.gather(env, grounds, holds);
        } else if holds {
            let start = self.removed.len();
            self.removed.extend(self.columns.iter().map(|column| column.get(env)));
            self.removed_evidence.push(self.evidence(&self.removed[start..], env, grounds));
        }
    }

    pub(super) fn flush(&mut self, key: &[Value], turn: &mut Turn) {
        let width = self.columns.len();
        for (row, evidence) in self.removed_evidence.iter().enumerate() {
            let values = &self.removed[row * width..][..width];
            self.send(key, values, evidence.as_ref(), StreamSelector::Remove, turn);
        }
        self.removed_evidence.clear();
        self.removed.clear();
    }

    pub(super) fn send(
        &self,
        key: &[Value],
        values: &[Value],
        evidence: Option<&Evidence>,
        stream: StreamSelector,
        turn: &mut Turn,
    ) {
        let row = Row { rule: self.rule, time: turn.now, key, values, evidence };
        match self.reported {
            Some(StreamSelector::Both) if stream == StreamSelector::Remove => {
                (turn.sink)(Output::Retraction(Row { evidence: None, ..row }))
            }
            Some(wanted) if wanted == stream || wanted == StreamSelector::Both => {
                if self.has_condition {
                    turn.watched.add(self.rule);
                }
                (turn.sink)(Output::Match(row))
            }
            None if self.is_tap => (turn.sink)(Output::Tap(row)),
            _ => {}
        }
        if let Some(Insert { streams, ty }) = self.insert
            && (streams == stream || streams == StreamSelector::Both)
        {
            turn.derived.push_event(turn.now, ty, values.iter().cloned());
        }
        if let Some(write) = &self.write {
            turn.write(write, stream, key, values);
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
