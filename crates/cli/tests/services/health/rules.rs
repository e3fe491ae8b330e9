//! Tests the health conditions for rules that reach limits, or whose types or fields never arrive.

use std::sync::Arc;

use portent_bus::KvEntry;
use portent_proto::state::v1::checkpoint::State;
use portent_proto::state::v1::{Checkpoint, LocalState};
use portent_runtime::health::HealthCondition;
use portent_testing::wait_for;
use prost::Message;
use serde_json::{Value, json};

use super::problems;
use crate::harness::{
    Installation, Service, assert_contains, command, post, terminate, wait_until,
};
use crate::operation::with_bus;

const SCHEMAS: &str = "create schema Tank(truck string, mac string, litres double, fault string);
    create schema Door(truck string, open boolean);";

/// Starts every component, and applies `rules` as the set `yard`.
fn start(flags: &[&str], rules: &str) -> (Installation, Service) {
    let usual = ["--key-field", "truck", "--partitions", "1", "--grace", "1s"];
    let installation = Installation::new(&[&usual, flags].concat());
    let all = installation.serve(&["all"]);
    all.manage(&["rules", "apply", &installation.file("yard.epl", format!("{SCHEMAS}{rules}"))]);
    (installation, all)
}

fn send(all: &Service, readings: impl IntoIterator<Item = Value>) {
    all.send(Value::from_iter(readings));
}

/// A `Tank` reading from one sensor of a truck.
fn tank(truck: &str, mac: impl ToString) -> Value {
    json!({ "type": "Tank", "truck": truck, "mac": mac.to_string(), "litres": 1 })
}

fn wait_until_healthy(all: &Service) {
    wait_until("all to be well", || problems(all).is_empty());
}

#[test]
fn a_misspelt_type_or_field_is_reported_until_the_correct_spelling_arrives() {
    let rules = "@name('faulty') select truck from Tank(fault = 'leak');
        @name('low') select a.truck from Tank#lastevent as a, Door#lastevent as b where a.litres < 5;
        @name('opened') select d.truck from pattern [every d=Door(open)];";
    let (_installation, all) = start(&[], rules);
    let others = ["Dorr", "Position"].map(|ty| json!({ "type": ty, "truck": "T1" }));
    send(&all, others.into_iter().chain([json!({ "type": "Tank", "truck": "T1", "liters": 1 })]));
    let words = "`Dorr` readings, which no rule reads, while `low` of `yard` has had no `Door`";
    all.assert_raises(HealthCondition::ReadingsUnread, words);
    let words =
        "`Tank` readings with `liters` and never with `litres`, which `low` of `yard` reads";
    all.assert_raises(HealthCondition::FieldNeverArrives, words);

    send(&all, [tank("T1", "A"), json!({ "type": "Door", "truck": "T1", "open": true })]);
    wait_until_healthy(&all);
    assert!(all.manage(&["status"]).contains("`Dorr`, `Position`"));
}

#[test]
fn a_join_with_too_much_output_is_suspended_and_can_be_removed() {
    let rule = "@name('pairs') @limit(output_mib=1) select a.truck as a, b.truck as b
        from Tank#time(10 min) as a, Tank#time(10 min) as b where a.mac = b.mac;";
    let (_installation, all) = start(&[], rule);
    send(&all, (0..2_000).map(|truck| tank(&format!("T{truck}"), "A")));
    all.assert_raises(HealthCondition::RuleSuspended, "`pairs` of `yard`: it gave more results");
    all.manage(&["rules", "remove", "yard"]);
    wait_until_healthy(&all);
}

