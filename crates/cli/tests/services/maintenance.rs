//! Tests that backup, restore and repartition lose no results, alarms or state.

use std::collections::BTreeSet;

use portent_testing::{Nats, wait_for};
use serde_json::{Value, json};

use crate::deployment::{Deployment, Results};
use crate::faults::ALARM_RULES;
use crate::harness::{
    Installation, assert_contains, error_of, example, json_lines, portent, wait_for_items,
    wait_until,
};
use crate::replay::FleetCase;
use crate::webhook::{SECRET, Webhook};

const REPLAY_FLAGS: [&str; 4] = ["--clock", "replay", "--key-field", "vehicle"];

/// Splits a fleet's events into `count` files of equal size. Returns each file's path, with the
/// results of `portent run` on all events up to that file's end.
fn split_events(
    installation: &Installation,
    fleet: &FleetCase,
    count: usize,
) -> Vec<(String, Results)> {
    let events = std::fs::read_to_string(&fleet.events).unwrap();
    let (lines, mut so_far) = (Vec::from_iter(events.split_inclusive('\n')), String::new());
    let part = |(number, part): (usize, &[&str])| {
        so_far += &part.concat();
        let expected =
            Results::of_run(&fleet.rules, &installation.file("so-far.jsonl", &so_far), "vehicle");
        (installation.file(&format!("part-{number}.jsonl"), part.concat()), expected)
    };
    lines.chunks(lines.len().div_ceil(count)).enumerate().map(part).collect()
}

/// Waits until there are as many alarms as the expected matches should raise, and returns them.
/// Early warnings are left out.
fn wait_for_alarms(deployment: &Deployment, expected: &Results) -> Vec<Value> {
    let raised: usize = ALARM_RULES.iter().map(|rule| expected.alarm_count(rule)).sum();
    let alarms = wait_for_items("every alarm", raised, || {
        let alarms = deployment.list("alarms --all").into_iter();
        alarms.filter(|alarm| alarm["warning"].is_null()).collect()
    });
    let ids = BTreeSet::from_iter(alarms.iter().map(|alarm| alarm["id"].to_string()));
    assert_eq!((alarms.len(), ids.len()), (raised, raised));
    alarms
}

fn acknowledge_raised_alarms(deployment: &Deployment) {
    let open = deployment.list("alarms --open --all");
    let raised = open.iter().filter(|alarm| alarm["state"] == "raised");
    let ids = Vec::from_iter(raised.map(|alarm| alarm["id"].as_str().unwrap()));
    assert!(ids.len() > 3);
    deployment.manage(&format!("alarms ack {}", ids.join(" ")));
}

fn stop_and_repartition(deployment: &mut Deployment, partitions: u32) {
    deployment.stop_all();
    let url = deployment.installation.nats.url();
    portent(&["repartition", "--partitions", &partitions.to_string(), "--nats", &url]);
}

