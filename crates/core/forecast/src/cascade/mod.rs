//! Runs the rules that read predictions, on those and on the real events that they need.

mod bets;

use portent_engine::{Engine, Output, OutputMeter};
use portent_event::{Event, EventType, Record, Timestamp, Value};
use portent_plan::{Program, Role, Rule};
use serde::{Deserialize, Serialize};

use self::bets::Bets;
use crate::learn::mix;
use crate::model::saved::{seal, unseal};
use crate::model::{DEFAULT_THRESHOLD, News, Notice, Observation, Observed, UnreadableModel};

/// Something from a feeder or a tap. What has one cause is taken in the order of this type, since
/// different partitions give it in no order of their own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Feed {
    pub time: Timestamp,
    /// Whether it comes of a model's timer, and so after everything else at its time.
    pub is_late: bool,
    /// The rule's number in the whole program.
    pub rule: usize,
    /// The attempt, or for [`Kind::Match`] a digest of the key.
    pub id: u64,
    pub kind: Kind,
    pub values: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A real event.
    Event,
    /// The values are those of a predicted event.
    Prediction,
    Withdrawn,
    Confirmed,
    Failed,
    /// A rule has fired, whether or not that was predicted.
    Match,
}

impl Feed {
    pub fn new(rule: usize, time: Timestamp, kind: Kind, id: u64, values: Vec<Value>) -> Self {
        Self { time, is_late: false, rule, id, kind, values }
    }

    /// What a model has said, if it is about a prediction.
    pub fn of_notice(rule: usize, notice: Notice, is_late: bool) -> Option<Self> {
        let (kind, values) = match notice.news {
            _ if !notice.predicted => return None,
            News::Forecast(estimate) => {
                let times = [estimate.earliest, estimate.latest].map(|time| time.millis().into());
                let values = [&estimate.values[..], &[estimate.probability.into()], &times];
                (Kind::Prediction, values.concat())
            }
            News::Withdrawal(_) => (Kind::Withdrawn, Vec::new()),
            News::Outcome { fired: true } => (Kind::Confirmed, Vec::new()),
            News::Outcome { fired: false } => (Kind::Failed, Vec::new()),
        };
        Some(Self { is_late, ..Self::new(rule, notice.time, kind, notice.attempt.into(), values) })
    }

    /// What a model was told, if it is that an attempt has fired.
    pub fn of_observation(rule: usize, seen: &Observation) -> Option<Self> {
        matches!(seen.kind, Observed::End { fired: true, .. })
            .then(|| Self::new(rule, seen.time, Kind::Match, seen.subject, Vec::new()))
    }
}

