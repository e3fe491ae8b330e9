//! Tests the evidence that comes with an alarm's match: the rule's comparisons, which `Evidence`
//! calls *conditions*, and the readings.

use portent_engine::{Engine, Evidence, Options, Output};
use portent_event::{Batch, Value};
use portent_plan::Program;

use crate::conformance::cases;
use crate::support::{Seen, assert_same, compile, read, start};
use crate::traffic;

const SCHEMAS: &str = "create schema S(k string, mac string, v double);
    create schema T(k string);
    create constant variable double drop = 25;
    create context ByK partition by k from S;";

/// The default engine options, but with evidence turned on.
fn options() -> Options {
    let mut options = Options::default();
    options.evidence = true;
    options
}

/// Runs the events, and returns all output and the evidence for each match.
fn run(program: &Program, events: &Batch) -> (Vec<Seen>, Vec<Evidence>) {
    let (mut seen, mut all) = (Vec::new(), Vec::new());
    Engine::new(program, &options()).handle_batch(events, &mut |output| {
        if let Output::Match(row) = output {
            all.push(row.evidence.expect("the rule raises alarms").clone());
        }
        seen.push(output.into());
    });
    (seen, all)
}

/// Named values as `name=value`, with spaces between them.
fn shown(values: &[(String, Value)]) -> String {
    let text = |value: &Value| match value {
        Value::Text(text) => text.to_string(),
        Value::List(items) => {
            format!("{:?}", Vec::from_iter(items.iter().filter_map(Value::as_double)))
        }
        other => other.as_double().map_or("null".to_owned(), |number| number.to_string()),
    };
    Vec::from_iter(values.iter().map(|(name, value)| format!("{name}={}", text(value)))).join(" ")
}

/// Evidence as text: a line for each condition, and then one for each reading.
pub(crate) fn lines(evidence: &Evidence) -> Vec<String> {
    let conditions = evidence.conditions.iter().map(|one| {
        format!("{} {}: {}", if one.holds { "yes" } else { "no" }, one.text, shown(&one.values))
    });
    let readings = evidence.readings.iter().map(|one| {
        let time = one.time.map_or(String::new(), |time| format!(" at {}", time.millis()));
        format!("{}{time}: {}", one.source, shown(&one.values))
    });
    conditions.chain(readings).map(|line| line.trim_end_matches([':', ' ']).to_owned()).collect()
}

/// The evidence of a rule's last match. `rows` are `type,time,k,mac,v`, with spaces between them.
fn last_evidence(rule: &str, rows: &str) -> Evidence {
    let program = compile(&format!("{SCHEMAS} @name('r') @alarm(level=4) {rule};"));
    let events = read(&program, &format!("type,time,k,mac,v\n{}", rows.replace(' ', "\n")));
    run(&program, &events).1.pop().expect("the rule matches")
}

#[test]
fn evidence_has_the_windows_readings_and_each_conditions_values() {
    let rule = "context ByK select k, v from S(mac = 'F' /* fuel */, v > 0)#time(1 sec)
        where v != 7 having max(v) - v > drop and (count(*) > 2 or v < 1)";
    let rows = "S,0,a,F,99 S,1000,a,F,90 S,1001,b,F,5 S,1002,a,F,7 S,1003,a,F,80 S,1004,a,F,60";
    assert_eq!(
        lines(&last_evidence(rule, rows)),
        [
            "yes mac = 'F': mac=F",
            "yes v > 0: v=60",
            "yes v != 7: v=60",
            "yes max(v) - v > drop: max(v) - v=30 max(v)=90 v=60 drop=25",
            "yes (count(*) > 2 or v < 1): count(*)=3 v=60",
            "S at 1000: v=90",
            "S at 1003: v=80",
            "S at 1004: k=a mac=F v=60",
        ]
    );
}

#[test]
fn evidence_for_a_group_has_only_that_groups_readings() {
    let rule = "select k, mac from S#length(9) group by k, mac having median(v) > 2";
    assert_eq!(
        lines(&last_evidence(rule, "S,1,a,F,1 S,2,a,G,0 S,3,b,F,0 S,4,a,F,5")),
        ["yes median(v) > 2: median(v)=3", "S at 1: k=a mac=F v=1", "S at 4: k=a mac=F v=5"]
    );
}

#[test]
fn evidence_for_a_long_batch_has_its_latest_readings_and_counts_the_rest() {
    let rows = Vec::from_iter((0..100).map(|n| format!("S,{n},a,F,{}", n % 50)));
    let evidence =
        last_evidence("select sum(v) from S#length_batch(50) where v != 48", &rows.join(" "));
    let expected = (67..100).filter(|n| *n != 98).map(|n| format!("S at {n}: v={}", n % 50));
    assert_eq!((lines(&evidence), evidence.omitted_readings), (expected.collect(), 17));
}

