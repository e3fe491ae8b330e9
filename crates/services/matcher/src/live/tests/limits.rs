//! Tests of the limit on the state that a partition's rules hold together (their room), and of what
//! remains in the journals after a rule is removed.

use bytes::Bytes;
use portent_proto::r#match::v1::EndReason;
use portent_proto::state::v1::LocalState;

use super::*;

const ROOM_BYTES: usize = 256 << 10;

/// A rule that keeps about 200 bytes of state for each truck and distinct value of `litres`.
fn large_state_rule(name: &str) -> String {
    format!(
        "@name('{name}') select truck, count(*) as c, last(truck || '{}') as note
         from Fuel#time(1 day) group by truck, litres having count(*) > 1;",
        "x".repeat(200)
    )
}

/// A harness whose rules have only [`ROOM_BYTES`] for their state, and almost no space for
/// journals.
fn with_little_room(rules: &[&str]) -> Harness {
    let mut test = Harness::open(&[]);
    (test.blobs_bytes, test.journal_bytes) = (8 * ROOM_BYTES as u64, Some(1));
    test.edit(rules);
    test
}

impl Harness {
    /// The rule set and the entity of each reported case in which a rule dropped state.
    fn shortages(&self) -> Vec<(&str, Option<&str>)> {
        self.limits.shortages.iter().map(|it| (&*it.rule_set, it.entity.as_deref())).collect()
    }

    /// From each of twenty trucks, sends one reading for each value in `litres`.
    fn send_from_fleet(&mut self, litres: impl IntoIterator<Item = i32> + Clone) {
        let (trucks, now) = (Vec::from_iter((0..20).map(|it| format!("T{it}"))), self.now);
        let of = |truck| litres.clone().into_iter().map(move |it| (truck, now, it.into()));
        self.send_all(trucks.iter().map(String::as_str).flat_map(of));
    }
}

#[test]
fn rules_stay_within_their_room_by_evicting_from_the_entity_that_fills_it() {
    let mut test =
        with_little_room(&[&large_state_rule("a"), &large_state_rule("b"), &large_state_rule("c")]);
    test.send_from_fleet([0]);
    for first in (0..3_000).step_by(100) {
        test.send_all((first..first + 100).map(|litres| ("BAD", 0, litres.into())));
        assert!(test.stages[0].save().len() < ROOM_BYTES);
    }
    test.send_from_fleet([0]);
    assert_eq!((test.matches.len(), test.shortages()), (60, vec![("yard", Some("BAD")); 3]));
}

#[test]
fn evicting_a_key_to_make_room_ends_its_alarm_with_the_reason_evicted() {
    let rule = |limit| {
        format!(
            "@name('full') {limit} @alarm(level=1, off_delay='1 sec') select truck, last(truck || '{}') as note
             from Fuel#groupwin(truck)#time(1 hour) group by truck having avg(litres) > 50;",
            "x".repeat(2_000)
        )
    };
    // Cover both causes of eviction: the limit on keys, which evicts during another entity's event,
    // and the room, which evicts between input messages.
    for mut test in [Harness::open(&[&rule("@limit(keys=32)")]), with_little_room(&[&rule("")])] {
        test.send([(0, 900.0)]);
        for trucks in Vec::from_iter((0..3_000).map(|it| format!("T{it}"))).chunks(100) {
            test.send_all(trucks.iter().map(|truck| (&**truck, 0, 0.0)));
        }
        test.wait_until(1).send([(1, 0.0)]);
        let ends = test.wait_until(20).transitions.iter().filter(|it| it.end_ms.is_some());
        assert_eq!(Vec::from_iter(ends.map(Transition::end_reason)), [EndReason::Evicted]);
    }
}

#[test]
fn a_shadow_rule_set_loses_its_state_before_a_real_one_does() {
    let mut test = with_little_room(&[&large_state_rule("a")]);
    (0..9).for_each(|litres| test.send_from_fleet([litres]));
    test.edit_set("yard:shadow", &[&large_state_rule("a"), &large_state_rule("b")]);
    (0..9).for_each(|litres| test.send_from_fleet([litres]));
    let real = test.matches.iter().filter(|(_, row)| row.rule_set == "yard").count();
    assert_eq!((real, test.shortages()), (180, vec![("yard:shadow", None); 2]));
}

#[test]
fn a_removed_rule_is_purged_from_the_journals_and_its_matches_are_not_cancelled() {
    let marked = "@name('marked') @alarm(level=1) context Truck
        select truck, last(truck || 'MARK') as note from Fuel#length(3) having max(litres) > 50;";
    let has_mark = |test: &Harness| test.stages[0].save().windows(5).any(|it| it == b"TMARK");
    let mut test = Harness::open(&[marked, THEFT]);
    test.send_promptly((0..400).step_by(2));
    assert!(has_mark(&test));
    test.edit(&[THEFT]);
    assert!(!has_mark(&test));

    test.send([(301, 10.0)]);
    assert_eq!(test.wait_until(420).uncancelled("theft"), [301]);
    assert_eq!((test.uncancelled("marked").len(), has_mark(&test)), (200, false));
}

