//! Tests of reading Parquet, as pyarrow and DuckDB write it. The script `parquet/write-fixtures`
//! makes the files.

use super::*;
use crate::read_spans;

/// Four rows of the schema [`TRUCK`], written by pyarrow.
const ARROW: &[u8] = include_bytes!("parquet/arrow.parquet");
/// The rows of [`ARROW`], with the legacy INT96 timestamps that Spark writes.
const SPARK_STYLE: &[u8] = include_bytes!("parquet/int96.parquet");
/// The rows of [`ARROW`], written by DuckDB, with timestamps that have no zone.
const DUCKDB: &[u8] = include_bytes!("parquet/duckdb.parquet");
/// A table whose dates and numbers are stored as text.
const TEXT_DATES: &[u8] = include_bytes!("parquet/text-dates.parquet");
/// A table of two labels.
const LABELS: &[u8] = include_bytes!("parquet/labels.parquet");

/// The schema of the rows in [`ARROW`].
const TRUCK: &str = "Rig(truck string, fuel double, count int, open boolean, price double, \
                   pos.lat double, wheels.bar double[], codes long[], tags.site string)";

#[test]
fn files_from_each_writer_give_the_same_records_as_json() {
    let json = r#"{"time":"2024-03-09 14:05","truck":"T1","fuel":21.1,"count":7,"open":true,"price":-1.25,"pos":{"lat":59.3},"wheels":[{"bar":8},{},null],"codes":[1,null],"tags":{"site":"north"}}
        {"time":"2024-03-09 14:06","truck":"a rather long name","fuel":NaN,"wheels":[],"codes":[]}
        {"time":"2024-03-09 14:07"}
        {"time":"2024-03-09 14:08","truck":"T1","fuel":3,"count":8}"#;
    for file in [ARROW, SPARK_STYLE, DUCKDB] {
        assert_eq!(read(TRUCK, "", file).clean().records, read(TRUCK, "", json).clean().records);
        assert_eq!(read_both_ways(TRUCK, file), read_both_ways(TRUCK, json));
    }
}

#[test]
fn a_row_is_not_a_tick_if_it_has_a_value_in_a_column_outside_the_schema() {
    for file in [ARROW, DUCKDB] {
        let events = read("Rig(count int)", "", file).clean().values;
        assert_eq!(events, [[Value::Int(7)], [Value::Null], [Value::Int(8)]]);
    }
}

#[test]
fn only_a_timestamp_without_a_zone_uses_the_time_options() {
    let first = |file| read(TRUCK, "--time-zone=+01:00 --time-unit=s", file).times[0];
    assert_eq!([first(ARROW), first(DUCKDB)], ["2024-03-09T14:05", "2024-03-09T13:05"].map(utc));
}

#[test]
fn text_columns_are_parsed_like_csv_cells() {
    let outcome = read("A(x double)", "", TEXT_DATES);
    let times = ["2024-04-03T14:05", "2024-04-04T00:00", "2024-04-13T09:30"];
    assert_eq!(outcome.times, times.map(utc));
    assert_eq!(outcome.values, [[Value::Double(1.5)], [Value::Null], [Value::Double(3.0)]]);
    assert_eq!(outcome.bad_lines, ["2: in `x`, `full` is not a number"]);
}

#[test]
fn labels_may_be_parquet() {
    let spans = read_spans(LABELS, &ReadOptions::default()).unwrap();
    let rows =
        spans.rows.iter().map(|row| (row.start.millis(), row.end.millis(), row.cells.join("|")));
    let (start, end) = (utc("2024-03-09T14:05"), utc("2024-03-09T14:06"));
    assert_eq!(Vec::from_iter(rows), [(start, end, "T1".to_owned()), (end, end, String::new())]);
}

#[test]
fn a_damaged_file_gives_an_error_or_rows_and_never_a_panic() {
    read(TRUCK, "", &ARROW[..ARROW.len() - 3]).assert_stops(ErrorKind::Io, None, &["cut short"]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut errors = 0;
    for round in 0..600 {
        let mut bytes = [ARROW, DUCKDB][round % 2].to_vec();
        let at = random.usize(5..bytes.len());
        bytes[at] = random.u8(..);
        errors += usize::from(read_from(TRUCK, "", Cursor::new(bytes)).error.is_some());
    }
    assert!(errors > 100, "{errors}");
}

#[test]
fn a_page_that_claims_gigabytes_is_refused_before_it_is_unpacked() {
    let mut bytes = DUCKDB.to_vec();
    bytes.splice(7..8, [0xfe, 0xff, 0xff, 0xff, 0x0f]);
    read(TRUCK, "", bytes).assert_stops(ErrorKind::Io, None, &["512 MiB"]);
}

#[test]
fn a_duration_has_the_unit_that_arrow_gave_it() {
    for file in [
        &include_bytes!("parquet/elapsed-ms.parquet")[..],
        include_bytes!("parquet/elapsed-ns.parquet"),
    ] {
        assert_eq!(read("A(x double)", "", file).clean().times, [2_000]);
    }
}

#[test]
fn a_text_column_may_switch_from_dictionary_to_plain_encoding() {
    let names =
        read("A(name string)", "", include_bytes!("parquet/outgrown.parquet")).clean().values;
    let expected = (0..300).filter(|n| n % 7 > 0).map(|n| vec![Value::from(&*format!("n{n}"))]);
    assert_eq!(names, Vec::from_iter(expected));
}

#[test]
fn a_counter_named_epoch_beside_a_timestamp_column_makes_the_time_ambiguous() {
    let file = include_bytes!("parquet/counter.parquet");
    read("A(wait long)", "", file).assert_stops(ErrorKind::Columns, Some(1), &["`epoch`, `seen`"]);
    let outcome = read("A(wait long)", "--time-field=seen", file).clean();
    assert_eq!(outcome.records, [format!("{} A 90000", utc("2024-03-09T00:00"))]);
}
