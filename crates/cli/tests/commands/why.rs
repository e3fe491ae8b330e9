//! Tests `portent why` on files of rules and events, without the services.

use serde_json::{Value as Json, json};

use crate::support::{CommandOutput, LOW_TANK, TestDir, example};

const TANKS: &str = "time,truck,litres\n1000,T1,70\n2000,T2,10\n3000,T1,60\n";

/// Runs `portent why` on these rules and events.
fn why(rules: &str, events: &str, flags: &str) -> CommandOutput {
    let folder = TestDir::new().with("rules.epl", rules).with("events", events);
    folder.portent(&format!("why --rules rules.epl --events events {flags}"))
}

#[test]
fn the_example_in_the_rules_guide_equals_the_output_of_why() {
    let manual = include_str!("../../../../docs/guides/rules.md");
    let events = "type,time,vehicle,mac,sensorValue\nSensor,1000,T1,AAA8,300\nSensor,2000,T1,AAA8,300\n\
        Sensor,3000,T1,AAA8,0\nSensor,4000,T1,AAA8,270\nSensor,4500,T2,AAA8,9\n";
    let done =
        why(&example("fleet.epl"), events, "--rule fuel_theft --entity T1 --at 4500").exits(0);
    let indented =
        done.stdout.lines().map(|line| format!("    {line}").trim_end().to_owned() + "\n");
    assert!(manual.contains(&indented.collect::<String>()), "{}", done.stdout);
}

#[test]
fn another_value_for_a_variable_gives_another_answer() {
    let ask = |flags: &str| {
        let flags = format!("--rule low --entity T1 --key-field truck --format jsonl {flags}");
        why(LOW_TANK, TANKS, &flags).json()
    };
    let answer = ask("");
    let counts = json!([answer["time"], answer["events"], answer["last_match"]]);
    assert_eq!(counts, json!([3000, 2, null]));
    assert_eq!(
        answer["findings"][0]["evidence"]["conditions"],
        json!([{
            "clause": "filter", "text": "litres < reserve", "holds": false,
            "values": { "litres": 60.0, "reserve": 50.0 },
        }])
    );
    assert_eq!(ask("--set reserve=65")["last_match"], 3000);
    assert_eq!(ask("--set reserve=65 --at 2999")["last_match"], Json::Null);
}

#[test]
fn a_query_that_cannot_be_answered_says_why() {
    why(LOW_TANK, TANKS, "--rule high").exits(1).says("there is no rule `high`; there are `low`");
    why(LOW_TANK, TANKS, "--rule low --entity T1").exits(1).says("there is no key field");
    why(LOW_TANK, TANKS, "--rule low --at 999")
        .exits(1)
        .says("they begin at 1970-01-01T00:00:01.000Z");
    why(LOW_TANK, TANKS, "--rule low --at 9999").exits(0).says("the rest is taken for silence");
    why(LOW_TANK, "", "--rule low").exits(1);
    why(LOW_TANK, &format!("{TANKS}soon,T1,1\n"), "--rule low").exits(1).says("1 bad line");
    for flags in
        ["--rules rules.epl", "--events events", "--set a=1", "--key-field truck", "--at soon"]
    {
        TestDir::new().portent(&format!("why --rule low {flags}")).exits(2);
    }
}
