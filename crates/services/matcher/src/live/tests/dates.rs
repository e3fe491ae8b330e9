//! Tests of events that their devices have dated wrongly, and of heartbeats.

use super::*;

/// A time in seconds, 26 years ago, as a device reports when it boots without a clock.
const BOOT_DATE: i64 = -26 * 365 * DAY;

#[test]
fn a_reading_dated_decades_ago_fires_no_timers_whether_or_not_it_comes_first() {
    for place in [0, 20] {
        let mut test = Harness::open(&[ABSENCE, SEEN]);
        test.send_promptly(0..place);
        test.wait_until(place).send(full_tank([BOOT_DATE]));
        test.send_promptly(if place == 0 { 30..40 } else { 20..40 });
        assert_eq!((test.sent("unheard"), test.uncancelled("seen")[0]), (vec![], BOOT_DATE));
        assert!(matches!(test.mistimed()[..], [("T", UntimelyCause::DatedLongAgo, _)]));
    }
}

#[test]
fn very_old_dates_that_keep_advancing_are_treated_as_normal_time() {
    let mut test = Harness::open(&[ABSENCE]);
    test.send(full_tank([BOOT_DATE, BOOT_DATE + 15]));
    assert_eq!(test.wait_until(20).uncancelled("unheard"), [BOOT_DATE + 10, BOOT_DATE + 25]);
    assert_eq!(test.mistimed(), []);
}

#[test]
fn a_single_reading_dated_in_the_future_waits_until_its_time_comes() {
    let mut test = Harness::open(&[ABSENCE, SEEN]);
    test.send_promptly(0..5);
    test.send(full_tank([55]));
    test.send_promptly((6..70).step_by(2));
    assert_eq!((test.sent("unheard"), test.late()), (vec![], vec![]));
    assert!(test.sent("seen").contains(&(55, 56)));
    assert_eq!(test.mistimed(), [("T", UntimelyCause::DatedAhead, 1)]);
}

#[test]
fn a_clock_that_is_set_forward_is_followed_from_its_second_reading() {
    let mut test = Harness::open(&[SEEN]);
    (0..10).for_each(|second| test.wait_until(second).send(full_tank([second - DAY])));
    test.send_promptly(10..13);
    assert!(test.sent("seen").ends_with(&[(10, 11), (11, 11), (12, 12)]));
}

#[test]
fn a_device_clock_that_is_set_back_is_compensated_after_a_minute_until_it_is_corrected() {
    let mut test = Harness::open(&[SEEN]);
    test.send_promptly((0..3 * HOUR).step_by(20));
    for second in (3 * HOUR..3 * HOUR + 100).step_by(20) {
        test.wait_until(second).send(full_tank([second - 2 * HOUR]));
    }
    test.send_promptly([3 * HOUR + 100]);
    let prompt = [60, 80, 100].map(|second| (3 * HOUR + second, 3 * HOUR + second));
    assert!(test.sent("seen").ends_with(&prompt), "{:?}", test.sent("seen").last_chunk::<6>());
}

#[test]
fn a_heartbeat_is_dated_by_its_arrival() {
    let mut test = Harness::open(&[ABSENCE]);
    [0, 8, 16, 24].into_iter().for_each(|second| test.wait_until(second).send(full_tank([0])));
    assert_eq!(test.wait_until(60).sent("unheard"), [(34, 39)]);
}

#[test]
fn a_repeated_time_at_the_start_of_an_upload_is_not_a_heartbeat() {
    let mut test = Harness::open(&[SEEN]);
    test.send(full_tank([0]));
    test.wait_until(30).send(full_tank([0, 15, 30]));
    assert_eq!(test.wait_until(40).uncancelled("seen"), [0, 0, 15, 30]);
}

#[test]
fn timers_still_fire_after_the_wall_clock_is_set_back() {
    let mut test = Harness::open(&[ABSENCE]);
    test.lose_input_until(HOUR);
    test.send(full_tank([0]));
    test.now = 0;
    test.send_batch(EventBatch::default());
    assert_eq!(test.wait_until(20).sent("unheard"), [(10, 15)]);
}

#[test]
fn the_first_reading_after_a_device_clock_is_corrected_starts_timers_that_fire() {
    for error in [HOUR, -BOOT_DATE] {
        let mut test = Harness::open(&[ABSENCE]);
        (0..5).for_each(|second| test.wait_until(second).send(full_tank([second - error])));
        test.send_promptly([6]);
        assert_eq!(test.wait_until(30).sent("unheard").last(), Some(&(16, 21)));
    }
}

#[test]
fn a_live_reading_amid_an_upload_of_history_runs_at_once() {
    let mut test = Harness::open(&[SEEN]);
    for request in 0..6 {
        test.wait_until(2 * request).send(full_tank([-DAY - 600 * request]));
        if request == 4 {
            test.send(full_tank([8]));
        }
    }
    assert!(test.sent("seen").contains(&(8, 8)) && test.mistimed().is_empty());
}

#[test]
fn a_steady_delay_that_one_reading_overtakes_is_not_mistaken_for_a_clock_set_back() {
    let mut test = Harness::open(&[SEEN]);
    for second in 0..300 {
        let overtaking = (second == 100).then_some(100);
        let queued = Some(second - 63).filter(|time| *time != 100);
        test.wait_until(second).send(full_tank(queued.into_iter().chain(overtaking)));
    }
    assert_eq!(test.wait_until(400).uncancelled("seen"), Vec::from_iter(-63..237));
}

#[test]
fn event_times_are_no_longer_shifted_once_the_device_clock_is_corrected() {
    let mut test = Harness::open(&[SEEN]);
    test.send_promptly(0..3);
    (3..80).for_each(|second| test.wait_until(second).send(full_tank([second - 2 * HOUR])));
    assert_eq!(test.mistimed(), [("T", UntimelyCause::SetBack, 1)]);
    test.wait_until(90).send(full_tank(80..90));
    assert!(test.wait_until(100).uncancelled("seen").ends_with(&Vec::from_iter(63..90)));
}

#[test]
fn another_sensors_reading_of_the_same_time_is_not_a_heartbeat() {
    let mut test = Harness::open(&[SEEN]);
    for (second, mac) in [(0, "A"), (8, "B"), (16, "B")] {
        test.wait_until(second).send_batch(from_sensors([(0, mac, 1.0)]));
    }
    assert_eq!(test.wait_until(30).uncancelled("seen"), [0, 0, 16]);
}
