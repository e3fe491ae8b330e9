//! Tests of finding the time's columns, and of parsing times and zones.

use jiff::Timestamp;

use super::*;

const STOCKHOLM: &str = "--time-zone=Europe/Stockholm";
const MINUTE_MS: i64 = 60_000;

/// Reads a table that has one row for each of these times.
fn read_times(flags: &str, cells: &[impl AsRef<str>]) -> Outcome {
    let rows: String = cells.iter().map(|cell| format!("{}|1\n", cell.as_ref())).collect();
    read("A(x int)", flags, format!("time|x\n{rows}"))
}

#[test]
fn many_spellings_of_a_time_give_the_same_instant() {
    for (flags, cell) in [
        ("", "1709993100000"),
        ("", "1.7099931e12"),
        ("--time-unit=s", "1709993100.0004"),
        ("--time-unit=us", "1709993100000999"),
        ("--time-unit=ns", "1709993100000999999"),
        ("", "2024-03-09T14:05:00Z"),
        ("", "2024-03-09 14:05:00.000999"),
        ("", "2024-03-09 19:35+05:30"),
        ("", "2024-03-09 09:05:00 -0500"),
        ("", "2024-03-09T15:05:00+01[Europe/Stockholm]"),
        ("", "2024/03/09 14:05 UTC"),
        ("", "20240309T140500"),
        ("", "09.03.2024 14:05"),
        ("", "9 Mar 2024 14:05"),
        ("", "09-MAR-24 02.05.00 PM"),
        ("", "March 9, 2024, 2:05\u{202f}pm"),
        ("", "Sat, 09 Mar 2024 14:05:00 GMT"),
        ("", "09/Mar/2024:14:05:00 +0000"),
        ("", "Sat Mar 09 15:05:00 GMT+01:00 2024"),
        ("", "Sat Mar  9 15:05:00 CET 2024"),
        ("", "Sat Mar  9 14:05:00 2024"),
        ("", "Sat Mar  9 09:05:00 AM EST 2024"),
        ("", "Sat  9 Mar 17:05:00 +03 2024"),
        ("", "Sat 09 Mar 2024 02:05:00 PM UTC"),
        ("", "2024-03-09 15:05:00 +0100 CET"),
        ("", "24/03/09,16:05:00+08"),
        ("--time-zone=Asia/Shanghai", "Sat Mar 09 22:05:00 CST 2024"),
        ("--time-zone=America/Chicago", "Sat Mar 09 08:05:00 CST 2024"),
        ("--date-order=ymd", "24-03-09 14:05"),
        ("--date-order=ymd", "24-Mar-09 14:05"),
        ("--date-order=ymd", "202403091405"),
        ("--date-order=ymd", "20240309140500"),
        ("--time-unit=min", "28499885"),
        ("--date-order=mdy", "3/9/2024 2:05 PM"),
        ("--date-order=dmy", "9/3/24 14:05"),
        ("--time-zone=-05:00", "2024-03-09 09:05"),
        (STOCKHOLM, "2024-03-09 15:05"),
        (STOCKHOLM, "2024-03-09 14:05Z"),
    ] {
        assert_eq!(read_times(flags, &[cell]).clean().times, [utc("2024-03-09T14:05")], "{cell}");
    }
}

#[test]
fn midnight_noon_and_hour_24_are_parsed() {
    let cells =
        ["2024-03-09", "2024-03-09 12:00:00,25 AM", "2024-03-09 12:00 PM", "2024-03-09 24:00"];
    let expected =
        ["2024-03-09T00:00", "2024-03-09T00:00:00.25", "2024-03-09T12:00", "2024-03-10T00:00"];
    assert_eq!(read_times("", &cells).clean().times, expected.map(utc));
}

#[test]
fn impossible_times_are_bad_lines() {
    for cell in [
        "2023-02-29",
        "2024-03-09 25:00",
        "14:05",
        "2024-03-09 14:05 XYZ",
        "2024-03-31 02:30",
        "1e30",
    ] {
        assert_eq!(read_times(STOCKHOLM, &[cell]).bad_lines.len(), 1, "{cell}");
    }
}

#[test]
fn numbers_are_milliseconds_unless_they_look_like_something_else() {
    let outcome = read_times("", &["0", "1500", "1700000000"]).clean();
    assert_eq!(outcome.times, [0, 1500, 1_700_000_000]);
    assert_eq!(read_times("--time-unit=ms", &["1700000000"]).clean().times, [1_700_000_000]);
    for (cell, advice) in [
        ("1700000000.5", "TimeUnit s"),
        ("1700000000000000", "TimeUnit us"),
        ("1700000000000000000", "TimeUnit ns"),
        ("45360.5868", "serial date"),
        ("20240309", "DateOrder ymd"),
        ("202403091405", "DateOrder ymd"),
        ("240309140500", "without separators"),
        ("21.25", "elapsed seconds"),
        ("1.000", "elapsed seconds"),
        ("Sat Mar 09 08:05:00 CST 2024", "TimeZone"),
    ] {
        read_times("", &["0", cell]).assert_stops(ErrorKind::Ambiguous, Some(3), &[cell, advice]);
    }
}

