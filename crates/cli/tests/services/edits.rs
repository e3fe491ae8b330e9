//! Tests editing rules while the services run them.

use portent_testing::wait_for;
use serde_json::{Value, json};

use crate::all_in_one::{AllInOne, wait_for_lines};
use crate::harness::{Installation, json_lines, wait_for_items, wait_until};
use crate::webhook::{SECRET, Webhook};

/// A `Tank` event of truck T1.
fn tank(time: i64, litres: i64) -> Value {
    json!({ "type": "Tank", "time": time, "truck": "T1", "litres": litres })
}

/// The rows of `rules apply --dry-run`, with single spaces between the cells.
fn dry_run_rows(system: &AllInOne, rules: &str, flags: &[&str]) -> Vec<String> {
    let table = system.apply(rules, &[flags, &["--dry-run"]].concat());
    table.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace()).join(" ")).collect()
}

#[test]
fn a_threshold_that_changes_mid_window_keeps_the_window_and_applies_at_once() {
    let rules = "create schema Tank(truck string, litres int);
        create constant variable int total = 1000;
        create context Each partition by truck from Tank;
        @name('having') context Each select sum(litres) as sum from Tank#length(5) having sum(litres) > 900;
        @name('variable') context Each select sum(litres) as sum from Tank#time(1 hour) having sum(litres) > total;
        @name('filter') context Each select sum(litres) as sum from Tank(litres < 5)#length(5) having count(*) = 4;
        @name('where') context Each select sum(litres) as sum from Tank#length(5) where litres < 5 having count(*) = 4;
        @name('step') select a.litres + b.litres as sum from pattern
            [every a=Tank(litres = 1) -> b=Tank(truck = a.truck, litres > a.litres + 900) where timer:within(1 hour)];
        context Each insert into Total select truck, sum(litres) as sum from Tank#length(5);
        @name('untouched') select sum from Total(sum > 7);
        @name('longer') context Each select sum(litres) as sum from Tank#length(6) having last(litres) = 8;
        @name('gone') select litres as sum from Tank(litres = 8);";
    let added = "@name('new') context Each select sum(litres) as sum from Tank; @name('having')";
    let edited = rules
        .replace("900", "5")
        .replace("< 5", "< 9")
        .replace("length(6)", "length(7)")
        .replace("@name('gone') select litres as sum from Tank(litres = 8);", "")
        .replace("@name('having')", added);
    let setting = ["--set", "total=5"];

    for clock in ["replay", "live"] {
        let (system, start) = (AllInOne::start(&["--clock", clock]), portent_bus::now_ms());
        system.apply(rules, &[]);
        system.send([tank(start, 1), tank(start + 1, 2), tank(start + 2, 4)]);
        assert_eq!(
            dry_run_rows(&system, &edited, &setting),
            [
                "new added -",
                "having kept -",
                "variable kept -",
                "filter kept -",
                "where kept -",
                "step kept -",
                "into:Total kept -",
                "untouched kept -",
                "longer reset of a change to its window",
                "gone removed -",
            ]
        );
        assert_eq!(system.list(&["rules", "history", "yard"]).len(), 1);

        system.apply(&edited, &setting);
        system.send([tank(start + 3, 8)]);
        let lines = wait_for_lines(8, &system.tail(&["--forecasts", "off"]));
        let sum = |line: &Value| {
            (line["rule"].as_str().unwrap().to_owned(), line["fields"]["sum"].clone())
        };
        let expected = json!({
            "having": 15, "variable": 15, "filter": 15, "where": 15, "step": 9, "untouched": 15,
            "new": 8, "longer": 8,
        });
        assert_eq!(Value::from_iter(lines.iter().map(sum)), expected, "on the {clock} clock");
    }
}