#[test]
fn a_backup_taken_with_unprocessed_events_resumes_in_an_empty_nats() {
    let webhook = Webhook::answering(204);
    let install = || {
        let mut installation =
            Installation::new(&[&REPLAY_FLAGS[..], &["--notify-on-replay"]].concat());
        installation.add_webhook(webhook.url(), SECRET);
        installation.flags.extend(["--partitions", "4"].map(String::from));
        installation
    };
    let mut old = Deployment::start(install(), 4);
    let fleet = FleetCase::simulate(&old.installation, "4min");
    let parts = split_events(&old.installation, &fleet, 4);
    old.apply_catalog("entities.T = {}");
    old.apply(&example("road.epl"));
    old.manage("rules remove road");
    old.apply(&fleet.rules);
    old.send(&parts[0].0);
    let theft = wait_for_alarms(&old, &parts[0].1)
        .into_iter()
        .find(|it| it["rule"] == "fuel_theft")
        .unwrap();
    old.manage(&format!("alarms ack {} --note seen", theft["id"].as_str().unwrap()));
    old.manage("datasets capture morning");
    let labels = old.file("labels.csv", format!("start,end\n{0},{0}\n", theft["time"]));
    old.manage(&format!("datasets label morning {labels}"));
    let stored =
        ["rules history road", "rules show fleet", "catalog show", "datasets labels morning"];
    let kept = stored.map(|line| old.manage(line));

    // Stop some components at different times, so that the backup finds each at a different
    // position in the events. The others keep running.
    old.stop("alarm-sink");
    old.send(&parts[1].0);
    old.stop("predictor");
    drop(old.remove("matcher"));
    old.send(&parts[2].0);
    let (file, url) = (old.file("portent.backup", ""), old.installation.nats.url());
    portent(&["backup", &file, "--nats", &url]);
    assert!(error_of(&["restore", &file, "--nats", &url]).contains("--replace"));
    assert!(error_of(&["restore", &file, "--nats", &url, "--replace"]).contains("is running"));

    let new = install();
    let (whole, url) = (std::fs::read(&file).unwrap(), new.nats.url());
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&whole[..whole.len() - 3], &whole[..20], &flipped] {
        let refusal = error_of(&["restore", &new.file("damaged", damaged), "--nats", &url]);
        assert_contains(&refusal, "damaged");
    }
    portent(&["restore", &file, "--nats", &url]);
    let mut new = Deployment::start(new, 4);
    assert_eq!(stored.map(|line| new.manage(line)), kept);
    assert!(new.manage(&format!("rules apply {}", fleet.rules)).contains("already in effect"));
    new.add("optimizer");
    new.manage("jobs start --rule-set fleet --rule fuel_theft --dataset morning --evaluations 5");

    // Send the last part of the events. Its forecasts equal the expected ones only if the forecast
    // models were restored, and its matches only if the rules' windows were.
    new.send(&parts[3].0);
    let mut rest = Results(fleet.expected.0.clone());
    parts[2].1.0.iter().for_each(|line| drop(rest.0.remove(rest.0.binary_search(line).unwrap())));
    new.assert_results(&rest, &new.tail(&[]));
    let alarms = wait_for_alarms(&new, &fleet.expected);
    let trail = new.manage(&format!("alarms trail {}", theft["id"].as_str().unwrap()));
    assert_contains(&trail, "seen");
    acknowledge_raised_alarms(&new);

    let delivered = wait_for("every alarm to be delivered", || {
        let events = webhook.accepted();
        let raisings = events.iter().map(|it| &it["data"]).filter(|it| it["change"] == "raised");
        let is_raised = |alarm: &Value| raisings.clone().any(|it| it["id"] == alarm["id"]);
        alarms.iter().all(is_raised).then(|| events.clone())
    });
    let ids = BTreeSet::from_iter(delivered.iter().map(|event| event["id"].to_string()));
    assert_eq!(ids.len(), delivered.len(), "an update was delivered twice");
}

#[test]
fn on_the_replay_clock_repartitioning_changes_no_result() {
    let mut deployment = Deployment::start(Installation::new(&REPLAY_FLAGS), 16);
    let url = deployment.installation.nats.url();
    let fleet = FleetCase::simulate(&deployment.installation, "4min");
    let parts = split_events(&deployment.installation, &fleet, 4);
    deployment.apply(&fleet.rules);
    assert!(error_of(&["repartition", "--partitions", "2", "--nats", &url]).contains("is running"));

    let mut lines = BTreeSet::new();
    for ((part, expected), partitions) in parts.iter().zip([1, 5, 3, 0]) {
        // Before a repartition that adds partitions, stop `semantic` so that this part's events are
        // left for the repartition to process. Do not when partitions are removed: results written
        // to a removed partition's NATS subject could not be read afterwards.
        let is_left_behind = partitions > deployment.partitions;
        if is_left_behind {
            deployment.stop("semantic");
        }
        deployment.send(part);
        let tail = deployment.tail(&[]);
        wait_until("the part's results", || {
            let output = tail.output();
            let whole_lines = output.split_inclusive('\n').filter(|it| it.ends_with('\n'));
            lines.extend(whole_lines.map(str::to_owned));
            is_left_behind || lines.len() >= expected.0.len()
        });
        if partitions > 0 {
            stop_and_repartition(&mut deployment, partitions);
            deployment.partitions = partitions;
            deployment.start_all();
            deployment.wait_until_balanced("matcher");
        }
    }
    Results::of_tail(&String::from_iter(lines)).assert_equals(&fleet.expected);
    wait_for_alarms(&deployment, &fleet.expected);
    acknowledge_raised_alarms(&deployment);
    let applied = deployment.manage(&format!("rules apply {}", fleet.rules));
    assert_contains(&applied, "already in effect");
}

