//! Runs the examples in the language reference, and tests that `backtest`, `tune`, `run` and
//! `explain` handle joins, tables, contexts and `match_recognize`.

use serde_json::{Map, Value as Json, json};

use crate::support::{TestDir, run};

/// Converts an input line of a reference example, such as `3 Sensor mac=AAA8 level=5` (seconds,
/// type, fields), to a JSON event.
fn event(line: &str) -> String {
    let mut words = line.split(' ');
    let seconds: i64 = words.next().unwrap().parse().unwrap();
    let mut event = Map::from_iter([("time".to_owned(), json!(seconds * 1_000))]);
    event.extend(words.next().map(|ty| ("type".to_owned(), json!(ty))));
    for (name, text) in words.map(|word| word.split_once('=').unwrap()) {
        event.insert(name.to_owned(), serde_json::from_str(text).unwrap_or(json!(text)));
    }
    format!("{}\n", Json::from(event))
}

/// Formats a match as the reference's examples show it: `SECONDS → RULE NAME=VALUE`.
fn trace_line(row: &Json) -> String {
    let fields = row["fields"].as_object().unwrap().iter();
    let mut fields = Vec::from_iter(fields.map(|(name, value)| format!(" {name}={value}")));
    fields.sort();
    format!("{} → {}{}", row["time"].as_i64().unwrap() / 1_000, row["rule"], fields.concat())
        .replace('"', "")
}

#[test]
fn each_example_in_the_reference_gives_the_matches_shown() {
    let text = include_str!("../../../../docs/reference/language.md");
    assert!(text.contains("```epl"), "the page has no example");
    for example in text.split("```epl\n").skip(1) {
        let (rules, rest) = example.split_once("```\n```trace\n").expect("each has a trace");
        let trace = rest.split_once("```").unwrap().0.lines();
        let (expected, events): (Vec<_>, Vec<_>) = trace.partition(|line| line.contains('→'));
        let done = run(rules, String::from_iter(events.into_iter().map(event)), "").exits(0);
        assert!(!done.stderr.contains("warning"), "{}", done.stderr);
        assert_eq!(Vec::from_iter(done.lines("match").iter().map(trace_line)), expected, "{rules}");
    }
}

const SCHEMAS: &str = "create schema Fuel(truck string, litres double);
    create schema Stop(truck string, is_parked boolean);
    @tune(min=1, max=80) create constant variable double drop = 70;";