#[test]
fn a_model_outlives_edits_to_other_rules_and_to_its_own_thresholds() {
    let rules = "create schema Tank(truck string, litres int);
        @name('drain') CONDITION Tank(litres > 50) AS high -> Tank(litres < 10)
            PARTITION BY truck WITHIN 1 sec ACTION new Drained(high.truck);
        @name('other') select truck from Tank#length(2) having min(litres) < 0;";
    let edited = rules.replace("length(2)", "length(3)").replace("< 10", "< 11");
    let rounds = |rounds: std::ops::Range<i64>| {
        rounds.flat_map(|round| [tank(round * 2_000, 60), tank(round * 2_000 + 1, 5)])
    };
    let system = AllInOne::start(&["--clock", "replay"]);
    system.apply(rules, &[]);
    system.send(rounds(0..20));
    system.apply(&edited, &[]);
    system.send(rounds(20..21));
    system.apply(&edited.replace("1 sec", "2 sec"), &[]);
    system.send(rounds(21..22).chain([json!({ "time": 99_000 })]));

    let lines = wait_for_lines(3 * 22, &system.tail(&["--forecasts", "all"]));
    let forecasts = lines.iter().filter(|line| line["kind"] == "forecast");
    let chances = Vec::from_iter(forecasts.map(|line| line["probability"].as_f64().unwrap()));
    assert!(chances[0] < 0.6 && chances[19] > 0.8 && chances[20] > 0.8, "{chances:?}");
    assert_eq!(chances[21], chances[0]);
}

#[test]
fn a_dry_run_reports_resets_of_models_and_of_rules_that_read_predictions() {
    let rules = "create schema Tank(truck string, litres int);
        @name('low') @anticipate(within='1 min') insert into Low select truck from Tank(litres < 10);
        @name('reader') select count(*) from PredictedLow#length(5);";
    let system = AllInOne::start(&[]);
    system.apply(rules, &[]);
    assert_eq!(
        dry_run_rows(&system, &rules.replace("10", "20"), &[]),
        ["low kept -", "reader kept -"]
    );
    let reset = dry_run_rows(&system, &rules.replace("1 min", "2 min").replace("(5)", "(6)"), &[]);
    let model = "low model reset of a change to what is forecast";
    assert_eq!(reset, [model, "reader reset of a change to its window"]);
}

#[test]
fn a_shadow_set_gives_results_marked_as_shadow_and_notifies_nobody() {
    let rules = "create schema Tank(truck string, litres int);
        @name('low') @alarm(level=3) select truck, litres from Tank(litres < 10);";
    let draft = rules
        .replace("10)", "50)")
        .replace("@alarm", "@anticipate(within='1 hour', min_probability=0) @alarm");
    let webhook = Webhook::answering(204);
    let mut installation = Installation::new(&["--key-field", "truck", "--partitions", "1"]);
    installation.add_webhook(webhook.url(), SECRET);
    let system = AllInOne::on(installation, &[]);
    system.apply(rules, &[]);
    assert_eq!(system.apply(&draft, &["--shadow"]), "yard:shadow: version 1 is in effect\n");

    let (tail, start) = (system.tail(&[]), portent_bus::now_ms());
    system.send([tank(start, 80), tank(start + 1, 40)]);
    wait_until("the draft's forecast", || tail.output().contains("\"outcome\""));
    system.send([tank(start + 2, 5)]);
    let of_kind = |kind: &str| {
        let lines = json_lines(&tail.output()).into_iter().filter(|line| line["kind"] == kind);
        Vec::from_iter(lines.map(|line| json!([line["fields"]["litres"], line["shadow"]])))
    };
    let matches = wait_for("three matches", || Some(of_kind("match")).filter(|all| all.len() == 3));
    assert_eq!(matches, [json!([40, true]), json!([5, null]), json!([5, true])]);
    assert_eq!(of_kind("forecast")[0][1], true);
    assert!(system.manage(&["tail", "--from-start", "--idle-exit", "1s"]).contains("low (shadow)"));

    let delivered = wait_for_items("the real alarm", 1, || webhook.deliveries());
    let sets = delivered.iter().map(|it| it.event()["data"]["rule_set"].clone());
    assert_eq!(Vec::from_iter(sets), ["yard"]);
    let alarms = system.list(&["alarms"]);
    assert_eq!(Vec::from_iter(alarms.iter().map(|alarm| &alarm["set"])), ["yard"]);
}
