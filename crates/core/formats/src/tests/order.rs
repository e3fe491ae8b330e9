//! Tests of late events, unordered files and sorting.

use super::*;

/// Reads a table whose rows have these times. Each row's `x` is its position in the file.
fn read_rows(flags: &str, times: impl IntoIterator<Item = i64>) -> Outcome {
    let rows: String =
        times.into_iter().enumerate().map(|(at, time)| format!("{time},{at}\n")).collect();
    read("A(x int)", flags, format!("time,x\n{rows}"))
}

/// The position in the file of each row, in the order that the reader gave them.
fn positions(outcome: Outcome) -> Vec<i64> {
    outcome.clean().values.iter().filter_map(|values| values[0].as_int()).collect()
}

#[test]
fn a_few_late_events_are_accepted_and_not_reordered() {
    assert_eq!(read_rows("", [3, 2, 1]).clean().times, [3, 2, 1]);
    let step_back: Vec<i64> = (0..1000).chain(950..1100).collect();
    assert_eq!(read_rows("", step_back.clone()).clean().times, step_back);
    let ragged_start: Vec<i64> = (0..10).rev().chain(10..100).collect();
    assert_eq!(read_rows("", ragged_start.clone()).clean().times, ragged_start);
}

#[test]
fn reading_an_unordered_file_stops_early_and_suggests_sorting() {
    for count in [5, 50, 5000] {
        let newest_first = read_rows("", (0..count).rev());
        newest_first.assert_stops(ErrorKind::Unordered, Some(3), &["Sort"]);
        assert!(newest_first.records.is_empty());

        let two_vehicles = read_rows("", (0..count).chain(0..count));
        two_vehicles.assert_stops(ErrorKind::Unordered, Some(count as u64 + 2), &["Sort"]);
        assert!(two_vehicles.records.len() <= count as usize);
    }
}

#[test]
fn sorting_is_stable_unless_the_file_is_newest_first() {
    assert_eq!(positions(read_rows("--sort", [1, 2, 2, 1, 2])), [0, 3, 1, 2, 4]);
    assert_eq!(positions(read_rows("--sort", [3, 2, 2, 1, 1])), [4, 3, 2, 1, 0]);
    assert!(read_rows("--sort", (0..10_000).rev()).clean().times.into_iter().eq(0..10_000));
}

#[test]
fn sorting_fails_above_its_size_limit() {
    assert_eq!(positions(read_rows("--sort --sort-limit=6", [3, 1, 2])), [1, 2, 0]);
    let too_many = read_rows("--sort --sort-limit=5", [3, 1, 2]);
    too_many.assert_stops(ErrorKind::TooLarge, None, &["over 5 rows and values"]);
    assert!(too_many.records.is_empty());
}
