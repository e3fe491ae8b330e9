//! Tests alarms from their raising to their end, as operators and destinations see them.

use std::collections::BTreeSet;

use portent_testing::{free_address, wait_for};
use serde_json::{Value, json};

use super::{alertmanager, alertmanager_with, alerts};
use crate::deployment::Deployment;
use crate::harness::{
    Installation, assert_contains, example, json_lines, pick, portent, post, wait_until,
};
use crate::webhook::{SECRET, Webhook};

/// Flags for the replay clock, with alarms still delivered.
const REPLAY: [&str; 3] = ["--clock", "replay", "--notify-on-replay"];

const TANK_RULES: &str = "create schema Tank(truck string, litres double);
    @name('low') @alarm(off_delay='1 min')
    select truck, litres, case when litres < 10 then 5 else 3 end as level from Tank(litres < 50);";

const DOOR_RULES: &str = "create schema Door(truck string, open boolean);
    @name('door_open') @alarm(level=3, cleared_by='door_closed')
    select a.truck as truck from pattern
    [every a=Door(open) -> (timer:interval(10 min) and not Door(truck = a.truck, not open))];
    @name('door_closed') select truck from Door(not open);";

/// An installation with rules and one webhook.
struct System {
    deployment: Deployment,
    webhook: Webhook,
}

impl System {
    /// Starts the services and applies `rules`. `more` is TOML to append to the file of
    /// destinations, right after the webhook's keys.
    fn start(flags: &[&str], rules: &str, more: &str) -> Self {
        let flags = [&["--key-field", "truck", "--partitions", "2"], flags].concat();
        let (mut installation, webhook) = (Installation::new(&flags), Webhook::answering(204));
        installation.add_destinations(&(webhook.toml_table("a") + more), SECRET);
        let system = Self { deployment: Deployment::start(installation, 2), webhook };
        system.apply(rules);
        system
    }

    fn apply(&self, rules: &str) {
        self.deployment.apply(&self.deployment.file("rules.epl", rules));
    }

    fn send(&self, events: impl IntoIterator<Item = Value>) {
        self.deployment.send(&self.deployment.installation.events_file(events));
    }

    /// Runs `portent alarms` with these arguments, and returns its JSON lines.
    fn alarms(&self, words: &[&str]) -> Vec<Value> {
        let flags = ["--server", &self.deployment.server(), "--format", "jsonl"];
        json_lines(&portent(&[&["alarms"], words, &flags].concat()))
    }

    /// Waits until an entity has an alarm in this state, and returns its id.
    fn wait_for_alarm(&self, entity: &str, state: &str) -> String {
        wait_for(&format!("an alarm of {entity} to be {state}"), || {
            let mut alarms = self.alarms(&["--entity", entity]).into_iter();
            Some(alarms.find(|alarm| alarm["state"] == state)?["id"].as_str()?.to_owned())
        })
    }

    /// Waits until the webhook has received the change `last` for an entity, and returns all of
    /// that entity's changes.
    fn wait_for_change(&self, entity: &str, last: &str) -> Vec<String> {
        wait_for(&format!("the webhook to hear that {entity} is {last}"), || {
            let own =
                self.webhook.accepted().into_iter().filter(|event| event["subject"] == entity);
            let changes = Vec::from_iter(own.map(|event| text(&event["data"]["change"])));
            changes.iter().any(|change| change == last).then_some(changes)
        })
    }

    fn kill(&mut self, component: &'static str) {
        drop(self.deployment.remove(component));
    }
}

/// The text of a JSON string. Empty for any other value.
fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// The time, in epoch milliseconds, that is `second` seconds after a fixed start.
fn time_ms_at(second: i64) -> i64 {
    1_700_000_000_000 + 1_000 * second
}

/// A tank reading dated `second` seconds after the fixed start of [`time_ms_at`].
fn tank(second: i64, truck: &str, litres: u32) -> Value {
    json!({ "time": time_ms_at(second), "truck": truck, "litres": litres })
}

/// A reading of truck T1 at an absolute time, for the live clock.
fn live_tank(time_ms: i64, litres: u32) -> Value {
    json!({ "time": time_ms, "truck": "T1", "litres": litres })
}