#[test]
fn an_entity_over_its_share_is_reported_and_so_is_a_rule_that_is_out_of_room() {
    let rules = "@name('sensors') @limit(keys=50)
            select truck from Tank(truck = 'BAD') group by truck, mac having count(*) > 9;
        @name('faults') select mac from Tank(fault is not null) group by mac
            having max(fault) = '';";
    let (_installation, all) = start(&["--stream-size", "16MiB"], rules);
    send(&all, (0..100).map(|mac| tank("BAD", mac)));
    let words = "`BAD`, which is over its share of `sensors`";
    all.assert_raises(HealthCondition::EntityOverShare, words);

    let fault = "x".repeat(20_000);
    let faulty = |mac: i32| json!({ "type": "Tank", "truck": format!("T{mac}"), "mac": mac, "fault": fault });
    (0..4).for_each(|batch| send(&all, (0..100).map(|mac| faulty(100 * batch + mac))));
    all.assert_raises(HealthCondition::OutOfRoom, "`faults` of `yard`");
}

#[test]
fn a_bad_value_is_read_as_null_and_status_notes_bad_values_and_nested_fields() {
    let rule = "@name('leak') select truck, litres, mac from Tank(fault = 'leak');";
    let (_installation, all) = start(&[], rule);
    let leak = |litres| json!({ "type": "Tank", "truck": "T1", "litres": litres, "fault": "leak", "radio": { "mac": "A" } });
    send(&all, [leak("unavailable"), leak("full")]);

    let status = wait_for("the note", || {
        let status = command(&["status", "--server", &all.url("api")]).output().unwrap();
        let text = String::from_utf8(status.stdout).unwrap();
        (status.status.success() && text.contains("2 or more bad values")).then_some(text)
    });
    assert_contains(&status, "`unavailable`");
    assert_contains(&status, "did you mean `radio.mac`?");
    assert_eq!(all.metric("portent_bad_values_total", ""), 2.0);
    assert_eq!(all.results().len(), 2);
    let letters = all.manage(&["dead-letters", "list", "--format", "jsonl"]);
    assert_eq!(letters.lines().count(), 1, "{letters}");
    assert_contains(&letters, "`full` is not a number");
}

#[test]
fn a_misspelt_mapping_selector_is_reported() {
    let mapping = tempfile::NamedTempFile::new().unwrap();
    let source = "version = 1\n[sources.s]\nentity = '$.id'\nfields = { mac = '$.id', litres = '$.tank.litres' }";
    std::fs::write(&mapping, source).unwrap();
    let installation = Installation::new(&["--key-field", "truck", "--partitions", "1"]);
    let all = installation.serve(&["all", "--mapping", mapping.path().to_str().unwrap()]);
    post(&(all.url("http") + "/v1/events?source=s"), &[], r#"{"id":"T1","tank":{"liters":5}}"#);
    all.assert_raises(HealthCondition::FieldNeverArrives, "did you mean `$.tank.liters`?");
}

/// Alters the rule text in a checkpoint, to imitate a release that compiles the rule differently.
#[test]
fn a_health_condition_names_a_rule_whose_state_cannot_be_restored() {
    let rule = "@name('total') select truck, count(*) from Tank#time(1 hour) group by truck;";
    let (installation, mut all) = start(&[], rule);
    send(&all, [tank("T1", "A")]);
    wait_until("a match", || !all.results().is_empty());
    terminate(&mut all);
    with_bus(&installation, async |bus| {
        let mut entry = KvEntry::new(Arc::new(bus), "state.checkpoint.matcher.0".to_owned());
        let mut checkpoint = Checkpoint::decode(entry.read().await.unwrap().unwrap()).unwrap();
        let Some(State::Inline(state)) = &mut checkpoint.state else { panic!("it is in a blob") };
        let mut saved = LocalState::decode(&**state).unwrap();
        let set = saved.deployment.as_mut().unwrap().sets[0].rule_set.as_mut().unwrap();
        set.source = set.source.replace("1 hour", "2 hours");
        *state = saved.encode_to_vec().into();
        entry.write(checkpoint.encode_to_vec().into()).await.unwrap();
    });
    let all = installation.serve(&["all"]);
    all.assert_raises(HealthCondition::StateLost, "the state of `total` of `yard`");
}
