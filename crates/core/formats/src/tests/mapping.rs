//! Tests of applying mappings to messages and to files.

use std::io::Cursor;

use portent_event::Readings;

use super::SmallReads;
use super::payloads::{decode, format_readings, message, resend};
use crate::{Mapping, Payload, PayloadDecoder, PayloadOptions, ReadOptions, ReadingReader, Topic};

/// A mapping for a gateway whose messages each hold several sensors' readings.
const GATEWAY: &str = r#"
    [sources.gateway]
    mqtt = "fleet/{truck}/up/#"
    nats = "fleet.{truck}.*"
    each = "$.body.sensors"
    entity = "TRK-{truck}"
    type = "Sensor"
    time = "@.at"
    time_unit = "s"
    id = ["$.boot", "$['seq.no']"]
    fields = { mac = "@.mac", value = "@.values[1]", volts = "$.Battery_Volts", site = { value = "a" } }
"#;

#[test]
fn values_come_from_topics_nested_members_and_arrays() {
    let text = r#"{"boot":3,"seq.no":9,"batteryVolts":2.9,"body":{"sensors":[
        {"mac":"A","at":1700000001,"values":[0,1.5]},{"mac":"B","at":"later","values":[0,2]},
        {"mac":"C","at":1700000003}]}}"#;
    for topic in
        [Topic::Mqtt("fleet/7/up"), Topic::Mqtt("fleet/7/up/a/b"), Topic::Nats("fleet.7.x")]
    {
        let first = Payload { topic: Some(topic), ..message(text, None) };
        let (readings, rejected) = decode(GATEWAY, &first);
        let expected = [
            r#"1000 Sensor TRK-7 #3 9 mac="A" value=1.5 volts=2.9 site="a" truck="TRK-7""#,
            r#"3000 Sensor TRK-7 #3 9[2] mac="C" volts=2.9 site="a" truck="TRK-7""#,
        ];
        assert_eq!(readings, expected);
        let again = resend(GATEWAY, &rejected[0], &first, ["later", "1700000002"]);
        let mended =
            r#"2000 Sensor TRK-7 #3 9[1] mac="B" value=2 volts=2.9 site="a" truck="TRK-7""#;
        assert_eq!(again, [mended]);
    }
    let mapping = Mapping::parse(&format!("version = 1\n{GATEWAY}")).unwrap();
    assert_eq!(mapping.mqtt_topics(), ["fleet/+/up/#"]);
    assert_eq!(mapping.nats_subjects(), ["fleet.*.*"]);
}

