//! Tests of how long timers, buffered events and the watermark wait for delayed events.

use super::*;

/// Sends `uploads` uploads, one every `period` seconds, each with one reading for every second
/// since the last. Returns how many matches had been cancelled just after the third upload.
fn upload(test: &mut Harness, period: i64, uploads: i64, is_newest_first: bool) -> usize {
    let mut early = 0;
    for number in 1..=uploads {
        let mut stored = Vec::from_iter(full_tank((number - 1) * period + 1..=number * period));
        if is_newest_first {
            stored.reverse();
        }
        test.wait_until(number * period);
        stored.chunks(period as usize / 2).for_each(|piece| test.send(piece.iter().copied()));
        if number == 3 {
            early = test.wait_until(number * period + 6).cancelled().len();
        }
    }
    early
}

#[test]
fn after_three_regular_uploads_timers_wait_long_enough_that_no_match_is_cancelled() {
    for (period, is_newest_first) in
        [20, 60, 900].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let mut test = Harness::open(&[ABSENCE]);
        let early = upload(&mut test, period, 12, is_newest_first);
        test.wait_until(14 * period);
        assert!(early > 0 && test.cancelled().len() == early, "{period}: {:?}", test.cancelled());
        assert_eq!(test.uncancelled("unheard"), [12 * period + 10], "{period}");
        assert_eq!(test.timeliness.slowest_entity, "T");
    }
}

#[test]
fn a_single_late_upload_does_not_make_a_prompt_devices_events_or_timers_wait_longer() {
    let mut test = Harness::open(&[ABSENCE, SEEN]);
    test.send_promptly(0..10);
    for second in 600..620 {
        let stored = 10 + 30 * (second - 600)..(40 + 30 * (second - 600)).min(600);
        test.wait_until(second).send(full_tank([second].into_iter().chain(stored)));
    }
    test.send_promptly(620..640);
    assert!(test.sent("seen").ends_with(&[(638, 638), (639, 639)]));
    assert_eq!(test.wait_until(700).sent("unheard").last(), Some(&(649, 654)));
}

#[test]
fn a_learned_delay_is_forgotten_once_the_device_is_prompt_again() {
    let mut test = Harness::open(&[ABSENCE]);
    upload(&mut test, 60, 4, true);
    test.send_promptly(241..900);
    assert_eq!(test.wait_until(1_000).sent("unheard").last(), Some(&(909, 914)));
}

#[test]
fn a_constant_clock_error_is_not_mistaken_for_a_delay() {
    let mut test = Harness::open(&[ABSENCE]);
    (0..20).for_each(|second| test.wait_until(second).send(full_tank([second - DAY])));
    assert_eq!(test.wait_until(60).sent("unheard"), [(29 - DAY, 34)]);
}

#[test]
fn a_new_entitys_timers_wait_as_long_as_other_entities_need_up_to_30_seconds() {
    let mut test = Harness::open(&[ABSENCE]);
    upload(&mut test, 60, 3, false);
    test.wait_until(200).send_all([("new", 200, 1.0)]);
    assert_eq!(test.wait_until(245).sent("unheard").last(), Some(&(210, 240)));
}

#[test]
fn events_in_disorder_are_held_until_they_can_be_sorted() {
    let (mut test, mut rng) = (Harness::open(&[THEFT]), fastrand::Rng::with_seed(3));
    let mut arrivals = Vec::from_iter((0..600).map(|second| (second + rng.i64(0..=4), second)));
    arrivals.sort();
    for (arrival, second) in arrivals {
        test.wait_until(arrival).send([(second, (second % 2 * 30) as f64)]);
    }
    assert_eq!(test.wait_until(620).uncancelled("theft"), Vec::from_iter((2..600).step_by(2)));
    assert!(test.late().iter().all(|(_, second)| *second < 30), "{:?}", test.late());
}

#[test]
fn buffered_events_keep_the_attributes_that_were_in_force_when_they_arrived() {
    let mut test = Harness::open(&[LOW]);
    test.set_reserve(200.0);
    for second in (0..120).step_by(3) {
        test.wait_until(second + 2).send(full_tank([second + 2]));
        test.wait_until(second + 3).send(full_tank([second, second + 1]));
    }
    test.wait_until(121).send(full_tank([121]));
    assert!(!test.uncancelled("low").contains(&121), "it should still be held");
    test.set_reserve(50.0);
    test.send_promptly([122]);
    assert_eq!(test.wait_until(140).uncancelled("low").last(), Some(&121));
}

