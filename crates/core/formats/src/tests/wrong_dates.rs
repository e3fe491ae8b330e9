//! Tests of detecting wrong dates: times that are far from those of the surrounding rows.

use std::io::Write;

use super::*;

const DAY_MS: i64 = 86_400_000;

/// Returns `count` times that are a minute apart, in epoch milliseconds, from 1 March 2025.
fn minutes(count: i64) -> Vec<i64> {
    (0..count).map(|minute| utc("2025-03-01T00:00") + minute * 60_000).collect()
}

/// CSV with a row at each of these times.
fn table(times: &[i64]) -> String {
    String::from("time,x\n") + &String::from_iter(times.iter().map(|time| format!("{time},1\n")))
}

#[test]
fn a_wrong_date_is_reported_in_any_position_and_other_rows_are_kept() {
    let right = minutes(60);
    let far = [3_000, utc("2000-01-01T00:00:07"), utc("2016-02-11T00:00"), utc("2099-11-07T10:17")];
    for (wrong, row) in far.into_iter().flat_map(|it| [0, 1, 30, 59, 60].map(|row| (it, row))) {
        for flags in ["", "--sort"] {
            let mut times = right.clone();
            times.insert(row, wrong);
            let outcome = read("A(x int)", flags, table(&times));
            let actual = (&outcome.times, outcome.bad_lines.len());
            assert_eq!(actual, (&right, 1), "{wrong} {row} {flags}");
            assert!(outcome.bad_lines[0].starts_with(&format!("{}: the time", row + 2)));
        }
    }
}

#[test]
fn a_date_a_day_ahead_or_a_short_run_of_wrong_dates_is_reported() {
    let right = minutes(60);
    let runs = [
        vec![right[30] + DAY_MS],
        vec![right[0] + 40 * DAY_MS],
        vec![1, 2, 3, 4],
        vec![utc("2099-01-01T00:00"); 3],
    ];
    for (run, row) in runs.iter().flat_map(|run| [0, 30, 58].map(|row| (run, row))) {
        for flags in ["", "--sort"] {
            let times = [&right[..row], run, &right[row..]].concat();
            let outcome = read("A(x int)", flags, table(&times));
            let actual = (&outcome.times, outcome.bad_lines.len());
            assert_eq!(actual, (&right, run.len()), "{run:?} {row}");
        }
    }
}

#[test]
fn gaps_sparse_rows_and_late_rows_are_not_taken_for_wrong_dates() {
    let start = minutes(1)[0];
    let day = |days: i64| minutes(1)[0] + days * DAY_MS;
    let after_years = Vec::from_iter(minutes(40).iter().map(|time| time + 700 * DAY_MS));
    for times in [
        [minutes(40), after_years.clone()].concat(),
        [minutes(2), after_years].concat(),
        [minutes(40), vec![day(30)]].concat(),
        Vec::from_iter((-40..0).map(|years| day(years * 400))),
        [1, 2, 4, 3, 5, 6, 7, 8].map(day).into(),
        vec![0, start],
        vec![start, day(3_650)],
    ] {
        assert_eq!(read("A(x int)", "", table(&times)).clean().times, times);
    }
    let with_tick = table(&minutes(40)) + "4000000000000,\n";
    assert_eq!(read("A(x int)", "", with_tick).clean().times.len(), 41);
}

#[test]
fn sorting_keeps_a_lone_later_row_between_two_histories() {
    let first = minutes(40);
    let lone = minutes(1)[0] + 5 * DAY_MS;
    let times = [&first[..], &[lone], &first].concat();
    assert_eq!(read("A(x int)", "--sort", table(&times)).clean().times.len(), 81);
}

#[test]
fn a_wrong_date_is_dropped_from_a_pipe_that_does_not_pause() {
    let (source, mut end) = io::pipe().unwrap();
    end.write_all(table(&[&[3_000][..], &minutes(5)].concat()).as_bytes()).unwrap();
    drop(end);
    assert_eq!(read_from("A(x int)", "", ByteInput::live(source)).times, minutes(5));
}

#[test]
fn sorting_keeps_a_row_that_is_merely_out_of_place() {
    let days = [9, 10, 11, 18, 12, 13, 14, 15, 16, 17].map(|day| minutes(1)[0] + day * DAY_MS);
    assert_eq!(read("A(x int)", "--sort", table(&days)).clean().times.len(), 10);
}
