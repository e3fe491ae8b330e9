//! Tests of corrections after late events, and of how far back the horizon lets them reach.

use super::*;

#[test]
fn late_readings_cancel_an_absence_match_and_their_own_matches_are_marked_late() {
    let mut test = Harness::open(&[ABSENCE, THEFT]);
    test.send_promptly(0..10);
    test.send_promptly(40..46);
    assert_eq!(test.sent("unheard"), [(19, 24)]);
    test.send((10..40).map(|second| (second, if second == 30 { 50.0 } else { 100.0 })));
    test.send_promptly(46..60);
    assert_eq!((test.uncancelled("unheard"), test.uncancelled("theft")), (vec![], vec![30]));
    assert_eq!((test.cancelled(), test.late()), (vec![19], vec![("theft", 30)]));
    assert_eq!((test.timeliness.corrected_events, test.timeliness.cancellations), (30, 1));
}

#[test]
fn a_match_that_still_holds_is_not_repeated_and_can_be_cancelled_later() {
    let mut test = Harness::open(&[ABSENCE]);
    test.send_promptly([0, 5]);
    test.wait_until(60).send(full_tank([2]));
    test.wait_until(70);
    assert_eq!((test.sent("unheard"), test.cancelled()), (vec![(15, 20)], vec![]));
    test.send(full_tank([12]));
    assert_eq!(test.wait_until(80).uncancelled("unheard"), [22]);
}