#[test]
fn later_dates_resolve_day_and_month() {
    let first = |cells: &[&str]| read_times("", cells).clean().times[0];
    assert_eq!(first(&["03/04/2024", "04/04/2024", "13/04/2024"]), utc("2024-04-03T00:00"));
    assert_eq!(first(&["03/04/2024", "03/13/2024"]), utc("2024-03-04T00:00"));
    let ambiguous = read_times("", &["03/03/2024", "03/04/2024"]);
    ambiguous.assert_stops(ErrorKind::Ambiguous, Some(3), &["`03/04/2024`", "DateOrder"]);
    assert!(read_times("", &["13/04/2024", "04/14/2024"]).bad_lines[0].contains("day first"));
}

#[test]
fn the_time_column_is_found_or_asked_for() {
    let times = |flags, header| read("A(x int)", flags, format!("{header},x\n1,2,3\n"));
    assert_eq!(times("", "date,Time").clean().times, [2]);
    assert_eq!(times("", "id,Time Stamp").clean().times, [2]);
    assert_eq!(times("--time-field=seen", "time,Seen").clean().times, [2]);
    for (flags, header) in [("", "ts,date"), ("", "ts2,date2"), ("--time-field=seen", "ts,date")] {
        let mentions = ["`ts", "`date", "TimeField"];
        times(flags, header).assert_stops(ErrorKind::Columns, Some(1), &mentions);
    }
    let json = "{\"seen\":1,\"x\":1}\n".repeat(9);
    read("A(x int)", "", json).assert_stops(ErrorKind::Columns, Some(5), &["`seen`", "TimeField"]);
}

#[test]
fn the_time_column_may_also_be_a_schema_field() {
    for (ty, cell, expected) in [
        ("string", "1970-01-01 00:00:02", "\"1970-01-01 00:00:02\""),
        ("long", "1970-01-01 00:00:02", "2000"),
        ("double", "1970-01-01 00:00:02", "2000.0"),
        ("long", "2", "2"),
    ] {
        let outcome =
            read(&format!("A(ts {ty}, x int)"), "--time-unit=s", format!("ts,x\n{cell},1"));
        assert_eq!(outcome.clean().records, [format!("2000 A {expected} 1")]);
    }
}

/// The instant `minutes` after Stockholm's clocks went back from 03:00 to 02:00.
fn after_clock_change(minutes: i64) -> i64 {
    utc("2024-10-27T01:00") + minutes * MINUTE_MS
}

fn stockholm_time(instant_ms: i64) -> String {
    let zoned = Timestamp::from_millisecond(instant_ms).unwrap().in_tz("Europe/Stockholm");
    zoned.unwrap().datetime().to_string()
}

/// Writes the instants as Stockholm's local times, and asserts that reading gives each one back.
#[track_caller]
fn assert_round_trip(flags: &str, instants: &[i64]) {
    let rows: String =
        instants.iter().map(|&ms| format!("{},{ms}\n", stockholm_time(ms))).collect();
    let outcome =
        read("A(x long)", &format!("{STOCKHOLM} {flags}"), format!("time,x\n{rows}")).clean();
    assert_eq!(outcome.times.len(), instants.len());
    for (&time, values) in outcome.times.iter().zip(&outcome.values) {
        assert_eq!(Value::from(time), values[0], "{rows}");
    }
}

#[test]
fn the_hour_that_repeats_when_clocks_go_back_is_resolved_in_any_row_order() {
    let spans = [(-180, 180, 60), (-90, 90, 30), (-100, 100, 47), (-70, 70, 1)];
    let partial = [(-80, -20, 5), (-80, 20, 5), (-20, 80, 5), (20, 80, 5), (-50, 50, 5)];
    for (from, to, step) in spans.into_iter().chain(partial) {
        let series: Vec<i64> = (from..=to).step_by(step).map(after_clock_change).collect();
        let interleaved: Vec<i64> = series.iter().flat_map(|&ms| [ms; 3]).collect();
        assert_round_trip("", &series);
        assert_round_trip("", &interleaved);
        for mut file in [series.repeat(3), interleaved, series] {
            assert_round_trip("--sort", &file);
            file.reverse();
            assert_round_trip("--sort", &file);
        }
    }
}

#[test]
fn late_rows_do_not_upset_the_repeated_hour() {
    let mut instants: Vec<i64> =
        (after_clock_change(-70)..after_clock_change(70)).step_by(20_000).collect();
    for at in [30, 100, 210, 300, 390] {
        instants.swap(at - 1, at);
    }
    assert_round_trip("", &instants);
}

