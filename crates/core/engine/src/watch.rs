//! Measures how near a window or threshold rule is to firing, for the forecaster.

use portent_event::Value;
use portent_plan as plan;

use crate::attempt_id::digest_of;
use crate::eval::{Env, Getter, Test, passes};
use crate::output::{Gauge, Output, Row, Turn, pending_columns};

pub(crate) struct Watcher {
    rule: usize,
    margins: Vec<Getter>,
    /// None for a column that is not known before the rule fires.
    columns: Vec<Option<Getter>>,
    pending: u64,
    series: Vec<usize>,
    measured: Vec<f64>,
    values: Vec<Value>,
}

impl Watcher {
    pub(crate) fn new(rule: usize, plan: &plan::Rule) -> Option<Self> {
        let anticipation = plan.forecast()?;
        let columns = plan.output.values.iter().zip(&anticipation.needs);
        Some(Self {
            rule,
            margins: Getter::all(&anticipation.threshold.as_ref()?.margins),
            columns: columns
                .map(|(value, needs)| needs.is_empty().then(|| Getter::new(value)))
                .collect(),
            pending: pending_columns(anticipation.needs.iter().map(Vec::is_empty)),
            series: plan.measured_filter().map_or(Vec::new(), |gate| gate.series.clone()),
            measured: Vec::new(),
            values: Vec::new(),
        })
    }

    fn series(&self, env: &Env) -> u64 {
        let own = self.series.iter().map(|slot| &env.row[*slot]);
        digest_of(env.key.iter().chain(env.group_key).chain(own))
    }

    pub(crate) fn measure(&mut self, env: &Env, holds: bool, turn: &mut Turn) {
        let margin = |margin: &Getter| margin.get(env).as_double().unwrap_or(f64::NAN);
        self.measured.clear();
        self.measured.extend(self.margins.iter().map(margin));
        self.values.clear();
        let value = |column: &Option<Getter>| column.as_ref().map(|column| column.get(env));
        self.values.extend(self.columns.iter().map(value).map(Value::from));
        (turn.sink)(Output::Gauge(Gauge {
            row: Row::new(self.rule, turn.now, env.key, &self.values),
            pending: self.pending,
            series: self.series(env),
            margins: &self.measured,
            holds,
        }));
    }

    pub(crate) fn fire(&self, env: &Env, values: &[Value], turn: &mut Turn) {
        let row = Row::new(self.rule, turn.now, env.key, values);
        (turn.sink)(Output::Firing { row, series: self.series(env) });
    }
}

/// The watched part of a rule's filter.
pub(crate) struct Gate {
    test: Option<Test>,
    key: Vec<usize>,
    group_by: Vec<Getter>,
    /// Absent if the engine reports no progress.
    watcher: Option<Watcher>,
}

impl Gate {
    pub(crate) fn new(rule: usize, plan: &plan::Rule, progress: bool) -> Option<Self> {
        Some(Self {
            test: Test::of_all(&plan.measured_filter()?.conditions),
            key: plan.inputs[0].key.clone().unwrap_or_default(),
            group_by: Getter::all(&plan.windowing.group_by),
            watcher: Watcher::new(rule, plan).filter(|_| progress),
        })
    }

    pub(crate) fn admits(&mut self, event: &[Value], turn: &mut Turn) -> bool {
        let env = &turn.env(&[], event);
        let holds = passes(&self.test, env);
        if let Some(watcher) = &mut self.watcher {
            let key: crate::containers::Key =
                self.key.iter().map(|slot| event[*slot].clone()).collect();
            let env = &Env { key: &key, ..*env };
            let group_key = crate::eval::key_of(&self.group_by, env);
            watcher.measure(&Env { group_key: &group_key, ..*env }, holds, turn);
        }
        holds
    }
}
