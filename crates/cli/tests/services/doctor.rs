//! Tests `portent doctor` against a NATS whose users and limits are given by JWTs.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use nkeys::KeyPair;
use portent_testing::{Nats, Process};
use serde_json::{Value, json};

use crate::deployment::Deployment;
use crate::harness::{Installation, command, portent};
use crate::operation::wait_for_status;
use crate::webhook::{SECRET, Webhook};

/// A NATS JSON Web Token about `subject`, signed by `issuer`. `nats` holds its NATS claims.
fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let header = json!({ "typ": "JWT", "alg": "ed25519-nkey" });
    let claims =
        json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "iat": 1, "nats": nats });
    let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

/// Creates a NATS account with a storage limit of 1 GiB, and starts a server with that account.
fn account() -> (KeyPair, Nats) {
    let (operator, system, account) =
        (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({
        "subs": -1, "conn": -1, "payload": -1, "data": -1,
        "disk_storage": 1 << 30, "mem_storage": -1, "streams": 20, "consumer": 40,
    });
    let config = json!({
        "operator": jwt(&operator, &operator, json!({ "type": "operator" })),
        "system_account": system.public_key(),
        "max_control_line": 16384,
        "resolver": "MEMORY",
        "resolver_preload": {
            system.public_key(): jwt(&operator, &system, json!({ "type": "account" })),
            account.public_key(): jwt(&operator, &account, json!({ "type": "account", "limits": limits })),
        },
    });
    (account, Nats::with_config(1, &format!("{config:#}")))
}

/// The `.creds` of a user with the permissions that `portent permissions` prints, except the
/// `withheld` subjects.
fn credentials(account: &KeyPair, component: &str, withheld: &[&str]) -> String {
    let mut wanted: Value = serde_json::from_str(&portent(&["permissions", component])).unwrap();
    for list in ["publish", "subscribe"] {
        let allowed = wanted[list]["allow"].as_array_mut().unwrap();
        allowed.retain(|it| !withheld.contains(&it.as_str().unwrap()));
    }
    let claims = json!({
        "type": "user", "subs": -1, "payload": -1, "data": -1,
        "pub": wanted["publish"], "sub": wanted["subscribe"],
    });
    let user = KeyPair::new_user();
    let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
    block("NATS USER JWT", jwt(account, &user, claims))
        + &block("USER NKEY SEED", user.seed().unwrap())
}

/// Runs `portent doctor`, and returns the checks that failed.
pub(crate) fn failed_checks(installation: &Installation, args: &[&str]) -> Vec<String> {
    let mut doctor =
        Process::start(command(&["doctor", "--nats", &installation.nats.url()]).args(args));
    let succeeded = doctor.wait().success();
    let failures = Vec::from_iter(
        doctor.output().lines().filter_map(|it| Some(it.strip_prefix("FAILED")?.trim().to_owned())),
    );
    assert_eq!(succeeded, failures.is_empty());
    failures
}

#[test]
fn doctor_names_each_permission_and_quota_that_is_lacking() {
    let (account, nats) = account();
    let installation = Installation::on(nats, &[]);
    let expected = "NATS: NATS does not accept the user, password or credentials";
    assert_eq!(failed_checks(&installation, &[]), [expected]);

    let withheld =
        ["portent.ingest.>", "portent.readings.*.*", "$JS.API.STREAM.MSG.GET.portent_state"];
    let poor = installation.file("poor.creds", credentials(&account, "ingest", &withheld));
    let expected = "permissions: the user may not publish to $JS.API.STREAM.MSG.GET.portent_state, \
        portent.readings.*.*; nor subscribe to portent.ingest.>; `portent permissions` lists all";
    assert_eq!(failed_checks(&installation, &["ingest", "--nats-creds", &poor]), [expected]);

    let whole = installation.file("all.creds", credentials(&account, "all", &[]));
    let expected = "quotas: it needs 7.3 GiB of storage for new streams, and the account allows \
        1.0 GiB; it needs 48 consumers of a stream, and the account allows 40";
    assert_eq!(failed_checks(&installation, &["--nats-creds", &whole]), [expected]);

    let modest = ["all", "--nats-creds", &whole, "--stream-size", "64MiB", "--partitions", "4"];
    assert_eq!(failed_checks(&installation, &modest), [""; 0]);
    let service = installation.serve(&modest);
    service.manage(&["rules", "apply", &crate::harness::example("road.epl")]);
    assert_eq!(failed_checks(&installation, &modest), [""; 0]);
    // Assert that `doctor`, in trying out the permissions, has not stored or purged anything.
    assert!(service.manage(&["rules", "list"]).contains("road"));
    assert_eq!(service.manage(&["dead-letters", "list"]), "");
    assert!(!service.log().contains("ERROR"), "{}", service.log());
}

#[test]
fn doctor_tests_each_destination_and_status_names_one_that_is_down() {
    let webhook = Webhook::answering(204);
    let mut installation = Installation::new(&["--partitions", "1"]);
    let secret = installation.file("secret", SECRET);
    let flags = ["--webhook", &webhook.url(), "--webhook-secret-file", &secret];
    assert_eq!(failed_checks(&installation, &flags), [""; 0]);
    let [delivery] = &webhook.deliveries()[..] else { panic!("it was not sent one notification") };
    assert_eq!(delivery.event()["type"], "portent.test.v1");
    assert!(delivery.header("webhook-signature").starts_with("v1,"));

    webhook.answer(503);
    let expected = "destination webhook: it answered 503 Service Unavailable";
    assert_eq!(failed_checks(&installation, &flags), [expected]);
    installation.flags.extend(flags.map(String::from));
    let deployment = Deployment::start(installation, 1);
    let rules = "create schema E(x int); @name('any') @alarm(level=1) select x from E;";
    deployment.apply(&deployment.file("a.epl", rules));
    let event = json!({ "type": "E", "time": portent_bus::now_ms(), "x": 1 });
    deployment.send(&deployment.installation.events_file([event]));
    wait_for_status(&deployment, "alarm-sink cannot deliver to `webhook`: it answered 503");
    webhook.answer(204);
    wait_for_status(&deployment, "Nothing is behind.");
}