#[test]
fn nine_matches_of_a_theft_are_one_alarm_and_a_replay_notifies_only_if_asked() {
    let rules = std::fs::read_to_string(example("truck-paper.epl")).unwrap();
    let mut system = System::start(&REPLAY[..2], &rules, "");
    let theft = |start: i64| {
        let litres = |step| if step < 10 { 300 } else { 250 };
        (0..30).map(move |step| {
            json!({ "time": time_ms_at(start + step), "truck": "T1", "mac": "AAA8", "sensorValue": litres(step) })
        })
    };
    system.send(theft(0).chain(theft(3_600).take(1)));
    system.wait_for_alarm("", "cleared");
    let [alarm] = &system.alarms(&[])[..] else { panic!("there is not one alarm") };
    assert_eq!(
        pick(alarm, &["matches", "time", "changed"]),
        json!([9, time_ms_at(10), time_ms_at(319)])
    );

    // On the replay clock without `--notify-on-replay`, the alarm sink withholds alarm updates from
    // the webhook. Stop it cleanly, so that it saves its cursor past them. Otherwise it would send
    // them when it restarts with that flag.
    let sink = system.deployment.first("alarm-sink");
    wait_until("the sink to spare it", || sink.log().contains("--notify-on-replay"));
    system.deployment.stop("alarm-sink");
    assert!(system.webhook.deliveries().is_empty());
    system.deployment.installation.flags.push(REPLAY[2].to_owned());
    system.deployment.add("alarm-sink");
    system.send(theft(3_601));
    wait_for("the second theft", || {
        system.webhook.accepted().into_iter().find(|it| it["data"]["time"] == time_ms_at(3_611))
    });
}

#[test]
fn each_alarm_state_reaches_the_webhook_alertmanager_and_the_audit_trail() {
    let address = free_address();
    let manager = format!("[alertmanagers.b]\nurl = 'http://{address}'\nresolve_after = '1h'");
    let system = System::start(&REPLAY, TANK_RULES, &manager);
    let _alertmanager = alertmanager(&system.deployment.installation, address);
    let shows = |expected: Value| {
        wait_for(&format!("the alerts {expected}"), || {
            let brief = |it: &Value| json!([it["labels"]["level"], it["annotations"]["state"]]);
            (Value::from_iter(alerts(address)?.iter().map(brief)) == expected).then_some(())
        })
    };
    system.send([tank(0, "T1", 40), tank(1, "T1", 30)]);
    let id = &system.wait_for_alarm("T1", "raised");
    shows(json!([["3", "raised"]]));
    system.alarms(&["ack", id, "--operator", "Åsa", "--note", "on my way"]);
    shows(json!([["3", "acknowledged"]]));
    system.send([tank(2, "T1", 5)]);
    shows(json!([["5", "raised"]]));

    system.alarms(&["shelve", id, "--until", &time_ms_at(200).to_string()]);
    shows(json!([]));
    system.send([tank(3, "T1", 90), tank(170, "T1", 5), tank(190, "T1", 5), tank(210, "T2", 90)]);
    shows(json!([["5", "raised"]]));
    system.send([tank(211, "T1", 90), tank(300, "T2", 90)]);
    shows(json!([]));
    assert_eq!(system.alarms(&["--open"])[0]["state"], "cleared");
    assert_eq!(system.alarms(&["ack", id])[0]["state"], "closed");

    let mut trail = system.alarms(&["trail", id]);
    trail.reverse();
    let changes = Vec::from_iter(trail.iter().map(|update| text(&update["change"])));
    let [before, shelved, after] = [
        "raised acknowledged escalated shelved",
        "cleared recurred",
        "unshelved cleared acknowledged",
    ];
    assert_eq!(changes.join(" "), [before, shelved, after].join(" "));
    assert_eq!([&trail[1]["operator"], &trail[1]["note"]], ["Åsa", "on my way"]);
    wait_until("the last update", || system.webhook.accepted().len() >= 7);
    assert_eq!(system.wait_for_change("T1", "cleared").join(" "), [before, after].join(" "));

    let listed = system.alarms(&[]);
    assert_eq!((listed.len(), &listed[0]["state"]), (1, &json!("closed")));
    let refused = system.deployment.refusal(&format!("alarms ack {id}"));
    assert_contains(&refused, "no open alarm");
    assert!(system.alarms(&["--open"]).is_empty());
}

#[test]
fn a_restarted_alertmanager_is_sent_the_firing_alarms_again() {
    let address = free_address();
    let manager = format!("[alertmanagers.b]\nurl = 'http://{address}'\nresolve_after = '8s'");
    let system = System::start(&REPLAY, TANK_RULES, &manager);
    let first = alertmanager(&system.deployment.installation, address);
    system.send([tank(0, "T1", 40), tank(1, "T1", 90), tank(100, "T2", 40)]);
    let delivered =
        || system.deployment.first("alarm-sink").metric("portent_delivery_delivered_total", "\"b-");
    wait_until("two raisings and a clearing", || delivered() == 3.0);
    drop(first);
    let _second = alertmanager(&system.deployment.installation, address);
    let alerts = wait_for("a reminder", || alerts(address).filter(|alerts| !alerts.is_empty()));
    assert_eq!(Vec::from_iter(alerts.iter().map(|alert| &alert["labels"]["entity"])), ["T2"]);
}

