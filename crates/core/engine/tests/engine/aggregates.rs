//! Checks aggregates over sliding windows against values that are computed directly from each
//! window's contents.

use fastrand::Rng;
use portent_event::{Batch, Timestamp, Value};

use crate::support::{compile, run};

const COLUMNS: [&str; 6] = ["count(v)", "sum(v)", "avg(v)", "stddev(v)", "min(v)", "max(v)"];

/// Pairs of an extra column and an extra window that force a rule onto each algorithm: the sliding
/// aggregate, the general window with rows leaving oldest first, and the general window with rows
/// leaving in any order.
const ALGORITHMS: [(&str, &str); 3] = [("", ""), (", first(v) as oldest", ""), ("", "#unique(id)")];

/// A `#length` window with its number of rows, or a `#time` window with its period in milliseconds.
#[derive(Clone, Copy, Debug)]
enum Window {
    Length(usize),
    Time(i64),
}

/// A time in milliseconds, and a value that may be null.
type Reading = (i64, Option<f64>);
/// The values of [`COLUMNS`] in one result.
type AggregateValues = [Option<f64>; 6];

/// For each of [`ALGORITHMS`], the aggregates that the engine gives after each reading.
fn run_all_algorithms(window: Window, readings: &[Reading]) -> [Vec<AggregateValues>; 3] {
    let window = match window {
        Window::Length(rows) => format!("#length({rows})"),
        Window::Time(span_ms) => format!("#time({span_ms} msec)"),
    };
    ALGORITHMS.map(|(column, second_window)| {
        let program = compile(&format!(
            "create schema S(id long, v double);
             select {}, id{column} from S{window}{second_window};",
            COLUMNS.join(", ")
        ));
        let (ty, mut batch) = (program.schemas().find("S").unwrap(), Batch::default());
        for (id, &(time, value)) in (0..).zip(readings) {
            batch.push_event(Timestamp::from_millis(time), ty, [Value::Int(id), value.into()]);
        }
        let seen = run(&program, &batch);
        assert_eq!(seen.len(), readings.len());
        seen.iter().map(|row| std::array::from_fn(|n| row.values[n].as_double())).collect()
    })
}

/// The non-null values that the window holds after the last of these readings.
fn window_values(window: Window, so_far: &[Reading]) -> Vec<f64> {
    let first = match window {
        Window::Length(rows) => so_far.len().saturating_sub(rows),
        Window::Time(span_ms) => {
            so_far.partition_point(|(time, _)| time + span_ms <= so_far[so_far.len() - 1].0)
        }
    };
    so_far[first..].iter().filter_map(|(_, value)| *value).collect()
}

/// The expected values of [`COLUMNS`], computed directly from a window's values.
fn recompute(values: &[f64]) -> AggregateValues {
    let (count, sum) = (values.len() as f64, values.iter().sum::<f64>());
    // Compute the deviation from differences to the first value, which are exact when the values
    // are close together.
    let distances = || values.iter().map(|value| value - values[0]);
    let centre = distances().sum::<f64>() / count;
    let squares: f64 = distances().map(|distance| (distance - centre).powi(2)).sum();
    [
        Some(count),
        (count > 0.0).then_some(sum),
        (count > 0.0).then_some(sum / count),
        (count > 1.0).then(|| (squares / (count - 1.0)).sqrt()),
        values.iter().copied().min_by(f64::total_cmp),
        values.iter().copied().max_by(f64::total_cmp),
    ]
}

/// Whether `got` is within rounding error of `expected`. The error allowed depends only on
/// `values`, which are in the window now.
fn is_close(got: Option<f64>, expected: Option<f64>, values: &[f64]) -> bool {
    let (Some(got), Some(expected)) = (got, expected) else { return got == expected };
    if !expected.is_finite() {
        return Value::from(got) == Value::from(expected);
    }
    let size: f64 = values.iter().filter(|value| value.is_finite()).map(|value| value.abs()).sum();
    (got - expected).abs() <= 1e-9 * expected.abs() + 1e-15 * size
}

