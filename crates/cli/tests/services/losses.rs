//! Tests recovery when NATS loses what it had stored, or has too little space from the start.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use portent_bus::{Bus, JetStream, KvEntry};
use portent_proto::event::v1::EventLog;
use portent_proto::event::v1::event_entry::Kind;
use portent_proto::state::v1::Checkpoint;
use portent_runtime::health::HealthCondition;
use portent_runtime::streams;
use portent_testing::{Nats, Signal, wait_for};
use prost::Message;

use crate::deployment::Deployment;
use crate::harness::{Installation, assert_contains, post, spawn, wait_until};
use crate::operation::with_bus;
use crate::webhook::{SECRET, Webhook};

const LOW_TANK_RULE: &str = "create schema Tank(truck string, litres double);
    @name('low') @alarm(level=3) select truck from Tank(litres < 10);";

/// Starts a deployment with the rule `low`, and a webhook for its alarms.
fn deploy() -> (Webhook, Deployment) {
    let webhook = Webhook::answering(204);
    let mut installation = Installation::new(&["--key-field", "truck", "--partitions", "2"]);
    installation.add_destinations(&webhook.toml_table("plant"), SECRET);
    let deployment = Deployment::start(installation, 2);
    deployment.apply(&deployment.file("low.epl", LOW_TANK_RULE));
    (webhook, deployment)
}