#[test]
fn an_alarm_that_clears_while_alertmanager_is_down_still_notifies() {
    let (address, pager) = (free_address(), Webhook::answering(200));
    let system =
        System::start(&REPLAY, TANK_RULES, &format!("[alertmanagers.b]\nurl = 'http://{address}'"));
    // Date the readings in the future. Alertmanager delays its first notification until
    // `group_wait` after an alert's start, and the test needs that delay not to have passed yet.
    let later = |second: i64, litres| live_tank(portent_runtime::now_ms() + 1_000 * second, litres);
    system.send([later(3_600, 40), later(3_601, 90), later(3_700, 90)]);
    system.wait_for_alarm("T1", "cleared");
    let config = format!(
        "route: {{ receiver: pager, group_wait: 2s }}\n\
         receivers: [{{ name: pager, webhook_configs: [{{ url: '{}' }}] }}]",
        pager.url()
    );
    let _alertmanager = alertmanager_with(&system.deployment.installation, address, &config);
    let alert = &wait_for("a page", || pager.deliveries().pop()).event()["alerts"][0];
    assert_eq!([&alert["status"], &alert["annotations"]["state"]], ["firing", "cleared"]);
}

#[test]
fn after_a_webhook_outage_the_alarm_of_the_highest_level_is_delivered_early() {
    let mut system = System::start(&REPLAY, TANK_RULES, "concurrency = 1");
    system.webhook.answer(503);
    system.send(
        (0..200).map(|number| tank(0, &format!("T{number}"), 40)).chain([tank(1, "T199", 5)]),
    );
    wait_until("every update to wait", || {
        let sink = system.deployment.first("alarm-sink");
        sink.metric("portent_delivery_unfinished", "") == 201.0
    });
    system.kill("alarm-sink");
    system.webhook.answer(204);
    system.deployment.add("alarm-sink");
    wait_until("every update", || system.webhook.accepted().len() == 201);
    assert_eq!(system.wait_for_change("T199", "escalated"), ["raised", "escalated"]);
    let first = system.webhook.accepted().iter().position(|event| event["subject"] == "T199");
    assert!(first < Some(50), "{first:?}");
}

#[test]
fn an_abandoned_update_is_resent_once_unless_a_later_update_was_delivered() {
    let mut system = System::start(&REPLAY, TANK_RULES, "give_up_after = '1ms'");
    system.webhook.answer(400);
    system.send([tank(0, "T1", 40), tank(0, "T2", 40), tank(1, "T2", 5)]);
    wait_until("three dead letters", || system.deployment.list("dead-letters list").len() == 3);
    system.webhook.answer(204);
    system.send([tank(2, "T1", 5)]);
    system.wait_for_change("T1", "escalated");
    system.deployment.stop("alarm-sink");
    system.deployment.add("alarm-sink");

    let refused = system.deployment.refusal("alarms resend b");
    assert_contains(&refused, "no destination is called");
    assert_eq!(system.alarms(&["resend", "a"]), [json!({ "updates": 3 })]);
    assert_eq!(system.wait_for_change("T2", "escalated"), ["raised", "escalated"]);
    assert_eq!(system.wait_for_change("T1", "escalated"), ["escalated"]);
    assert_eq!(system.alarms(&["resend", "a"]), [json!({ "updates": 0 })]);
}

#[test]
fn a_sink_failover_never_delivers_raised_after_cleared() {
    let mut system = System::start(&REPLAY, TANK_RULES, "");
    let trucks = Vec::from_iter((0..20).map(|number| format!("T{number}")));
    // The first alarm sink is killed when its deliveries of `raised` have failed and every alarm
    // has cleared. Its successor is killed as soon as it has delivered a `cleared`, to catch it
    // before it has saved its progress.
    system.webhook.answer(500);
    let all = |second, litres| trucks.iter().map(move |truck| tank(second, truck, litres));
    system.send(all(0, 40).chain(all(1, 90)).chain([tank(100, "T0", 90)]));
    trucks.iter().for_each(|truck| _ = system.wait_for_alarm(truck, "cleared"));
    wait_until("retries", || system.webhook.deliveries().len() > trucks.len());
    system.kill("alarm-sink");
    system.webhook.answer(204);
    system.deployment.add("alarm-sink");
    wait_for("a clearing", || {
        system.webhook.accepted().into_iter().find(|it| it["data"]["firing"] == false)
    });
    system.kill("alarm-sink");
    system.deployment.add("alarm-sink");

    system.send([tank(200, "last", 40)]);
    system.wait_for_change("last", "raised");
    trucks.iter().for_each(|truck| _ = system.wait_for_change(truck, "cleared"));
    for truck in &trucks {
        let mut changes = system.wait_for_change(truck, "cleared");
        changes.dedup();
        assert_eq!(changes, ["raised", "cleared"], "{truck}");
    }
}