#[test]
fn on_the_live_clock_timers_windows_and_alarms_move_with_their_keys() {
    const RULES: &str = "
        create schema Open(truck string, yard string);
        create schema Shut(truck string, yard string);
        @name('left_open') select o.truck as truck from pattern
            [every o=Open -> (timer:interval(8 sec) and not Shut(truck = o.truck))];
        @name('busy') @alarm(level=2, off_delay='1 hour')
        select yard, count(*) as doors from Open#time(1 hour) group by yard;";
    let flags = ["--key-field", "truck", "--grace", "1s", "--partitions", "2"];
    let mut deployment = Deployment::start(Installation::new(&flags), 2);
    deployment.apply(&deployment.file("yard.epl", RULES));
    let send = |deployment: &Deployment, kind: &str, trucks: std::ops::Range<u32>| {
        let event = |truck| {
            let (time, yard) = (portent_bus::now_ms(), format!("Y{}", truck % 4));
            json!({ "type": kind, "time": time, "truck": format!("T{truck}"), "yard": yard })
        };
        deployment.send(&deployment.installation.events_file(trucks.map(event)));
    };
    let alarms = |deployment: &Deployment| deployment.list("alarms");
    send(&deployment, "Open", 0..8);
    wait_until("an alarm for each yard", || alarms(&deployment).len() == 4);
    // Send these events just before the repartition, so that the rule `busy` is still holding them
    // back until the watermark passes them.
    send(&deployment, "Open", 8..12);
    stop_and_repartition(&mut deployment, 5);
    let mut stale = deployment.installation.spawn(&["matcher"]);
    assert_eq!((stale.wait().code(), stale.log().contains("portent repartition")), (Some(1), true));

    deployment.installation.flags[5] = "5".to_owned();
    deployment.start_all();
    send(&deployment, "Shut", 0..3);
    send(&deployment, "Open", 12..16);
    let tail = deployment.tail(&[]);
    let of_rule = |rule: &str| {
        let lines = json_lines(&tail.output()).into_iter();
        Vec::from_iter(lines.filter(|it| it["kind"] == "match" && it["rule"] == rule))
    };
    let left_open = wait_for_items("the timers", 13, || of_rule("left_open"));
    let trucks =
        BTreeSet::from_iter(left_open.iter().map(|it| it["entity"].as_str().unwrap().to_owned()));
    assert_eq!(left_open.len(), 13);
    assert_eq!(trucks, BTreeSet::from_iter((3..16).map(|it| format!("T{it}"))));
    assert_eq!(of_rule("busy").iter().filter(|it| it["fields"]["doors"] == 4).count(), 4);
    acknowledge_raised_alarms(&deployment);
    assert_eq!(Vec::from_iter(alarms(&deployment).iter().map(|it| it["matches"].clone())), [4; 4]);
}

