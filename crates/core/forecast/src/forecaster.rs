//! Forecasts all the rules of a program, from the progress that its engine reports.

use portent_engine::{AttemptId, Engine, Output};
use portent_event::{Batch, Record, Timestamp};
use portent_plan::{PredictionRole, Program, Rule};

use crate::cascade::{Cascade, CascadeInput, CascadeOutput};
use crate::encoding::UnreadableModel;
use crate::graph::Edge;
use crate::model::{AttemptUpdate, ForecastMethod, Model, Notice, ProgressReport};
use crate::scorecard::Scorecard;

/// The configuration of a [`Forecaster`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// How probabilities are learned.
    pub method: ForecastMethod,
    /// The probability at which a forecast becomes a prediction, for every rule. By default each
    /// rule uses the threshold in its `@anticipate`, or 0.5.
    pub min_probability: Option<f64>,
    /// The target precision. Unless `min_probability` is set, each rule's threshold is adjusted so
    /// that this fraction of its predictions come true.
    pub precision: Option<f64>,
    /// Whether to report every forecast and outcome, instead of only predictions and their outcomes
    /// and withdrawals.
    pub report_all: bool,
}

/// An output of [`Forecaster::process`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ForecasterOutput<'a> {
    /// A match, a retraction or a fault.
    Result(Output<'a>),
    /// An update on an attempt: a forecast, its outcome, or its withdrawal.
    Attempt {
        /// The rule's index in its program.
        rule: usize,
        /// The attempt that the update is about.
        attempt: AttemptId,
        /// The time of the update, on the engine's clock.
        time: Timestamp,
        /// What has happened to the attempt.
        update: AttemptUpdate<'a>,
    },
}

/// Forecasts the rules of one program. It learns as it goes.
pub struct Forecaster {
    /// Each rule's model, or `None` for a rule that is not forecast.
    models: Vec<Option<Model>>,
    /// A lower bound on when the next timer of any model is due.
    next_due: Option<Timestamp>,
    /// For each rule, whether its predictions and firings are passed to the cascade: other rules
    /// read its predictions, or predictions may stand in for its steps.
    feeds_cascade: Vec<bool>,
    /// Runs the rules that read predictions. `None` if there are none.
    cascade: Option<Cascade>,
    /// See [`Options::report_all`].
    report_all: bool,
}

/// Converts a model's notice about `rule` into a [`ForecasterOutput`].
fn report(rule: usize, Notice { attempt, time, update, .. }: Notice) -> ForecasterOutput {
    ForecasterOutput::Attempt { rule, attempt, time, update }
}