#[test]
fn a_crash_before_delivery_and_then_an_edit_keep_the_alarm_and_its_id() {
    let mut system = System::start(&[], TANK_RULES, "");
    let report = |system: &System, truck: &str| {
        let reading = json!({ "truck": truck, "litres": 40 }).to_string();
        assert_eq!(
            post(&format!("{}/v1/events", system.deployment.ingest_url()), &[], reading).0,
            200
        );
    };
    // Set up two cases for the sink's crash: T1's alarm has had a failed delivery, and T2 matches
    // while the sink is down.
    system.webhook.answer(503);
    report(&system, "T1");
    wait_for("a first try", || system.webhook.deliveries().pop());
    let tried = text(&system.webhook.deliveries()[0].event()["id"]);
    system.kill("alarm-sink");
    report(&system, "T2");
    let tail = system.deployment.tail(&[]);
    wait_for("the second match", || {
        json_lines(&tail.output()).into_iter().find(|line| line["entity"] == "T2")
    });
    system.kill("matcher");
    system.deployment.add("matcher");
    system.apply(&TANK_RULES.replace("'low'", "'lower'").replace("< 50", "< 20"));
    system.webhook.answer(204);
    system.deployment.add("alarm-sink");

    for (truck, id) in [("T1", tried), ("T2", system.wait_for_alarm("T2", "closed"))] {
        assert_eq!(system.wait_for_change(truck, "cleared"), ["raised", "cleared"]);
        let raised =
            system.webhook.accepted().into_iter().find(|event| event["subject"] == truck).unwrap();
        assert_eq!(raised["id"], id);
        assert_eq!(pick(&raised["data"], &["rule", "rule_set_version"]), json!(["low", 1]));
    }
}

#[test]
fn on_the_live_clock_an_alarm_clears_and_is_unshelved_without_a_further_reading() {
    let system = System::start(&[], &TANK_RULES.replace("1 min", "1 sec"), "");
    let now_ms = portent_runtime::now_ms();
    system.send([live_tank(now_ms, 40), live_tank(now_ms + 1, 90)]);
    let id = &system.wait_for_alarm("T1", "cleared");
    let refused = system.deployment.refusal(&format!("alarms shelve {id} --until 2020-01-01"));
    assert_contains(&refused, "in the future");
    system.alarms(&["shelve", id, "--for", "5s"]);
    let changes = system.wait_for_change("T1", "unshelved");
    assert_eq!(changes, ["raised", "cleared", "shelved", "unshelved"]);
}

#[test]
fn a_late_normal_reading_within_the_on_delay_cancels_the_alarm_despite_a_crash() {
    let rules = TANK_RULES.replace("off_delay='1 min'", "on_delay='1 sec'");
    let (mut system, now_ms) = (System::start(&[], &rules, ""), portent_runtime::now_ms());
    system.send([live_tank(now_ms, 40), live_tank(now_ms + 1_000, 40)]);
    let id = system.wait_for_alarm("T1", "raised");
    system.kill("alarm-sink");
    system.send([live_tank(now_ms + 500, 90), live_tank(now_ms + 1_500, 90)]);
    system.deployment.add("alarm-sink");
    let mut changes = system.wait_for_change("T1", "cancelled");
    changes.dedup();
    assert_eq!(changes, ["raised", "cancelled"]);
    let [alarm] = &system.alarms(&[])[..] else { panic!("there is not one alarm") };
    assert_eq!(pick(alarm, &["id", "change", "firing"]), json!([id, "cancelled", false]));
}

#[test]
fn an_open_door_alarm_clears_when_the_door_closes_even_exactly_at_the_deadline() {
    let system = System::start(&REPLAY, DOOR_RULES, "");
    let door =
        |second, truck, open| json!({ "time": time_ms_at(second), "truck": truck, "open": open });
    system.send(["T1", "T2", "T3"].map(|truck| door(0, truck, true)));
    system.send([door(599, "T3", false), door(600, "T1", false), door(90_000, "T3", false)]);
    assert_eq!(system.wait_for_change("T1", "cleared"), ["raised", "cleared"]);
    let id = system.wait_for_alarm("T2", "raised");
    assert_eq!(system.alarms(&["clear", &id])[0]["revision"], 2);
    assert_eq!(system.wait_for_change("T2", "cleared"), ["raised", "cleared"]);
    assert!(system.alarms(&["--entity", "T3"]).is_empty());
}

