//! Tests of decoding devices' messages, in each format.

use portent_event::{Readings, Timestamp};

use super::show;
use crate::{
    Format, Mapping, Payload, PayloadDecoder, PayloadOptions, ReadOptions, Rejected, Topic,
};

/// The time at which the test messages arrive.
pub(super) const ARRIVAL: Timestamp = Timestamp::from_millis(1_700_000_000_000);

/// Formats each reading like `5000 Tank T1 #id fuel=93.5`: the milliseconds since [`ARRIVAL`], the
/// type, the entity, the id and the non-null fields.
pub(super) fn format_readings(readings: &Readings) -> Vec<String> {
    let describe = |(reading, values): (&portent_event::Reading, &[portent_event::Value])| {
        let shape = reading.shape.clone().unwrap_or_default();
        let fields = shape.fields.iter().zip(values);
        let shown = fields.filter(|(name, value)| *name != "time" && !value.is_null());
        let fields: String =
            shown.map(|(name, value)| format!(" {name}={}", show(value))).collect();
        let time = (reading.time - ARRIVAL).millis();
        format!("{time} {} {} #{}{fields}", shape.ty, reading.entity, reading.id)
    };
    readings.iter().map(describe).collect()
}

/// Decodes a message with a mapping's TOML, which may be empty. Returns the formatted readings and
/// the rejected parts.
pub(super) fn decode(mapping: &str, payload: &Payload<'_>) -> (Vec<String>, Vec<Rejected>) {
    let mapping = match mapping {
        "" => Mapping::default(),
        sources => Mapping::parse(&format!("version = 1\n{sources}")).unwrap(),
    };
    let options = PayloadOptions {
        read_options: ReadOptions::keyed_by("truck"),
        mapping,
        ..Default::default()
    };
    let (mut readings, mut rejected) = Default::default();
    PayloadDecoder::new(&options).decode(payload, &mut readings, &mut rejected);
    (format_readings(&readings), rejected)
}

/// A message with this text that arrives at [`ARRIVAL`].
pub(super) fn message(text: &str, format: Option<Format>) -> Payload<'_> {
    Payload { format, ..Payload::new(text.as_bytes(), ARRIVAL) }
}

/// Resends the rejected `piece` of the message `first`, with the text `fix[0]` replaced by
/// `fix[1]`. Returns the formatted readings.
pub(super) fn resend(
    mapping: &str,
    piece: &Rejected,
    first: &Payload<'_>,
    fix: [&str; 2],
) -> Vec<String> {
    let text = str::from_utf8(&piece.bytes).unwrap().replace(fix[0], fix[1]);
    let Rejected { format, id, .. } = piece;
    let again = Payload { bytes: text.as_bytes(), format: *format, id, headers: &[], ..*first };
    let (readings, rejected) = decode(mapping, &again);
    assert_eq!(rejected, []);
    readings
}

#[test]
fn resending_a_corrected_part_gives_the_same_readings_as_a_correct_message() {
    for (format, text) in [
        (None, "{\"truck\":\"T1\",\"x\":1}\n{\"truck\":\"T2\",\"time\":\"soon\"}\n{\"x\":3}"),
        (None, "[\n{\"truck\":\"T1\",\"x\":1},\n{\"truck\":\"T2\",\"time\":\"soon\"},{\"x\":3}]"),
        (None, "Export\nTime;Truck;X\n1700000000001;T1;1,5\nsoon;T2;2,5\n1700000000003;T3;3"),
        (
            Some(Format::SenMl),
            r#"[{"bn":"T1/","bt":1.7e9,"n":"a","v":1},{"n":"so on","v":2},{"n":"c","t":2,"v":3}]"#,
        ),
    ] {
        let fix = if format.is_some() { ["so on", "b"] } else { ["soon", "1700000000002"] };
        let first = Payload { id: "m", ..message(text, format) };
        let (mut readings, rejected) = decode("", &first);
        assert_eq!((readings.len(), rejected.len()), (2, 1), "{text}");
        readings.splice(1..1, resend("", &rejected[0], &first, fix));
        let mended = text.replace(fix[0], fix[1]);
        assert_eq!((readings, vec![]), decode("", &Payload { bytes: mended.as_bytes(), ..first }));
    }
}