/// Posts one `Tank` reading, and retries until ingest accepts it.
fn send(deployment: &Deployment, truck: &str, litres: u32) {
    let url = format!("{}/v1/events", deployment.ingest_url());
    let reading = format!(r#"{{"type":"Tank","truck":"{truck}","litres":{litres}}}"#);
    wait_until("ingest", || post(&url, &[], reading.clone()).0 == 200);
}

/// Sends readings for ten trucks named `name` plus a suffix, and waits for their alarms' delivery.
fn raise_alarms(deployment: &Deployment, webhook: &Webhook, name: &str, litres: u32) {
    let trucks = Vec::from_iter((0..10).map(|number| format!("{name}{number}")));
    trucks.iter().for_each(|truck| send(deployment, truck, litres));
    wait_until(&format!("the alarms of {name}"), || {
        let events = Vec::from_iter(webhook.deliveries().iter().map(|it| it.event()));
        let is_delivered = |truck: &String| events.iter().any(|it| it["data"]["entity"] == **truck);
        trucks.iter().all(is_delivered)
    });
}

fn copy_folder(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-r").args([from, to]).status().unwrap().success());
}

/// Simulates a power loss in which `streams` lose everything written during `meanwhile`: copies
/// their files, runs `meanwhile`, kills NATS, and restarts it on the copies.
fn cut_power(
    deployment: &mut Deployment,
    streams: &[&str],
    meanwhile: impl FnOnce(&mut Deployment),
) {
    let (synced, nats) = (tempfile::TempDir::new().unwrap(), &mut deployment.installation.nats);
    let folder = nats.store_dir(0).join("jetstream/$G/streams");
    let folders = || streams.iter().map(|name| (folder.join(format!("portent_{name}")), name));
    nats.kill(0);
    folders().for_each(|(own, name)| copy_folder(&own, &synced.path().join(name)));
    nats.restart(0);
    meanwhile(deployment);
    deployment.installation.nats.kill(0);
    for (own, name) in folders() {
        std::fs::remove_dir_all(&own).unwrap();
        copy_folder(&synced.path().join(name), &own);
    }
    deployment.installation.nats.restart(0);
}

/// Restarts NATS with all of its data deleted.
fn restart_empty(nats: &mut Nats) {
    nats.kill(0);
    std::fs::remove_dir_all(nats.store_dir(0)).unwrap();
    nats.restart(0);
}

/// Waits until lost messages are reported as a health condition, with `words` in its text.
fn wait_for_loss(deployment: &Deployment, words: &str) {
    deployment.first("console").assert_raises(HealthCondition::MessagesLost, words);
}

#[test]
fn readings_acknowledged_after_a_power_loss_raise_their_alarms() {
    let (webhook, mut deployment) = deploy();
    cut_power(&mut deployment, &["readings", "matches", "alarms"], |deployment| {
        (0..100).for_each(|_| send(deployment, "full", 50));
        raise_alarms(deployment, &webhook, "before", 1);
        deployment.stop_all();
    });
    deployment.start_all();
    raise_alarms(&deployment, &webhook, "after", 1);
    wait_for_loss(&deployment, "lost messages of `readings`");

    // Cut the power again, this time while the components keep running.
    cut_power(&mut deployment, &["events", "state", "alarms"], |it| {
        raise_alarms(it, &webhook, "again", 1)
    });
    raise_alarms(&deployment, &webhook, "last", 1);
    let ids = webhook.deliveries().into_iter().map(|it| it.event()["data"].clone());
    let mut ids = Vec::from_iter(ids.map(|it| (it["id"].to_string(), it["entity"].to_string())));
    ids.sort();
    assert!(ids.windows(2).all(|two| two[0].0 != two[1].0 || two[0] == two[1]), "{ids:?}");
}

#[test]
fn alarms_whose_updates_were_lost_are_reconciled_with_their_conditions() {
    for stream in ["matches", "transitions", "alarms"] {
        let (webhook, mut deployment) = deploy();
        let rules = LOW_TANK_RULE.replace("level=3", "level=3, off_delay='100 msec'");
        deployment.apply(&deployment.file("low.epl", rules));
        raise_alarms(&deployment, &webhook, "refilled", 1);
        webhook.answer(503);
        if stream == "matches" {
            deployment.stop("alarm-sink");
        }
        cut_power(&mut deployment, &[stream], |deployment| {
            send(deployment, "drained", 1);
            for _ in 0..3 {
                send(deployment, "refilled0", 50);
                std::thread::sleep(Duration::from_millis(200));
            }
            wait_until("the match", || {
                let tail = deployment.manage("tail --from-start --idle-exit 500ms");
                tail.contains("drained")
            });
            deployment.stop_all();
        });
        webhook.answer(204);
        deployment.start_all();
        let last_delivered = |truck: &str| {
            let mut updates = webhook.accepted().into_iter().map(|it| it["data"].clone());
            updates.rfind(|it| it["entity"] == truck).map(|it| it["firing"] == true)
        };
        wait_until(&format!("the alarms after a loss of `{stream}`"), || {
            let firing = ["drained", "refilled0", "refilled1"].map(last_delivered);
            firing == [Some(true), Some(false), Some(true)]
        });
    }
}

#[test]
fn a_rule_change_that_was_lost_from_the_readings_stream_is_sent_again() {
    let (webhook, mut deployment) = deploy();
    deployment.stop("semantic");
    cut_power(&mut deployment, &["readings"], |deployment| {
        let high = LOW_TANK_RULE.replace("low", "high").replace("< 10", "> 900");
        let high = deployment.file("high.epl", high);
        deployment.manage(&format!("rules apply {high} --no-wait"));
        with_bus(&deployment.installation, async |bus| {
            let has_it = |it: &[u8]| String::from_utf8_lossy(it).contains("> 900");
            for filter in ["readings.0.control", "readings.1.control"] {
                while !has_it(&bus.last(filter).await.unwrap().unwrap().payload) {}
            }
        });
    });
    deployment.add("semantic");
    wait_for_loss(&deployment, "has lost messages of `readings`");
    wait_for("the rule to run", || {
        send(&deployment, "brimming", 999);
        webhook.deliveries().pop()
    });
    assert!(deployment.manage("rules history high").contains("sent again"));
}

#[test]
fn the_rules_run_on_when_nats_comes_back_empty() {
    let (webhook, mut deployment) = deploy();
    raise_alarms(&deployment, &webhook, "before", 1);
    restart_empty(&mut deployment.installation.nats);
    raise_alarms(&deployment, &webhook, "after", 1);
    wait_for_loss(&deployment, "lost messages of `state`");
    let letters = deployment.list("dead-letters list");
    assert!(letters.iter().any(|it| it["reason"].as_str().unwrap().contains("come back empty")));

    wait_until("the set to be listed", || deployment.manage("rules list").contains("low"));
    deployment.apply(&deployment.file("low.epl", LOW_TANK_RULE.replace("< 10", "< 30")));
    raise_alarms(&deployment, &webhook, "edited", 20);
}

#[test]
fn versions_lost_from_the_control_stream_are_restored_from_checkpoints() {
    let (webhook, mut deployment) = deploy();
    cut_power(&mut deployment, &["control"], |deployment| {
        let file = |name, text: String| deployment.file(name, text);
        deployment.apply(&file("low.epl", LOW_TANK_RULE.replace("< 10", "< 30")));
        deployment.apply(&file(
            "high.epl",
            LOW_TANK_RULE.replace("low", "high").replace("< 10", "> 900"),
        ));
        deployment
            .manage(&format!("catalog apply {}", file("c.toml", "version = 1 # ours".into())));
    });
    wait_for_loss(&deployment, "lost messages of `control`");
    wait_until("the sets to be listed", || {
        deployment.manage("rules list").contains("high")
            && deployment.manage("rules show low").contains("< 30")
    });
    assert!(deployment.manage("catalog show").contains("# ours"));
    assert!(deployment.manage("rules history high").contains("restored from a checkpoint"));
    raise_alarms(&deployment, &webhook, "edited", 20);
}

#[test]
fn a_large_catalog_whose_blob_is_missing_is_restored_and_so_are_checkpoints() {
    let (_, mut deployment) = deploy();
    cut_power(&mut deployment, &["blobs"], |deployment| {
        let text = format!("version = 1\n{}# ours", "# a comment\n".repeat(90_000));
        deployment.manage(&format!("catalog apply {}", deployment.file("c.toml", text)));
        let has_blob = async |bus: JetStream| bus.last("blobs.alarm-register-0.>").await.unwrap();
        wait_for("a large checkpoint", || with_bus(&deployment.installation, has_blob));
    });
    wait_for_loss(&deployment, "lost messages of `control`");
    let succeeds = |args: &[&str]| spawn(args).wait().success();
    let (server, nats) = (deployment.server(), deployment.installation.nats.url());
    wait_until("the catalog", || succeeds(&["catalog", "show", "--server", &server]));
    assert!(deployment.manage("catalog show").trim_end().ends_with("# ours"));
    let file = deployment.file("unused", "") + ".backup";
    wait_until("a backup", || succeeds(&["backup", &file, "--nats", &nats]));
}

#[test]
fn an_installation_keeps_its_name_even_if_a_new_process_finds_nats_empty() {
    let mut installation = Installation::new(&[]);
    let name = |installation: &Installation| {
        with_bus(installation, async |bus| {
            bus.last("state.setting.installation").await.unwrap().unwrap().payload
        })
    };
    let mut survivor = installation.serve(&["semantic", "--partitions", "1"]);
    let before = name(&installation);
    survivor.signal(Signal::STOP);
    restart_empty(&mut installation.nats);
    let mut newcomer = installation.serve(&["optimizer"]);
    assert_ne!(name(&installation), before);
    survivor.signal(Signal::CONT);
    assert_eq!(newcomer.wait().code(), Some(1));
    assert_contains(&newcomer.log(), " again");
    wait_until("the old name", || name(&installation) == before);
    installation.serve(&["optimizer", "--partitions", "1"]);
}

#[test]
fn an_invalid_message_on_a_settings_subject_is_ignored_and_repaired() {
    let (webhook, mut deployment) = deploy();
    deployment.stop_all();
    let names = ["format", "partitions", "installation", "id-base", "clock", "key-field"];
    let subjects = names.map(|name| format!("state.setting.{name}"));
    let read_all = |installation: &Installation| {
        with_bus(installation, async |bus| {
            let all = futures_util::stream::iter(&subjects).then(|subject| bus.last(subject));
            all.map(|last| last.unwrap().unwrap().payload).collect::<Vec<_>>().await
        })
    };
    let before = read_all(&deployment.installation);
    with_bus(&deployment.installation, async |bus| {
        let bus = Arc::new(bus);
        for subject in subjects.iter().cloned().chain(["state.setting.maintenance".to_owned()]) {
            let mut record = KvEntry::new(bus.clone(), subject);
            record.read().await.unwrap();
            record.write(b"7\xff".as_slice().into()).await.unwrap();
        }
    });
    deployment.start_all();
    raise_alarms(&deployment, &webhook, "after", 1);
    wait_until("the settings", || read_all(&deployment.installation) == before);
}

#[test]
fn a_first_start_with_too_little_storage_does_not_block_the_next_start() {
    let installation = Installation::on(Nats::with_config(1, "jetstream { max_file: 3GB }"), &[]);
    let mut too_large = installation.spawn(&["semantic"]);
    assert_eq!(too_large.wait().code(), Some(1));
    assert_contains(&too_large.log(), "all streams need 7488 MiB");
    with_bus(&installation, async |bus: JetStream| {
        for stream in streams::ALL {
            assert_eq!(bus.replica_count(stream.name).await, Ok(None));
        }
        // Create one stream of 1 GiB, as an earlier release's failed start would have left behind.
        // The next start, with smaller streams, must still succeed.
        bus.create(streams::BLOBS.spec(1 << 30)).await.unwrap();
    });
    installation.serve(&["semantic", "--stream-size", "256MiB"]);
}

#[test]
fn a_partition_that_keeps_crashing_applies_a_rule_removal_before_its_queued_input() {
    let (webhook, mut deployment) = deploy();
    let apply = |deployment: &Deployment, name: &str, flag: &str| {
        let rules = "create schema Tank(truck string);
            @name('local') select truck from Tank; @name('shared') select count(*) from Tank;";
        let file = deployment.file(&format!("{name}.epl"), rules);
        deployment.manage(&format!("rules apply {file} {flag}"));
    };
    apply(&deployment, "running", "--timeout=2m");
    deployment.stop("matcher");
    apply(&deployment, "waiting", "--no-wait");
    send(&deployment, "T1", 1);
    for set in ["running", "waiting"] {
        deployment.manage(&format!("rules remove {set} --no-wait"));
    }
    with_bus(&deployment.installation, async |bus| {
        let bus = Arc::new(bus);
        for partition in 0..2 {
            let mut events = bus.read(&streams::EVENTS.partition(partition), Default::default());
            let mut changes = 0;
            while changes < 5 {
                let log = EventLog::decode(events.next().await.unwrap().unwrap().payload).unwrap();
                let kinds = log.entries.into_iter().filter_map(|entry| entry.kind);
                changes += kinds.filter(|kind| matches!(kind, Kind::Change(_))).count();
            }
            let mut record =
                KvEntry::new(bus.clone(), format!("state.checkpoint.matcher.{partition}"));
            let checkpoint = Checkpoint::decode(record.read().await.unwrap().unwrap()).unwrap();
            let restarted = Checkpoint { starts: 3, ..checkpoint };
            record.write(restarted.encode_to_vec().into()).await.unwrap();
        }
    });
    deployment.add("matcher");
    raise_alarms(&deployment, &webhook, "later", 1);
    wait_for_loss(&deployment, "may have lost messages of `matches`");
    let matches = deployment.list("tail --from-start --idle-exit 2s");
    assert!(matches.iter().all(|it| it["rule"] == "low"), "{matches:?}");
    assert!(matches.iter().any(|it| it["fields"]["truck"] == "T1"), "{matches:?}");
}