#[test]
fn a_flood_of_alarms_across_partitions_is_delivered_in_groups_and_loses_none() {
    let system = System::start(&REPLAY, TANK_RULES, "group_floods = '2s'");
    system.send((0..200).map(|number| tank(0, &format!("T{number}"), 40)));
    let (alone, groups) = wait_for("every alarm", || {
        let accepted = system.webhook.accepted().into_iter();
        let (alone, groups): (Vec<_>, Vec<_>) =
            accepted.partition(|event| event["type"] == "portent.alarm.v1");
        let members = groups.iter().flat_map(|event| event["data"]["alarms"].as_array().unwrap());
        let all = alone.iter().map(|event| &event["data"]).chain(members);
        (BTreeSet::from_iter(all.map(|alarm| text(&alarm["entity"]))).len() == 200)
            .then_some((alone, groups))
    });
    let floods = BTreeSet::from_iter(groups.iter().map(|event| text(&event["data"]["flood"])));
    assert!(alone.len() == 10 && floods.len() == 1 && groups.len() < 20, "{alone:?} {floods:?}");
}

#[test]
fn a_destination_filters_by_rule_level_and_catalog_attributes() {
    let route = "rules = 'low'\nmin_level = 5\nconcurrency = 1\n\
                 attributes = { fleet = ['north', 'east'], axles = 3 }";
    let other = "@name('other') @alarm(level=6) select truck from Tank;";
    let mut system = System::start(&REPLAY, &format!("{TANK_RULES}{other}"), route);
    let catalog = "default_model = 'm'\nmodels.m.attributes = { fleet = 'east', axles = 3 }\n\
                   [entities]\nT1.attributes.fleet = 'north'\nT2.attributes.fleet = 'south'\n\
                   T3.attributes.axles = 2";
    system.deployment.apply_catalog(catalog);
    system.send([tank(0, "T1", 40), tank(1, "T1", 5), tank(2, "T2", 5), tank(3, "T3", 5)]);
    system.wait_for_change("T1", "escalated");
    wait_until("every alarm", || system.alarms(&[]).len() == 6);

    // Swap the attributes of T1 and T2 while their alarms are open.
    system.deployment.stop("alarm-sink");
    let swapped = catalog.replace("T1", "T0").replace("T2", "T1").replace("T0", "T2");
    system.deployment.apply_catalog(&swapped);
    system.deployment.add("alarm-sink");
    system.send([tank(9, "T1", 90), tank(9, "T2", 90), tank(9, "T3", 90), tank(100, "T1", 90)]);
    ["T1", "T2", "T3"].iter().for_each(|truck| _ = system.wait_for_alarm(truck, "cleared"));
    system.wait_for_change("T1", "cleared");
    system.send([tank(101, "T1", 5), tank(102, "T2", 5), tank(103, "unlisted", 5)]);
    ["T2", "unlisted"].iter().for_each(|truck| _ = system.wait_for_change(truck, "raised"));

    let brief = |event: Value| {
        let data = &event["data"];
        [&data["entity"], &data["change"], &data["attributes"]["fleet"]].map(text).join(" ")
    };
    assert_eq!(
        Vec::from_iter(BTreeSet::from_iter(system.webhook.accepted().into_iter().map(brief))),
        ["T1 cleared north", "T1 escalated north", "T2 raised north", "unlisted raised east"]
    );
}

#[test]
fn a_silence_alarm_stays_raised_until_the_device_reports_again() {
    let rules = "create schema Silence(truck string, mac string, silent boolean);
        create schema Tank(truck string, litres double);
        @name('silent') @alarm(level=2, cleared_by='heard') select truck, mac from Silence(silent);
        @name('heard') select truck, mac from Silence(not silent);";
    let system = System::start(&[], rules, "");
    system.deployment.apply_catalog("entities.T1.silent_after = '1 sec'");
    system.wait_for_change("T1", "raised");
    system.send([
        json!({ "type": "Tank", "time": portent_runtime::now_ms(), "truck": "T1", "litres": 1 }),
    ]);
    system.wait_for_change("T1", "cleared");
    let cleared =
        system.webhook.accepted().into_iter().find(|event| event["data"]["change"] == "cleared");
    assert_eq!(cleared.unwrap()["data"]["reason"], "a match ended its condition");
}