#[test]
fn an_outage_causes_no_absence_match_unless_readings_uploaded_later_show_a_gap() {
    let mut test = Harness::open(&[ABSENCE]);
    test.send_promptly(0..10);
    test.lose_input_until(70);
    test.wait_until(75).send_promptly(75..80);
    assert_eq!(test.sent("unheard"), []);
    test.send(full_tank((10..30).chain(50..75)));
    test.send_promptly(80..90);
    assert_eq!(test.uncancelled("unheard"), [39]);
}

#[test]
fn an_outage_of_the_broker_stops_only_the_timers_of_its_own_devices() {
    let mut test = Harness::open(&[ABSENCE]);
    test.send_batch(EventBatch { is_from_broker: true, ..batch([("by the broker", 0, 100.0)]) });
    test.wait_until(1).send(full_tank([1]));
    assert_eq!(test.lose_broker_until(60).sent("unheard"), [(11, 16)]);
    assert_eq!(test.wait_until(100).sent("unheard"), [(11, 16), (10, 74)]);
}

#[test]
fn a_broker_outage_holds_the_watermark_only_if_the_broker_is_used_and_for_a_limited_time() {
    let mut test = Harness::open(&["@name('all') select count(*) as n from Fuel#time(1 min);"]);
    assert_eq!(test.lose_broker_until(20).watermark_second, 15);
    test.wait_until(60)
        .send_batch(EventBatch { is_from_broker: true, ..batch([("by the broker", 60, 100.0)]) });
    assert_eq!(test.lose_broker_until(5 * MINUTE).watermark_second, 55);
    assert_eq!(test.lose_broker_until(10 * MINUTE).watermark_second, 4 * MINUTE);
}

#[test]
fn a_broker_outage_does_not_hold_the_watermark_if_only_local_rules_read_its_events() {
    let visits = "create schema Visit(yard string); select count(*) from Visit#time(1 min);";
    let mut test = Harness::open(&[SEEN, visits]);
    test.send_batch(EventBatch { is_from_broker: true, ..batch([("by the broker", 0, 100.0)]) });
    assert_eq!(test.lose_broker_until(20).watermark_second, 15);
}

#[test]
fn the_watermark_adapts_to_the_entities_delays_and_events_that_miss_it_are_reported() {
    let mut test = Harness::open(&["@name('all') select count(*) as n from Fuel#time(1 min);"]);
    upload(&mut test, 60, 4, false);
    let missed = |test: &Harness| test.timeliness.missed[0].events;
    let early = missed(test.wait_until(250));
    for second in [300, 360] {
        test.wait_until(second).send(full_tank(second - 59..=second));
    }
    assert_eq!((missed(test.wait_until(370)), test.timeliness.watermark_delay_ms), (early, 70_000));
    test.send(full_tank([100]));
    assert_eq!(missed(test.wait_until(380)), early + 1);
    assert_eq!(test.timeliness.missed[0].rules, ["all"]);
    assert_eq!(test.wait_until(HOUR).timeliness.watermark_delay_ms, 5_000);
}

#[test]
fn earlier_outages_do_not_delay_the_timers_of_an_entity_known_only_from_a_silence_report() {
    let mut test = Harness::open(&[ABSENCE]);
    test.lose_input_until(HOUR);
    test.send_batch(EventBatch { is_roll_call: true, ..batch([("never heard", HOUR, 0.0)]) });
    assert_eq!(test.wait_until(HOUR + 20).sent("unheard"), [(HOUR + 5, HOUR + 10)]);
}

#[test]
fn uploaded_events_older_than_the_watermark_are_dropped_instead_of_being_redated() {
    let mut test = Harness::open(&["@name('all') select count(*) as n from Fuel#time(5 sec);"]);
    test.send(full_tank((-100 * MINUTE..0).step_by(60)));
    assert_eq!((test.wait_until(5).timeliness.missed[0].events, test.forwarded), (100, 1));
}

#[test]
fn an_upload_of_old_events_in_two_parts_is_not_learned_as_a_recurring_delay() {
    let mut test = Harness::open(&[ABSENCE, SEEN]);
    for second in (0..60).step_by(5) {
        test.wait_until(second).send(full_tank([second, second - 1]));
        if second == 5 || second == 20 {
            test.send(full_tank((-2 * HOUR - second..-HOUR).step_by(60)));
        }
    }
    assert!(test.wait_until(58).sent("seen").iter().any(|(second, _)| *second == 55));
    assert_eq!(test.wait_until(90).uncancelled("unheard").last(), Some(&65));
}