type Sink<'s> = &'s mut dyn FnMut(ForecasterOutput<'_>);

impl Forecaster {
    /// A forecaster that has learned nothing yet.
    pub fn new(program: &Program, options: &Options) -> Self {
        let models = program.rules().iter().map(|rule| {
            let mut outline = rule.forecast()?.outline.clone();
            if options.min_probability.or(options.precision).is_some() {
                (outline.min_probability, outline.precision) =
                    (options.min_probability, options.precision);
            }
            (outline.horizon.is_none() || options.method != ForecastMethod::Paper)
                .then(|| Model::new(outline, options.method, options.report_all))
        });
        let is_producer = |rule: &Rule| rule.role == PredictionRole::Producer;
        Self {
            models: models.collect(),
            next_due: None,
            feeds_cascade: program.rules().iter().map(is_producer).collect(),
            cascade: Cascade::new(program, options.min_probability.or(options.precision)),
            report_all: options.report_all,
        }
    }

    /// Runs `batch` through `engine`, and sends the results and forecasts to `sink`. The engine
    /// must run this forecaster's program, with its `progress` option set.
    pub fn process(&mut self, engine: &mut Engine, batch: &Batch, sink: Sink) {
        if self.cascade.is_none() {
            engine.handle_batch(batch, &mut |output| self.handle(output, sink));
            return self.catch_up(engine, sink);
        }
        // Rules that read predictions must see the output of the timers that are due before they
        // see the event's output. So run each record first as a tick, and then with its event.
        for record in batch.iter().flat_map(|record| [Record { event: None, ..record }, record]) {
            engine.handle(record, &mut |output| self.handle(output, sink));
            self.catch_up(engine, sink);
        }
    }

    /// Brings the models' timers, and the rules that read predictions, up to the engine's time.
    fn catch_up(&mut self, engine: &Engine, sink: Sink) {
        let Some(now) = engine.now() else { return };
        self.fire_timers(now, sink);
        let Some(cascade) = &mut self.cascade else { return };
        let emit = &mut |derived: CascadeOutput| match derived {
            CascadeOutput::Result(output) => sink(ForecasterOutput::Result(output)),
            CascadeOutput::Notice(rule, notice) if notice.predicted || self.report_all => {
                sink(report(rule, notice))
            }
            CascadeOutput::Notice(..) => {}
        };
        cascade.flush(emit);
        cascade.advance(now, emit);
    }

    /// Passes one output of the engine to its rule's model, to the cascade, or straight to `sink`.
    fn handle(&mut self, output: Output, sink: Sink) {
        if let (Output::Tap(row), Some(cascade)) = (output, &mut self.cascade) {
            let event = CascadeInput::of_event(row.rule, row.time, row.values.to_vec());
            return cascade.extend([event]);
        }
        let Some((rule, progress)) = ProgressReport::of(output) else {
            if let Output::Match(row) | Output::Retraction(row) = output {
                self.fire_timers(row.time, sink);
            }
            return sink(ForecasterOutput::Result(output));
        };
        self.fire_timers(progress.time, sink);
        let Some(model) = &mut self.models[rule] else { return };
        let mut cascade = self.cascade.as_mut().filter(|_| self.feeds_cascade[rule]);
        model.handle(&progress, &mut |notice| {
            if let Some(cascade) = &mut cascade {
                cascade.extend(CascadeInput::of_notice(rule, notice, false));
            }
            sink(report(rule, notice));
        });
        cascade.iter_mut().for_each(|it| it.extend(CascadeInput::of_progress(rule, &progress)));
        self.next_due = self.next_due.into_iter().chain(model.next_due()).min();
    }

    /// Fires the models' timers that were due before `now`, in time order.
    fn fire_timers(&mut self, now: Timestamp, sink: Sink) {
        while let Some(due) = self.next_due.filter(|due| *due < now) {
            let just_after = due + portent_event::Period::from_millis(1);
            for (rule, model) in self.models.iter_mut().enumerate() {
                let Some(model) = model else { continue };
                model.fire_timers(just_after, &mut |notice| {
                    if let Some(cascade) =
                        self.cascade.as_mut().filter(|_| self.feeds_cascade[rule])
                    {
                        cascade.extend(CascadeInput::of_notice(rule, notice, true));
                    }
                    sink(report(rule, notice));
                });
            }
            self.next_due = self.models.iter().flatten().filter_map(Model::next_due).min();
        }
    }

    fn model(&self, rule: usize) -> Option<&Model> {
        self.models.get(rule)?.as_ref()
    }

    /// The accuracy of a rule's forecasts so far. `None` if the rule is not forecast.
    pub fn scorecard(&self, rule: usize) -> Option<&Scorecard> {
        self.model(rule).map(Model::scorecard)
    }

    /// For each set of a rule's steps, how often it occurred and how often the rule then fired.
    pub fn graph(&self, rule: usize) -> Vec<Edge> {
        self.model(rule).map_or(Vec::new(), Model::graph)
    }

    /// Serializes what has been learned about a rule. `None` if the rule is not forecast.
    pub fn export(&self, rule: usize) -> Option<Vec<u8>> {
        self.model(rule).map(Model::export)
    }

    /// Replaces what has been learned about a rule with what was [exported](Self::export).
    pub fn import(&mut self, rule: usize, exported: &[u8]) -> Result<(), UnreadableModel> {
        let model = self.models.get_mut(rule).and_then(Option::as_mut);
        model.ok_or(UnreadableModel::OtherRule)?.import(exported)
    }
}

#[cfg(test)]
mod tests;