/// Six ways to write a rule that finds a parked truck's fuel falling by more than `drop` litres.
const THEFTS: [&str; 6] = [
    "select * from Fuel match_recognize (partition by truck measures A.truck as truck
     pattern (A B) define B as B.litres < A.litres - drop and (select is_parked from Stop#unique(truck) where truck = B.truck))",
    "insert into Fall select truck, prev(litres) - litres as lost from Fuel#groupwin(truck)#length(2);
     @name('theft') select f.truck as truck from Fall as f unidirectional, Stop#unique(truck) as s
     where f.truck = s.truck and s.is_parked and f.lost > drop",
    "select truck from Fuel as f where litres < (select max(litres) from Fuel#time(1500 msec) where truck = f.truck) - drop",
    "create table Last(truck string primary key, litres double);
     on Fuel as f merge Last as l where l.truck = f.truck
     when matched then insert into Fall select f.truck as truck, l.litres - f.litres as lost then update set litres = f.litres
     when not matched then insert select *;
     @name('theft') select truck from Fall(lost > drop)",
    "create context Parked partition by truck from Fuel, truck from Stop initiated by Stop(is_parked) terminated by Stop(not is_parked);
     @name('theft') context Parked select truck from Fuel#length(2) having max(litres) - litres > drop",
    "select truck from Fuel#groupwin(truck)#length(2) group by truck having first(litres) - last(litres) > drop
     output first every 5 sec",
];

/// A folder with the rule, and the events and labels of a parked truck whose level wavers by 10
/// litres and falls by 40 every 20 s.
fn theft_folder(rule: &str) -> TestDir {
    let mut events =
        "{\"type\":\"Stop\",\"time\":0,\"truck\":\"T1\",\"is_parked\":true}\n".to_owned();
    let mut labels = "start,end,truck\n".to_owned();
    for second in 1..200 {
        let (time, litres) = (second * 1_000, 900 - second / 20 * 40 + second % 2 * 10);
        let event = json!({ "type": "Fuel", "time": time, "truck": "T1", "litres": litres });
        events += &format!("{event}\n");
        if second % 20 == 0 {
            labels += &format!("{time},{time},T1\n");
        }
    }
    let name = if rule.contains("@name") { "" } else { "@name('theft')" };
    TestDir::new()
        .with("rules.epl", format!("{SCHEMAS} {name} {rule};"))
        .with("events", events)
        .with("labels.csv", labels)
}

#[test]
fn every_kind_of_rule_is_backtested_and_tuned() {
    for rule in THEFTS {
        let folder = theft_folder(rule);
        let flags = "--rules rules.epl --events events --labels labels.csv --format json";
        let result = |command: &str| folder.portent(&format!("{command} {flags}")).json();
        assert_eq!(result("backtest")["episode"]["recall"], 0.0, "{rule}");
        let tuned = result("tune --evaluations 30");
        assert_eq!(tuned["train"]["episode"]["f1"], 1.0, "{rule}");
        assert!((10.0..50.0).contains(&tuned["parameters"]["drop"].as_f64().unwrap()), "{rule}");
    }
}

#[test]
fn a_match_recognize_pattern_is_forecast() {
    let rules = "create schema Reading(x int); @name('rise') select * from Reading
        match_recognize (measures A.x as first pattern (A B C) define A as A.x < 2, B as B.x = 5, C as C.x = 9);";
    // An attempt whose first `x` is 1 always completes, and one whose first `x` is 0 never does.
    let values = (0..200).flat_map(|round| [round % 2, 5, 8 + round % 2]);
    let events = String::from_iter(values.zip(0..).map(|(x, n)| format!("{},{x}\n", n * 1_000)));
    let done = run(rules, format!("time,x\n{events}"), "--forecasts all").exits(0);
    assert_eq!(done.summary("rise")[..2], ["100", "200"]);
    let forecasts = done.lines("forecast");
    let [.., unlikely, _, likely] = &forecasts[..] else { panic!("{forecasts:?}") };
    assert!(unlikely["probability"].as_f64() < Some(0.2), "{unlikely}");
    assert!(likely["probability"].as_f64() > Some(0.8), "{likely}");
    assert_eq!((&likely["missing"], &likely["fields"]), (&json!(["C"]), &json!({ "first": 1 })));
}

#[test]
fn explain_shows_stores_with_their_indexes() {
    let explained =
        |rule| theft_folder(rule).portent("explain rules.epl --key-field truck").exits(0).stdout;
    for (rule, lines) in THEFTS.into_iter().zip([
        ["for each truck: the rows of open attempts", "stored rows tie it to `theft#1`"],
        ["the latest event of each key, an index on truck", "reads      theft#1, theft#2"],
        [
            "the events of the last 1.5 s, 1 running aggregate for each group",
            "what it holds, to other rules",
        ],
        ["table:Last", "gives      Fall events, changes to table:Last"],
        [
            "for each partition of Parked: the last 2 events",
            "one for all events: the open partitions",
        ],
        ["when it last reported, to wait 5.0 s", "local, in each entity's own partition"],
    ]) {
        let text = explained(rule);
        assert!(lines.iter().all(|line| text.contains(line)), "{text}");
    }
}

#[test]
fn the_plans_show_that_a_limit_clause_disables_the_fast_path() {
    let rule = "create schema Fuel(truck string, litres double);
        @name('drop') select truck, max(litres) - min(litres) as lost from Fuel#time(5 min)
        group by truck having max(litres) - min(litres) > 20";
    let plans = |rule: &str| {
        let dir = TestDir::new().with("r.epl", rule);
        dir.portent("explain r.epl --key-field truck --plan").exits(0).stdout
    };
    let plain = plans(rule);
    for line in [
        "  logical plan\n    Rule drop: per key (truck)",
        "Window: #time(5 min)",
        "  physical plan\n    match: Passthrough",
        "window: SlidingAggregate",
        "fast path: yes",
    ] {
        assert!(plain.contains(line), "{plain}");
    }
    let limited = plans(&format!("{rule} limit 100"));
    assert!(limited.contains("window: ExtendedWindow, as there is an `output`"), "{limited}");
    assert!(limited.contains("fast path: no"), "{limited}");
}
