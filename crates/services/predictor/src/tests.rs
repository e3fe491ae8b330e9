//! Tests of the predictor's stage.

use portent_proto::alarm::v1::{TransitionLog, WarningState};
use portent_proto::forecast::v1::report::Kind;
use portent_proto::forecast::v1::{ForecastLog, Report};
use portent_proto::r#match::v1::{Signal, Verdict};
use portent_proto::progress::v1::{AttemptState, Progress, Step};
use portent_proto::state::v1::RuleModel;
use portent_runtime::streams::TRANSITIONS;

use super::*;

/// Restores a predictor from `saved`, gives it progress of a rule that has two sources, and saves
/// it again. Returns its output as text.
fn handle_progress(saved: &mut Bytes, progress: Progress, follows_gap: bool) -> Vec<String> {
    let rule = Some(AnticipatedRule { sources: 2, ..AnticipatedRule::default() });
    let entries = vec![Progress { rule, ..progress }];
    let payload = ProgressLog { entries, ..ProgressLog::default() }.encode_to_vec().into();
    let place = PartitionInfo { installation: String::new(), partition: 0, partitions: 1 };
    let mut predictor = Predictor::open(place, saved.clone()).unwrap();
    let mut outbox = Outbox::default();
    predictor
        .handle(&StageInput { payload, follows_gap, ..StageInput::default() }, &mut outbox)
        .unwrap();
    *saved = predictor.save().into();
    let describe = |report: Report| match report.kind.unwrap() {
        Kind::Withdrawal(withdrawal) => format!("{}: {}", report.entity, withdrawal.reason),
        Kind::Outcome(outcome) => format!("{}: fired {}", report.entity, outcome.fired),
        Kind::Forecast(_) => report.entity,
    };
    let mut output = Vec::new();
    for (subject, log) in outbox.drain() {
        if subject.starts_with(TRANSITIONS.name) {
            let alarms = TransitionLog::decode(log).unwrap().alarms.into_iter();
            output.extend(alarms.map(|it| it.warning.unwrap().state().as_str_name().to_owned()));
        } else {
            output.extend(ForecastLog::decode(log).unwrap().reports.into_iter().map(describe));
        }
    }
    output
}

fn step(attempt: u64, time_ms: i64, state: AttemptState) -> Step {
    let has_entity = matches!(state, AttemptState::Open | AttemptState::Cancelled);
    let entity = if has_entity { format!("T{attempt}") } else { String::new() };
    Step { attempt, time_ms, entity, taken: 1, state: state.into(), ..Step::default() }
}

/// Opens each of `attempts` by sending its first step from the matcher partition `source`, and
/// returns the output. `retired` says that the source no longer runs the rule, and `gap` that
/// earlier input was lost.
fn open_attempts(
    saved: &mut Bytes,
    source: u32,
    attempts: &[u64],
    retired: bool,
    gap: bool,
) -> Vec<String> {
    let steps = attempts.iter().map(|attempt| step(*attempt, 0, AttemptState::Open)).collect();
    handle_progress(saved, Progress { source, steps, retired, ..Progress::default() }, gap)
}

fn handle_step(saved: &mut Bytes, step: Step) -> Vec<String> {
    handle_progress(saved, Progress { steps: vec![step], ..Progress::default() }, false)
}

/// The first rule's model in a checkpoint.
fn model_in(saved: &Bytes) -> RuleModel {
    PredictorState::decode(saved.clone()).unwrap().rules.remove(0)
}

/// The output when the forecast of attempt 1 is withdrawn by a correction.
const CANCELLED: &str = "T1: late events have changed its steps";

#[test]
fn lost_input_withdraws_the_open_forecasts() {
    let saved = &mut Bytes::new();
    assert_eq!(open_attempts(saved, 0, &[1], false, false), ["T1"]);
    let after = open_attempts(saved, 1, &[2], false, true);
    assert_eq!(after, ["T1: the predictor fell behind, and skipped ahead", "T2"]);
}

#[test]
fn a_model_is_dropped_once_every_matcher_partition_has_stopped_running_its_rule() {
    let saved = &mut Bytes::new();
    assert_eq!(open_attempts(saved, 0, &[1], true, false), ["T1"]);
    assert_eq!(open_attempts(saved, 1, &[], true, false), ["T1: the rule was changed or removed"]);
    assert!(saved.is_empty());
}

#[test]
fn a_cancelled_match_is_removed_from_the_scorecard_and_its_attempt_gets_another_outcome() {
    let saved = &mut Bytes::new();
    handle_step(saved, step(1, 0, AttemptState::Open));
    assert_eq!(handle_step(saved, step(1, 5, AttemptState::Fired)), ["T1: fired true"]);
    assert_eq!(handle_step(saved, step(1, 5, AttemptState::Cancelled)), [CANCELLED]);
    assert_eq!(handle_step(saved, step(1, 9, AttemptState::Failed)), ["T1: fired false"]);
    let RuleModel { scorecard, entities, .. } = model_in(saved);
    let score = scorecard.unwrap();
    assert_eq!((score.attempts, score.fired, score.failed, entities.len()), (1, 0, 1, 0));
}

#[test]
fn a_cancelled_attempt_ends_its_early_warning_even_from_a_checkpoint_of_format_1() {
    let saved = &mut Bytes::new();
    let alarm = Some(Signal { verdict: Verdict::Abnormal.into(), ..Signal::default() });
    let raised = handle_step(saved, Step { alarm, ..step(1, 0, AttemptState::Open) });
    assert_eq!(raised, [WarningState::Raised.as_str_name(), "T1"]);
    // Simulate a checkpoint of format 1, which differs only in lacking the model's `journal` (what
    // it needs to undo cancelled progress).
    let rules = vec![RuleModel { journal: Bytes::new(), ..model_in(saved) }];
    *saved = PredictorState { rules, ..PredictorState::default() }.encode_to_vec().into();

    let ended = handle_step(saved, step(1, 0, AttemptState::Cancelled));
    assert_eq!(ended, [WarningState::Withdrawn.as_str_name(), CANCELLED]);
    let RuleModel { scorecard, entities, warnings, .. } = model_in(saved);
    assert_eq!((scorecard.unwrap().attempts, entities.len(), warnings.len()), (0, 0, 0));
}

#[test]
fn cascade_input_from_before_a_rule_sets_removal_is_dropped_if_it_arrives_afterwards() {
    let feeds =
        |rule_set_version| Feeds { rule_set: "gone".into(), rule_set_version, ..Feeds::default() };
    let rule_sets = vec![RuleSet { name: "gone".into(), version: 2, ..RuleSet::default() }];
    let log = ProgressLog { rule_sets, feeds: vec![feeds(1), feeds(3)], ..ProgressLog::default() };
    let mut predictor = Predictor::open(PartitionInfo::default(), Bytes::new()).unwrap();
    let input = StageInput { payload: log.encode_to_vec().into(), ..StageInput::default() };
    predictor.handle(&input, &mut Outbox::default()).unwrap();
    assert_eq!(predictor.cascades.early_feeds, [feeds(3)]);
}