#[test]
fn evidence_for_a_batch_an_expiry_or_a_retraction_has_the_windows_rows() {
    let rows = "S,1,a,F,1 S,500,a,F,5 T,1100,a,,";
    for (rule, expected) in [
        ("context ByK select sum(v) from S#time_batch(1 sec)", ["S at 1: v=1", "S at 500: v=5"]),
        (
            "context ByK select k from S#time(1 sec) having min(v) > 2",
            ["yes min(v) > 2: min(v)=5", "S at 500: v=5"],
        ),
        ("select rstream v from S#time(1 sec)", ["S: v=1", "S at 500: v=5"]),
    ] {
        let mut found = lines(&last_evidence(rule, rows));
        found.sort_by_key(|line| expected.iter().position(|wanted| wanted == line));
        assert_eq!(found, expected, "{rule}");
    }
}

#[test]
fn evidence_for_a_pattern_has_the_values_that_its_steps_captured() {
    let rule =
        "select a.k from pattern [every a=S(v > 9) -> b=S(k = a.k, v < a.v - drop) and not T]";
    assert_eq!(
        lines(&last_evidence(&rule.replace("a.k from", "a.k, b.v from"), "S,1,a,F,50 S,2,a,F,5")),
        [
            "yes every a=S(v > 9) -> b=S(k = a.k, v < a.v - drop) and not T",
            "yes v > 9: v=50",
            "yes k = a.k: a.k=a",
            "yes v < a.v - drop: v=5 a.v - drop=25 a.v=50 drop=25",
            "a=S: k=a v=50",
            "b=S: v=5",
            "S at 2: k=a mac=F v=5",
        ]
    );
    let rule =
        "CONDITION S(v > b.v, mac = 'F') AS a AND S(mac = 'G') AS b PARTITION BY k ACTION new U(k)";
    assert_eq!(
        lines(&last_evidence(rule, "S,1,a,F,50 S,2,a,G,5"))[..4],
        [
            "yes S(v > b.v, mac = 'F') AS a AND S(mac = 'G') AS b PARTITION BY k",
            "yes mac = 'F'",
            "yes mac = 'G'",
            "yes v > b.v: v=50 b.v=5",
        ]
    );
}

#[test]
fn a_match_that_does_not_cross_its_alarms_threshold_has_no_evidence() {
    let program = compile(&format!(
        "{SCHEMAS} @name('r') @alarm(level=4, value='v', above=85, deadband=5) select k, v from S;"
    ));
    let (events, mut found) =
        (read(&program, "type,time,k,v\nS,1,a,90\nS,2,a,83\nS,3,a,9\n"), Vec::new());
    Engine::new(&program, &options()).handle_batch(&events, &mut |output| {
        found.push(matches!(output, Output::Match(row) if row.evidence.is_some()));
    });
    assert_eq!(found, [true, false, false]);
}

#[test]
fn evidence_is_bounded_and_counts_what_it_leaves_out() {
    let rows =
        Vec::from_iter((0..500).map(|time| format!("S,{time},a,{},{time}", "é".repeat(900))));
    let few = last_evidence("context ByK select sum(v) from S#time(1 min)", &rows.join(" "));
    assert_eq!((few.readings.len(), few.omitted_readings), (32, 468));

    let conditions =
        Vec::from_iter((0..99).map(|n| format!("mac || '{}' != '{n}'", "x".repeat(999))));
    let rule = format!("select window(mac) from S#length(500) having {}", conditions.join(" and "));
    let wordy = last_evidence(&rule, &rows.join(" "));
    assert!(lines(&wordy).concat().len() < 9_000);
    assert_eq!(wordy.readings.len() + wordy.omitted_readings, 500);
    assert!(wordy.readings.len() > 9 && wordy.conditions.len() > 3 && wordy.omitted_conditions > 9);
}

#[test]
fn recording_evidence_changes_no_result_and_every_condition_in_it_holds() {
    let program = compile(&format!("{SCHEMAS} @name('r') @alarm(level=4) select * from T;"));
    let alarm = &program.rules()[0].alarm;
    for mut case in cases() {
        case.program.rules_mut().iter_mut().for_each(|rule| rule.alarm.clone_from(alarm));
        let (seen, evidence) = run(&case.program, &case.events);
        assert_same(&seen, &start(&case.program, &case.events).1, &case.name);
        let failed = evidence.iter().flat_map(|one| &one.conditions).find(|one| !one.holds);
        assert_eq!(failed, None, "{}", case.name);
    }
}

#[test]
fn evidence_costs_no_state_or_allocation_while_no_rule_matches() {
    for rule in [
        "context PerKey select k from A#length(5) having max(v) - min(v) > 999",
        "select k, n from A#length(9) group by k, n having median(v) > 999",
        "select a.k from pattern [every a=A -> B(k = a.k, v > a.v + 999) where timer:within(1 sec)]",
    ] {
        let program = traffic::program(&format!("@name('r') @alarm(level=4) {rule}"));
        let events = traffic::events(&program, 6, 2_000, 0);
        let [with, without] = [options(), Options::default()].map(|options| {
            let mut engine = Engine::new(&program, &options);
            let work = || engine.handle_batch(&events, &mut |output| panic!("{output:?}"));
            (allocation_counter::measure(work).bytes_total, engine.checkpoint(&program))
        });
        assert!(with == without, "{rule}");
    }
}
