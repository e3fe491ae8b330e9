//! What a model remembers of one attempt, until it has learned from it.
//!
//! A **point** is a moment at which an attempt reached a new set of steps and was forecast. A
//! **window rule** has no steps, and is forecast from the trend of its readings. The **learner** is
//! the model in [`crate::learn`], and its **inputs** are the values that it predicts from.

use std::ops::Range;

use portent_engine::AttemptId;
use portent_event::{Period, Timestamp, Value};
use portent_plan::{RuleOutline, StepSet};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::progress::ProgressReport;
use crate::learn::{ExpertOutputs, ModelInput};
use crate::scorecard::{Scorecard, Tally};
use crate::trend::Trends;

/// The last millisecond of the year 9999. It stands for the end of an unbounded wait.
pub const NO_BOUND: Timestamp = Timestamp::from_millis(253_402_300_799_999);

const HOUR_MS: i64 = 3_600_000;

/// The names of the learner's inputs that every rule has, in the order of their ids.
const COMMON_INPUTS: [&str; 6] = [
    "the time of day",
    "the day of the week",
    "the key",
    "the order of the steps",
    "the time taken so far",
    "the time between the last steps",
];

/// The names of a window rule's first inputs to the learner, before those of its comparisons.
pub(super) const SERIES_INPUTS: [&str; 3] =
    ["the latest trend", "the trend", "the time since it fired"];

/// Assigns an id to each of the learner's inputs. Those named in [`COMMON_INPUTS`] come first,
/// followed by those in [`Attempt::inputs`].
#[derive(Default)]
pub(super) struct InputLayout {
    /// The initial value of [`Attempt::inputs`], in which every input is missing.
    blank: Vec<ModelInput>,
    /// For each entry of [`Attempt::inputs`], the index of its field in the step's event.
    slots: Vec<usize>,
    /// For each step, the range of its fields in [`Attempt::inputs`].
    steps: Vec<Range<usize>>,
    /// The name of each input, indexed by id. Forecasts show these names as reasons.
    pub(super) names: Vec<String>,
}

/// The history of one attempt: its forecasts, its inputs and how it ended.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Attempt {
    /// The hash of the attempt's key or, for a window rule, of its key and group.
    subject: u64,
    /// One point for each forecast of the attempt, oldest first.
    pub(super) points: SmallVec<[ForecastPoint; 2]>,
    /// The learner's inputs that are specific to the rule: the fields of the steps' events, or a
    /// window rule's trend measures.
    pub(super) inputs: SmallVec<[ModelInput; 4]>,
    /// When a forecast of the attempt first became a prediction, if one has.
    pub(super) predicted_at: Option<Timestamp>,
    pub(super) is_withdrawn: bool,
    /// When to withdraw the attempt's prediction, unless it advances first.
    pub(super) stale_at: Option<Timestamp>,
    /// The extra data of a window rule's attempt. `None` for other rules.
    pub(super) sample: Option<WindowSample>,
    pub(super) ended_at: Option<Timestamp>,
    /// The match's values, or `None` unless the attempt has fired. They only train the estimates of
    /// unknown output columns, so the list is left empty if every forecast knew all the columns.
    pub(super) row: Option<Vec<Value>>,
}

/// The extra data of a window rule's attempt. Each forecast of such a rule is an attempt of its
/// own, which lasts for the `within` period of `@anticipate`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct WindowSample {
    /// The log-odds of firing according to the trend alone, before the learner adjusts them.
    pub(super) prior: f32,
    /// The attempt's weight as a training example. It is lower the more the attempt overlaps
    /// earlier ones in time.
    pub(super) weight: f32,
    /// The highest probability among the earlier open attempts for the same key and group. With a
    /// threshold up to that, one of those would have been the prediction instead, so this attempt
    /// counts only towards the precision of higher thresholds.
    pub(super) floor: f32,
    /// Whether an earlier attempt for the same key and group is still an active prediction. If so,
    /// this attempt does not become a second prediction of the same firing.
    pub(super) is_preceded: bool,
}

