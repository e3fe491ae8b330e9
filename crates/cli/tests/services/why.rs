//! Tests an alarm's evidence, and `portent why` against the services.

use portent_bus::Bus;
use portent_proto::console::v1::tuning_service_client::TuningServiceClient;
use portent_proto::console::v1::{BacktestRequest, Draft};
use portent_testing::wait_for;
use serde_json::{Value, json};

use crate::all_in_one::{AllInOne, wait_for_lines};
use crate::harness::{assert_contains, block_on, command, error_of, pick, wait_until};
use crate::operation::with_bus;

const RULES: &str = "create schema Tank(truck string, litres double);
    create constant variable double most = 50;
    create context Each partition by truck from Tank;
    @name('theft') @alarm(level=4) context Each select truck from Tank(litres > 0)#time(1 min)
        having max(litres) - litres > most;
    @name('fleet') select sum(litres) from Tank#length(9) having count(*) = 5;
    @name('echo') select truck from Tank;";

/// A `Tank` event, as JSON.
fn tank(truck: &str, time: i64, litres: i64) -> Value {
    json!({ "type": "Tank", "time": time, "truck": truck, "litres": litres })
}

/// The JSON answer of `portent why` about a rule and truck T1.
fn why(system: &AllInOne, rule: &str, flags: &[&str]) -> Value {
    system.list(&[&["why", "--rule", rule, "--entity", "T1"], flags].concat()).remove(0)
}

/// The first finding of this kind in an answer of `portent why`.
fn finding<'a>(answer: &'a Value, kind: &str) -> &'a Value {
    let found = answer["findings"].as_array().unwrap().iter().find(|one| one["kind"] == kind);
    found.unwrap_or_else(|| panic!("nothing {kind} in {answer}"))
}

#[test]
fn an_alarm_keeps_its_evidence() {
    let (system, start) = (AllInOne::start(&[]), portent_bus::now_ms());
    system.apply(RULES, &[]);
    system.send([
        tank("T1", start, 300),
        tank("T2", start, 9),
        tank("T1", start + 1, 0),
        tank("T1", start + 2, 220),
    ]);
    let alarm = wait_for("the alarm", || system.list(&["alarms"]).pop());
    let expected = json!({
        "conditions": [
            { "clause": "filter", "text": "litres > 0", "holds": true, "values": { "litres": 220.0 } },
            {
                "clause": "having", "text": "max(litres) - litres > most", "holds": true,
                "values": { "max(litres) - litres": 80.0, "max(litres)": 300.0, "litres": 220.0, "most": 50.0 },
            },
        ],
        "readings": [
            { "source": "Tank", "time": start, "values": { "litres": 300.0 } },
            { "source": "Tank", "time": start + 2, "values": { "truck": "T1", "litres": 220.0 } },
        ],
        "omitted_conditions": 0,
        "omitted_readings": 0,
    });
    assert_eq!(alarm["evidence"], expected);

    // The evidence must survive the events' deletion, the rule's removal and the alarm's end.
    with_bus(&system.installation, async |bus| bus.trim("events.>", u64::MAX >> 1).await.unwrap());
    system.manage(&["rules", "remove", "yard"]);
    let ended = wait_for("the alarm to end", || {
        system.list(&["alarms"]).pop().filter(|now| now["state"] != alarm["state"])
    });
    assert_eq!(ended["evidence"], expected);
    assert!(system.manage(&["alarms", "--evidence"]).contains("yes  litres > 0   [litres=220]"));
}

#[test]
fn why_uses_the_rule_version_that_was_in_effect_at_the_time_asked_about() {
    for clock in ["replay", "live"] {
        let system = AllInOne::start(&["--clock", clock]);
        system.apply(RULES, &[]);
        let start = portent_bus::now_ms();
        system.send([
            tank("T1", start, 300),
            tank("T2", start, 9),
            tank("T3", start, 7),
            tank("T1", start + 1, 260),
        ]);
        system.apply(RULES, &["--set", "most=30"]);
        system.apply(RULES, &["--shadow", "--set", "most=45"]);
        let later = portent_bus::now_ms();
        system.send([tank("T1", later, 259)]);
        wait_for("the theft", || system.list(&["alarms"]).pop());

        let before = why(&system, "theft", &["--at", &(start + 1).to_string()]);
        assert_eq!(pick(&before, &["set", "version", "matches"]), json!(["yard", 1, 0]));
        let values = &finding(&before, "failed")["evidence"]["conditions"][0]["values"];
        assert_eq!(json!([values["max(litres) - litres"], values["most"]]), json!([40.0, 50.0]));

        let after = why(&system, "theft", &[]);
        let keys = ["version", "last_match", "incomplete"];
        assert_eq!(pick(&after, &keys), json!([2, later, false]));
        assert_eq!(finding(&after, "window")["count"], 3);
        let shadow = why(&system, "theft", &["--rule-set", "yard:shadow"]);
        assert_eq!(finding(&shadow, "window")["count"], 1);

        let fleet = wait_for("every partition's events", || {
            Some(why(&system, "fleet", &[])).filter(|all| all["matches"] == 1)
        });
        assert_eq!(finding(&fleet, "held")["evidence"]["conditions"][0]["values"]["count(*)"], 5);
    }
}

