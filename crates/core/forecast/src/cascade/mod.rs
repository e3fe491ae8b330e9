//! The cascade runs the rules that read other rules' predictions. Its inputs are those predictions,
//! and the real events that the rules also need.
//!
//! **Readers** are the rules that read predicted events. A **speculative rule** is a copy of a rule
//! with `predicted_steps`, whose matches become forecasts. The predictor service uses this module
//! directly.

mod dependent;
mod input;

use portent_engine::{Carryover, Engine, Output, OutputBudget};
use portent_event::{Event, EventType, Record, Timestamp, Value};
use portent_plan::{PredictionRole, Program, Rule};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use self::dependent::DependentForecasts;
use crate::encoding::{UnreadableModel, mix, seal, unseal};
use crate::model::{DEFAULT_THRESHOLD, Notice};

pub use self::input::{CascadeInput, InputKind};

/// What a [`Cascade`] emits: a rule's result, or a notice about a forecast.
pub enum CascadeOutput<'a> {
    /// The output of a rule that reads predictions.
    Result(Output<'a>),
    /// A rule's index, and a notice about a forecast in which predictions stand in for its steps.
    Notice(usize, Notice<'a>),
}

type Sink<'s> = &'s mut dyn FnMut(CascadeOutput<'_>);

/// One of the cascade's two engines, with the rules that it runs.
struct RuleEngine {
    program: Program,
    engine: Engine,
    /// The bytes of state that each rule may hold, and the budget that limits the rules' output.
    /// `None` until [`Cascade::set_limits`] is called.
    limits: Option<(Option<usize>, OutputBudget)>,
}

/// The engines and the open forecasts of the rules that read predictions.
pub struct Cascade {
    /// Runs the rules that read predicted events.
    readers: RuleEngine,
    /// Runs the copies of the rules in which a prediction may stand in for a step.
    speculative: RuleEngine,
    /// For each rule: the type of the real events that it forwards or produces, and the type of the
    /// predicted events, if any.
    types: Vec<(Option<EventType>, Option<EventType>)>,
    /// For each rule, the hash of its name. Unlike the rule's index, it stays the same when the
    /// rule set is edited.
    names: Vec<u64>,
    /// For each rule, the probability at which a forecast that depends on other predictions becomes
    /// a prediction itself.
    thresholds: Vec<f64>,
    /// For each rule, the number of its output columns.
    widths: Vec<usize>,
    /// The inputs that are queued for [`Self::flush`].
    pending: Vec<CascadeInput>,
    forecasts: DependentForecasts,
}

/// The serialized form of a [`Cascade`]. `B` is [`DependentForecasts`] or a reference to it.
#[derive(Serialize, Deserialize)]
struct SavedCascade<B> {
    /// The checkpoints of the `readers` and `speculative` engines, in that order.
    engines: [Vec<u8>; 2],
    forecasts: B,
}

/// The options of both engines, which record evidence for their matches.
fn engine_options() -> portent_engine::Options {
    let mut options = portent_engine::Options::default();
    options.evidence = true;
    options
}

impl RuleEngine {
    fn new(whole: &Program, rules: &[Rule]) -> Self {
        let program = whole.with_rules(rules.to_vec());
        Self { engine: Engine::new(&program, &engine_options()), program, limits: None }
    }

    fn handle(&mut self, record: Record, sink: &mut dyn FnMut(Output)) {
        let Self { engine, limits, .. } = self;
        engine.report_lost_rules(sink);
        match limits {
            Some((_, budget)) => budget.run(engine, sink, |it, sink| it.handle(record, sink)),
            None => engine.handle(record, sink),
        }
    }
}

impl Cascade {
    /// Creates the program's cascade, or returns `None` if no rule reads a prediction. `threshold`
    /// overrides the rules' own thresholds.
    pub fn new(program: &Program, threshold: Option<f64>) -> Option<Self> {
        let plan = program.cascade()?;
        let rules = program.rules().iter();
        let types = rules.clone().map(|rule| match (rule.role, rule.output.insert) {
            (PredictionRole::Forwarder, _) => (Some(rule.inputs[0].ty), None),
            (_, Some(insert)) => (Some(insert.ty), plan.predicted_types.get(&insert.ty).copied()),
            _ => (None, None),
        });
        let own_threshold = |rule: &Rule| {
            let outline = &rule.forecast()?.outline;
            outline.min_probability.or(outline.precision)
        };
        Some(Self {
            readers: RuleEngine::new(program, &plan.readers),
            speculative: RuleEngine::new(program, &plan.speculative),
            types: types.collect(),
            names: rules.clone().map(|rule| xxh3_64(rule.name.as_bytes())).collect(),
            widths: rules.clone().map(|rule| rule.output.columns.len()).collect(),
            thresholds: rules
                .map(|rule| threshold.or(own_threshold(rule)).unwrap_or(DEFAULT_THRESHOLD))
                .collect(),
            pending: Vec::new(),
            forecasts: DependentForecasts::default(),
        })
    }

    /// Sets the bytes of state that each rule may hold, and limits its output between calls of
    /// [`Self::end_message`].
    pub fn set_limits(&mut self, room_bytes: Option<usize>) {
        for RuleEngine { program, engine, limits } in [&mut self.readers, &mut self.speculative] {
            engine.set_room(room_bytes);
            *limits = Some((room_bytes, OutputBudget::new(program, engine, |_| 0)));
        }
    }

    /// Resets the budgets that limit the rules' output. Call this after each input message. The
    /// output of one message is not counted against the next, since a slow predictor delays no
    /// other service.
    pub fn end_message(&mut self) {
        for RuleEngine { engine, limits, .. } in [&mut self.readers, &mut self.speculative] {
            let Some((_, budget)) = limits else { continue };
            budget.end_message(usize::MAX, engine, &mut |_| {});
        }
    }

    /// Queues inputs for [`Self::flush`].
    pub fn extend(&mut self, inputs: impl IntoIterator<Item = CascadeInput>) {
        self.pending.extend(inputs);
    }

    /// Handles the queued inputs. Call it only once all the inputs caused by one event, or by the
    /// timers, have been queued.
    pub fn flush(&mut self, sink: Sink) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_unstable();
        let instant_of = |input: &CascadeInput| (input.time, input.is_from_timer);
        for instant in pending.chunk_by(|a, b| instant_of(a) == instant_of(b)) {
            self.advance(instant[0].time, sink);
            instant.iter().for_each(|input| self.handle(input, sink));
            self.forecasts.close_failing(instant[0].time, &mut notify(&self.names, sink));
        }
    }

    /// Advances the engines' clocks, and fires their timers.
    pub fn advance(&mut self, time: Timestamp, sink: Sink) {
        let tick = Record { time, event: None };
        self.readers.handle(tick, &mut |output| sink(CascadeOutput::Result(output)));
        self.speculative.handle(tick, &mut |_| {});
    }

    /// Runs a real or predicted event through both engines, or applies an outcome to the forecasts.
    fn handle(&mut self, input: &CascadeInput, sink: Sink) {
        let &CascadeInput { time, rule, id, kind, ref values, .. } = input;
        let (real, predicted) = self.types[rule];
        let prediction = mix(self.names[rule], id);
        let (ty, prediction_id) = match kind {
            InputKind::Event => (real, Value::Null),
            InputKind::Prediction => (predicted, Value::Int(prediction as i64)),
            InputKind::Match => {
                let sink = &mut notify(&self.names, sink);
                return self.forecasts.confirm(self.names[rule], id, time, sink);
            }
            _ => {
                return self.forecasts.update(
                    prediction,
                    kind,
                    time,
                    &mut notify(&self.names, sink),
                );
            }
        };
        // Ignore an input that does not fit the schema. It may have been sent under another version
        // of the rules.
        let fits =
            |ty: &EventType| self.readers.program.schemas()[*ty].fields.len() == values.len();
        let (Some(ty), Some(real)) = (ty.filter(fits), real) else { return };
        let record = |ty, values| Record { time, event: Some(Event { ty, values }) };
        self.readers.handle(record(ty, values), &mut |output| sink(CascadeOutput::Result(output)));

        let (fields, extras) = values.split_at(self.widths[rule]);
        self.forecasts.add_prediction(prediction, extras);
        let with_id = [fields, &[prediction_id]].concat();
        self.speculative.handle(record(real, &with_id), &mut |output| {
            let Output::Match(row) = output else { return };
            let (width, threshold) = (self.widths[row.rule], self.thresholds[row.rule]);
            let sink = &mut notify(&self.names, sink);
            self.forecasts.open_forecast(self.names[row.rule], row, width, threshold, sink);
        });
    }

    /// Withdraws all forecasts that are based on other predictions, for when those predictions'
    /// outcomes may never arrive.
    pub fn withdraw_all(&mut self, reason: &str, sink: Sink) {
        let time = self.readers.engine.now().unwrap_or_default();
        self.forecasts.withdraw_all(reason, time, &mut notify(&self.names, sink));
    }

    /// The cascade's state, for [`Self::restore`].
    pub fn save(&self) -> Vec<u8> {
        let engines =
            [&self.readers, &self.speculative].map(|part| part.engine.checkpoint(&part.program));
        seal(&SavedCascade { engines, forecasts: &self.forecasts })
    }

    /// Starts the suspended rules afresh, as [`Engine::resume`] does.
    pub fn resume(&mut self) {
        self.readers.engine.resume();
        self.speculative.engine.resume();
    }

    /// Restores a saved state. If the rules have been edited since, `previous` is the cascade
    /// that saved it.
    pub fn restore(
        &mut self,
        saved: &[u8],
        previous: Option<&Self>,
    ) -> Result<(), UnreadableModel> {
        let SavedCascade { engines, forecasts } = unseal(saved)?;
        let previous = [previous.map(|it| &it.readers), previous.map(|it| &it.speculative)];
        let parts = [&mut self.readers, &mut self.speculative].into_iter().zip(previous);
        for ((part, previous), saved) in parts.zip(engines) {
            let carryover = previous.map(|old| Carryover::between(&old.program, &part.program));
            let restored =
                Engine::restore(&part.program, &engine_options(), &saved, carryover.as_ref());
            part.engine = restored.map_err(|_| UnreadableModel::Damaged)?;
            part.engine.set_room(part.limits.as_ref().and_then(|(room_bytes, _)| *room_bytes));
        }
        self.forecasts = forecasts;
        Ok(())
    }
}

/// Adapts `sink` for notices that identify their rule by the hash of its name: looks up the rule's
/// index in `names`. Notices about rules that no longer exist are dropped.
fn notify<'a>(names: &'a [u64], sink: Sink<'a>) -> impl FnMut(u64, Notice) + 'a {
    move |name, notice| {
        if let Some(rule) = names.iter().position(|own| *own == name) {
            sink(CascadeOutput::Notice(rule, notice));
        }
    }
}
