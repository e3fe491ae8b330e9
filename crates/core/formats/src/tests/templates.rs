//! Tests that the fast path for JSON lines that repeat an earlier line's keys (a template) gives
//! the same results as the general path.

use fastrand::Rng;
use portent_event::{Readings, Timestamp};

use super::*;
use crate::syntax::templates::Templates;
use crate::text::lines::Lines;
use crate::{Format, Payload, PayloadDecoder, PayloadOptions};

const NOW_MS: i64 = 1_700_000_000_000;

/// How a generated line starts. Random damage spares this prefix.
const START: &str = r#"{"time": "#;

/// JSON values for a line's `type`.
const TYPES: [&str; 7] =
    [r#""A""#, r#""A""#, r#""B""#, r#"" b""#, r#""A type with a long name""#, r#""""#, "null"];

/// Unusual or invalid JSON values, separated by whitespace.
const ODD_VALUES: &str = r#"null true false "" "NA" "7" "1,5" "1.234" "a\nb" [1] {"x":1} 0 -0 -0.0
    1e3 1E-2 1.5e400 1e18 2147483647 2147483648 -2147483649 9007199254740993 9223372036854775808
    01 -01 1. .5 - 1e 1.2.3 tru "2024-03-09" "1970-01-02" "03/04/2024" "13/04/2024" 1700000000.25"#;

/// From one to `most` random digits.
fn digits(random: &mut Rng, most: usize) -> String {
    let count = if random.bool() { random.usize(1..=most) } else { random.usize(1..4) };
    (0..count).map(|_| random.digit(10)).collect()
}

fn random_value(random: &mut Rng, key: &str) -> String {
    if random.u8(..12) == 0 {
        return random.choice(ODD_VALUES.split_whitespace().collect::<Vec<_>>()).unwrap().into();
    }
    let sign = if random.u8(..4) == 0 { "-" } else { "" };
    match key {
        "type" => random.choice(TYPES).unwrap().into(),
        "time" if random.bool() => (NOW_MS + random.i64(0..1000)).to_string(),
        "time" => format!(r#""2023-11-14T22:13:2{}Z""#, random.u8(..2)),
        "on" => random.bool().to_string(),
        "count" | "odometer" => format!("{sign}{}", digits(random, 20)),
        "level" => format!("{sign}{}.{}", digits(random, 10), digits(random, 18)),
        _ => {
            let length = if random.u8(..100) == 0 { 600 } else { random.usize(..30) };
            let letters = ['a', 'Z', '7', ' ', '!', '#', '[', ']', '\u{7f}', 'å', '€'];
            let text: String = (0..length).map(|_| random.choice(letters).unwrap()).collect();
            format!("\"{text}\"")
        }
    }
}

/// Random JSON lines with a few different sequences of keys. Some have unusual values, and some are
/// damaged. Each starts with `first_key`.
fn random_lines(random: &mut Rng, first_key: &str) -> Vec<String> {
    let mut keys = [
        "type",
        "time",
        "vehicle",
        "level",
        "count",
        "odometer",
        "on",
        "message_id",
        "a_key_that_needs_three_pieces_of_a_joint",
        "Type",
    ];
    let shape = |_| {
        random.shuffle(&mut keys);
        let others = keys.into_iter().filter(|&key| key != first_key);
        Vec::from_iter(others.take(random.usize(..keys.len())))
    };
    let shapes = Vec::from_iter((0..3).map(shape));
    let colon = random.choice([":", ": "]).unwrap();
    let line = |_| {
        let mut line = format!(r#"{{"{first_key}": {}"#, random_value(random, first_key));
        for key in random.choice(&shapes).unwrap() {
            line += &format!(r#","{key}"{colon}{}"#, random_value(random, key));
        }
        let mut line: Vec<char> = (line + "}").chars().collect();
        if random.u8(..8) == 0 {
            let at = random.usize(START.len()..line.len());
            let wrong = random.choice(b"\"\\,:{}-+.eE0/ \t\0\x1f").map(|&byte| char::from(byte));
            line.splice(at..at + random.usize(..2), wrong.filter(|_| random.bool()));
        }
        line.into_iter().chain(['\n']).collect()
    };
    (0..200).map(line).collect()
}

#[test]
fn the_fast_path_gives_the_same_events_as_the_general_path() {
    let schemas = [
        "A(time long, vehicle string, level double, count int, on boolean); \
         B(odometer long, count double, absent int, time double)",
        "A(vehicle string, odometer long, level double)",
        "A(type string, level double)",
        "A(time int, level string); B(time string, count long, vehicle double)",
    ];
    let flags = ["", "--time-unit=us", "--decimal=comma", "--type-field=on", "--date-order=dmy"];
    let mut random = Rng::with_seed(3);
    for _ in 0..200 {
        let schemas = random.choice(schemas).unwrap();
        let flags = format!("--sort {}", random.choice(flags).unwrap());
        let input = random_lines(&mut random, "time").concat();
        // Make a copy with a tab before each line's time. The fast path declines such lines, so the
        // copy takes the general path.
        let general = input.replace(START, &START.replace(' ', "\t"));
        let [actual, expected] =
            [input, general].map(|input| read_from(schemas, &flags, Cursor::new(input)));
        assert_eq!(format!("{actual:?}"), format!("{expected:?}"));
    }
}

#[test]
fn a_decoder_with_learned_templates_gives_the_same_readings_as_a_new_one() {
    let mut random = Rng::with_seed(4);
    for _ in 0..100 {
        let key_field =
            random.choice(["vehicle", "level", "count", "time", "type"]).map(Into::into);
        let mut options = PayloadOptions { requires_time: random.bool(), ..Default::default() };
        let flags = ["", "", "--time-unit=us", "--decimal=comma", "--type-field=on"];
        options.read_options =
            ReadOptions { key_field, ..parse_flags(random.choice(flags).unwrap()) };
        let mut warmed_up = PayloadDecoder::new(&options);
        let first_key = random.choice(["type", "time"]).unwrap();
        for line in random_lines(&mut random, first_key) {
            let at = |ms| Timestamp::from_millis(NOW_MS + ms);
            let payload = Payload {
                format: Some(Format::JsonLines),
                valid_times: random.bool().then_some((at(0), at(900))),
                id: random.choice(["", "7"]).unwrap(),
                ..Payload::new(line.as_bytes(), at(random.i64(0..1000)))
            };
            let [actual, expected] =
                [&mut warmed_up, &mut PayloadDecoder::new(&options)].map(|decoder| {
                    let (mut readings, mut rejected) = (Readings::default(), Vec::new());
                    decoder.decode(&payload, &mut readings, &mut rejected);
                    format!("{readings:?} {rejected:?}")
                });
            assert_eq!(actual, expected, "{line}");
        }
    }
}

#[test]
fn a_template_matches_only_lines_of_its_own_event_type() {
    let lines = |rest| Lines { rest, number: 1, is_final: true };
    let mut templates = Templates::default();
    templates.learn(lines("{\"x\":1,\"type\":\"A\"}\n"), Some(1), 'A');
    templates.learn(lines("{\"x\":1,\"type\":\"B\"}\n"), Some(1), 'B');

    let mut input = lines(concat!(
        "{\"x\":1700000000.5,\"type\":\"B\"}\n",
        "{\"x\":\"y\",\"type\":\"A\"}\n",
        "{\"x\":1,\"type\":\"C\"}\n",
    ));
    let mut next = || {
        templates
            .read(&mut input, |plan, line, values| Some(format!("{plan} {}", values[0].text(line))))
    };
    assert_eq!([next(), next(), next()], [Some("B 1700000000.5".into()), Some("A y".into()), None]);
    assert_eq!(input.number, 3);
}
