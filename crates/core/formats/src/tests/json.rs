//! The short cut for JSON lines, against `serde_json`.

use fastrand::Rng;
use serde_json::Value as Json;

use super::*;

const SCHEMA: &str = "A(text string, number double)";

fn random_line(random: &mut Rng) -> String {
    let text: String = (0..random.usize(..20))
        .map(|_| {
            random.choice(["a", "b", "7", " ", "!", "#", "]", "å", "€", "\\n", "\\u00e5"]).unwrap()
        })
        .collect();
    let number = match random.u8(..3) {
        0 => (random.i64(..) >> random.u8(..64)).to_string(),
        1 => format!("{:e}", f64::from_bits(random.u64(..0x7000 << 48))),
        _ => format!("{:.*}", random.usize(1..25), random.f64() * 200.0 - 100.0),
    };
    let (a, b) = (random.choice(["true", "false", "null", "[1]"]).unwrap(), &number);
    match random.u8(..3) {
        0 => format!(r#"{{"time":1,"text":"{text}","number":{number}}}"#),
        1 => format!(r#"{{"time": 1, "number": {number}, "text": "{text}"}}"#),
        _ => format!(r#"{{"time":1,"a_key_of_some_length":{a},"b":{b},"text":"{text}"}}"#),
    }
}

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
            // A key that is damaged only by a space still matches its field.
            Ok(json) if json.as_object().unwrap().keys().any(|key| key.contains(' ')) => continue,
            Ok(json) if json["time"] == 1 => {
                expected_values
                    .push(vec![json["text"].as_str().into(), json["number"].as_f64().into()]);
            }
            // What is left is valid, but has another time or a number beyond a double.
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
fn keys_that_never_repeat_do_no_harm() {
    let input: String =
        (0..500).map(|n| format!("{{\"k{n}\":0,\"time\":{n},\"number\":{n}}}\n")).collect();
    let outcome = read(SCHEMA, "", input).clean();
    assert_eq!((outcome.records.len(), &*outcome.records[499]), (500, "499 A null 499.0"));
}

#[test]
fn faults_name_their_cause() {
    let outcome =
        read(SCHEMA, "", "{\"time\":1}\n{\"time\":2,}\n[3]\n{\"number\":4}\n{\"time\":null}");
    assert_eq!(
        outcome.bad_lines,
        [
            "2: invalid JSON at column 11: trailing comma",
            "3: the line is not a JSON object",
            "4: the time field `time` is not among `number`; name it with --time-field",
            "5: in `time`, the time is missing",
        ]
    );
}

#[test]
fn a_bare_nan_or_infinity_is_named() {
    for value in ["NaN", "Infinity", "-Infinity"] {
        let outcome =
            read(SCHEMA, "", format!("{{\"time\":1}}\n{{\"time\":2,\"number\":{value}}}"));
        assert!(outcome.bad_lines[0].ends_with("no NaN or Infinity; write null"), "{outcome:?}");
    }
}
