//! Tests that cancelling an attempt's steps undoes what the model counted and learned from them.

use portent_event::Period;
use portent_plan::{ForecastHorizon, OutlineStep, RuleOutline, StepSet};

use super::*;
use crate::model::journal::CAPACITY;
use crate::model::{ForecastMethod, ProgressKind, ProgressReport};

/// The time from an attempt's latest step to its deadline. Also how far ahead the window rule is
/// forecast.
const LIMIT_MS: i64 = 100;

/// A model, and the notices that it has given.
struct Harness {
    model: Model,
    /// Each notice's kind, and whether it concerned a prediction.
    log: Vec<(&'static str, bool)>,
    /// The probability of the latest forecast.
    probability: f64,
}

impl Harness {
    fn new(outline: RuleOutline) -> Self {
        let mut model = Model::new(outline, ForecastMethod::Learned, true);
        model.enable_journal();
        Self { model, log: Vec::new(), probability: f64::NAN }
    }

    fn for_three_step_rule() -> Self {
        let step = |name: &str| OutlineStep { name: name.to_owned(), attributes: Vec::new() };
        let steps = ["a", "b", "c"].map(step).into();
        Self::new(RuleOutline { steps, branches: vec![0b111], ..RuleOutline::default() })
    }

    /// A window rule's model with threshold 0: each forecast is a prediction, unless an earlier one
    /// is still active.
    fn for_window_rule() -> Self {
        let (within, comparisons) = (Period::from_millis(LIMIT_MS), vec!["x < 10".to_owned()]);
        let horizon = Some(ForecastHorizon { within, comparisons, alternatives: vec![1] });
        Self::new(RuleOutline { horizon, min_probability: Some(0.0), ..RuleOutline::default() })
    }

    fn report(&mut self, time_ms: i64, kind: ProgressKind) {
        let time = Timestamp::from_millis(time_ms);
        let progress = ProgressReport { time, values: &[], pending: 0, subject: 7, kind };
        self.model.handle(&progress, &mut |notice| {
            let word = match notice.update {
                AttemptUpdate::Forecast(estimate) => {
                    self.probability = estimate.probability;
                    "forecast"
                }
                AttemptUpdate::Outcome { fired: true } => "fired",
                AttemptUpdate::Outcome { fired: false } => "failed",
                AttemptUpdate::Withdrawal(_) => "withdrawn",
            };
            self.log.push((word, notice.predicted));
        });
    }

    /// Reports that `attempt` has now taken the steps `taken`.
    fn advance(&mut self, attempt: u64, time_ms: i64, taken: StepSet) {
        let deadline = Some(Timestamp::from_millis(time_ms + LIMIT_MS));
        let attempt = attempt.into();
        self.report(time_ms, ProgressKind::Advance { attempt, taken, deadline, event: &[] });
    }

    /// Reports that `attempt` has ended. It fires if `taken` has all three steps.
    fn end(&mut self, attempt: u64, time_ms: i64, taken: StepSet) {
        let fired = taken == 0b111;
        self.report(time_ms, ProgressKind::End { attempt: attempt.into(), taken, fired });
    }

    /// Cancels the steps that `attempt` took from `time_ms` on.
    fn cancel(&mut self, attempt: u64, time_ms: i64) {
        self.report(time_ms, ProgressKind::Cancellation { attempt: attempt.into() });
    }

    /// Runs a whole attempt, which opens at `attempt` seconds and ends 10 ms later.
    fn attempt(&mut self, attempt: u64, fires: bool) {
        let time_ms = 1_000 * attempt as i64;
        self.advance(attempt, time_ms, 1);
        self.end(attempt, time_ms + 10, if fires { 0b111 } else { 1 });
    }

    /// Sends a reading for which the window rule's condition does not hold.
    fn quiet(&mut self, time_ms: i64) {
        self.report(time_ms, ProgressKind::Margins { margins: &[-1.0], holds: false });
    }

    /// Sends a reading for which the window rule's condition holds, and then the resulting match.
    fn fire(&mut self, time_ms: i64) {
        self.report(time_ms, ProgressKind::Margins { margins: &[1.0], holds: true });
        self.report(time_ms, ProgressKind::Firing);
    }

    fn tick(&mut self, time_ms: i64) {
        self.model.fire_timers(Timestamp::from_millis(time_ms), &mut |_| {});
    }

