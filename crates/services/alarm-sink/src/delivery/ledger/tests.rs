use std::time::Duration;

use portent_proto::alarm::v1::Alarm;

use super::*;

const DAY_MS: i64 = 24 * 3_600_000;

fn failure(kind: FailureKind) -> Failure {
    Failure { kind, reason: String::new(), retry_after: None }
}

fn parcel(sequence: u64) -> Arc<Parcel> {
    update(sequence, &sequence.to_string(), "")
}

fn update(sequence: u64, id: &str, flood: &str) -> Arc<Parcel> {
    let alarm = Alarm { id: id.to_owned(), flood: flood.to_owned(), ..Alarm::default() };
    Arc::new(Parcel { place: Place(sequence, 0), alarm, ..Parcel::default() })
}

fn due(ledger: &mut Ledger, now_ms: i64) -> Vec<u64> {
    ledger.take_due(now_ms).iter().flatten().map(|parcel| parcel.place.0).collect()
}

fn ledger_of(count: usize) -> Ledger {
    let mut ledger = Ledger::restore(&[], &Limits::default());
    (0..count as u64).for_each(|sequence| _ = ledger.open(parcel(sequence), 0));
    ledger
}

/// When the first alarm is given up, if it always fails and `between` happens between tries.
fn given_up_ms(mut ledger: Ledger, kind: FailureKind, between: fn(&mut Ledger)) -> i64 {
    let mut now_ms = 0;
    while ledger.fail(Place(0, 0), &failure(kind), now_ms).is_none() {
        between(&mut ledger);
        now_ms = ledger.next_due_ms().unwrap();
        assert!(ledger.take_due(now_ms - 1).is_none() && ledger.take_due(now_ms).is_some());
    }
    now_ms
}

fn accept_another(ledger: &mut Ledger) {
    ledger.open(parcel(u64::MAX), 0);
    ledger.accept(Place(u64::MAX, 0));
    ledger.note_saved();
}

#[test]
fn an_alarm_is_tried_for_days_unless_it_is_rejected_and_in_the_way() {
    use FailureKind::{Rejected, Unavailable};
    assert!(!ledger_of(MAX_ALARMS).has_room());
    assert_eq!(given_up_ms(ledger_of(1), Rejected, accept_another) / DAY_MS, 3);
    assert_eq!(given_up_ms(ledger_of(MAX_ALARMS), Unavailable, accept_another) / DAY_MS, 3);
    assert!(given_up_ms(ledger_of(MAX_ALARMS), Rejected, accept_another) <= 3_000);
    assert_eq!(given_up_ms(ledger_of(MAX_ALARMS), Rejected, |_| ()) / 3_600_000, 1);
}

#[test]
fn an_update_waits_until_no_successor_could_repeat_the_one_before() {
    let mut ledger = ledger_of(0);
    let opened = [(1, "a"), (2, "a"), (3, "b")].map(|(at, id)| ledger.open(update(at, id, ""), 0));
    assert_eq!(opened.map(|parcel| parcel.is_some()), [true, false, true]);

    let mut successor = Ledger::restore(&ledger.save(), &Limits::default());
    [1, 2].into_iter().for_each(|sequence| successor.reunite(update(sequence, "a", "")));
    assert_eq!([due(&mut successor, 0), due(&mut successor, 0)], [vec![1], vec![]]);

    [1, 3].into_iter().for_each(|sequence| ledger.accept(Place(sequence, 0)));
    assert!(ledger.open(update(4, "b", ""), 0).is_none());
    assert!(ledger.is_held_up() && ledger.take_due(DAY_MS).is_none());
    ledger.note_saved();
    assert_eq!([due(&mut ledger, 0), due(&mut ledger, 0)], [[2], [4]]);
}

#[test]
fn a_flood_falls_due_together() {
    let limits = Limits { group_floods: Some(Duration::from_secs(1)), ..Limits::default() };
    let mut ledger = Ledger::restore(&[], &limits);
    for (at, flood) in [(1, "f"), (2, "g"), (3, ""), (4, "f")] {
        let opened = ledger.open(update(at, &at.to_string(), flood), 100 * at as i64);
        assert_eq!(opened.is_some(), flood.is_empty());
    }
    assert_eq!([999, 1_000, 1_000].map(|ms| due(&mut ledger, ms)), [vec![], vec![1, 4], vec![2]]);
}

#[test]
fn a_flood_that_waits_leaves_room_for_other_alarms() {
    let limits = Limits { group_floods: Some(Duration::from_secs(60)), ..Limits::default() };
    let mut ledger = Ledger::restore(&[], &limits);
    for at in 0..MAX_ALARMS as u64 {
        ledger.open(update(at, &at.to_string(), "f"), 100);
    }
    assert!(due(&mut ledger, 100).len() >= MAX_ALARMS / 2);
}

#[test]
fn a_restart_keeps_each_alarms_schedule() {
    let mut ledger = ledger_of(3);
    let mut busy = failure(FailureKind::Rejected);
    busy.retry_after = Some(Duration::from_secs(90));
    ledger.fail(Place(2, 0), &busy, 0);
    ledger.accept(Place(1, 0));

    let mut ledger = Ledger::restore(&ledger.save(), &Limits::default());
    [1, 2].into_iter().for_each(|sequence| ledger.reunite(parcel(sequence)));
    ledger.write_off(2);
    assert_eq!((ledger.len(), ledger.next_due_ms()), (1, Some(90_000)));
}
