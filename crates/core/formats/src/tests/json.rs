//! Tests of reading JSON: the fast path against `serde_json`, and fields inside objects and arrays.

use fastrand::Rng;
use serde_json::Value as Json;

use super::*;

const SCHEMA: &str = "A(text string, number double)";

fn random_line(random: &mut Rng) -> String {
    let pieces = ["a", "b", "7", " ", "!", "#", "]", "å", "€", "\\n", "\\u00e5"];
    let text: String = (0..random.usize(..20)).map(|_| random.choice(pieces).unwrap()).collect();
    let number = match random.u8(..3) {
        0 => (random.i64(..) >> random.u8(..64)).to_string(),
        1 => format!("{:e}", f64::from_bits(random.u64(..0x7000 << 48))),
        _ => format!("{:.*}", random.usize(1..25), random.f64() * 200.0 - 100.0),
    };
    let a = random.choice(["true", "false", "null", "[1]"]).unwrap();
    let b = &number;
    match random.u8(..3) {
        0 => format!(r#"{{"time":1,"text":"{text}","number":{number}}}"#),
        1 => format!(r#"{{"time": 1, "number": {number}, "text": "{text}"}}"#),
        _ => format!(r#"{{"time":1,"a_key_of_some_length":{a},"b":{b},"text":"{text}"}}"#),
    }
}

/// Inserts, removes or replaces a random character after the line's time.
fn damage(line: &str, random: &mut Rng) -> String {
    let mut chars: Vec<char> = line.chars().collect();
    let at = random.usize(r#"{"time": 1,"#.len()..chars.len());
    let wrong =
        random.choice("\"\\,:{}[]-+.eE019/ \t\u{1}\u{1f}\u{7f}ån".chars().collect::<Vec<_>>());
    let removed = random.usize(..2);
    chars.splice(at..at + removed, wrong.filter(|_| removed == 0 || random.bool()));
    chars.into_iter().collect()
}

#[test]
fn the_reader_agrees_with_serde_json() {
    let mut random = Rng::with_seed(2);
    let (mut input, mut expected_values, mut expected_bad) =
        (String::new(), Vec::new(), Vec::new());
    let mut line_number = 0;
    while line_number < 20_000 {
        let mut line = random_line(&mut random);
        if random.bool() {
            line = damage(&line, &mut random);
        }
        let is_valid = serde_json::from_str::<serde::de::IgnoredAny>(&line).is_ok();
        match serde_json::from_str::<Json>(&line) {
            // Skip lines with a space in a key: the reader still matches such a key to its field,
            // whereas `json["text"]` and the like below would not find it.
            Ok(json) if json.as_object().unwrap().keys().any(|key| key.contains(' ')) => continue,
            Ok(json) if json["time"] == 1 => {
                expected_values
                    .push(vec![json["text"].as_str().into(), json["number"].as_f64().into()]);
            }
            // Skip the other valid lines: the damage changed their time, or made a number too large
            // for a double.
            _ if is_valid => continue,
            _ => expected_bad.push((line_number + 1).to_string()),
        }
        input += &(line + "\n");
        line_number += 1;
    }

    let outcome = read(SCHEMA, "", input);
    let bad: Vec<_> = outcome.bad_lines.iter().map(|bad| bad.split(':').next().unwrap()).collect();
    assert_eq!(bad, expected_bad);
    assert_eq!(outcome.values, expected_values);
}

#[test]
fn lines_that_each_have_a_new_key_are_all_read() {
    let input: String =
        (0..500).map(|n| format!("{{\"k{n}\":0,\"time\":{n},\"number\":{n}}}\n")).collect();
    let outcome = read(SCHEMA, "", input).clean();
    assert_eq!((outcome.records.len(), &*outcome.records[499]), (500, "499 A null 499.0"));
}

#[test]
fn bad_json_lines_are_reported_with_their_cause() {
    let outcome =
        read(SCHEMA, "", "{\"time\":1}\n{\"time\":2,}\n[3]\n{\"number\":4}\n{\"time\":null}");
    let expected = [
        "2: invalid JSON at column 11: trailing comma",
        "3: the line is not a JSON object",
        "4: the time field `time` is not among `number`; TimeField",
        "5: in `time`, the time is missing",
    ];
    assert_eq!(outcome.bad_lines, expected);
}

#[test]
fn a_bare_nan_nulls_only_its_field() {
    let schema = "A(text string, number double, inner.x double, list double[])";
    for word in ["nan", "NaN", "-nan", "ovf", "undefined"] {
        let line = format!(
            r#"{{"time":1,"text":{word},"number":{word},"inner":{{"x":{word}}},"list":[1,{word}]}}"#
        );
        assert_eq!(read_both_ways(schema, &line), ["null null null [1.0 null]"]);
        assert_eq!(read(schema, "", line).clean().bad_values, 3);
    }
    let line = r#"{"time":1,"text":"a \"nan\" \\","number":-Infinity}"#;
    assert_eq!(read_both_ways(SCHEMA, line), [r#""a \"nan\" \\" -inf"#]);
    assert!(read(SCHEMA, "", r#"{"time":1,"number":nano}"#).bad_lines[0].contains("invalid JSON"));
}

#[test]
fn a_json_array_gives_the_same_records_as_json_lines() {
    let one = r#"{"time":1,"text":"a, ]} \"b","number":1}"#;
    let two = r#"{"time":2,"more":[{"x":[]}]}"#;
    let expected = read(SCHEMA, "", format!("{one}\n{two}")).clean().records;
    let pretty = serde_json::from_str::<Json>(&format!("[{one},{two}]")).unwrap();
    for text in [
        format!("[{one},{two}]"),
        format!("\u{feff}\r\n[\r\n {one} ,\r\n{two}\r\n]\r\n"),
        format!("[{one}]\n[{two}]\n[]"),
        format!("// exported [today]\n```json\n{pretty:#}\n```"),
    ] {
        assert_eq!(read(SCHEMA, "", &text).clean().records, expected, "{text}");
    }
    assert!(read(SCHEMA, "", "[ ]").clean().records.is_empty());

    let long = format!("[{}{one}]", format!("{one},").repeat(50_000));
    assert_eq!(read(SCHEMA, "", long).clean().records.len(), 50_001);
}

#[test]
fn a_fault_in_an_array_has_the_line_where_its_element_starts() {
    let outcome =
        read(SCHEMA, "", "[\n{\n\"time\":1\n},\n{\n\"time\":2 3\n},\n7,\n{\"time\":4},\n{\"ti");
    assert_eq!(outcome.times, [1, 4]);
    let lines = Vec::from_iter(outcome.bad_lines.iter().map(|bad| &bad[..15]));
    assert_eq!(lines, ["5: invalid JSON", "8: the line is "]);
    outcome.assert_stops(ErrorKind::Io, None, &["cut short"]);
}

/// Reads one JSON line for each case, and asserts the result. A case is the line's members other
/// than the time, and the expected values or error.
#[track_caller]
fn assert_members_give(schemas: &str, cases: &[(&str, &str)]) {
    for (members, expected) in cases {
        let given = read_both_ways(schemas, format!("{{\"time\":1,{members}}}\n"));
        assert_eq!(given.last().unwrap(), expected);
    }
}

#[test]
fn fields_are_found_inside_objects() {
    assert_members_give(
        "A(pos.lat double, pos.fix.satCount int, pos.fix.by string)",
        &[
            (r#""pos":{"lat":1,"fix":{"satCount":7,"by":1.10},"x":[]}"#, r#"1.0 7 "1.10""#),
            (r#""POS":{"Lat":"1,5","FIX":{"sat_count":7}}"#, "1.5 7 null"),
            (r#""pos":{"LAT":1,"lat":2,"lat":3,"fix":null}"#, "2.0 null null"),
            (r#""pos":"{\"lat\":1}""#, "1.0 null null"),
            (r#""pos":{"lat":1,"fix":{"by":"a"}},"Pos.Lat":2"#, r#"2.0 null "a""#),
            (r#""pos":{"fix":{"by":"a"}},"pos.fix":{"by":"b"}"#, r#"null null "b""#),
            (r#""pos":null"#, "null null null"),
            (r#""other":1"#, "null null null"),
            (r#""pos":5"#, "in `pos.lat`, `5` is not a JSON object"),
            (r#""pos":"{""#, "in `pos.lat`, `{` is not a JSON object"),
            (r#""pos":{"fix":true}"#, "in `pos.fix.satCount`, `true` is not a JSON object"),
            (r#""pos":[{}]"#, "in `pos.lat`, there is an array where a JSON object should be"),
            (r#""pos":{"lat":"north"}"#, "in `pos.lat`, `north` is not a number"),
        ],
    );
    assert_members_give("A(p.ab int, p.a_b int)", &[(r#""p":{"a_b":1}"#, "null 1")]);
    assert_members_give("A(type.code int)", &[(r#""type":{"code":1}"#, "1")]);
}

#[test]
fn each_array_on_the_path_gives_a_list() {
    assert_members_give(
        "A(axles.load int[], axles.wheels.bar double[][])",
        &[
            (
                r#""axles":[{"load":1,"wheels":[{"bar":8},{},null]},null,{"wheels":[]}]"#,
                "[1 null null] [[8.0 null null] null []]",
            ),
            (r#""axles":[]"#, "[] []"),
            (r#""axles":null"#, "null null"),
            (r#""axles":1.5"#, "in `axles.load`, `1.5` is not a JSON object or array"),
            (r#""axles":[{},2]"#, "in `axles.load`, `2` is not a JSON object"),
            (r#""axles":[[]]"#, "in `axles.load`, there is an array where a JSON object should be"),
        ],
    );
}

#[test]
fn array_items_are_converted_to_the_fields_item_type() {
    assert_members_give(
        "A(a double[], b string[], c boolean[], d.e long[][])",
        &[
            (
                r#""a":[1,2.5,"3",null],"b":["","x",7,null],"c":[true,0],"d":{"e":[[1],[]]}"#,
                r#"[1.0 2.5 3.0 null] ["" "x" "7" null] [true false] [[1] []]"#,
            ),
            (r#""a":"[1]","b":[]"#, "[1.0] [] null null"),
            (r#""a":1"#, "in `a`, `1` is not a JSON array"),
            (r#""a":["x"]"#, "in `a`, `x` is not a number"),
        ],
    );
}

#[test]
fn a_csv_cell_may_hold_json() {
    let table = r#"time,pos,pos.lon,wheels,axles
1,"{""lat"":1,""lon"":9}",2,"[{""bar"":8},{}]","[1,2.5]"
2,"{""lat"":3}",,[7],
3,,4,NA,
"#;
    let schema = "A(pos.lat double, pos.lon int, wheels.bar int[], axles double[])";
    let fault = "in `wheels.bar`, `7` is not a JSON object";
    let expected = ["1.0 2 [8 null] [1.0 2.5]", "3.0 null null null", "null 4 null null", fault];
    assert_eq!(read_both_ways(schema, table), expected);
}

#[test]
fn a_nested_number_in_a_later_line_resolves_the_decimal_mark() {
    let input = "{\"time\":1,\"p\":{\"x\":\"1,234\"}}\n{\"time\":2,\"p\":{\"x\":\"1,5\"}}\n";
    assert_eq!(read("A(p.x double)", "", input).clean().records, ["1 A 1.234", "2 A 1.5"]);
}

#[test]
fn the_error_for_events_wrapped_in_an_object_names_their_key() {
    let outcome = read("A(x int)", "", r#"{"count":1,"data":[{"time":1,"x":1}]}"#);
    assert!(outcome.bad_lines[0].contains("inside `data`"), "{outcome:?}");
}