    /// The probability that the model gives a new attempt at `time_ms`, which is then cancelled.
    fn chance(&mut self, time_ms: i64) -> f64 {
        self.tick(time_ms);
        self.advance(u64::MAX, time_ms, 1);
        self.cancel(u64::MAX, time_ms);
        self.probability
    }

    /// Replaces the model with one restored from its saved state and journal.
    fn restart(&mut self) {
        let (state, journal) = (self.model.save(), self.model.save_journal());
        self.model = Model::new(self.model.outline.clone(), ForecastMethod::Learned, true);
        self.model.restore(&state).unwrap();
        self.model.restore_journal(&journal).unwrap();
    }

    /// The numbers of attempts, fired attempts, failed attempts, firings to predict (a run of
    /// matches counts once) and scored forecasts.
    fn counts(&self) -> [u64; 5] {
        let score = self.model.scorecard();
        let forecasts = score.calibration.iter().map(|bin| bin.forecasts).sum();
        [score.attempts, score.fired, score.failed, score.onsets, forecasts]
    }

    /// Each set of steps, with how often it occurred and how often the rule then fired.
    fn edges(&self) -> Vec<(Vec<String>, u64, u64)> {
        let edges = self.model.graph().into_iter();
        edges.map(|edge| (edge.steps, edge.frequency, edge.fires)).collect()
    }
}

/// A step's time, the steps taken by then, and whether it is the attempt's end.
type TimedStep = (i64, StepSet, bool);

/// Extends an attempt's steps at random. It may add none, and may leave the attempt open.
fn continued(mut steps: Vec<TimedStep>, start_ms: i64, rng: &mut fastrand::Rng) -> Vec<TimedStep> {
    while rng.u8(..6) > 0 && !steps.last().is_some_and(|step| step.2) {
        let (time_ms, before, _) = steps.last().copied().unwrap_or((start_ms, 0, false));
        let taken = before | rng.u64(1..8);
        steps.push((time_ms + rng.i64(1..20), taken, taken == before || taken == 0b111));
    }
    steps
}

#[test]
fn cancelling_steps_gives_the_same_counts_as_never_taking_them() {
    let play = |test: &mut Harness, attempt, steps: &[TimedStep]| {
        for &(time_ms, taken, is_end) in steps {
            (if is_end { Harness::end } else { Harness::advance })(test, attempt, time_ms, taken);
        }
    };
    for seed in 0..20 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (mut corrected, mut sorted) =
            (Harness::for_three_step_rule(), Harness::for_three_step_rule());
        let mut all = Vec::new();
        for attempt in 0..60 {
            all.push(continued(Vec::new(), 50 * attempt as i64, rng));
            play(&mut corrected, attempt, &all[attempt as usize]);
            let other = rng.u64(..=attempt);
            let steps = &mut all[other as usize];
            if !steps.is_empty() {
                let kept = rng.usize(..steps.len());
                corrected.cancel(other, steps[kept].0);
                *steps = continued(steps[..kept].to_vec(), 50 * other as i64, rng);
                play(&mut corrected, other, &steps[kept..]);
            }
            corrected.tick(50 * attempt as i64);
            if attempt % 25 == 24 {
                corrected.restart();
            }
        }
        (0..).zip(&all).for_each(|(attempt, steps)| play(&mut sorted, attempt, steps));
        assert_eq!(corrected.counts(), sorted.counts(), "seed {seed}");
        assert_eq!(corrected.edges(), sorted.edges(), "seed {seed}");
        assert_eq!(corrected.model.open_attempts(), sorted.model.open_attempts());

        (0..60).filter(|n| !all[*n as usize].is_empty()).for_each(|n| corrected.cancel(n, 0));
        let score = corrected.model.scorecard();
        assert_eq!((corrected.counts(), score.withdrawn, score.unfollowed), ([0; 5], 0, 0));
        assert_eq!((score.precision(), corrected.edges()), (None, vec![]));
        assert_eq!(corrected.chance(1_000_000), 0.5);
    }
}

#[test]
fn cancelling_matches_undoes_what_the_model_learned_from_them() {
    let mut test = Harness::for_three_step_rule();
    // Some of the matches come before one of the journal's snapshots, and some after it.
    let matches = CAPACITY / 8 - 500..CAPACITY / 8 + 1_500;
    (0..matches.end).for_each(|attempt| test.attempt(attempt, matches.contains(&attempt)));
    assert!(test.chance(20_000_000) > 0.8, "{}", test.probability);
    test.restart();
    for (attempts, time_ms) in
        [(matches.start..matches.end - 1, 3e7), (matches.end - 1..matches.end, 4e7)]
    {
        attempts.for_each(|attempt| test.cancel(attempt, 0));
        assert!(test.chance(time_ms as i64) < 0.02, "{}", test.probability);
    }
    assert_eq!(test.model.scorecard().fired, 0);
}