#[test]
fn the_predictor_is_told_which_steps_were_cancelled() {
    use AttemptState::{Cancelled, Failed, Fired, Open};
    let mut test =
        Harness::open(&["@name('refill') CONDITION Fuel(litres < 10) -> Fuel(litres > 90)
        PARTITION BY truck WITHIN 20 sec ACTION new Refill();"]);
    test.send([(0, 5.0)]);
    test.wait_until(40).send(full_tank([15]));
    assert_eq!(test.wait_until(50).steps, [(0, Open), (20, Failed), (15, Cancelled), (15, Fired)]);
}

#[test]
fn a_correction_reruns_each_event_under_the_rules_that_were_then_in_force() {
    let mut test = Harness::open(&[THEFT]);
    let litres = |second| if second % 10 == 4 { 70.0 } else { 100.0 };
    for second in (0..40).step_by(2) {
        if second == 20 {
            test.edit(&[&THEFT.replace("20", "40"), SEEN]);
        }
        test.wait_until(second).send([(second, litres(second))]);
    }
    test.send([(7, 75.0), (27, 75.0), (29, 10.0)]);
    assert_eq!(test.wait_until(50).uncancelled("theft"), [4, 7, 14, 29]);
    assert_eq!((test.uncancelled("seen").len(), test.cancelled()), (12, vec![]));
}

#[test]
fn the_horizon_is_an_hour_for_any_late_event_and_a_week_for_one_that_fills_a_gap() {
    let mut test = Harness::open(&[THEFT]);
    test.send_promptly((0..2 * HOUR).step_by(4));
    test.send([(1, 10.0), (HOUR + 1, 10.0)]);
    assert_eq!(test.wait_until(2 * HOUR + 5).uncancelled("theft"), [HOUR + 1]);
    assert_eq!(test.mistimed(), [("T", UntimelyCause::BeyondHorizon, 1)]);

    test.send_promptly((6 * DAY..6 * DAY + 2 * HOUR).step_by(30));
    test.send([(2 * HOUR, 10.0)]);
    assert_eq!(test.wait_until(6 * DAY + 2 * HOUR).uncancelled("theft"), [HOUR + 1, 2 * HOUR]);
    assert_eq!(test.mistimed(), []);
}

#[test]
fn events_beyond_the_horizon_run_as_a_backlog_and_their_matches_are_marked_late() {
    let mut test = Harness::open(&[THEFT, ABSENCE]);
    test.send_promptly((0..2 * HOUR).step_by(4));
    test.send([(45, 50.0), (1, 100.0)]);
    test.send_promptly([2 * HOUR, 2 * HOUR + 4]);
    assert_eq!(test.mistimed(), [("T", UntimelyCause::BeyondHorizon, 2)]);
    assert_eq!((test.late(), test.uncancelled("unheard")), (vec![("theft", 45)], vec![]));
}

#[test]
fn under_load_the_horizon_shrinks_but_late_events_that_fill_a_gap_are_still_corrected() {
    let mut test = Harness::open(&[ABSENCE]);
    test.journal_bytes = Some(30_000);
    let trucks = Vec::from_iter((0..40).map(|number| format!("truck {number}")));
    for second in 0..200 {
        let own = (!(100..130).contains(&second)).then_some("T");
        let heard = trucks.iter().map(String::as_str).chain(own);
        test.wait_until(second).send_all(heard.map(|truck| (truck, second, 100.0)));
        if second == 150 {
            test.send(full_tank(100..130));
        }
    }
    assert_eq!((test.timeliness.shrunk_horizon_ms, test.mistimed()), (Some(0), vec![]));
    assert_eq!((test.uncancelled("unheard"), test.cancelled()), (vec![], vec![109]));
    test.journal_bytes = None;
    assert_eq!(test.wait_until(HOUR).timeliness.shrunk_gap_horizon_ms, None);
}

#[test]
fn under_load_an_entitys_first_upload_is_sorted_even_if_it_comes_newest_first() {
    let mut test = Harness::open(&[THEFT]);
    test.journal_bytes = Some(30_000);
    let trucks = Vec::from_iter((0..40).map(|number| format!("truck {number}")));
    for second in 0..150 {
        test.wait_until(second).send_all(trucks.iter().map(|it| (it.as_str(), second, 100.0)));
    }
    test.send((130..150).map(|second| (second, 10.0)));
    test.send(full_tank(110..130));
    assert_eq!(test.wait_until(160).uncancelled("theft"), [130]);
    assert_eq!((test.timeliness.shrunk_horizon_ms, test.mistimed()), (Some(0), vec![]));
}

#[test]
fn a_flooding_device_does_not_shrink_the_horizon_of_other_devices() {
    let mut test = Harness::open(&[THEFT]);
    test.journal_bytes = Some(200_000);
    for second in (0..10 * MINUTE).step_by(4) {
        let flood = std::iter::repeat_n(("flood", second, 1.0), 200);
        test.wait_until(second).send_all(flood.chain([("T", second, 100.0)]));
    }
    test.send([(1, 10.0)]);
    assert_eq!(test.wait_until(11 * MINUTE).uncancelled("theft"), [1]);
    assert_eq!(test.timeliness.shrunk_horizon_ms, None);
}

#[test]
fn a_correction_removes_an_event_that_the_catalog_has_voided() {
    let mut test = Harness::open(&[THEFT]);
    test.send([(0, 100.0), (0, 50.0)]);
    test.wait_until(3).send([(3, 60.0)]);
    test.send_batch(EventBatch { voided: batch([("T", 0, 50.0)]).events, ..EventBatch::default() });
    assert_eq!(test.wait_until(10).uncancelled("theft"), [3]);
}

#[test]
fn an_entity_is_corrected_even_if_its_key_field_holds_a_number_instead_of_text() {
    let mut test = Harness::open(&[
        "@name('third') select truck from Fuel group by truck having count(*) = 3;",
    ]);
    for second in [0, 2, 1] {
        let reading = reading("32", second, &Shape::new("Fuel", ["truck"]));
        test.wait_until(second).send_batch(batch_of([(reading, [32.0.into()])]));
    }
    assert_eq!(test.wait_until(10).uncancelled("third"), [2]);
}

#[test]
fn a_late_derived_event_goes_right_after_its_reading() {
    let mut test = Harness::open(&[THEFT]);
    test.send_batch(from_sensors([(0, "A", 50.0), (0, "B", 50.0)]));
    test.wait_until(8).send_batch(EventBatch { belated_rows: 1, ..from_sensors([(0, "A", 90.0)]) });
    assert_eq!(test.wait_until(10).uncancelled("theft"), [0]);
}

#[test]
fn a_correction_reruns_each_event_with_the_attributes_that_were_then_in_force() {
    let mut test = Harness::open(&[LOW]);
    test.set_reserve(200.0);
    test.send_promptly([0, 1, 3]);
    for second in [4, 5] {
        test.set_reserve(50.0);
        test.send_promptly([second]);
    }
    test.edit(&[LOW, SEEN]);
    test.wait_until(8).send(full_tank([2]));
    test.wait_until(30).send([(30, 10.0)]);
    assert_eq!(test.wait_until(60).uncancelled("low"), [0, 1, 2, 3, 30]);
    assert!(test.cancelled().is_empty());
}