#[test]
fn a_lone_time_in_the_repeated_hour_needs_the_repeated_hour_option() {
    let cells = ["2024-10-27 01:30", "2024-10-27 02:30", "2024-10-27 03:30"];
    let mentions = ["`2024-10-27 02:30`", "occurs twice", "RepeatedHour"];
    read_times(STOCKHOLM, &cells).assert_stops(ErrorKind::Ambiguous, Some(3), &mentions);
    assert_round_trip("--repeated-hour=first", &[-90, -30, 90].map(after_clock_change));
    assert_round_trip("--repeated-hour=second", &[-90, 30, 90].map(after_clock_change));
}

#[test]
fn a_small_first_time_does_not_prove_that_the_unit_is_milliseconds() {
    let outcome = read_times("", &["3", "1740823210"]);
    outcome.assert_stops(ErrorKind::Ambiguous, Some(3), &["epoch seconds"]);
}

#[test]
fn many_layouts_of_date_and_time_columns_give_the_same_instant() {
    for (flags, header, row) in [
        ("", "Date,Time", "2024-03-09,14:05"),
        ("", "Time,Date", "2:05:00 PM,9 Mar 2024"),
        ("", "Date,Time (UTC+01:00)", "09.03.2024,15.05.00"),
        ("", "Date (mm/dd/yy),Local Time", "03/09/24,14:05"),
        ("", "date_utc,time_utc", "20240309,140500"),
        ("", "Date,Time", "2024-03-09 00:00:00,1405"),
        ("", "Date,Time", "2024-03-09 14:05,14:05"),
        ("", "Date,Time", "2024-03-08,2024-03-09 14:05"),
        ("", "Date,Hour,Minute", "2024-03-09,14,5"),
        ("", "Date,Time,AM/PM", "2024-03-09,2:05:00,PM"),
        ("", "Year,Month,Day,Time", "2024,3,9,1405"),
        ("", "Year,Month,Day,Time", "24,3,9,14:05"),
        ("", "Year,Month,Day,Hour,Minute", "2024,3,9,14,5"),
        ("", "Second,Minute,Hour,Day,Month,Year", "0,5,14,9,Mar,2024"),
        ("", "Year,DOY,Time", "2024,69,1405"),
        ("", "Year,Julian Day,HHMM", "2024,69,1405"),
        ("", "Date,Hr,Min,Sec", "2024-03-09,14,5,0.0"),
        ("", "Date,HrMn", "2024-03-09,1405"),
        ("", "Date,Time", "2024-03-09,1899-12-30 14:05:00"),
        ("", "Date,Time", "2024-03-09,1970-01-01T14:05:00Z"),
        ("", "Date,Uhrzeit", "09.03.2024,01.01.1900 14:05"),
        ("--date-order=ymd", "Date,Time", "240309,140500"),
        ("--date-order=dmy", "Date,Time", "090324,140500"),
        ("", "time (hours since 2024-03-09 13:35)", "0.5"),
        ("", "time (minutes since 1601-01-01)", "222574445"),
        ("", "Time (UTC−05:00)", "2024-03-09 09:05"),
        ("", "Date,Uhrzeit", "2024-03-09,14:05"),
        ("", "Logged on,Time", "2024-03-09,14:05"),
        ("", "date,timestamp_ms", "2024-03-09,1709993100000"),
        ("--time-field=Date", "Date,Time", "2024-03-09,14:05"),
        ("--time-field=gps_time", "Log date,GPS date,GPS time", "2020-01-01,2024-03-09,14:05"),
        ("", "\"Date Time, GMT-07:00\"", "03/09/2024 07:05:00 AM"),
        ("", "Timestamp [Europe/Stockholm]", "2024-03-09 15:05"),
        ("", "Time (local),Time (UTC)", "2024-03-09 15:05,2024-03-09 14:05"),
        ("", "timestamp_us", "1709993100000000"),
        ("", "timeSeconds", "1709993100"),
        (STOCKHOLM, "Time (CET)", "2024-03-09 15:05"),
    ] {
        let flags = if row.starts_with("03/09/2024") { "--date-order=mdy" } else { flags };
        let outcome = read("A(x int)", flags, format!("{header},x\n{row},1\n")).clean();
        assert_eq!(outcome.times, [utc("2024-03-09T14:05")], "{header}");
    }
}

#[test]
fn elapsed_times_count_from_zero() {
    for (header, cell) in [
        ("Time (sec)", "90.5"),
        ("t [ms]", "90500"),
        ("seconds_elapsed", "90.5"),
        ("Elapsed time", "0:01:30.5"),
    ] {
        let outcome = read("A(x int)", "", format!("{header},x\n{cell},1\n")).clean();
        assert_eq!(outcome.times, [90_500], "{header}");
    }
}