#[test]
fn alarms_moved_into_one_partition_are_merged_and_the_merged_alarm_clears() {
    // The rule's `select` omits the yard, so each partition has one alarm for all of its yards.
    const RULES: &str = "create schema Load(truck string, yard string, tons double);
        @name('heavy') @alarm(level=2, off_delay='1 sec')
        select avg(tons) as tons from Load#time(1 sec) group by yard having avg(tons) > 30;";
    let mut deployment = Deployment::start(Installation::new(&REPLAY_FLAGS[..2]), 16);
    deployment.apply(&deployment.file("yard.epl", RULES));
    // Date every three yards with the same millisecond, so that the repartition has to merge both
    // alarms that began at the same time and alarms that did not.
    let send = |deployment: &Deployment, second: i64, yards: std::ops::Range<i64>, tons: u32| {
        let event = |yard: i64| {
            let time = 1_000 * second + yard / 3;
            json!({ "time": time, "yard": format!("Y{yard}"), "tons": tons })
        };
        deployment.send(&deployment.installation.events_file(yards.map(event)));
    };
    let wait_for_firing = |deployment: &Deployment, is_wanted: fn(usize) -> bool| {
        wait_until("the alarms that should fire", || {
            let open = deployment.list("alarms --open");
            is_wanted(open.iter().filter(|alarm| alarm["firing"] == true).count())
        })
    };
    send(&deployment, 0, 0..12, 40);
    wait_for_firing(&deployment, |count| count > 4);
    stop_and_repartition(&mut deployment, 1);
    deployment.start_all();

    // The merged alarm keeps firing while any yard's condition holds: lighten the loads of all
    // yards but the last, and then of that one too.
    send(&deployment, 5, 0..11, 10);
    send(&deployment, 10, 0..11, 10);
    wait_for_firing(&deployment, |count| count == 1);
    send(&deployment, 15, 11..12, 10);
    send(&deployment, 20, 11..12, 10);
    wait_for_firing(&deployment, |count| count == 0);
    let trail = deployment.list("alarms trail");
    let cleared = trail.iter().filter(|update| update["change"] == "cleared");
    assert_eq!(Vec::from_iter(cleared.map(|update| &update["changed"])), [16_003]);
}

#[test]
fn alarms_on_split_groups_or_derived_events_still_end_after_a_repartition() {
    const RULES: &str = "create schema Load(truck string, yard string, tons double);
        @name('heavy') @alarm(level=2, off_delay='1 sec')
        select avg(tons) as tons from Load#time(1 sec) group by yard having avg(tons) > 30;
        insert into Mean select truck, yard, avg(tons) as tons from Load#groupwin(yard)#length(1) group by yard;
        insert into Anonymous select truck, avg(tons) as tons from Load#groupwin(yard)#length(1) group by yard;
        @name('named') @alarm(level=2, off_delay='1 sec') select truck, yard from Mean(tons > 30);
        @name('zoned') @alarm(level=2, off_delay='1 sec') select yard, tons from Mean(tons > 30);
        @name('unnamed') @alarm(level=2, off_delay='1 sec') select truck from Anonymous(tons > 30);
        insert into Batch select first(truck) as truck, avg(tons) as tons from Load#groupwin(yard)#time_batch(1 sec) group by yard;
        @name('timed') @alarm(level=2) select truck from Batch(tons > 30);";
    let mut deployment = Deployment::replay(Nats::start(), "truck", 1);
    deployment.apply(&deployment.file("yard.epl", RULES));
    let send = |deployment: &Deployment, second: i64, tons: u32| {
        let event = |it| json!({ "time": 1_000 * second, "truck": format!("T{it}"), "yard": format!("Y{it}"), "tons": tons });
        deployment.send(&deployment.installation.events_file((0..12).map(event)));
    };
    let wait_for_state = |deployment: &Deployment, state: &str, timed: &str| {
        wait_until(state, || {
            let alarms = deployment.list("alarms");
            let count = |is_timed: bool, state: &str| {
                let of_kind = alarms.iter().filter(|it| (it["rule"] == "timed") == is_timed);
                of_kind.filter(|it| it["state"] == state).count()
            };
            [count(false, state), count(true, timed)] == [26, 12]
        })
    };
    send(&deployment, 0, 40);
    send(&deployment, 2, 40);
    wait_for_state(&deployment, "raised", "raised");
    stop_and_repartition(&mut deployment, 3);
    deployment.installation.flags[5] = "3".to_owned();
    deployment.start_all();
    send(&deployment, 5, 10);
    send(&deployment, 10, 10);
    wait_for_state(&deployment, "cleared", "closed");
}
