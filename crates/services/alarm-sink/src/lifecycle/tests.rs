//! Tests of the life cycle stage, from its input messages to the updates that it sends.

use portent_proto::r#match::v1::{
    EndReason, Match, Roster, Signal, Tick, Transition, TransitionKind, Verdict,
};

use super::*;
use crate::destination::cloud_event::cloud_event;

/// A log with one match of a rule named `source`, whose alarm clears 100 ms after its last match.
fn matched(source: &str, clock_ms: Option<i64>, id: &str, late: bool) -> MatchLog {
    let verdict = Verdict::Abnormal.into();
    let alarm = Some(Signal { verdict, off_delay_ms: Some(100), ..Signal::default() });
    let matched =
        Match { id: id.to_owned(), rule: source.to_owned(), late, alarm, ..Match::default() };
    MatchLog::of(source, clock_ms, Kind::Match(matched))
}

/// A log with one tick from the stage `source`. `paused_ms` is the length of a preceding outage.
fn tick(source: &str, clock_ms: i64, paused_ms: i64) -> MatchLog {
    MatchLog::of(source, Some(clock_ms), Kind::Tick(Tick { paused_ms }))
}

/// Returns a function that restores the stage from its last saved state, gives it one message, and
/// returns the resulting updates as text, such as "i-a raised late".
fn stage() -> impl FnMut(MatchLog) -> String {
    let mut saved = Bytes::new();
    move |log| {
        let mut stage = LifecycleStage::open("i", 0, saved.clone()).unwrap();
        let mut outbox = Outbox::default();
        let input = StageInput { payload: log.encode_to_vec().into(), ..StageInput::default() };
        stage.handle(&input, &mut outbox).unwrap();
        saved = stage.save().into();
        let alarms = outbox.drain().flat_map(|(_, log)| TransitionLog::decode(log).unwrap().alarms);
        let updates = alarms.map(|alarm| {
            let event: serde_json::Value =
                serde_json::from_slice(&cloud_event("i", &alarm)).unwrap();
            let late = if event["data"]["late"] == true { " late" } else { "" };
            assert_eq!(event["data"]["firing"], alarm.end_ms.is_none());
            let stale = if event["data"]["stale"] == true { " stale" } else { "" };
            format!("{} {}{late}{stale}", alarm.id, alarm.change_name())
        });
        Vec::from_iter(updates).join(", ")
    }
}

#[test]
fn late_matches_are_delivered_as_a_late_alarm_of_their_own() {
    let mut give = stage();
    assert_eq!(give(matched(LOCAL_MATCHER, Some(0), "a", false)), "i-a raised");
    assert_eq!(give(matched(LOCAL_MATCHER, Some(50), "b", true)), "i-b raised late");
    assert_eq!(give(matched(LOCAL_MATCHER, Some(50), "c", true)), "");
    assert_eq!(give(tick(LOCAL_MATCHER, 100, 0)), "i-a cleared");
    assert_eq!(give(tick(LOCAL_MATCHER, 150, 0)), "i-b cleared late");
}

#[test]
fn each_sending_stage_has_its_own_clock_but_the_predictor_uses_the_local_matchers() {
    let mut give = stage();
    assert_eq!(give(matched(PREDICTOR, None, "p", false)), "i-p raised");
    assert_eq!(give(matched(SHARED_MATCHER, Some(0), "s", false)), "i-s raised");
    assert_eq!(give(tick(LOCAL_MATCHER, 5_000, 0)), "");
    assert_eq!(give(tick(LOCAL_MATCHER, 9_000, 3_901)), "");
    assert_eq!(give(tick(LOCAL_MATCHER, 9_001, 0)), "i-p cleared");
    assert_eq!(give(tick(SHARED_MATCHER, 100, 0)), "i-s cleared");
}

