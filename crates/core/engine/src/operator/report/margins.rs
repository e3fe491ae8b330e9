//! Measures how near a window or threshold rule is to firing, for the forecaster.

use portent_event::Value;
use portent_plan as plan;

use crate::collections::Key;
use crate::context::{Margins, Output, Row, RuleContext, digest_of, pending_columns};
use crate::expr::{CompiledExpr, Env, Predicate, key_of, passes};

/// Reports a rule's *margins*: how far each comparison in its condition is from its limit.
pub(crate) struct MarginReporter {
    rule: usize,
    /// For each comparison in the condition, the expression that computes its margin.
    margins: Vec<CompiledExpr>,
    /// The rule's output columns. `None` for a column that is not known before the rule fires.
    columns: Vec<Option<CompiledExpr>>,
    /// Bit `n` is set if column `n` is not known before the rule fires.
    pending: u64,
    /// The positions of the event's fields that, with the key and the group, identify its series.
    series: Vec<usize>,
    /// A reused buffer for the values of `margins`.
    measured: Vec<f64>,
    /// A reused buffer for the values of `columns`.
    values: Vec<Value>,
}

impl MarginReporter {
    /// `None` unless the rule is a window or threshold rule that the forecaster covers.
    pub(crate) fn new(rule: usize, plan: &plan::Rule) -> Option<Self> {
        let forecast = plan.forecast()?;
        let columns = plan.output.values.iter().zip(&forecast.column_dependencies);
        Some(Self {
            rule,
            margins: CompiledExpr::all(&forecast.threshold.as_ref()?.margins),
            columns: columns
                .map(|(value, needs)| needs.is_empty().then(|| CompiledExpr::new(value)))
                .collect(),
            pending: pending_columns(forecast.column_dependencies.iter().map(Vec::is_empty)),
            series: plan.measured_filter().map_or(Vec::new(), |measured| measured.series.clone()),
            measured: Vec::new(),
            values: Vec::new(),
        })
    }

    /// A hash of the key, the group and any other fields that tell the measured series apart.
    fn series(&self, env: &Env) -> u64 {
        let own = self.series.iter().map(|slot| &env.row[*slot]);
        digest_of(env.key.iter().chain(env.group_key).chain(own))
    }

    /// Sends the margins of the row in `env`, and whether the whole condition `holds`.
    pub(crate) fn measure(&mut self, env: &Env, holds: bool, cx: &mut RuleContext) {
        let margin = |margin: &CompiledExpr| margin.get(env).as_double().unwrap_or(f64::NAN);
        self.measured.clear();
        self.measured.extend(self.margins.iter().map(margin));
        self.values.clear();
        let value = |column: &Option<CompiledExpr>| column.as_ref().map(|column| column.get(env));
        self.values.extend(self.columns.iter().map(value).map(Value::from));
        (cx.sink)(Output::Margins(Margins {
            row: Row::new(self.rule, cx.now, env.key, &self.values),
            pending: self.pending,
            series: self.series(env),
            margins: &self.measured,
            holds,
        }));
    }

    /// Tells the forecaster that the rule has given a result with these values.
    pub(crate) fn fire(&self, env: &Env, values: &[Value], cx: &mut RuleContext) {
        let row = Row::new(self.rule, cx.now, env.key, values);
        (cx.sink)(Output::Firing { row, series: self.series(env) });
    }
}

/// The conditions of a rule's filter whose margins are reported to the forecaster, even for events
/// that fail them.
pub(crate) struct MeasuredFilter {
    /// The conjunction of the measured conditions.
    test: Option<Predicate>,
    /// The positions of the event's fields that make up the rule's key.
    key: Vec<usize>,
    group_by: Vec<CompiledExpr>,
    /// `None` unless the engine has [`Options::progress`](crate::Options::progress).
    reporter: Option<MarginReporter>,
}

impl MeasuredFilter {
    pub(crate) fn new(rule: usize, plan: &plan::Rule, progress: bool) -> Option<Self> {
        Some(Self {
            test: Predicate::of_all(&plan.measured_filter()?.conditions),
            key: plan.inputs[0].key.clone().unwrap_or_default(),
            group_by: CompiledExpr::all(&plan.windowing.group_by),
            reporter: MarginReporter::new(rule, plan).filter(|_| progress),
        })
    }

    /// Whether an event passes the conditions. If there is a reporter, the event's margins are
    /// reported whether it passes or not.
    pub(crate) fn admits(&mut self, event: &[Value], cx: &mut RuleContext) -> bool {
        let env = &cx.env(&[], event);
        let holds = passes(&self.test, env);
        if let Some(reporter) = &mut self.reporter {
            let key: Key = self.key.iter().map(|slot| event[*slot].clone()).collect();
            let env = &Env { key: &key, ..*env };
            let group_key = key_of(&self.group_by, env);
            reporter.measure(&Env { group_key: &group_key, ..*env }, holds, cx);
        }
        holds
    }
}