#[test]
fn a_cancellation_leaves_an_imported_model_as_it_is() {
    let (mut trained, mut test) = (Harness::for_three_step_rule(), Harness::for_three_step_rule());
    (0..200).for_each(|attempt| trained.attempt(attempt, true));
    (0..3).for_each(|attempt| test.attempt(attempt, false));
    test.model.import(&trained.model.export()).unwrap();
    test.cancel(0, 0);
    assert!(test.chance(1_000_000) > 0.9, "{}", test.probability);
    assert_eq!(test.model.scorecard().failed, 2);
}

#[test]
fn a_cancellation_too_old_for_the_journal_is_counted_but_not_applied() {
    let (mut test, count) = (Harness::for_three_step_rule(), CAPACITY + CAPACITY / 8 + 1);
    (0..count).for_each(|attempt| test.end(attempt, attempt as i64, 0b111));
    [0, count - CAPACITY].into_iter().for_each(|attempt| test.cancel(attempt, 0));
    let score = test.model.scorecard();
    assert_eq!((score.fired, score.unfollowed), (count - 1, 1));
}

#[test]
fn a_prediction_is_withdrawn_only_if_its_step_or_outcome_is_cancelled() {
    let mut test = Harness::for_three_step_rule();
    test.advance(1, 0, 0b001);
    test.advance(1, 5, 0b011);
    test.cancel(1, 5);
    test.end(1, 7, 0b111);
    test.cancel(1, 7);
    test.cancel(1, 0);
    let expected = [
        ("forecast", true),
        ("forecast", false),
        ("withdrawn", false),
        ("fired", true),
        ("withdrawn", true),
        ("withdrawn", true),
    ];
    assert_eq!((test.model.open_attempts(), &test.log[..]), (0, &expected[..]));
}

#[test]
fn forecasts_of_a_cancelled_firing_count_for_the_next_firing_or_fail() {
    let mut test = Harness::for_window_rule();
    [0, 50].into_iter().for_each(|time_ms| test.quiet(time_ms));
    [90, 95, 120].into_iter().for_each(|time_ms| test.fire(time_ms));
    let lead_ms = |test: &Harness| test.model.scorecard().anticipation().map(Period::millis);
    assert_eq!((test.counts(), lead_ms(&test)), ([2, 2, 0, 1, 2], Some(90)));
    test.restart();
    test.report(90, ProgressKind::FiringCancellation);
    assert_eq!((test.counts(), lead_ms(&test)), ([2, 2, 0, 1, 2], Some(95)));
    test.report(95, ProgressKind::FiringCancellation);
    assert_eq!((test.counts(), lead_ms(&test)), ([2, 1, 1, 1, 2], None));
    test.report(120, ProgressKind::FiringCancellation);
    test.tick(1_000);
    assert_eq!(test.counts(), [2, 0, 2, 0, 2]);
    assert_eq!(test.model.scorecard().unfollowed, 0);
}

#[test]
fn a_late_firing_confirms_forecasts_that_had_already_expired() {
    for is_live_first in [false, true] {
        let mut test = Harness::for_window_rule();
        [0, 50].into_iter().for_each(|time_ms| test.quiet(time_ms));
        test.tick(400);
        assert_eq!(test.counts(), [2, 0, 2, 0, 2]);
        if is_live_first {
            test.quiet(500);
        }
        [120, 125].into_iter().for_each(|time_ms| test.fire(time_ms));
        if !is_live_first {
            test.quiet(500);
        }
        assert_eq!((test.counts(), test.model.open_attempts()), ([3, 1, 1, 1, 2], 1));
        test.fire(510);
        assert_eq!(test.counts(), [3, 2, 1, 2, 3]);
    }
}

#[test]
fn a_late_firing_just_before_a_run_of_matches_counts_as_the_same_run() {
    let mut test = Harness::for_window_rule();
    [0, 50].into_iter().for_each(|time_ms| test.quiet(time_ms));
    test.fire(60);
    test.report(50, ProgressKind::Firing);
    assert_eq!(test.counts(), [1, 1, 0, 1, 1]);
    assert_eq!(test.model.scorecard().anticipation(), Some(Period::from_millis(50)));
}
