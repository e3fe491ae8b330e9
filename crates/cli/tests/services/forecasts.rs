//! Tests early warnings, scorecards, and the export and import of forecast models.

use portent_testing::{Nats, wait_for};
use serde_json::json;

use crate::deployment::{Deployment, Results};
use crate::harness::{Installation, command, json_lines, portent, wait_for_items};

const RULES: &str = "create schema Tank(vehicle string, litres double);
    @name('empty') @anticipate(within='1 hour') @alarm(level=3)
    select vehicle, litres from Tank(litres < 10)#time(1 day) group by vehicle having count(*) = 1;";

/// Events in which two tanks drain, and the second is filled just before it would count as empty.
fn tank_events() -> String {
    let minute = |minute: i64| {
        let litres = 60.0 - 0.2 * minute as f64;
        [("T1", litres), ("T2", if minute < 220 { litres } else { 90.0 })]
            .map(|(id, litres)| json!({"time": minute * 60_000, "vehicle": id, "litres": litres}))
    };
    (0..300).flat_map(minute).map(|event| format!("{event}\n")).collect()
}

#[test]
fn early_warnings_are_confirmed_or_withdrawn_and_scored() {
    let deployment = Deployment::replay(Nats::start(), "vehicle", 2);

    deployment.apply(&deployment.file("tanks.epl", RULES));
    deployment.send(&deployment.file("tanks.jsonl", tank_events()));

    let mut alarms = wait_for_items("the alarms", 5, || deployment.list("alarms"));
    alarms.reverse();
    let [real, warnings] = [true, false]
        .map(|is_real| Vec::from_iter(alarms.iter().filter(|a| a["warning"].is_null() == is_real)));
    assert_eq!(Vec::from_iter(real.iter().map(|alarm| &alarm["entity"])), ["T1"]);
    for (vehicle, end) in [("T1", "confirmed"), ("T2", "withdrawn")] {
        let own = Vec::from_iter(warnings.iter().filter(|alarm| alarm["entity"] == vehicle));
        assert_eq!(Vec::from_iter(own.iter().map(|a| &a["warning"]["state"])), ["raised", end]);
        assert_eq!((&own[1]["warning"]["id"], &own[1]["level"]), (&own[0]["id"], &json!(3)));
    }

    let card = wait_for("a checkpoint", || {
        deployment.list("models scorecards").pop().filter(|card| card["precision"] == 0.5)
    });
    assert_eq!((&card["rule"], &card["recall"]), (&json!("empty"), &json!(1.0)));
    let precision =
        deployment.first("predictor").metric("portent_forecast_precision", "rule=\"empty\"");
    assert_eq!(precision, 0.5);
    let file = deployment.file("models", "");
    portent(&["models", "export", "tanks", &file, "--server", &deployment.server()]);
    assert!(std::fs::metadata(file).unwrap().len() > 1_000);
}

#[test]
fn a_model_from_a_recording_gives_the_forecasts_of_a_run_that_loads_it() {
    let deployment = Deployment::replay(Nats::start(), "vehicle", 2);
    let file = |name, text: &str| deployment.file(name, text);
    let (rules, events, models) =
        (file("tanks.epl", RULES), file("tanks.jsonl", &tank_events()), file("models", ""));
    let run =
        ["run", "--rules", &rules, "--events", &events, "--format", "jsonl", "--forecasts", "all"];
    let [cold, warm] = ["--save-models", "--load-models"]
        .map(|flag| portent(&[&run[..], &[flag, &models]].concat()));
    assert_ne!(cold, warm);

    let import = ["models", "import", "tanks", &models, "--server", &deployment.server()];
    deployment.apply(&file("tanks.epl", &RULES.replace("1 hour", "2 hours")));
    let refused = command(&import).output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("other steps, fields"));
    deployment.apply(&file("tanks.epl", RULES));
    portent(&import);
    deployment.send(&events);
    deployment.assert_results(&Results::sorted(json_lines(&warm)), &deployment.tail(&[]));
}

#[test]
fn on_the_live_clock_predictions_feed_rules_and_a_forecast_expires_without_input() {
    let flags = ["--key-field", "vehicle", "--partitions", "2"];
    let deployment = Deployment::start(Installation::on(Nats::start(), &flags), 2);
    let rules = "create schema Tank(vehicle string, litres double);
        @name('low') @anticipate(within='1 sec', min_probability=0)
        insert into Low select vehicle from Tank(litres < 10);
        @name('reader') select vehicle from PredictedLow;";
    deployment.apply(&deployment.file("tanks.epl", rules));
    let event = json!({"time": portent_runtime::now_ms(), "vehicle": "T1", "litres": 50});
    deployment.send(&deployment.file("tanks.jsonl", format!("{event}\n")));

    let tail = deployment.tail(&[]);
    let lines =
        wait_for("an outcome", || Some(tail.output()).filter(|out| out.matches('\n').count() == 3));
    let mut output = Vec::from_iter(
        json_lines(&lines).iter().map(|l| json!([l["kind"], l["rule"], l["entity"]]).to_string()),
    );
    output.sort();
    assert_eq!(
        output,
        [r#"["forecast","low","T1"]"#, r#"["match","reader","T1"]"#, r#"["outcome","low","T1"]"#]
    );
}
