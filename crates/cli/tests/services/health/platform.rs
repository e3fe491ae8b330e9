//! Tests the health conditions that report problems with processes, stages and streams.

use std::process::Command;

use portent_bus::{Bus, StreamSpec, blob};
use portent_proto::state::v1::Checkpoint;
use portent_proto::state::v1::checkpoint::State;
use portent_runtime::health::HealthCondition;
use portent_runtime::streams::BLOBS;
use portent_testing::Nats;
use prost::Message;

use super::problems;
use crate::harness::{Installation, Service, assert_contains, command, spawn};
use crate::operation::with_bus;

#[test]
fn a_component_is_reported_as_missing_until_it_runs() {
    let installation = Installation::new(&["--partitions", "1"]);
    let rest = installation.serve(&["console", "ingest", "semantic", "predictor", "alarm-sink"]);
    rest.assert_raises(HealthCondition::ComponentMissing, "is not running");
    let _matcher = installation.serve(&["matcher"]);
    portent_testing::wait_for("all to be well", || problems(&rest).is_empty().then_some(()));
    assert_eq!(rest.metric("portent_condition", ""), 0.0);
}

#[test]
fn a_stage_that_cannot_create_a_nats_consumer_is_reported_as_lagging() {
    let account =
        "accounts { a { jetstream { max_consumers: 3 }, users: [{ user: u, password: p }] } }
        no_auth_user: u";
    let installation = Installation::on(Nats::with_config(1, account), &["--partitions", "4"]);
    let all = installation.serve(&["console", "semantic"]);
    all.assert_raises(HealthCondition::Lagging, "cannot read the stream `readings`");
}

#[test]
fn a_full_blob_stream_is_reported_and_so_is_a_checkpoint_that_does_not_fit() {
    let installation = Installation::new(&["--partitions", "1", "--key-field", "truck"]);
    with_bus(&installation, async |bus| {
        bus.create(StreamSpec { max_bytes: 100_000, ..BLOBS.spec(0) }).await.unwrap();
        blob::put(&bus, "data", &vec![0; 90_000].into()).await.unwrap();
    });
    let all = installation.serve(&["all"]);
    all.assert_raises(HealthCondition::StreamFull, "`blobs` 90% full: remove data sets");

    let notes = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(50_000));
    let rules = format!("create schema E(truck string); select * from E; /* {notes} */");
    all.manage(&["rules", "apply", &installation.file("long.epl", rules)]);
    all.assert_raises(HealthCondition::CheckpointFailing, "as the stream `blobs` is full");
    let mut doctor = spawn(&["doctor", "--nats", &installation.nats.url()]);
    assert!(!doctor.wait().success());
    assert_contains(&doctor.output(), "FAILED  health: matcher cannot store");
}

#[test]
fn a_checkpoint_that_cannot_be_restored_stops_its_partition_until_gaps_are_accepted() {
    let installation = Installation::new(&["--partitions", "1"]);
    let console = installation.serve(&["console"]);
    with_bus(&installation, async |bus| {
        let state = Some(State::Inline("no state".into()));
        let checkpoint = Checkpoint { format: 2, state, ..Checkpoint::default() };
        let payload = checkpoint.encode_to_vec().into();
        bus.append("state.checkpoint.semantic.0", 0, &Default::default(), payload).await.unwrap();
    });
    let semantic = installation.spawn(&["semantic"]);
    console.assert_shows(&semantic, HealthCondition::NotReady, "which --accept-gaps would discard");
    drop(semantic);
    let _semantic = installation.serve(&["semantic", "--accept-gaps"]);
    console.assert_raises(HealthCondition::MessagesLost, "lost messages of `state`");
}

#[test]
fn a_process_clock_that_differs_from_that_of_nats_is_reported() {
    let installation = Installation::new(&["--partitions", "1"]);
    let console = installation.serve(&["console"]);
    let preload = Command::new("faketime").args(["-m", "now", "printenv", "LD_PRELOAD"]).output();
    let preload = String::from_utf8(preload.expect("faketime is installed").stdout).unwrap();
    let mut serve = command(&["serve", "optimizer", "--nats", &installation.nats.url()]);
    serve.env("LD_PRELOAD", preload.trim()).env("FAKETIME", "+1h");
    let ahead = Service::start(serve.env("FAKETIME_DONT_FAKE_MONOTONIC", "1"));
    console.assert_shows(&ahead, HealthCondition::ClockWrong, "1h ahead of NATS's");
}

#[test]
fn a_faulty_file_is_not_deployed() {
    let installation = Installation::new(&["--partitions", "1"]);
    let file = installation.file("faulty.epl", "select from");
    let console =
        installation.serve(&["console", "--rules-dir", file.trim_end_matches("faulty.epl")]);
    console.assert_raises(HealthCondition::FileNotDeployed, "faulty.epl: the rules have an error");
}
