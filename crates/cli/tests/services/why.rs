//! An alarm's evidence, and `portent why` against the services.

use portent_bus::Bus;
use portent_proto::console::v1::tuning_service_client::TuningServiceClient;
use portent_proto::console::v1::{BacktestRequest, Draft};
use portent_testing::wait_for;
use serde_json::{Value, json};

use crate::edits::{Yard, lines_once_there_are};
use crate::harness::{command, refusal};
use crate::operation::on_bus;

const RULES: &str = "create schema Tank(truck string, litres double);
    create constant variable double most = 50;
    create context Each partition by truck from Tank;
    @name('theft') @alarm(level=4) context Each select truck from Tank(litres > 0)#time(1 min)
        having max(litres) - litres > most;
    @name('fleet') select sum(litres) from Tank#length(9) having count(*) = 5;
    @name('echo') select truck from Tank;";

fn tank(truck: &str, time: i64, litres: i64) -> Value {
    json!({ "type": "Tank", "time": time, "truck": truck, "litres": litres })
}

fn why(yard: &Yard, rule: &str, flags: &[&str]) -> Value {
    yard.list(&[&["why", "--rule", rule, "--entity", "T1"], flags].concat()).remove(0)
}

fn finding<'a>(answer: &'a Value, kind: &str) -> &'a Value {
    let found = answer["findings"].as_array().unwrap().iter().find(|one| one["kind"] == kind);
    found.unwrap_or_else(|| panic!("nothing {kind} in {answer}"))
}

#[test]
fn an_alarm_keeps_its_evidence() {
    let (yard, start) = (Yard::open(&[]), portent_bus::now_ms());
    yard.apply(RULES, &[]);
    yard.send([
        tank("T1", start, 300),
        tank("T2", start, 9),
        tank("T1", start + 1, 0),
        tank("T1", start + 2, 220),
    ]);
    let alarm = wait_for("the alarm", || yard.list(&["alarms"]).pop());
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

    // It outlasts the events, the rule and the alarm's later updates.
    on_bus(&yard.installation, async |bus| bus.trim("events.>", u64::MAX >> 1).await.unwrap());
    yard.ask(&["rules", "remove", "yard"]);
    let ended = wait_for("the alarm to end", || {
        yard.list(&["alarms"]).pop().filter(|now| now["state"] != alarm["state"])
    });
    assert_eq!(ended["evidence"], expected);
    assert!(yard.ask(&["alarms", "--evidence"]).contains("yes  litres > 0   [litres=220]"));
}

#[test]
fn why_answers_under_the_version_of_the_moment() {
    for clock in ["replay", "live"] {
        let yard = Yard::open(&["--clock", clock]);
        yard.apply(RULES, &[]);
        let start = portent_bus::now_ms();
        yard.send([
            tank("T1", start, 300),
            tank("T2", start, 9),
            tank("T3", start, 7),
            tank("T1", start + 1, 260),
        ]);
        yard.apply(RULES, &["--set", "most=30"]);
        yard.apply(RULES, &["--shadow", "--set", "most=45"]);
        let later = portent_bus::now_ms();
        yard.send([tank("T1", later, 259)]);
        wait_for("the theft", || yard.list(&["alarms"]).pop());

        let before = why(&yard, "theft", &["--at", &(start + 1).to_string()]);
        assert_eq!(
            json!([before["set"], before["version"], before["matches"]]),
            json!(["yard", 1, 0])
        );
        let values = &finding(&before, "failed")["evidence"]["conditions"][0]["values"];
        assert_eq!(json!([values["max(litres) - litres"], values["most"]]), json!([40.0, 50.0]));

        let after = why(&yard, "theft", &[]);
        assert_eq!(
            json!([after["version"], after["last_match"], after["incomplete"]]),
            json!([2, later, false])
        );
        assert_eq!(finding(&after, "window")["count"], 3);
        assert_eq!(
            finding(&why(&yard, "theft", &["--rule-set", "yard:shadow"]), "window")["count"],
            1
        );

        let fleet = wait_for("every partition's events", || {
            Some(why(&yard, "fleet", &[])).filter(|all| all["matches"] == 1)
        });
        assert_eq!(finding(&fleet, "held")["evidence"]["conditions"][0]["values"]["count(*)"], 5);
    }
}

