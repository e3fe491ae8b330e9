use portent_proto::r#match::v1::{Match, Signal, Tick, Transition, TransitionKind, Verdict};
use portent_runtime::streams::SHARED_MATCHER;

use super::*;
use crate::destination::cloud_event;

fn matched(source: &str, clock_ms: Option<i64>, id: &str, late: bool) -> MatchLog {
    let verdict = Verdict::Abnormal.into();
    let alarm = Some(Signal { verdict, off_delay_ms: Some(100), ..Signal::default() });
    let row = Match { id: id.to_owned(), rule: source.to_owned(), late, alarm, ..Match::default() };
    MatchLog::of(source, clock_ms, Kind::Match(row))
}

fn tick(source: &str, clock_ms: i64, paused_ms: i64) -> MatchLog {
    MatchLog::of(source, Some(clock_ms), Kind::Tick(Tick { paused_ms }))
}

/// Gives a message to a stage that is restored each time, and tells what a webhook would get.
fn stage() -> impl FnMut(MatchLog) -> String {
    let mut saved = Bytes::new();
    move |log| {
        let (mut store, mut outbox) =
            (Store::open("i", 0, saved.clone()).unwrap(), Outbox::default());
        let input = Input { payload: log.encode_to_vec().into(), ..Input::default() };
        store.handle(&input, &mut outbox).unwrap();
        saved = store.save().into();
        let alarms = outbox.drain().flat_map(|(_, log)| TransitionLog::decode(log).unwrap().alarms);
        let told = alarms.map(|alarm| {
            let event: serde_json::Value =
                serde_json::from_slice(&cloud_event("i", &alarm)).unwrap();
            let late = if event["data"]["late"] == true { " late" } else { "" };
            assert_eq!(event["data"]["firing"], alarm.end_ms.is_none());
            let stale = if event["data"]["stale"] == true { " stale" } else { "" };
            format!("{} {}{late}{stale}", alarm.id, alarm.change_name())
        });
        Vec::from_iter(told).join(", ")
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
fn each_source_keeps_its_own_time_and_the_predictor_borrows_the_matchers() {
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