/// A set of steps that an attempt reached, and the forecast made at that moment.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct ForecastPoint {
    /// The steps that the attempt had taken.
    pub(super) state: StepSet,
    /// Whether [`crate::graph::Graph`] counted the attempt in `state`. False if the graph was full.
    pub(super) counted: bool,
    pub(super) time: Timestamp,
    /// When the attempt was due to time out. `None` if it had no time limit.
    pub(super) deadline: Option<Timestamp>,
    /// A bit for each of the rule's output columns whose value was not known yet.
    pub(super) pending: u64,
    pub(super) probability: f64,
    /// The probability that each of the learner's component models gave.
    pub(super) expert_outputs: ExpertOutputs,
    /// The start of the interval in which the firing was expected.
    pub(super) earliest: Timestamp,
    /// The end of the interval in which the firing was expected.
    pub(super) latest: Timestamp,
}

/// The kinds of timer that an attempt can have.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum TimerKind {
    /// The period that a window rule's forecast covers has passed.
    Deadline,
    /// A prediction is to be withdrawn, because its attempt has gone too long without a new step.
    Withdrawal,
}

/// When a timer is due, its kind, and its attempt.
pub(super) type TimerEntry = (Timestamp, TimerKind, AttemptId);

impl InputLayout {
    pub(super) fn new(outline: &RuleOutline) -> Self {
        let mut layout = Self { names: COMMON_INPUTS.map(str::to_owned).into(), ..Self::default() };
        for step in &outline.steps {
            let start = layout.blank.len();
            for field in &step.attributes {
                layout.names.push(format!("{}.{}", step.name, field.name));
                let blank = if field.is_number {
                    ModelInput::Number(f64::NAN)
                } else {
                    ModelInput::Category(0)
                };
                layout.blank.push(blank);
                layout.slots.push(field.slot);
            }
            layout.steps.push(start..layout.blank.len());
        }
        if let Some(horizon) = &outline.horizon {
            layout.names.extend(SERIES_INPUTS.map(str::to_owned));
            let of_comparison = |name: &String| std::iter::repeat_n(name.clone(), Trends::INPUTS);
            layout.names.extend(horizon.comparisons.iter().flat_map(of_comparison));
        }
        layout
    }

    /// For each of `steps`, the range of its fields in [`Attempt::inputs`].
    fn ranges_of(&self, steps: StepSet) -> impl Iterator<Item = Range<usize>> {
        let all = self.steps.iter().zip(0..StepSet::BITS);
        all.filter(move |(_, step)| steps >> step & 1 == 1).map(|(range, _)| range.clone())
    }
}

impl Attempt {
    /// Creates an attempt with no steps. `subject` is the hash of its key.
    pub(super) fn open(subject: u64, layout: &InputLayout) -> Box<Self> {
        Box::new(Self { subject, inputs: SmallVec::from_slice(&layout.blank), ..Self::default() })
    }

    /// The steps taken so far.
    pub(super) fn state(&self) -> StepSet {
        self.points.last().map_or(0, |point| point.state)
    }

    pub(super) fn last(&self) -> &ForecastPoint {
        self.points.last().expect("an attempt is stored once it has a point")
    }

    /// The time from the attempt's start to the deadline that it had at `point`.
    pub(super) fn time_limit(&self, point: &ForecastPoint) -> Option<Period> {
        Some(point.deadline? - self.points[0].time)
    }

    /// The sets of steps that this attempt has passed through, except those that
    /// [`crate::graph::Graph`] did not count because it was full.
    pub(super) fn path(&self) -> impl Iterator<Item = StepSet> {
        self.points.iter().filter(|point| point.counted).map(|point| point.state)
    }

    /// For a window rule only: the hash of the attempt's key and group, and its opening time.
    pub(super) fn sample_key(&self) -> Option<(u64, Timestamp)> {
        self.sample.map(|_| (self.subject, self.last().time))
    }

    /// Whether the attempt has a prediction that has not been withdrawn.
    pub(super) fn is_active_prediction(&self) -> bool {
        self.predicted_at.is_some() && !self.is_withdrawn
    }

    /// Copies the fields of `event` into the inputs of `steps`, which it has just taken. The point
    /// for that event must have been added already.
    pub(super) fn set_inputs(&mut self, layout: &InputLayout, steps: StepSet, event: &[Value]) {
        let time_ms = self.last().time.millis();
        for at in layout.ranges_of(steps).flatten() {
            self.inputs[at] = match (self.inputs[at], event.get(layout.slots[at])) {
                // Skip a field that holds the event's own time. It only ever grows, so nothing can
                // be learned from it.
                (_, Some(Value::Int(number))) if *number == time_ms => continue,
                (ModelInput::Number(_), Some(value)) => {
                    ModelInput::Number(value.as_double().unwrap_or(f64::NAN))
                }
                (_, Some(Value::Text(text))) => {
                    ModelInput::Category(xxh3_64(text.as_bytes()) as u32)
                }
                (_, Some(Value::Bool(flag))) => ModelInput::Category(1 + u32::from(*flag)),
                _ => continue,
            };
        }
    }