#[test]
fn a_removed_rule_still_runs_in_corrections_if_a_remaining_rule_read_its_output() {
    let feeder =
        |name| format!("@name('{name}') insert into Low select truck from Fuel(litres < 20);");
    let reader = "@name('low') select truck from Low;";
    let mut test = Harness::open(&[&feeder("old"), reader]);
    (0..20).step_by(2).for_each(|second| test.wait_until(second).send([(second, 10.0)]));
    test.edit(&[&feeder("new"), reader]);
    test.send([(5, 10.0)]);
    assert_eq!((test.wait_until(40).uncancelled("low").len(), test.cancelled()), (11, vec![]));
}

#[test]
fn an_entity_that_keeps_sending_new_field_names_does_not_shrink_the_horizon() {
    let mut test = Harness::open(&[THEFT]);
    test.journal_bytes = Some(1 << 20);
    test.send_from_fleet([100]);
    for second in 1..60 {
        test.wait_until(second).send_batch(batch_of((0..100).map(|sensor| {
            let shape = Shape::new("Fuel", ["truck".to_owned(), format!("s{second}_{sensor}")]);
            (reading("BAD", second, &shape), ["BAD".into(), Value::from(1.0)])
        })));
    }
    let Timeliness { shrunk_horizon_ms, shrunk_gap_horizon_ms, .. } = test.timeliness;
    assert_eq!((shrunk_horizon_ms, shrunk_gap_horizon_ms), (None, None));
}

/// Restores the stage with `from` replaced by `to` in its rules' text, to stand for a release that
/// compiles them differently. Then sends a reading of 10 litres, and returns the stage's output.
fn upgrade(test: &mut Harness, from: &str, to: &str) -> Vec<(String, Bytes)> {
    let mut saved = LocalState::decode(&*test.stages[0].save()).unwrap();
    let set = saved.deployment.as_mut().unwrap().sets[0].rule_set.as_mut().unwrap();
    set.source = set.source.replace(from, to);
    let mut stage = open_stage(saved.encode_to_vec());

    (test.now, test.messages) = (test.now + 1, test.messages + 1);
    let mut readings = batch([("T", test.now, 10.0)]);
    (readings.clock, readings.arrival_ms) = (Clock::Live.into(), START_MS + 1_000 * test.now);
    let kind = Some(event_entry::Kind::Batch(readings));
    let log = EventLog { entries: vec![EventEntry { kind, ..EventEntry::default() }] };
    let payload = log.encode_to_vec().into();
    let input = StageInput { sequence: test.messages, payload, ..StageInput::default() };
    let mut outbox = Outbox::default();
    stage.handle(&input, &mut outbox).unwrap();
    test.stages = vec![open_stage(stage.save()), stage];
    test.matches.clear();
    let output = Vec::from_iter(outbox.drain());
    let results = output.iter().filter(|(subject, _)| !subject.starts_with("dead"));
    results.for_each(|(subject, payload)| test.receive(subject, payload));
    output
}

#[test]
fn state_that_cannot_be_restored_is_reported_and_other_rules_keep_theirs() {
    let total = "@name('total') @alarm(level=1) context Truck
        select truck, count(*) as c from Fuel#time(1 hour) having count(*) > 1;";
    let mut test = Harness::open(&[THEFT, total]);
    test.send_promptly(1..4);
    let output = upgrade(&mut test, "#time(1 hour)", "#length(9)");

    let dead = Vec::from_iter(output.iter().filter(|(subject, _)| subject.starts_with("dead")));
    let [(_, letter)] = &dead[..] else { panic!("{dead:?}") };
    assert!(String::from_utf8_lossy(letter).contains("`total` of `yard` has lost its state"));
    assert_eq!(Vec::from_iter(test.limits.shortages.iter().map(|it| &it.rule)), ["total"]);
    assert_eq!(Vec::from_iter(test.matches.iter().map(|it| &it.1.rule)), ["theft"]);
    let logs = output.iter().filter(|(subject, _)| subject.starts_with(MATCHES.name));
    let mut entries = logs.flat_map(|(_, payload)| MatchLog::decode(&**payload).unwrap().entries);
    assert!(entries.any(|it| matches!(it.kind, Some(Kind::Doubt(doubt)) if doubt.rule == "total")));
}

#[test]
fn a_window_that_was_lost_in_a_restore_raises_no_alarm_for_lack_of_events_until_it_is_full() {
    let few = "@name('few') @alarm(level=1) context Truck
        select truck from Fuel#time(20 sec) having count(*) < 5;";
    let mut test = Harness::open(&[few]);
    test.send_promptly(1..60);
    upgrade(&mut test, "20 sec", "21 sec");
    test.send_promptly(61..100);
    assert_eq!(test.uncancelled("few"), [60, 61, 62, 63]);
    assert_eq!(test.transitions, []);
    test.wait_until(140);
    assert!(!test.transitions.is_empty(), "real silence raises the alarm");
}