#[test]
fn a_csv_message_needs_no_time_column() {
    let (readings, _) = decode("", &message("truck,type,fuel\r\nT1,Tank,93.5\r\n", None));
    assert_eq!(readings, [r#"0 Tank T1 # truck="T1" fuel=93.5"#]);
}

#[test]
fn senml_base_fields_are_applied_and_invalid_packs_are_rejected() {
    let pack = r#"[{"bn":"urn:dev:T1:","bt":1700000001,"bu":"l","bv":100},
        {"n":"AAA8","v":-6.5,"future":1},{"n":"door","t":0.25,"vb":true,"u":"/"},
        {"bn":"","bt":0,"n":"T2/AAA8","t":-5,"s":7}]"#;
    let (readings, rejected) = decode("", &message(pack, Some(Format::SenMl)));
    assert_eq!(rejected, []);
    let expected = [
        r#"1000 Sensor urn:dev:T1 # mac="AAA8" name="urn:dev:T1:AAA8" sensorValue=93.5 unit="l" truck="urn:dev:T1""#,
        r#"1250 Sensor urn:dev:T1 # mac="door" name="urn:dev:T1:door" sensorValue=true unit="/" truck="urn:dev:T1""#,
        r#"-5000 Sensor T2 # mac="AAA8" name="T2/AAA8" sum=7.0 unit="l" truck="T2""#,
    ];
    assert_eq!(readings, expected);

    for (pack, reason) in [
        (r#"[{"n":"a","v":1},{"n":"b","v":1,"secure_":1}]"#, "must be understood"),
        (r#"[{"bver":11,"n":"a","v":1}]"#, "version 11"),
        (r#"[{"n":"a","v":1,"vs":"1"}]"#, "more than one value"),
        (r#"{"n":"a","v":1}"#, "not a SenML pack"),
    ] {
        let (readings, rejected) = decode("", &message(pack, Some(Format::SenMl)));
        assert!(readings.is_empty() && rejected[0].reason().contains(reason), "{rejected:?}");
    }
}

#[test]
fn a_senml_base_value_or_sum_applies_to_a_record_without_its_own() {
    let pack = r#"[{"bn":"T1:fuel","bv":20},{"bn":"T1:","n":"fuel"},{"n":"door","vb":true},
        {"n":"used","bs":5,"v":1}]"#;
    let (readings, rejected) = decode("", &message(pack, Some(Format::SenMl)));
    assert_eq!(rejected, []);
    let expected = ["=20.0 truck", "=20.0 truck", "=true truck", "=21.0 sum=5.0 truck"];
    assert_eq!(readings.len(), expected.len());
    assert!(readings.iter().zip(expected).all(|(it, end)| it.contains(end)), "{readings:#?}");
}

#[test]
fn a_senml_urn_is_not_split_inside_its_device_id() {
    for (pack, expected) in [
        (r#"[{"n":"urn:dev:ow:10e2","u":"Cel","v":1}]"#, r#"urn:dev:ow:10e2 # mac="Cel""#),
        (r#"[{"bn":"urn:dev:ow:10e2","u":"lon","v":1}]"#, r#"urn:dev:ow:10e2 # mac="lon""#),
        (r#"[{"n":"urn:dev:ow:10e2:volts","v":1}]"#, r#"urn:dev:ow:10e2 # mac="volts""#),
        (r#"[{"n":"urn:dev:ow:10e2_volts","v":1}]"#, r#"urn:dev:ow:10e2 # mac="volts""#),
        (r#"[{"n":"urn:uuid:6e8b-c430","u":"V","v":1}]"#, r#"urn:uuid:6e8b-c430 # mac="V""#),
    ] {
        let (readings, _) = decode("", &message(pack, Some(Format::SenMl)));
        assert!(readings[0].contains(&format!(" Sensor {expected}")), "{readings:?}");
    }
}

#[test]
fn a_cloud_event_gives_the_same_reading_in_structured_batch_and_binary_mode() {
    let head = r#""specversion":"1.0","id":"7","source":"/gw 1","type":"com.example.Tank.v2",
        "subject":"T1","time":"2023-11-14T22:13:21Z""#;
    let expected = (vec![r#"1000 Tank T1 #/gw 1 7 fuel=93.5 truck="T1""#.to_owned()], vec![]);
    for text in [
        format!(r#"{{{head},"data":{{"fuel":93.5}}}}"#),
        format!(r#"[{{{head},"data_base64":"eyJmdWVsIjo5My41fQ=="}}]"#),
        format!(r#"{{{head},"datacontenttype":"text/csv","data":"fuel\n93.5"}}"#),
    ] {
        assert_eq!(decode("", &message(&text, Some(Format::CloudEvents))), expected, "{text}");
    }
    let headers = &[
        ("CE-SpecVersion", "1.0"),
        ("ce-id", "7"),
        ("ce-source", "/gw%201"),
        ("ce-type", "Tank"),
        ("ce-subject", "T1"),
        ("ce-time", "2023-11-14T22:13:21Z"),
    ];
    assert_eq!(decode("", &Payload { headers, ..message(r#"{"fuel":93.5}"#, None) }), expected);

    let first = Payload { headers, ..message(r#"[{"fuel":1},{"level":2}]"#, None) };
    let mapping = |path| format!("[sources.s]\nfields.fuel = '$.{path}'");
    let first = Payload { source: Some("s"), ..first };
    let (_, rejected) = decode(&mapping("fuel"), &first);
    let again = resend(&mapping("level"), &rejected[0], &first, ["", ""]);
    assert_eq!(again, [r#"1000 Tank T1 #/gw 1 7[1] fuel=2 truck="T1""#]);
}

#[test]
fn damaged_messages_never_panic() {
    let mapping = "[sources.s]\neach = '$.data'\nid = '$.id'\nfields = { k = '@key', v = '@[0]' }";
    let samples = [
        r#"{"specversion":"1.0","id":"é","source":"s","type":"T","data":{"a":[1],"b":[2]}}"#,
        r#"[{"bn":"T1/","bt":1e300,"n":"a","v":1},{"n":"b","t":-1e18,"vs":"é"}]"#,
        "tank,truck=é\\ 1 fuel=1.5,note=\"a\nb\" 1700000000000000000\n",
        "time;truck\n\"1700000000000\";\"é\n\"\n",
    ];
    let formats = [
        Format::Json,
        Format::Csv,
        Format::SenMl,
        Format::CloudEvents,
        Format::Text,
        Format::LineProtocol(None),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut rejections = 0;
    for _ in 0..3_000 {
        let mut bytes = samples[rng.usize(..samples.len())].as_bytes().to_vec();
        for _ in 0..rng.usize(..3) {
            let at = rng.usize(..bytes.len());
            bytes[at] = *rng.choice(b"\"{}[],;\n\r\xff 0").unwrap();
        }
        let payload = Payload {
            format: rng.choice(formats).filter(|_| rng.bool()),
            source: rng.bool().then_some("s"),
            ..Payload::new(&bytes, ARRIVAL)
        };
        rejections += decode(mapping, &payload).1.len();
    }
    assert!(rejections > 1_000);
}

#[test]
fn decode_returns_the_indexes_of_readings_that_have_an_id_and_are_dated_by_arrival() {
    let event = r#"{"specversion":"1.0","id":"7","source":"s","type":"T","data":{"x":1}"#;
    let lines = "{\"x\":1}\n{\"time\":1700000000000,\"x\":1}\n".repeat(20);
    for (format, text, expected) in [
        (Format::JsonLines, &*lines, Vec::from_iter((0..40).step_by(2))),
        (Format::SenMl, r#"[{"n":"a","v":1,"t":1.7e9},{"n":"a","v":1,"t":-5}]"#, vec![1]),
        (Format::CloudEvents, &format!(r#"[{event}}},{event},"time":"2023-11-14"}}]"#), vec![0]),
    ] {
        let mut decoder = PayloadDecoder::new(&Default::default());
        let mut readings = Readings::default();
        let payload = Payload { id: "m", ..message(text, Some(format)) };
        let mut rejected = vec![];
        assert_eq!(decoder.decode(&payload, &mut readings, &mut rejected), expected, "{text}");
        let later = Vec::from_iter(expected.iter().map(|index| index + readings.len()));
        assert_eq!(decoder.decode(&payload, &mut readings, &mut rejected), later);
        assert_eq!(rejected, []);
    }
}

/// Decodes a message whose readings were `taken` at these times and are written in Berlin local
/// time. Returns the times that they are given. All times are in minutes from the moment that the
/// clocks went back. `setting` is an extra line for the mapping.
fn decode_around_clock_change(setting: &str, taken: &[i64], arrival: i64) -> Vec<i64> {
    /// When Berlin's clocks went back on 2024-10-27, in epoch milliseconds.
    const CLOCK_CHANGE_MS: i64 = 1_729_990_800_000;
    let line = |minute: &i64| {
        let local = minute + if *minute < 0 { 180 } else { 120 };
        format!("{{\"time\":\"2024-10-27 {:02}:{:02}\",\"x\":1}}\n", local / 60, local % 60)
    };
    let text = String::from_iter(taken.iter().map(line));
    let arrival_ms = CLOCK_CHANGE_MS + 60_000 * arrival;
    let payload = Payload::new(text.as_bytes(), Timestamp::from_millis(arrival_ms));
    let mapping = format!("[sources.s]\ntime_zone = 'Europe/Berlin'\n{setting}");
    let (readings, rejected) = decode(&mapping, &Payload { source: Some("s"), ..payload });
    assert_eq!(rejected, []);
    let since_arrival_ms =
        |reading: &String| reading.split(' ').next().unwrap().parse::<i64>().unwrap();
    let times_ms = readings.iter().map(|reading| ARRIVAL.millis() + since_arrival_ms(reading));
    times_ms.map(|time_ms| (time_ms - CLOCK_CHANGE_MS) / 60_000).collect()
}

#[test]
fn the_arrival_time_resolves_the_hour_that_repeats_when_clocks_go_back() {
    for setting in ["", "time = '$.time'", "repeated_hour = 'first'", "repeated_hour = 'second'"] {
        for minute in (-70..70).step_by(5) {
            for delay in [-1, 0, 10, 58] {
                assert_eq!(
                    decode_around_clock_change(setting, &[minute], minute + delay),
                    [minute]
                );
            }
        }
    }
    let long_after =
        ["", "repeated_hour = 'first'"].map(|it| decode_around_clock_change(it, &[-30], 300));
    assert_eq!(long_after, [[30], [-30]]);
}

#[test]
fn the_order_of_a_messages_readings_resolves_the_repeated_hour_at_any_delay() {
    for (first, last) in [(-90, 90), (-60, 55), (-20, 10), (-70, -30), (30, 70)] {
        let mut taken = Vec::from_iter((first..=last).step_by(5));
        for delay in [0, 30, 600] {
            assert_eq!(decode_around_clock_change("", &taken, last + delay), taken);
            taken.reverse();
        }
    }
    assert_eq!(decode_around_clock_change("", &[58, 55, 60], 61), [58, 55, 60]);
}

#[test]
fn a_messages_time_is_found_and_parsed_like_a_files() {
    for text in [
        r#"{"date":"2023-11-14","time":"22:13:21","truck":"T1"}"#,
        r#"{"time_s":1700000001,"truck":"T1"}"#,
        r#"{"timestampUtc":"Tue Nov 14 23:13:21 CET 2023","truck":"T1"}"#,
        r#"{"time":"23/11/14,23:13:21+04","truck":"T1"}"#,
        "Date,Time (UTC+1),Truck\n2023-11-14,23:13:21,T1",
        "Time,Truck,Fuel\ns,,l\n1700000001,T1,5\nTotal,,5",
        "Truck,Date,Time\nT1,2023-11-14,22:13:21\nTotal,,",
        "Time,Truck\nTruck,Time (s)\nT1,1700000001",
    ] {
        let (readings, rejected) = decode("", &message(text, None));
        assert_eq!((readings.len(), rejected), (1, vec![]), "{text}");
        assert!(readings[0].starts_with("1000  T1 #"), "{text}: {readings:?}");
    }
    let (readings, _) = decode("", &message(r#"{"time_ms":12,"elapsed":3}"#, None));
    assert_eq!(readings, ["0   # time_ms=12 elapsed=3"]);
}

#[test]
fn without_a_time_column_rows_that_look_like_units_totals_or_comments_are_data() {
    let text = "truck,sensor,state\nA,C,open\ntotal,max,min\n#7,door,open";
    let (readings, rejected) = decode("", &message(text, None));
    assert_eq!((readings.len(), rejected), (3, vec![]));
}

#[test]
fn a_header_may_change_in_a_table_that_has_no_time() {
    let (readings, _) = decode("", &message("truck,fuel\nT1,1\nfuel,truck\n2,T2", None));
    assert_eq!(readings, [r#"0  T1 # truck="T1" fuel=1"#, r#"0  T2 # fuel=2 truck="T2""#]);
}

#[test]
fn a_binary_line_does_not_affect_other_lines_of_a_stream() {
    let (readings, rejected) = decode("", &message("\0\0\0\0\n{\"x\":1}", Some(Format::JsonLines)));
    assert_eq!((readings.len(), rejected.len()), (1, 1));
}

#[test]
fn an_ambiguous_dates_rejection_names_the_mapping_setting_that_fixes_it() {
    let (_, rejected) = decode("", &message(r#"{"time":"03/04/2024"}"#, None));
    assert!(rejected[0].reason().ends_with("; set `date_order` to dmy or mdy in a mapping"));
}

#[test]
fn a_message_in_an_unsupported_format_is_rejected_whole() {
    let sparkplug = b"\x08\x80\xd0\x95\xff\xbc1\x12\x17\n\x04fuel\x10\x01\n\x03abc,d\x18\x00";
    for (bytes, format, reason) in [
        (&sparkplug[..], None, "Sparkplug B"),
        (sparkplug, Some(Format::Csv), "Sparkplug B"),
        (b"PAR1\x15\x04\x15\n", None, "Parquet"),
        (b"hello\nworld", None, "neither JSON"),
        (b"hello, world\nfoo, bar", None, "neither JSON"),
        (b"fuel: 1\ntruck: T1", None, "neither JSON"),
        (b"<a>\n<b>1,2</b>\n</a>", None, "no CSV header"),
        (b"fuel=1,truck=T1\nfuel=2,truck=T2", None, "no CSV header"),
        (b"tank,a=b fuel=1\ntank,a=b fuel=2", Some(Format::Csv), "line protocol, not CSV"),
    ] {
        let topic = Some(Topic::Mqtt("spBv1.0/plant/DDATA/edge/tank"));
        let (readings, rejected) =
            decode("", &Payload { format, topic, ..Payload::new(bytes, ARRIVAL) });
        assert!(readings.is_empty(), "{readings:?}");
        assert!(rejected[0].reason().contains(reason), "{rejected:?}");
        assert_eq!(rejected[0].bytes, bytes);
    }
}