/// What comes of the rules that read predictions.
pub enum Derived<'a> {
    Result(Output<'a>),
    /// About a forecast that rests on predicted steps, with the number of its rule.
    Notice(usize, Notice<'a>),
}

type Sink<'s> = &'s mut dyn FnMut(Derived<'_>);

/// An engine with its program.
struct Part {
    program: Program,
    engine: Engine,
    /// In the services, the room of each rule, and what bounds their results.
    limits: Option<(Option<usize>, OutputMeter)>,
}

pub struct Cascade {
    readers: Part,
    shadows: Part,
    /// By rule: the type of a tap's events, or of those that a feeder derives and predicts.
    types: Vec<(Option<EventType>, Option<EventType>)>,
    /// By rule: a digest of its name, which outlasts an edit as its number may not.
    names: Vec<u64>,
    thresholds: Vec<f64>,
    widths: Vec<usize>,
    pending: Vec<Feed>,
    bets: Bets,
}

#[derive(Serialize, Deserialize)]
struct Saved<B> {
    engines: [Vec<u8>; 2],
    bets: B,
}

fn engine_options() -> portent_engine::Options {
    let mut options = portent_engine::Options::default();
    options.evidence = true;
    options
}

impl Part {
    fn new(whole: &Program, rules: &[Rule]) -> Self {
        let program = whole.with_rules(rules.to_vec());
        Self { engine: Engine::new(&program, &engine_options()), program, limits: None }
    }

    fn handle(&mut self, record: Record, sink: &mut dyn FnMut(Output)) {
        match &mut self.limits {
            Some((_, meter)) => {
                meter.run(&mut self.engine, sink, |it, sink| it.handle(record, sink))
            }
            None => self.engine.handle(record, sink),
        }
    }
}

impl Cascade {
    /// None if no rule reads a prediction. `threshold` replaces the rules' own.
    pub fn new(program: &Program, threshold: Option<f64>) -> Option<Self> {
        let (plan, rules) = (program.cascade()?, program.rules().iter());
        let types = rules.clone().map(|rule| match (rule.role, rule.output.insert) {
            (Role::Tap, _) => (Some(rule.inputs[0].ty), None),
            (_, Some(insert)) => (Some(insert.ty), plan.predicted_types.get(&insert.ty).copied()),
            _ => (None, None),
        });
        let own_threshold = |rule: &Rule| {
            let outline = &rule.forecast()?.outline;
            outline.min_probability.or(outline.precision)
        };
        Some(Self {
            readers: Part::new(program, &plan.readers),
            shadows: Part::new(program, &plan.shadows),
            types: types.collect(),
            names: rules
                .clone()
                .map(|rule| xxhash_rust::xxh3::xxh3_64(rule.name.as_bytes()))
                .collect(),
            widths: rules.clone().map(|rule| rule.output.columns.len()).collect(),
            thresholds: rules
                .map(|rule| threshold.or(own_threshold(rule)).unwrap_or(DEFAULT_THRESHOLD))
                .collect(),
            pending: Vec::new(),
            bets: Bets::default(),
        })
    }

    /// Gives each rule so much room, and bounds its results between calls of [`Self::end_message`].
    pub fn limit(&mut self, room_bytes: Option<usize>) {
        for Part { program, engine, limits } in [&mut self.readers, &mut self.shadows] {
            engine.set_room(room_bytes);
            *limits = Some((room_bytes, OutputMeter::new(program, engine, |_| 0)));
        }
    }

    /// No debt outlasts a message, as a predictor that falls behind holds up nothing.
    pub fn end_message(&mut self) {
        for Part { engine, limits, .. } in [&mut self.readers, &mut self.shadows] {
            limits.iter_mut().for_each(|(_, meter)| meter.settle(usize::MAX, engine, &mut |_| {}));
        }
    }

    pub fn add(&mut self, feed: Feed) {
        self.pending.push(feed);
    }

    /// Takes in what was added, which must be all that has come of one event or of timers.
    pub fn flush(&mut self, sink: Sink) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_unstable();
        for instant in pending.chunk_by(|a, b| (a.time, a.is_late) == (b.time, b.is_late)) {
            self.advance(instant[0].time, sink);
            instant.iter().for_each(|feed| self.take(feed, sink));
            self.bets.close_spent(instant[0].time, &mut tell(&self.names, sink));
        }
    }

    /// Moves the clock.
    pub fn advance(&mut self, time: Timestamp, sink: Sink) {
        let tick = Record { time, event: None };
        self.readers.handle(tick, &mut |output| sink(Derived::Result(output)));
        self.shadows.handle(tick, &mut |_| {});
    }

    fn take(&mut self, feed: &Feed, sink: Sink) {
        let &Feed { time, rule, id, kind, ref values, .. } = feed;
        let ((real, predicted), ticket) = (self.types[rule], mix(self.names[rule], id));
        let (ty, mark) = match kind {
            Kind::Event => (real, Value::Null),
            Kind::Prediction => (predicted, Value::Int(ticket as i64)),
            Kind::Match => {
                return self.bets.win(self.names[rule], id, time, &mut tell(&self.names, sink));
            }
            _ => return self.bets.settle(ticket, kind, time, &mut tell(&self.names, sink)),
        };
        // What was sent under another version of the rules may no longer fit.
        let fits =
            |ty: &EventType| self.readers.program.schemas()[*ty].fields.len() == values.len();
        let (Some(ty), Some(real)) = (ty.filter(fits), real) else { return };
        let record = |ty, values| Record { time, event: Some(Event { ty, values }) };
        self.readers.handle(record(ty, values), &mut |output| sink(Derived::Result(output)));

        let (fields, extras) = values.split_at(self.widths[rule]);
        self.bets.offer(ticket, extras);
        let marked = [fields, &[mark]].concat();
        self.shadows.handle(record(real, &marked), &mut |output| {
            let Output::Match(row) = output else { return };
            let (name, width, threshold) =
                (self.names[row.rule], self.widths[row.rule], self.thresholds[row.rule]);
            self.bets.place(name, row, width, threshold, &mut tell(&self.names, sink));
        });
    }

    /// Ends the forecasts that rest on predictions, for when those may never be settled.
    pub fn withdraw_all(&mut self, reason: &str, sink: Sink) {
        let time = self.readers.engine.now().unwrap_or_default();
        self.bets.withdraw_all(reason, time, &mut tell(&self.names, sink));
    }

    pub fn save(&self) -> Vec<u8> {
        let engines =
            [&self.readers, &self.shadows].map(|part| part.engine.checkpoint(&part.program));
        seal(&Saved { engines, bets: &self.bets })
    }

    /// Starts the suspended rules afresh, as [`Engine::resume`] does.
    pub fn resume(&mut self) {
        self.readers.engine.resume();
        self.shadows.engine.resume();
    }

    /// The rules may have been edited, as for [`Engine::restore`].
    pub fn restore(&mut self, saved: &[u8]) -> Result<(), UnreadableModel> {
        let Saved { engines, bets } = unseal(saved)?;
        for (part, saved) in [&mut self.readers, &mut self.shadows].into_iter().zip(engines) {
            part.engine = Engine::restore(&part.program, &engine_options(), &saved)
                .map_err(|_| UnreadableModel::Damaged)?;
            part.engine.set_room(part.limits.as_ref().and_then(|(room_bytes, _)| *room_bytes));
        }
        self.bets = bets;
        Ok(())
    }
}

/// Passes on what is said of the rule with a name's digest, if there still is one.
fn tell<'a>(names: &'a [u64], sink: Sink<'a>) -> impl FnMut(u64, Notice) + 'a {
    move |name, notice| {
        if let Some(rule) = names.iter().position(|own| *own == name) {
            sink(Derived::Notice(rule, notice));
        }
    }
}