#[test]
fn a_mapping_reads_text_keyed_objects_arrays_headerless_csv_and_senml() {
    for (source, text, expected) in [
        ("format = 'text'\nfields.v = '$'", "21.5\n22", vec!["v=21.5", "v=22"]),
        (
            "each = '$'\nfields = { k = '@key', v = '@' }",
            r#"{"A":1,"B":null}"#,
            vec![r#"k="A" v=1"#],
        ),
        ("fields = { a = '$[0]', b = '$[2]' }", "[1,2,3]", vec!["a=1 b=3"]),
        ("fields.a = '$.x.y'", r#"[{"x":{"y":1}},{"x":{"y":2}}]"#, vec!["a=1", "a=2"]),
        ("columns = ['a', 'b']", "1,5;x\n2;y", vec![r#"a="1,5" b="x""#, r#"a=2 b="y""#]),
        ("each = '$.rows'", r#"{"rows":[{"a":1}]}"#, vec!["a=1"]),
        (
            "format = 'senml'\nfields.litres = '$.sensorValue'",
            r#"[{"n":"a","v":1}]"#,
            vec!["litres=1.0"],
        ),
    ] {
        let payload = Payload { source: Some("s"), ..message(text, None) };
        let (readings, rejected) = decode(&format!("[sources.s]\ntype = 'T'\n{source}"), &payload);
        let expected: Vec<_> = expected.iter().map(|fields| format!("0 T  # {fields}")).collect();
        assert_eq!((readings, rejected), (expected, vec![]), "{source}");
    }
}

#[test]
fn a_rejection_names_the_mapped_path_that_the_message_lacks() {
    for (source, reason) in [
        ("time = '$.ts'", "there is no time at `$.ts`"),
        ("id = '$.seq'", "there is no id at `$.seq`"),
        ("each = '$.a'", "there is no array or object at `$.a`"),
        ("fields.x = '$.b'", "no field of the mapping is there, such as `$.b`"),
        ("mqtt = 'a/{t}'\nentity = '{t}'", "`{t}` needs one of the source's topics"),
    ] {
        let payload = Payload { source: Some("s"), ..message(r#"{"a":1}"#, None) };
        let (_, rejected) = decode(&format!("[sources.s]\n{source}"), &payload);
        assert!(rejected[0].reason().starts_with(reason), "{rejected:?}");
    }
}

#[test]
fn errors_in_a_mapping_give_the_line_and_suggest_a_fix() {
    for (line, expected) in [
        ("time = 'ts'", r#"write "$.ts" for a member or a column"#),
        ("time = 5", "every reading would have the same time"),
        ("entity = '{truck}'", "{truck} must be a segment of each of the source's topics"),
        ("entity = '@.id'", "`@` is an element of `each`"),
        ("entity = '$.a[*]'", "`$.a[*]` is not a path"),
        ("entity = '$é'", "`$é` is not a path"),
        ("entity = 'a}{'", "the braces do not pair up"),
        ("mqtt = 'a/x{b}'", "must be a whole segment"),
        ("nats = 'a.>.b'", "goes on after its >"),
        ("time_unit = 'sec'", "expected d, h, min, s, ms, us or ns"),
        ("topic = 'a'", "unknown field `topic`, expected one of `mqtt`"),
    ] {
        let error =
            Mapping::parse(&format!("version = 1\n[sources.s]\n{line}")).unwrap_err().to_string();
        assert!(error.starts_with("line 3: ") && error.contains(expected), "{error}");
    }
}

#[test]
fn a_mapped_file_may_be_json_lines_a_json_array_csv_or_an_mqtt_recording() {
    let mapping = "version = 1\n[sources.s]\nmqtt = 'up/+'\ntime = ['$.day', '$.clock']\n\
                   entity = '$.Unit'\nfields.fuel = \"$['Fuel (l)']\"";
    let mapping = Mapping::parse(mapping).unwrap();
    let object =
        |n| format!(r#"{{"day":"2023-11-14","clock":"22:13:2{n}","unit":"T1","Fuel (l)":{n}}}"#);
    let (one, two) = (object(1), object(2));
    for text in [
        format!("{one}\n\n{two}\n"),
        format!("[\n{one},\n{two}\n]"),
        format!("[{one},{two}]"),
        format!("up/a {one}\nup/Boiler room 2 {two}"),
        "Fuel report;;;\nDay;Clock;Unit;Fuel (l)\n14.11.2023;22:13:21;T1;1\n;;;\n14.11.2023;22:13:22;T1;2".into(),
    ] {
        let source = SmallReads { source: Cursor::new(text.clone().into()), size: 7 };
        let mut reader = ReadingReader::mapped(source, &ReadOptions::default(), &mapping, None);
        let (mut all, mut readings, mut bad_lines) = (Vec::new(), Readings::default(), Vec::new());
        while reader.read(&mut readings, &mut bad_lines).unwrap() {
            assert_eq!(bad_lines, [], "{text}");
            all.extend(format_readings(&readings));
        }
        assert_eq!(all, ["1000  T1 # fuel=1", "2000  T1 # fuel=2"], "{text}");
    }
}

#[test]
fn a_selector_that_finds_nothing_is_reported_with_the_most_similar_path() {
    let fields =
        "fields = { a = '$.a', power = '$.Power', volts = '$.energy.voltge', rare = '$.rare' }";
    let mapping = Mapping::parse(&format!("version = 1\n[sources.s]\n{fields}")).unwrap();
    let mut decoder =
        PayloadDecoder::new(&PayloadOptions { mapping: mapping.clone(), ..Default::default() });
    for text in [r#"{"a":1,"ENERGY":{"Power":2,"Voltage":3}}"#, r#"{"rare":1}"#] {
        let payload = Payload { source: Some("s"), ..message(text, None) };
        decoder.decode(&payload, &mut Readings::default(), &mut Vec::new());
    }
    let [power, volts] = &mapping.unmatched_selectors(2)[..] else { panic!("{mapping:?}") };
    let expected =
        "no message of `s` has `$.Power`, so `power` is null; did you mean `$.ENERGY.Power`?";
    assert_eq!((&*power.text, power.looks_misspelt), (expected, false));
    let expected = "no message of `s` has `$.energy.voltge`, so `volts` is null; did you mean `$.ENERGY.Voltage`?";
    assert_eq!((&*volts.text, volts.looks_misspelt), (expected, true));
    assert_eq!(mapping.unmatched_selectors(3), []);
}

#[test]
fn rejected_messages_do_not_count_towards_the_size_limit_of_later_ones() {
    let mapping = "version = 1\n[sources.s]\ntype = 'T'\nid = '$.id'\nfields.note = '$.note'";
    let mapping = Mapping::parse(mapping).unwrap();
    let mut decoder = PayloadDecoder::new(&PayloadOptions { mapping, ..Default::default() });
    let (mut readings, mut rejected) = (Readings::default(), Vec::new());
    let (long_id, note) = ("i".repeat(10_000), "n".repeat(1 << 19));
    let bad = format!("{{\n\"id\":\"{long_id}\",\n\"note\":\"{note}\"\n}}");
    for text in std::iter::repeat_n(&*bad, 520).chain([r#"{"id":"a","note":"b"}"#]) {
        rejected.clear();
        let payload = Payload { source: Some("s"), ..message(text, None) };
        decoder.decode(&payload, &mut readings, &mut rejected);
    }
    assert_eq!((readings.len(), rejected.len()), (1, 0));
}