#[test]
fn why_says_when_the_history_is_too_short_or_the_rule_unknown() {
    let yard = Yard::open(&["--clock", "replay"]);
    let refused = |flags: &[&str]| {
        refusal(&[&["why", "--entity", "T1", "--server", &yard.server()], flags].concat())
    };
    yard.apply(RULES, &[]);
    let tail = yard.tail(&[]);
    yard.send([tank("T1", 1_000, 300)]);
    lines_once_there_are(1, &tail);
    on_bus(&yard.installation, async |bus| bus.trim("events.>", u64::MAX >> 1).await.unwrap());
    yard.send([tank("T1", 30_000, 290), tank("T1", 100_000, 280)]);
    lines_once_there_are(3, &tail);

    let said = refused(&["--rule", "theft", "--at", "2000"]);
    assert!(
        said.contains(
            "does not reach back to 1970-01-01T00:00:02.000Z: it begins at 1970-01-01T00:00:30.000Z"
        ),
        "{said}"
    );
    for (at, is_incomplete) in [("30000", true), ("100000", false)] {
        let answer = why(&yard, "theft", &["--at", at]);
        assert_eq!(
            json!([answer["history_from"], answer["incomplete"]]),
            json!([30_000, is_incomplete])
        );
    }

    assert!(refused(&["--rule", "thief"]).contains("there is no rule `thief`; there are `theft`"));
    yard.apply(RULES, &["--name", "twin"]);
    assert!(refused(&["--rule", "theft"]).contains("name one of `twin`, `yard`"));
    assert!(refused(&["--rule", "theft", "--rule-set", "twin"]).contains("was not in effect"));
}

#[test]
fn a_correction_reaches_tail_why_status_and_the_scorecard() {
    let yard = Yard::open(&[]);
    let rules = "create schema Tank(truck string, litres double);
        create context Each partition by truck from Tank;
        @name('drained') context Each select b.litres as litres
        from pattern [every a=Tank(litres > 250) -> b=Tank(litres < 100)];";
    yard.apply(rules, &[]);
    let (tail, start) = (yard.tail(&["--forecasts", "off"]), portent_bus::now_ms() - 2_000);
    yard.send([tank("T1", start, 300), tank("T1", start + 2_000, 50)]);
    lines_once_there_are(1, &tail);
    yard.send([tank("T1", start + 1_000, 90)]);

    let told = |line: &Value| json!([line["kind"], line["time"], line["fields"]["litres"]]);
    let (void, late) = ((start + 2_000, 50.0), (start + 1_000, 90.0));
    let row = |kind, (time, litres)| json!([kind, time, litres]);
    let lines = lines_once_there_are(3, &tail);
    let expected = [row("match", void), row("cancellation", void), row("match", late)];
    assert_eq!(Vec::from_iter(lines.iter().map(told)), expected);
    assert_eq!(json!([lines[0]["late"], lines[2]["late"]]), json!([null, true]));

    let answer = why(&yard, "drained", &[]);
    let account = json!([answer["matches"], answer["last_match"], answer["late_events"]]);
    assert_eq!(account, json!([1, late.0, 1]));
    let corrections = answer["corrections"].as_array().unwrap().iter().map(told);
    assert_eq!(Vec::from_iter(corrections), [row("late", late), row("cancelled", void)]);
    let said = yard.ask(&["why", "--rule", "drained", "--entity", "T1"]);
    assert!(said.contains("was cancelled") && said.contains("came late"), "{said}");

    let score = wait_for("the late match to be scored", || {
        yard.list(&["models", "scorecards"]).pop().filter(|it| it["anticipation"] == 1_000)
    });
    assert_eq!(json!([score["attempts"], score["fired"], score["failed"]]), json!([1, 1, 0]));
    wait_for("status to count it, and find no fault", || {
        let done = command(&["status", "--server", &yard.server()]).output().unwrap();
        let said = String::from_utf8_lossy(&done.stdout);
        let has_counted = said.contains("Corrected for 1 late event, with 1 cancellation.");
        (done.status.success() && has_counted).then_some(())
    });
}

#[test]
fn attributes_reach_any_type_live_in_an_answer_and_in_a_data_set() {
    let (yard, start) = (Yard::open(&[]), portent_bus::now_ms());
    let set_reserve = |litres: i64| {
        let catalog = format!("version = 1\nentities.T1.attributes.reserve = {litres}");
        yard.ask(&["catalog", "apply", &yard.installation.file("catalog.toml", catalog)]);
    };
    set_reserve(50);
    let rules = "create schema Tank(truck string, litres double, reserve double);
        @name('low') select truck, reserve from Tank(litres < reserve);";
    yard.apply(rules, &[]);
    let tail = yard.tail(&[]);
    yard.send([tank("T1", start, 40), tank("T2", start, 1)]);
    lines_once_there_are(1, &tail);
    set_reserve(10);
    yard.send([tank("T1", start + 1, 40), tank("T1", start + 2, 5)]);
    let reserves =
        lines_once_there_are(2, &tail).into_iter().map(|it| it["fields"]["reserve"].clone());
    assert_eq!(Vec::from_iter(reserves), [50.0, 10.0]);

    let answer = why(&yard, "low", &["--at", &start.to_string()]).to_string();
    assert!(answer.contains("\"reserve\":50.0"), "{answer}");

    yard.ask(&["datasets", "capture", "tanks"]);
    let matches = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let draft = Some(Draft { source: rules.to_owned(), ..Draft::default() });
        let request = BacktestRequest { draft, dataset: "tanks".into(), ..Default::default() };
        let mut client = TuningServiceClient::connect(yard.server()).await.unwrap();
        client.backtest(request).await.unwrap().into_inner().matches
    });
    assert_eq!(matches["low"], 2);
}