#[test]
fn why_says_when_the_history_is_too_short_or_the_rule_unknown() {
    let system = AllInOne::start(&["--clock", "replay"]);
    let refused = |flags: &[&str]| {
        error_of(&[&["why", "--entity", "T1", "--server", &system.server()], flags].concat())
    };
    system.apply(RULES, &[]);
    let tail = system.tail(&[]);
    system.send([tank("T1", 1_000, 300)]);
    wait_for_lines(1, &tail);
    with_bus(&system.installation, async |bus| bus.trim("events.>", u64::MAX >> 1).await.unwrap());
    system.send([tank("T1", 30_000, 290), tank("T1", 100_000, 280)]);
    wait_for_lines(3, &tail);

    let output = refused(&["--rule", "theft", "--at", "2000"]);
    let expected =
        "does not reach back to 1970-01-01T00:00:02.000Z: it begins at 1970-01-01T00:00:30.000Z";
    assert_contains(&output, expected);
    for (at, is_incomplete) in [("30000", true), ("100000", false)] {
        let answer = why(&system, "theft", &["--at", at]);
        assert_eq!(pick(&answer, &["history_from", "incomplete"]), json!([30_000, is_incomplete]));
    }

    assert!(refused(&["--rule", "thief"]).contains("there is no rule `thief`; there are `theft`"));
    system.apply(RULES, &["--name", "twin"]);
    assert!(refused(&["--rule", "theft"]).contains("name one of `twin`, `yard`"));
    assert!(refused(&["--rule", "theft", "--rule-set", "twin"]).contains("was not in effect"));
}

#[test]
fn a_correction_shows_in_the_tail_why_status_and_scorecards_commands() {
    let system = AllInOne::start(&[]);
    let rules = "create schema Tank(truck string, litres double);
        create context Each partition by truck from Tank;
        @name('drained') context Each select b.litres as litres
        from pattern [every a=Tank(litres > 250) -> b=Tank(litres < 100)];";
    system.apply(rules, &[]);
    let (tail, start) = (system.tail(&["--forecasts", "off"]), portent_bus::now_ms() - 2_000);
    system.send([tank("T1", start, 300), tank("T1", start + 2_000, 50)]);
    wait_for_lines(1, &tail);
    system.send([tank("T1", start + 1_000, 90)]);

    let printed = |line: &Value| json!([line["kind"], line["time"], line["fields"]["litres"]]);
    let (cancelled, late) = ((start + 2_000, 50.0), (start + 1_000, 90.0));
    let row = |kind, (time, litres)| json!([kind, time, litres]);
    let lines = wait_for_lines(3, &tail);
    let expected = [row("match", cancelled), row("cancellation", cancelled), row("match", late)];
    assert_eq!(Vec::from_iter(lines.iter().map(printed)), expected);
    assert_eq!(json!([lines[0]["late"], lines[2]["late"]]), json!([null, true]));

    let answer = why(&system, "drained", &[]);
    let account = json!([answer["matches"], answer["last_match"], answer["late_events"]]);
    assert_eq!(account, json!([1, late.0, 1]));
    let corrections = answer["corrections"].as_array().unwrap().iter().map(printed);
    assert_eq!(Vec::from_iter(corrections), [row("late", late), row("cancelled", cancelled)]);
    let output = system.manage(&["why", "--rule", "drained", "--entity", "T1"]);
    assert!(output.contains("was cancelled") && output.contains("came late"), "{output}");

    let score = wait_for("the late match to be scored", || {
        system.list(&["models", "scorecards"]).pop().filter(|it| it["anticipation"] == 1_000)
    });
    assert_eq!(json!([score["attempts"], score["fired"], score["failed"]]), json!([1, 1, 0]));
    wait_until("status to count it, and find no fault", || {
        let done = command(&["status", "--server", &system.server()]).output().unwrap();
        let output = String::from_utf8_lossy(&done.stdout);
        let has_counted = output.contains("Corrected for 1 late event, with 1 cancellation.");
        done.status.success() && has_counted
    });
}

#[test]
fn catalog_attributes_appear_in_live_matches_why_answers_and_data_sets() {
    let (system, start) = (AllInOne::start(&[]), portent_bus::now_ms());
    let set_reserve = |litres: i64| {
        let catalog = format!("version = 1\nentities.T1.attributes.reserve = {litres}");
        system.manage(&["catalog", "apply", &system.installation.file("catalog.toml", catalog)]);
    };
    set_reserve(50);
    let rules = "create schema Tank(truck string, litres double, reserve double);
        @name('low') select truck, reserve from Tank(litres < reserve);";
    system.apply(rules, &[]);
    let tail = system.tail(&[]);
    system.send([tank("T1", start, 40), tank("T2", start, 1)]);
    wait_for_lines(1, &tail);
    set_reserve(10);
    system.send([tank("T1", start + 1, 40), tank("T1", start + 2, 5)]);
    let reserves = wait_for_lines(2, &tail).into_iter().map(|it| it["fields"]["reserve"].clone());
    assert_eq!(Vec::from_iter(reserves), [50.0, 10.0]);

    let answer = why(&system, "low", &["--at", &start.to_string()]).to_string();
    assert!(answer.contains("\"reserve\":50.0"), "{answer}");

    system.manage(&["datasets", "capture", "tanks"]);
    let matches = block_on(async {
        let draft = Some(Draft { source: rules.to_owned(), ..Draft::default() });
        let request = BacktestRequest { draft, dataset: "tanks".into(), ..Default::default() };
        let mut client = TuningServiceClient::connect(system.server()).await.unwrap();
        client.backtest(request).await.unwrap().into_inner().matches
    });
    assert_eq!(matches["low"], 2);
}