#[test]
fn ambiguous_time_columns_need_a_flag() {
    for (text, setting) in [
        ("Elapsed,x\n5,1", "TimeUnit"),
        ("Date,Time,x\n2024-03-09,930,1", "TimeUnit"),
        ("Time (Eastern),x\n2024-07-09 14:05,1", "TimeZone"),
        ("Time (EST),x\n2024-07-09 14:05,1", "TimeZone"),
    ] {
        read("A(x int)", "", text).assert_stops(ErrorKind::Ambiguous, Some(2), &[setting]);
    }
    for text in [
        "recorded_at,elapsed_ms,x\n2024-03-09 10:00,95,1",
        "date,measured_at,x\n2024-03-09,2024-03-09 10:00,1",
        "Timestamp,Time,x\n2024-03-09 10:00,0,1",
        "time,ts,x\n12,1709993100000,1",
        "date,time,x\n,ns,V\n2024-03-09,50400000000000,1",
        "date,time,x\n2024-03-08T23:00:00Z,14:05,1",
    ] {
        let mentions = ["could be the time", "TimeField"];
        let last_line = Some(text.lines().count() as u64);
        read("A(x int)", "", text).assert_stops(ErrorKind::Columns, last_line, &mentions);
    }
    for (text, warning) in [
        ("Date,Start,x\n2024-03-09,14:05,1", "`Start` may be the time of day"),
        ("Date,Hour Ending,x\n2024-03-09,14,1", "`Hour Ending` may be the time of day"),
        ("Date,Time,x\n2024-03-09T00:00+01:00,14:05,1", "`Date` may be its zone"),
        ("Time,Millitm,x\n2024-03-09 14:05:00,600,1", "`Millitm` may be its milliseconds"),
        ("Time,Timezone,x\n2024-03-09 14:05,+02:00,1", "`Timezone` may be its zone"),
        ("Time,Millis,x\n2024-03-09 14:05:00,600,1", "`Millis` may be its milliseconds"),
    ] {
        let outcome = read("A(x int)", "", text);
        assert!(outcome.warnings.concat().contains(warning), "{outcome:?}");
    }
}

#[test]
fn a_two_digit_years_position_is_inferred_from_which_number_changes() {
    let first = |cells: &[&str]| read_times("", cells).clean().times[0];
    for separator in ["/", "-", "."] {
        let first = |cells: [&str; 3]| {
            read_times("", &cells.map(|it| it.replace('/', separator))).clean().times[0]
        };
        assert_eq!(first(["24/06/14", "24/06/14", "24/06/15"]), utc("2024-06-14T00:00"));
        assert_eq!(first(["24/06/23", "24/06/23", "25/06/23"]), utc("2023-06-24T00:00"));
    }
    assert_eq!(first(&["06/14/24"]), utc("2024-06-14T00:00"));
    assert_eq!(first(&["14/06/24"]), utc("2024-06-14T00:00"));
    assert_eq!(first(&["12/06/24", "13/06/24"]), utc("2024-06-12T00:00"));
    for cell in ["24/06/14", "24.06.14", "24-06-14"] {
        read_times("", &[cell]).assert_stops(ErrorKind::Ambiguous, Some(2), &["DateOrder dmy ymd"]);
    }
}

#[test]
fn a_two_digit_years_position_is_inferred_from_the_current_date() {
    let cell = ["24/06/28"];
    let resolved = read_times("--now=2031-01-02T00:00", &cell).clean();
    assert_eq!(resolved.times, [utc("2028-06-24T00:00")]);
    let open = read_times("--now=2029-01-02T00:00", &cell);
    open.assert_stops(ErrorKind::Ambiguous, Some(2), &["DateOrder dmy ymd"]);
}

#[test]
fn year_to_second_columns_make_up_the_time_and_remain_fields() {
    let text = "Year,Month,Day,Hour,Minute,Second,x\n2024,3,9,14,5,7.5,1\n";
    assert_eq!(read("A(x int)", "", text).clean().times, [utc("2024-03-09T14:05:07.5")]);
    assert_eq!(read_both_ways("A(Year long, Hour int)", text), ["2024 14"]);
    let daily = read("A(hr int, min int)", "", "Date,HR,Min,Max\n2024-03-09,72,55,140\n");
    assert_eq!(daily.clean().times, [utc("2024-03-09T00:00")]);
}

#[test]
fn a_small_number_beside_a_timestamp_is_the_time_if_the_user_says_so() {
    let text = "time,ts,x\n12,1709993100000,1";
    for flags in ["--time-unit=ms", "--time-field=time"] {
        assert_eq!(read("A(x int)", flags, text).clean().times, [12]);
    }
    let declared = read("A(ts long)", "", text);
    assert_eq!((declared.times, declared.warnings.len()), (vec![12], 1));
}
