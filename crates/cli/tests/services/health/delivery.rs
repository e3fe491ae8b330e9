//! Tests the health conditions that report problems with alarm destinations.

use std::time::Duration;

use portent_bus::Bus;
use portent_runtime::health::HealthCondition;
use portent_testing::wait_for;
use serde_json::{Value, json};

use super::problems;
use crate::harness::{Installation, Service, terminate, wait_until};
use crate::operation::with_bus;
use crate::webhook::{SECRET, Webhook, serve};

const RULES: &str =
    "create schema E(truck string); @name('any') @alarm(level=1) select truck from E;";

/// Starts every component, and sends readings that raise `alarms` alarms. `webhooks` has each
/// webhook's name and TOML keys.
fn start(webhooks: &[(&str, String)], alarms: usize) -> (Service, Installation) {
    let mut installation = Installation::new(&["--key-field", "truck", "--partitions", "1"]);
    let table = |(name, keys): &(&str, String)| {
        format!("[webhooks.{name}]\nsecret.file = 'secret'\n{keys}\n")
    };
    installation.add_destinations(&String::from_iter(webhooks.iter().map(table)), SECRET);
    let all = installation.serve(&["all"]);
    all.manage(&["rules", "apply", &installation.file("a.epl", RULES)]);
    all.send(Value::from_iter((0..alarms).map(|it| json!({ "truck": format!("T{it}") }))));
    (all, installation)
}

#[test]
fn a_failing_slow_or_rejecting_destination_raises_a_health_condition() {
    let (broken, fussy) = (Webhook::answering(500), Webhook::answering(400));
    let (slow, _runtime) =
        serve(axum::Router::new().fallback(|| tokio::time::sleep(Duration::from_millis(400))));
    let webhooks = [
        ("broken", format!("url = '{}'", broken.url())),
        ("fussy", format!("url = '{}'\ngive_up_after = '1ms'", fussy.url())),
        ("slow", format!("url = 'http://{slow}'\nconcurrency = 1\ntimeout = '1s'")),
    ];
    let (all, _installation) = start(&webhooks, 100);
    all.assert_raises(HealthCondition::DestinationLagging, "`slow`");
    all.assert_raises(HealthCondition::DestinationDown, "`broken`: it answered 500");
    all.assert_raises(HealthCondition::AlarmsAbandoned, "100 of the updates for `fussy`");

    [&broken, &fussy].into_iter().for_each(|webhook| webhook.answer(204));
    all.manage(&["alarms", "resend", "fussy"]);
    wait_until("both to be well", || {
        let is_theirs = |text: String| text.contains("`broken`") || text.contains("`fussy`");
        !problems(&all).iter().any(|it| is_theirs(it.to_string()))
    });
}

#[test]
fn updates_that_expire_before_delivery_are_reported_as_lost() {
    let webhook = Webhook::answering(503);
    let (mut all, installation) = start(&[("away", format!("url = '{}'", webhook.url()))], 1);
    wait_for("a first try", || webhook.deliveries().pop());
    terminate(&mut all);
    with_bus(&installation, async |bus| bus.trim("alarms.>", u64::MAX >> 1).await.unwrap());
    let all = installation.serve(&["all"]);
    all.assert_raises(HealthCondition::MessagesLost, "has lost updates for `away`");
}