    pub(super) fn add_point(
        &mut self,
        progress: &ProgressReport,
        state: StepSet,
        deadline: Option<Timestamp>,
    ) -> &mut ForecastPoint {
        let (time, pending, at) = (progress.time, progress.pending, self.points.len());
        self.points.push(ForecastPoint {
            state,
            time,
            deadline,
            pending,
            ..ForecastPoint::default()
        });
        &mut self.points[at]
    }

    /// Removes and returns the last point, unless its time is before `from`. Also clears the inputs
    /// that its steps set, and `stale_at`.
    pub(super) fn pop_point(
        &mut self,
        from: Timestamp,
        layout: &InputLayout,
    ) -> Option<ForecastPoint> {
        self.points.last().filter(|point| point.time >= from)?;
        let point = self.points.pop()?;
        for range in layout.ranges_of(point.state & !self.state()) {
            self.inputs[range.clone()].copy_from_slice(&layout.blank[range]);
        }
        self.stale_at = None;
        Some(point)
    }

    /// Adds an ended attempt to the scorecard, or removes it, as `tally` says. `attempt` is `None`
    /// if one event took every step, so that there was nothing to forecast.
    pub(super) fn score(
        attempt: Option<&Self>,
        time: Timestamp,
        fired: bool,
        tally: Tally,
        scorecard: &mut Scorecard,
    ) {
        tally.adjust(&mut scorecard.attempts, attempt.is_none());
        for point in attempt.iter().flat_map(|attempt| &attempt.points) {
            let on_time = (point.earliest..=point.latest).contains(&time);
            scorecard.tally_forecast(tally, point.probability, fired, on_time);
        }
        let lead = attempt.and_then(|attempt| Some(time - attempt.predicted_at?));
        scorecard.tally_attempt(tally, fired, lead);
    }

    /// Records the attempt's end. `row` is its match, or `None` if it failed.
    pub(super) fn end(&mut self, time: Timestamp, row: Option<&[Value]>) {
        let is_wanted = self.points.iter().any(|point| point.pending != 0);
        self.ended_at = Some(time);
        self.row = row.map(|row| if is_wanted { row.to_vec() } else { Vec::new() });
    }

    /// The timers that are set for this attempt.
    pub(super) fn timers(&self, id: AttemptId) -> impl Iterator<Item = TimerEntry> + use<> {
        let expiry =
            self.sample.and(self.last().deadline).map(|due| (due, TimerKind::Deadline, id));
        expiry.into_iter().chain(self.stale_at.map(|due| (due, TimerKind::Withdrawal, id)))
    }

    /// Writes into `out` the learner's inputs, with their ids, as they were known at
    /// `self.points[at]`.
    pub(super) fn inputs_at(
        &self,
        at: usize,
        layout: &InputLayout,
        out: &mut Vec<(u16, ModelInput)>,
    ) {
        let point = &self.points[at];
        let hour = point.time.millis().div_euclid(HOUR_MS);
        let [hour, weekday] = [hour.rem_euclid(24) / 2, hour.div_euclid(24).rem_euclid(7)];
        let categories = [hour as u32, weekday as u32, self.subject as u32];
        out.clear();
        out.extend((0..).zip(categories.map(ModelInput::Category)));
        if let Some(before) = at.checked_sub(1).map(|before| &self.points[before]) {
            let seconds_since =
                |then| ModelInput::Number((point.time - then).millis() as f64 / 1e3);
            let order = ModelInput::Category((point.state & !before.state).trailing_zeros());
            let inputs = [order, seconds_since(self.points[0].time), seconds_since(before.time)];
            out.extend((3..).zip(inputs));
        }
        let own = |at: usize| ((COMMON_INPUTS.len() + at) as u16, self.inputs[at]);
        match self.sample {
            Some(_) => out.extend((0..self.inputs.len()).map(own)),
            None => out.extend(layout.ranges_of(point.state).flatten().map(own)),
        }
    }
}
