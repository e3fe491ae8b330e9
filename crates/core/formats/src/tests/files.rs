//! Tests of reading files: encodings, table layouts, columns and event types.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;

/// A small CSV file of the schema [`TANK`].
const TABLE: &str = "time,vehicle,fuel\n1000,Å1,93.5\n2000,T2,80\n";
/// The formatted records that [`TABLE`] gives.
const RECORDS: [&str; 2] = [r#"1000 Tank "Å1" 93.5"#, r#"2000 Tank "T2" 80.0"#];

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_encoding_gives_the_same_records() {
    let marked = format!("\u{feff}{TABLE}");
    for bytes in [
        marked.clone().into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        gzip(&marked),
        [gzip(&TABLE[..20]), gzip(&TABLE[20..])].concat(),
        TABLE.replace('\n', "\r\n").into_bytes(),
        TABLE.replace('\n', "\r").into_bytes(),
        TABLE.trim_end().into(),
    ] {
        assert_eq!(read(TANK, "", bytes).clean().records, RECORDS);
    }
}

#[test]
fn every_layout_gives_the_same_records() {
    for text in [
        "time;vehicle;fuel\n1000;Å1;93,5\n2000;T2;80\n",
        "time\tvehicle\tfuel\n1000\tÅ1\t93.5\n2000\tT2\t80\n",
        "time|vehicle|fuel\n1000|Å1|93.5\n2000|T2|80\n",
        "sep=:\ntime:vehicle:fuel\n1000:Å1:93.5\n2000:T2:80\n",
        "Fuel, March\nVehicle,all,Date,2024-03-09\nBy,A 7\n\n TIME ,Vehicle,Fuel\n1000,Å1,93.5\n2000,T2,80\n",
        "time,vehicle,fuel,\n\n1000,Å1,93.5,\n,,\n  \n2000,T2,80\n,,,\n",
        "time,vehicle,fuel\n1000,Å1,93.5,\n2000,T2,80,\n",
        "fuel, note, vehicle, time\n\"93,5\", \"a, \"\"b\"\"\nc\", Å1, 1000\n80, 5\" pipe, \"T2\", 2000\n",
        "\"time\",\"vehicle\",\"fuel\"\n\"1\",1000,\"Å1\",93.5\n\"2\",2000,\"T2\",80\n",
        "time,vehicle,fuel\n1000,Å1,93.5\n\u{feff}time,vehicle,fuel\n2000,T2,80\n",
        "time,FUEL,vehicle,fuel\n1000,1,Å1,93.5\n2000,2,T2,80\n",
        "{\"Time\":1000,\"vehicle \":\"\\u00c51\",\"fuel\":\"93.5\"}\n\n{ \"fuel\": 80, \"x\": [{}], \"vehicle\": \"T2\", \"time\": 2e3 }\n",
    ] {
        assert_eq!(read(TANK, "", text).clean().records, RECORDS, "{text}");
    }
}

#[test]
fn an_empty_input_has_no_records() {
    for text in ["", "\n", " \n\n", "time,vehicle,fuel\n"] {
        assert!(read(TANK, "", text).clean().records.is_empty());
    }
}

#[test]
fn bad_rows_are_reported_and_the_rest_is_read() {
    let rows = b"time,vehicle,fuel\n1,T1,93,5\n2,\"T1,5\n3,\"T\n1\",1\n4,T1\n5,\xc51,1\n6,T1,full\n7,T1,2\n8,\"T1\n";
    let outcome = read(TANK, "", rows);
    let records = [r#"3 Tank "T\n1" 1.0"#, r#"6 Tank "T1" null"#, r#"7 Tank "T1" 2.0"#];
    assert_eq!(outcome.records, records);
    let bad_lines = [
        "2: expected 3 values as in the header, but found 4",
        "3: a quote is not closed at the end of its value",
        "6: expected 3 values as in the header, but found 2",
        "7: the line is not UTF-8 text; save the file as UTF-8",
        "8: in `fuel`, `full` is not a number",
        "10: a quote is not closed",
    ];
    assert_eq!(outcome.bad_lines, bad_lines);
}

#[test]
fn long_and_deep_lines_are_refused() {
    let (long, deep) = ("x".repeat(3 << 20), "[".repeat(100_000) + &"]".repeat(100_000));
    let text = format!("{{\"time\":1}}\n{long}\n{{\"time\":2,\"x\":{deep}}}\n{{\"time\":3}}\n");
    let outcome = read(TANK, "", text);
    assert_eq!(outcome.times, [1, 3]);
    let expected =
        ["2: the line is longer than the limit of 1 MiB", "3: a value is nested 128 or more deep"];
    assert_eq!(outcome.bad_lines, expected);
}

#[test]
fn a_truncated_gzip_fails_after_its_whole_lines() {
    let rows: String = (1..3000).map(|time| format!("{time},T1,12345\n")).collect();
    let bytes = gzip(&format!("time,vehicle,fuel\n{rows}"));
    for flags in ["", "--sort"] {
        let outcome = read(TANK, flags, &bytes[..bytes.len() / 2]);
        outcome.assert_stops(ErrorKind::Io, None, &["cut short"]);
        assert!(outcome.records.len() > 1000 && outcome.bad_lines.is_empty());
        assert!(outcome.records.iter().all(|record| record.ends_with(" 12345.0")));
    }
}

#[test]
fn records_are_delivered_while_a_pipe_stays_open() {
    for text in ["{\"time\":1,\"fuel\":2}\n{\"ti", "time,vehicle,fuel\r\n1,T1,2.125\r"] {
        let (source, mut open_end) = io::pipe().unwrap();
        open_end.write_all(text.as_bytes()).unwrap();
        let mut reader = EventReader::new(
            ByteInput::live(source),
            &parse_schemas(TANK),
            &ReadOptions::default(),
        );
        let mut batch = Batch::default();
        while batch.is_empty() {
            assert!(reader.read(&mut batch, &mut Vec::new()).unwrap());
        }
    }
}

#[test]
fn unsupported_formats_are_refused_with_an_explanation() {
    read(TANK, "", "{\n\"rows\":[]\n}").assert_stops(ErrorKind::Format, Some(1), &["jq -c"]);
    read(TANK, "", b"PK\x03\x04\x14\0").assert_stops(ErrorKind::Format, None, &["workbook"]);
    read(TANK, "", "1000,T1,5\n2000,T1,6\n").assert_stops(ErrorKind::Format, Some(1), &["header"]);
}

#[test]
fn a_field_without_a_column_gives_a_warning() {
    let outcome = read(TANK, "", "time,vehicel\n1,T1\n");
    assert_eq!(outcome.records, ["1 Tank null null"]);
    assert!(outcome.warnings[0].ends_with("did you mean `vehicel`?"));
    assert!(outcome.warnings[1].starts_with("the field `fuel` of `Tank` has no column"));
}

#[test]
fn a_column_is_not_shared_by_fields_that_differ_in_case() {
    assert_eq!(read("A(x int, X int)", "", r#"{"time":1,"X":2}"#).clean().records, ["1 A null 2"]);
}

#[test]
fn a_rows_type_is_read_from_its_column_or_defaults_to_the_only_input_schema() {
    let schemas = "A(x int); derived B(x int)";
    let json = r#"{"time":1}
        {"time":2,"x":1}
        {"time":3,"type":"B"}
        {"time":4,"type":" a ","x":2}
        {"time":5,"type":"Other","x":"?"}"#;
    let csv = "time,type,x\n1,,\n2,,1\n3,B,\n4,a,2\n5,Other,?\n";
    for text in [json, csv] {
        let outcome = read(schemas, "", text).clean();
        assert_eq!(outcome.records, ["1", "2 A 1", "3 B null", "4 A 2", "5"]);
        assert_eq!(outcome.unknown_types, [("Other".to_owned(), 1)]);
    }
}

#[test]
fn a_sole_schema_may_have_its_own_type_field() {
    let text = "time,type\n1,diesel\n";
    assert_eq!(read("A(type string)", "", text).clean().records, [r#"1 A "diesel""#]);
    let mentions = ["`diesel`", "`A`", "is data"];
    read("A(x int)", "", text).assert_stops(ErrorKind::Columns, None, &mentions);
}

#[test]
fn the_first_row_decides_whether_a_type_column_names_the_schema_or_is_a_field() {
    let named = read("A(type string)", "", "time,type\n1,A\n2,B\n").clean();
    assert_eq!(named.records, [r#"1 A "A""#, "2"]);
    let data = read("A(type string)", "", "time,type\n1,B\n2,A\n");
    assert_eq!(data.records, [r#"1 A "B""#, r#"2 A "A""#]);
    assert!(data.warnings[0].contains("TypeField"));
}

#[test]
fn several_schemas_need_a_type_column() {
    let schemas = "A(x int); B(x int)";
    let text = "time,kind,x\n1,B,2\n";
    read(schemas, "", text).assert_stops(ErrorKind::Columns, Some(1), &["`kind`", "TypeField"]);
    assert_eq!(read(schemas, "--type-field=kind", text).clean().records, ["1 B 2"]);
}

#[test]
fn damaged_input_never_panics() {
    let samples = [
        "sep=;\ntime;vehicle;fuel\n27.10.2024 02:30;\"Å\n1\";1.234\n10/11/24 2:05 PM +01;T2;1 234,5e3\n",
        "\"time\",\"fuel\"\n\"1\",27 Oct 2024 02:59:60.5,1\n\"2\",9999-12-31 24:00,-1e99\n",
        "{\"time\":1e3,\"type\":\"Tank\",\"fuel\":-1.5}\n{\"time\":\"2024-10-27T02:00\",\"fuel\":[\"\\u00e5\"]}\n",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..3000 {
        let mut bytes = samples[round % samples.len()].as_bytes().to_vec();
        for _ in 0..random.usize(1..5) {
            let at = random.usize(..bytes.len());
            let byte = bytes[random.usize(..bytes.len())];
            match random.u8(..3) {
                0 => bytes[at] = byte,
                1 => bytes.insert(at, byte),
                _ => drop(bytes.remove(at)),
            }
        }
        read(TANK, "--time-zone=Europe/Stockholm", bytes);
    }
}

#[test]
fn a_lone_schema_needs_no_type_column_even_if_a_rule_feeds_it() {
    assert_eq!(read("derived A(x int)", "", "time,x\n1,2\n").clean().records, ["1 A 2"]);
}

#[test]
fn a_column_name_with_a_combining_accent_matches_its_field() {
    assert_eq!(read("A(nivå int)", "", "time,niva\u{30a}\n1,2\n").clean().records, ["1 A 2"]);
}

#[test]
fn a_schema_that_only_describes_a_nested_field_needs_no_type_column() {
    let schemas = "Position(lat double); Rig(at.lat double)";
    assert_eq!(read_both_ways(schemas, r#"{"time":1,"at":{"lat":1.5}}"#), ["1.5"]);
}