/// Checks every algorithm against direct computation, on random windows of values from `draw`.
fn assert_aggregates_are_accurate(mut draw: impl FnMut(&mut Rng) -> f64) {
    for seed in 0..24 {
        let mut rng = Rng::with_seed(seed);
        let window = match seed % 2 {
            0 => Window::Length(rng.usize(1..12)),
            _ => Window::Time(rng.i64(1..120)),
        };
        let mut time = 0;
        let reading = |_| {
            time += if rng.u8(..40) == 0 { 200 } else { rng.i64(0..20) };
            (time, (rng.u8(..10) > 0).then(|| draw(&mut rng)))
        };
        let readings: Vec<Reading> = (0..300).map(reading).collect();
        for (algorithm, rows) in run_all_algorithms(window, &readings).iter().enumerate() {
            for (step, row) in rows.iter().enumerate() {
                let values = window_values(window, &readings[..=step]);
                for ((name, got), expected) in COLUMNS.iter().zip(row).zip(recompute(&values)) {
                    assert!(
                        is_close(*got, expected, &values),
                        "{name} of {values:?} is {expected:?}, not {got:?} \
                         (seed {seed}, algorithm {algorithm}, step {step}, {window:?})"
                    );
                }
            }
        }
    }
}

fn once_a_second(values: impl IntoIterator<Item = Option<f64>>) -> Vec<Reading> {
    (0..).step_by(1000).zip(values).collect()
}

#[test]
fn a_spike_that_has_left_the_window_leaves_no_rounding_error_in_stddev() {
    let values = [Some(9.54e8), Some(0.6225), None, Some(0.0), Some(1.14), Some(0.0)];
    for rows in run_all_algorithms(Window::Length(5), &once_a_second(values)) {
        let [_, _, _, stddev, ..] = rows[5];
        assert_eq!(format!("{:.3}", stddev.unwrap()), "0.551");
    }
}

#[test]
fn consecutive_spikes_leave_no_rounding_error_once_they_expire() {
    let values = [1e30, 1e15, 0.1, 0.2, 0.7, 0.3].map(Some);
    // Readings with equal times leave the window together, with no arrival between them.
    let readings: Vec<Reading> = [0, 0, 5, 5, 5, 10].into_iter().zip(values).collect();
    let left = [0.1, 0.2, 0.7, 0.3];
    for rows in run_all_algorithms(Window::Time(10), &readings) {
        for (got, expected) in rows[5].into_iter().zip(recompute(&left)) {
            assert!(is_close(got, expected, &left), "{got:?} for {expected:?}");
        }
    }
}

#[test]
fn aggregates_are_accurate_for_ordinary_readings() {
    assert_aggregates_are_accurate(|rng| rng.f64() * 200.0 - 100.0);
}

#[test]
fn aggregates_are_accurate_for_readings_of_very_different_sizes() {
    assert_aggregates_are_accurate(|rng| (rng.f64() - 0.5) * 10f64.powi(rng.i32(-30..30)));
}

#[test]
fn aggregates_are_accurate_for_small_readings_with_rare_spikes() {
    assert_aggregates_are_accurate(
        |rng| if rng.u8(..20) == 0 { 1e15 * rng.f64() } else { rng.f64() },
    );
}

#[test]
fn aggregates_are_accurate_for_small_changes_on_a_large_offset() {
    assert_aggregates_are_accurate(|rng| 1e9 + rng.f64());
}

#[test]
fn infinities_and_nan_count_only_while_they_are_in_the_window() {
    let special = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    assert_aggregates_are_accurate(|rng| {
        special.get(rng.usize(..30)).copied().unwrap_or_else(|| rng.f64())
    });
}

#[test]
fn a_flat_signal_has_exactly_its_value_for_mean_and_no_deviation() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..40 {
        let (level, length) = (f64::from(rng.u32(..100_000)) / 100.0, rng.usize(2..14));
        let before: Vec<f64> = (0..rng.usize(..20)).map(|_| rng.f64() * 1e4).collect();
        let values = before.iter().copied().chain([level; 50]).map(Some);
        let results = run_all_algorithms(Window::Length(length), &once_a_second(values));
        for (algorithm, rows) in results.iter().enumerate() {
            for [_, _, mean, stddev, ..] in &rows[before.len() + length - 1..] {
                assert_eq!((*mean, *stddev), (Some(level), Some(0.0)), "algorithm {algorithm}");
            }
        }
    }
}

#[test]
fn a_sum_that_overflowed_recovers() {
    let values = [f64::MAX, f64::MAX, -f64::MAX, 1.0, 2.0, 4.0].map(Some);
    for rows in run_all_algorithms(Window::Length(2), &once_a_second(values)) {
        assert_eq!(rows[1][1], Some(f64::INFINITY));
        assert_eq!(rows[2][1], Some(0.0));
        assert_eq!(rows[5], recompute(&[2.0, 4.0]));
    }
}