#[test]
fn transitions_and_their_corrections_are_delivered_under_one_id() {
    let mut give = stage();
    let mut tell = |id: &str, kind: TransitionKind, transition: Transition| {
        let transition = Transition { id: id.to_owned(), kind: kind.into(), ..transition };
        give(MatchLog::of(LOCAL_MATCHER, Some(0), Kind::Transition(transition)))
    };
    let open = || Transition { raised_ms: 10, late: true, ..Transition::default() };
    assert_eq!(tell("a", TransitionKind::Raised, open()), "i-a raised late");
    let stale = Transition { stale: true, ..open() };
    assert_eq!(tell("b", TransitionKind::Stale, stale), "i-a stale late stale");
    let earlier = || Transition { raised_ms: 5, was_raised_ms: 10, ..open() };
    assert_eq!(tell("c", TransitionKind::Corrected, earlier()), "i-a corrected late");
    assert_eq!(tell("d", TransitionKind::Cancelled, earlier()), "i-a cancelled late");
    assert_eq!(tell("e", TransitionKind::Cancelled, earlier()), "");
}

/// A transition that raises the alarm `overheated` for an entity's sensor.
fn raised(entity: &str, sensor: usize) -> Kind {
    let (entity, sensor, rule) = (entity.to_owned(), sensor.to_string(), "overheated".to_owned());
    let kind = TransitionKind::Raised.into();
    Kind::Transition(Transition { entity, sensor, rule, kind, ..Transition::default() })
}

/// A transition that ends the alarm `overheated` for an entity's sensor 0.
fn ended(entity: &str, reason: EndReason) -> Kind {
    let Kind::Transition(raised) = raised(entity, 0) else { unreachable!() };
    let (kind, end_reason) = (TransitionKind::Ended.into(), reason.into());
    Kind::Transition(Transition { kind, end_reason, end_ms: Some(0), ..raised })
}

/// Gives entries, in one message, to a stage that can hold only 20 alarms.
fn run_small_stage(kinds: impl IntoIterator<Item = Kind>) -> (LifecycleStage, Outbox) {
    let (mut stage, mut outbox) = (LifecycleStage::default(), Outbox::default());
    stage.boards.insert(LOCAL_MATCHER.to_owned(), Board::with_capacity(20));
    let logs = kinds.into_iter().map(|kind| MatchLog::of(LOCAL_MATCHER, Some(0), kind));
    let payload = logs.flat_map(|log| log.encode_to_vec()).collect();
    stage.handle(&StageInput { payload, ..StageInput::default() }, &mut outbox).unwrap();
    (stage, outbox)
}

#[test]
fn an_eviction_closes_the_alarm_and_names_the_entity_that_is_over_its_share() {
    let fleet = |count| (0..count).map(|number| raised(&format!("T{number}"), 0));
    let (_, mut outbox) = run_small_stage(fleet(5).chain((0..16).map(|it| raised("BAD", it))));
    let last = TransitionLog::decode(outbox.drain().last().unwrap().1).unwrap().alarms.remove(0);
    assert_eq!((&*last.entity, &*last.change_name(), last.is_quiet()), ("BAD", "closed", false));
    let (condition, _, text) = outbox.drain_conditions().next().unwrap();
    assert!(condition == HealthCondition::EntityOverShare && text.contains("`BAD`"), "{text}");

    let (_, mut outbox) = run_small_stage(fleet(25));
    assert_eq!(outbox.drain_conditions().next().unwrap().0, HealthCondition::OutOfRoom);
}

#[test]
fn an_alarm_evicted_by_the_matcher_raises_a_health_condition_that_names_its_rule() {
    let (_, mut outbox) = run_small_stage([raised("T1", 0), ended("T1", EndReason::Evicted)]);
    let (condition, _, text) = outbox.drain_conditions().next().unwrap();
    assert!(condition == HealthCondition::OutOfRoom && text.contains("`overheated`"), "{text}");
}

#[test]
fn a_removed_rule_leaves_nothing_in_the_checkpoint() {
    let has_rule = |stage: LifecycleStage| stage.save().windows(10).any(|it| it == b"overheated");
    assert!(has_rule(run_small_stage([raised("T1", 0)]).0));
    let before = [raised("T1", 0), raised("T2", 0), ended("T2", EndReason::Normal)];
    let removal = [Kind::Roster(Roster::default()), ended("T1", EndReason::RuleRemoved)];
    assert!(!has_rule(run_small_stage(before.into_iter().chain(removal)).0));
}
