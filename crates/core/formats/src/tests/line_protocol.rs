//! Tests of reading InfluxDB's line protocol, in files and in messages.

use super::payloads::{decode, message, resend};
use super::*;
use crate::{Format, Payload, TimeUnit};

const POINT: &str =
    "Tank(truck string, type string, fuel double, count long, open boolean, note string)";

#[test]
fn a_points_tags_and_fields_become_event_fields_and_its_measurement_the_type() {
    let text = "# DML\n\ntank,truck=T\\ 1\\,a,type=diesel fuel=93.5,count=7i,open=T,note=\"a \\\"b\\\", c=d\" 1700000000000999999\n\
                cpu idle=3 1700000001000000000\n\
                tank,truck=007 fuel=-1e2,count=8u,note=\"two\nlines\" 1700000002000000000\n";
    let outcome = read(POINT, "", text).clean();
    let expected = [
        r#"1700000000000 Tank "T 1,a" "diesel" 93.5 7 true "a \"b\", c=d""#,
        "1700000001000",
        r#"1700000002000 Tank "007" null -100.0 8 null "two\nlines""#,
    ];
    assert_eq!(outcome.records, expected);
    assert_eq!(outcome.unknown_types, [("cpu".to_owned(), 1)]);
}

#[test]
fn a_bad_point_does_not_affect_others() {
    let text =
        "tank fuel= 1\ntank note=\"open 2\ntank fuel=3 3000000\ntank fuel=4\ntank fuel=5 5000000\n";
    let outcome = read(POINT, "", text);
    assert_eq!(outcome.times, [3, 5]);
    assert_eq!(outcome.bad_lines.len(), 3, "{outcome:?}");
}

#[test]
fn times_that_are_not_nanoseconds_need_the_time_unit_option() {
    for (time, unit) in [("1700000000", "s"), ("1700000000000", "ms"), ("1700000000000000", "us")] {
        let text = format!("tank fuel=1 {time}");
        let advice = format!("TimeUnit {unit}");
        read(POINT, "", &text).assert_stops(ErrorKind::Ambiguous, Some(1), &[&advice]);
        assert_eq!(read(POINT, &format!("--time-unit={unit}"), text).times, [1_700_000_000_000]);
    }
}

#[test]
fn line_protocol_is_detected_from_a_messages_content() {
    let text = "tank,truck=T1 fuel=1 1700000001000000000\ntank,truck=T2 fuel=2i";
    let expected =
        [r#"1000 tank T1 #point truck="T1" fuel=1.0"#, r#"0 tank T2 # truck="T2" fuel=2"#];
    assert_eq!(decode("", &message(text, None)), (expected.map(String::from).into(), vec![]));
    assert_eq!(decode("", &message("tank fuel=1", None)).0, ["0 tank  # fuel=1.0"]);

    let mapped = Payload { source: Some("s"), ..message(text, None) };
    let (readings, _) = decode("[sources.s]\ntype = 'T'\nfields.litres = '$.fuel'", &mapped);
    assert_eq!(readings, ["1000 T  #point litres=1.0", "0 T  # litres=2"]);
}

#[test]
fn a_rejected_point_keeps_its_time_unit_when_resent() {
    let first =
        message("tank fuel=oops 1700000001", Some(Format::LineProtocol(Some(TimeUnit::Seconds))));
    let (_, rejected) = decode("", &first);
    let format = rejected[0].format.unwrap();
    assert_eq!(Format::from_content_type(format.content_type()), Some(format));
    assert_eq!(resend("", &rejected[0], &first, ["oops", "1"]), ["1000 tank  #point fuel=1.0"]);
}

#[test]
fn a_nan_nulls_only_its_field() {
    let outcome = read(POINT, "", "tank,truck=nan fuel=nan,count=1i 1000000\n").clean();
    assert_eq!(outcome.records[0], r#"1 Tank "nan" null null 1 null null"#);
    assert_eq!(outcome.bad_values, 1);
}
