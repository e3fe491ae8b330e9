//! Tests connecting to NATS, with leaf nodes, passwords and certificates.

use std::time::Duration;

use portent_testing::{Nats, free_address, http_get, wait_for};

use crate::certificates::Authority;
use crate::doctor::failed_checks;
use crate::harness::{Installation, Service, portent, spawn, split_args, wait_until};

const READING: &str = r#"{"type":"E"}"#;
/// Flags for a small installation.
const SMALL: [&str; 4] = ["--partitions", "1", "--stream-size", "16MiB"];

#[test]
fn services_on_a_leaf_node_use_its_jetstream_domain_or_the_hubs() {
    let permissions = |domain| {
        portent(&["permissions", "ingest", "semantic", "--prefix", domain, "--nats-domain", domain])
    };
    let user = |domain| {
        format!("{{ user: {domain}, password: secret, permissions: {} }}", permissions(domain))
    };
    let leaves = free_address();
    let hub = format!("jetstream {{ domain: hub }}\nleafnodes {{ listen: \"{leaves}\" }}");
    let hub = Nats::with_config(1, &hub);
    let leaf = format!(
        "jetstream {{ domain: edge }}\nleafnodes {{ remotes: [{{ url: \"nats://{leaves}\" }}] }}
        authorization {{ users: [{}, {}] }}",
        user("hub"),
        user("edge")
    );
    let installation = Installation::on(Nats::with_config(1, &leaf), &SMALL);
    for (user, more) in [
        ("edge", &[][..]),
        ("edge", &["--nats-domain", "edge"]),
        ("hub", &["--nats-domain", "hub"]),
    ] {
        let login =
            format!("ingest semantic --prefix {user} --nats-user {user} --nats-password secret");
        let flags = [&split_args(&login), more].concat();
        let service = installation.serve(&flags);
        service.send(READING);
        wait_until("a stage to read it", || {
            service.metric("portent_processed_total", "semantic") > 0.0
        });
        assert_eq!(failed_checks(&installation, &flags), [""; 0]);
        assert!(!service.log().to_lowercase().contains("violation"), "{}", service.log());
        let streams = hub.store_dir(0).join(format!("jetstream/$G/streams/{user}_readings"));
        assert_eq!(streams.exists(), user == "hub");
    }
}

#[test]
fn a_password_in_the_url_is_unescaped() {
    let nats = Nats::with_config(1, r#"authorization { user: "a@b", password: "p@ss/,%" }"#);
    let url = nats.url().replace("//", "//a%40b:p%40ss%2F%2C%25@");
    assert!(portent(&["doctor", "semantic", "--nats", &url]).contains("with JetStream"));
    let mut wrong = spawn(&["doctor", "--nats", &url.replace("%25", "")]);
    assert!(!wrong.wait().success() && wrong.output().contains("does not accept"));
}

#[test]
fn a_process_says_why_it_cannot_reconnect() {
    let authority = Authority::new();
    let [chain, key] = authority.issue("nats", Duration::from_secs(3_600));
    let nats = Nats::with_config(1, &format!("tls {{ cert_file: {chain:?}, key_file: {key:?} }}"));
    let mut installation =
        Installation::on(nats, &[&SMALL[..], &["--nats-ca", &authority.file()]].concat());
    let mut ingest = installation.serve(&["ingest"]);
    let expect = |ingest: &Service, words: &str| {
        wait_for(words, || {
            let (_, reasons) = http_get(ingest.address("ops"), "/readyz")?;
            (reasons.contains(words) && ingest.log().contains(words)).then_some(())
        });
    };
    installation.nats.kill(0);
    expect(&ingest, "Connection refused");

    authority.issue("nats", Duration::ZERO);
    std::thread::sleep(Duration::from_secs(1));
    installation.nats.restart(0);
    expect(&ingest, "certificate expired");

    installation.nats.kill(0);
    authority.issue("nats", Duration::from_secs(3_600));
    installation.nats.restart(0);
    ingest.wait_until_ready();
    ingest.send(READING);
}
