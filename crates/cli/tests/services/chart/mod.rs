//! Tests the Helm chart's pods, alerts and dashboard. `tests/kubernetes` checks the chart against a
//! real API server.

mod pods;

use std::collections::BTreeSet;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytesize::ByteSize;
use portent_runtime::streams;
use portent_testing::{Process, Signal, wait_for};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use self::pods::{CHART, Cluster, items, output_of, render, text};
use crate::certificates::{Authority, YEAR};
use crate::harness::{
    assert_contains, block_on, command, example, json_lines, portent, split_args, wait_until,
};
use crate::webhook::{SECRET, Webhook};

const COMPONENTS: [&str; 7] =
    ["ingest", "semantic", "matcher", "predictor", "optimizer", "alarm-sink", "console"];

/// A rule that exceeds its budget and is suspended at once, so that the suspension metric exists.
const GREEDY: &str = "create schema Position(vehicle string, speed double);
    @name('greedy') @limit(steps=1) select a.speed as speed from pattern
        [every a=Position -> Position(speed + a.speed < 0)];";

/// The Kubernetes objects that the chart renders with its production values.
fn render_production(flags: &[&str]) -> Vec<Value> {
    render(&[&["-f", &format!("{CHART}/values-production.yaml")], flags].concat())
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

/// The PromQL queries of the alerts, the dashboard and the KEDA autoscalers.
fn queries(objects: &[Value]) -> Vec<String> {
    let groups = of_kind(objects, "PrometheusRule").flat_map(|it| items(&it["spec"]["groups"]));
    let alerts = groups.flat_map(|group| items(&group["rules"])).map(|rule| &rule["expr"]);
    let dashboard =
        of_kind(objects, "ConfigMap").find_map(|it| it["data"]["portent.json"].as_str());
    let dashboard: Value = serde_json::from_str(dashboard.unwrap()).unwrap();
    let panels =
        items(&dashboard["panels"]).flat_map(|it| items(&it["targets"])).map(|it| &it["expr"]);
    let triggers =
        of_kind(objects, "ScaledObject").map(|it| &it["spec"]["triggers"][0]["metadata"]["query"]);
    alerts
        .chain(panels)
        .chain(triggers)
        .map(|query| text(query).replace("$__rate_interval", "1m"))
        .collect()
}

#[test]
fn each_component_has_its_own_objects_and_scales_up_to_the_partitions() {
    let objects = render_production(&[]);
    let names = |kinds: &[&str]| {
        let own = objects.iter().filter(|it| kinds.contains(&text(&it["kind"])));
        BTreeSet::from_iter(own.map(|it| text(&it["metadata"]["name"]).replace("portent-", "")))
    };
    let mut all = BTreeSet::from(COMPONENTS.map(String::from));
    for kind in ["Deployment", "PodDisruptionBudget", "NetworkPolicy"] {
        assert_eq!(names(&[kind]), all, "{kind}");
    }
    all.remove("console");
    assert_eq!(names(&["ScaledObject", "HorizontalPodAutoscaler"]), all);
    let matcher =
        of_kind(&objects, "ScaledObject").find(|it| it["metadata"]["name"] == "portent-matcher");
    assert_eq!(matcher.unwrap()["spec"]["maxReplicaCount"], 32);
    assert_eq!(names(&["Secret", "StatefulSet"]), BTreeSet::new());
}

#[test]
fn the_charts_nats_permissions_equal_those_that_portent_prints() {
    for user in COMPONENTS.into_iter().chain(["--maintenance"]) {
        let file = format!("{CHART}/files/nats-permissions/{}.json", user.trim_start_matches('-'));
        let kept = std::fs::read_to_string(&file).unwrap();
        assert!(kept == portent(&["permissions", user]), "run: portent permissions {user} >{file}");
    }
}

#[test]
fn the_chart_refuses_streams_that_the_volume_cannot_hold() {
    let refusal = |size: &str, store_mib: u64, volume_mib: u64| {
        let values = format!(
            "streamSize={size},nats.bundled.maxFileStore={store_mib}Mi,nats.bundled.storage={volume_mib}Mi"
        );
        let mut helm =
            Process::start(Command::new("helm").args(["template", CHART, "--set", &values]));
        (!helm.wait().success()).then(|| helm.log())
    };
    for size in ["1MB", "16MiB", "1GiB", "3 GB", "1TiB"] {
        let bytes = size.parse::<ByteSize>().unwrap().as_u64();
        let each = streams::ALL.iter().map(|stream| stream.spec(bytes).max_bytes);
        let needed_mib = each.sum::<u64>().div_ceil(1 << 20);
        assert_eq!(refusal(size, needed_mib, needed_mib), None);
        let output = refusal(size, needed_mib - 1, needed_mib).unwrap_or_default();
        assert!(output.contains(&format!("takes {needed_mib}Mi")), "{size}: {output}");
    }
    assert!(refusal("1GiB", 9_000, 8_000).unwrap().contains("storage only 8000Mi"));
}

#[test]
fn the_charts_services_state_their_protocols_and_ingest_may_reach_an_oidc_provider() {
    let may_use_https = |objects: &[Value]| {
        let policy =
            of_kind(objects, "NetworkPolicy").find(|it| it["metadata"]["name"] == "portent-ingest");
        let ports =
            items(&policy.unwrap()["spec"]["egress"]).flat_map(|rule| items(&rule["ports"]));
        ports.into_iter().any(|port| port["port"] == 443)
    };
    let plain = render(&[]);
    assert!(!may_use_https(&plain) && may_use_https(&render_production(&[])));
    assert!(may_use_https(&render(&["--set-literal", "access.extra=[oidc]"])));
    for port in of_kind(&plain, "Service").flat_map(|it| items(&it["spec"]["ports"])) {
        assert!(["https", "tls", "tcp"].contains(&text(&port["appProtocol"])), "{port}");
    }
    let pem = &Cluster::new(plain).data("Secret", "portent-tls")["tls.crt"];
    let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let name = "portent-ingest.plant.svc.cluster.local".try_into().unwrap();
    rustls::client::verify_server_name(&(&certificate).try_into().unwrap(), &name).unwrap();
}

/// In a real pod, a second container (the reloader) signals NATS when its certificate files change.
/// The tests run no container images, so this test changes the files and signals NATS itself.
#[test]
fn the_bundled_nats_loads_a_renewed_certificate_from_the_files_that_the_reloader_watches() {
    let (cluster, pod, authority) = (Cluster::new(render(&[])), "portent-nats-0", Authority::new());
    let mut nats = cluster.start(pod);
    let args = items(&cluster.spec(pod)["containers"][1]["args"]);
    let args = Vec::from_iter(args.map(|it| cluster.localize(pod, text(it))));
    let pid = nats.id().to_string();
    wait_for("the pid file", || std::fs::read_to_string(&args[1]).ok().filter(|it| *it == pid));
    wait_until("the server", || nats.log().contains("Server is ready"));
    let [chain, key] = authority.issue("nats", YEAR);
    for (new, name) in [(chain, "tls.crt"), (key, "tls.key"), (authority.file(), "ca.crt")] {
        std::fs::copy(new, args.iter().find(|it| it.ends_with(name)).unwrap()).unwrap();
    }
    nats.signal(Signal::HUP);
    let ca = std::fs::read_to_string(authority.file()).unwrap();
    let url = format!("https://{}/varz", cluster.address(pod, "monitor"));
    wait_for("the new certificate", || get(&url, &ca, ""));
}

#[test]
fn promtool_accepts_the_alerts_and_every_other_query() {
    let (objects, folder) = (render_production(&[]), tempfile::TempDir::new().unwrap());
    let rules = queries(&objects).into_iter().map(|expr| json!({ "record": "r", "expr": expr }));
    let all = json!({ "groups": [{ "name": "all", "rules": Vec::from_iter(rules) }] });
    let rendered = &of_kind(&objects, "PrometheusRule").next().unwrap()["spec"];
    assert!(rendered.to_string().contains("plant/portent") && !rendered.to_string().contains(".+"));
    std::fs::write(folder.path().join("alerts"), rendered.to_string()).unwrap();
    std::fs::write(folder.path().join("all"), all.to_string()).unwrap();
    let check =
        ["check", "rules", "--lint=none", "alerts", "all", &format!("{CHART}/files/alerts.yaml")];
    let output = output_of(Command::new("promtool").args(check).current_dir(&folder));
    assert_eq!(output.matches("SUCCESS").count(), 3, "{output}");
}

/// The status and the body of a GET over TLS, if it is answered.
fn get(url: &str, ca: &str, token: &str) -> Option<(u16, String)> {
    let ca = reqwest::Certificate::from_pem(ca.as_bytes()).unwrap();
    let client = portent_runtime::http_client(&url.parse().unwrap()).tls_certs_only([ca]).build();
    block_on(async {
        let response = client.unwrap().get(url).bearer_auth(token).send().await.ok()?;
        Some((response.status().as_u16(), response.text().await.ok()?))
    })
}

#[test]
fn the_charts_pods_deliver_an_alarm_with_tls_and_authentication() {
    let webhook = Webhook::answering(204);
    let values = "keyField=vehicle,partitions=2,prefix=plant,streamSize=64MiB,rules.configMap=rules,\
                  catalog.configMap=catalog,mapping.configMap=mapping,destinations.secret=to";
    let mut objects = render(&["--set", values]);
    let read = |name| std::fs::read_to_string(example(name)).unwrap();
    let destinations =
        format!("version = 1\n[webhooks.plant]\nurl = '{}'\nsecret.file = 'key'", webhook.url());
    let [destinations, key] = [&*destinations, SECRET].map(|text| BASE64_STANDARD.encode(text));
    objects.extend(
        [
            ("ConfigMap", "rules", json!({ "fleet.epl": read("fleet.epl"), "greedy.epl": GREEDY })),
            ("ConfigMap", "catalog", json!({ "catalog.toml": read("fleet-catalog.toml") })),
            ("ConfigMap", "mapping", json!({ "mapping.toml": read("gateway.toml") })),
            ("Secret", "to", json!({ "destinations.toml": destinations, "key": key })),
        ]
        .map(|(kind, name, data)| json!({ "kind": kind, "metadata": { "name": name }, "data": data })),
    );
    let cluster = Cluster::new(objects);
    let mut pods = Vec::from_iter(cluster.pods().into_iter().map(|pod| (cluster.start(&pod), pod)));
    assert_eq!(pods.len(), COMPONENTS.len() + 3);
    let [ca, nats_ca] =
        ["portent-tls", "portent-nats-tls"].map(|it| cluster.data("Secret", it)["ca.crt"].clone());
    for (process, pod) in &mut pods {
        let ca = if pod.contains("nats") { &nats_ca } else { &ca };
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
            let Some(probe) = cluster.container(pod)[probe].get("httpGet") else { continue };
            let address = cluster.address(pod, text(&probe["port"]));
            let url = format!("{}://{address}{}", text(&probe["scheme"]), text(&probe["path"]));
            wait_for(&url, || {
                assert_eq!(process.status(), None, "{pod} has ended");
                get(&url, ca, "").filter(|(status, _)| *status == 200)
            });
        }
    }

    let tokens = cluster.data("Secret", "portent-access");
    let file = |name: &str, content: &str| {
        std::fs::write(cluster.folder.path().join(name), content).unwrap();
    };
    file("ca.crt", &ca);
    let as_role = |role: &str, line: &str| {
        let mut command = command(&split_args(line));
        let server = format!("https://{}", cluster.address("portent-console", "api"));
        command.env("PORTENT_SERVER", server).env("PORTENT_TOKEN", &tokens[role]);
        command.env("PORTENT_CA", "ca.crt").current_dir(&cluster.folder);
        command
    };
    let manage = |line: &str| output_of(&mut as_role("admin", line));
    wait_until("the rules", || manage("rules list").lines().count() == 3);
    manage("rules resume greedy");
    let ingest =
        |scheme, listener| format!("{scheme}://{}", cluster.address("portent-ingest", listener));
    let simulate = format!(
        "simulate --duration 2min --speed max --labels labels.csv --to {}",
        ingest("https", "http")
    );
    output_of(&mut as_role("ingest", &simulate));
    let event = json!({ "type": "EngineOn", "time": portent_bus::now_ms(), "vehicle": "T" });
    file("one.jsonl", &event.to_string());
    for to in [ingest("grpcs", "grpc"), ingest("tls", "tcp")] {
        output_of(&mut as_role("ingest", &format!("send --events one.jsonl --to {to}")));
    }
    let theft = wait_for("a theft", || {
        webhook.accepted().into_iter().find(|it| it["data"]["rule"] == "fuel_theft")
    });

    // Run commands that exercise the NATS permissions of the console and the optimizer.
    manage(&format!("alarms ack {}", text(&theft["data"]["id"])));
    manage("datasets capture day");
    manage("datasets label day labels.csv");
    manage(
        "jobs start --rule-set fleet --rule fuel_theft --kind fuel-theft --dataset day --evaluations 5",
    );
    assert!(manage("jobs promote 1 --force").contains("theft_litres"));
    let scorecards = "models scorecards --rule-set fleet --format jsonl";
    wait_for("a model of the fleet", || json_lines(&manage(scorecards)).pop());
    manage("models export fleet model");
    manage("models import fleet model");
    for line in [
        "datasets remove day",
        "dead-letters list",
        "catalog unknown",
        "tail --from-start --idle-exit 1s",
    ] {
        manage(line);
    }
    let status = wait_for("the watermark to let `greedy` run", || {
        let mut status = Process::start(&mut as_role("admin", "status"));
        Some(status.wait()).filter(|_| status.output().contains("matcher has suspended `greedy`"))
    });
    assert_eq!(status.code(), Some(1));
    for component in COMPONENTS {
        output_of(cluster.command(&format!("portent-{component}")).args(["doctor", component]));
    }
    let mut backup = cluster.command("portent-console");
    let password = &cluster.data("Secret", "portent-nats-passwords")["maintenance"];
    backup.env("PORTENT_NATS_USER", "plant-maintenance").env("PORTENT_NATS_PASSWORD", password);
    output_of(backup.args(["backup", "copy"]).current_dir(&cluster.folder));
    for (process, pod) in &pods {
        assert!(!process.log().to_lowercase().contains("violation"), "{pod}: {}", process.log());
    }
    // Ingest's NATS user must lack the permissions that the console needs.
    let mut impostor =
        Process::start(cluster.command("portent-ingest").args(["doctor", "console"]));
    assert!(!impostor.wait().success());
    assert_contains(&impostor.output(), "plant.control.changes");

    let scrape = |it| {
        let address = cluster.address(&format!("portent-{it}"), "ops");
        get(&format!("https://{address}/metrics"), &ca, &tokens["metrics"])
    };
    let exported = String::from_iter(COMPONENTS.map(|component| scrape(component).unwrap().1));
    let by_keda = render_production(&["--set", "components.ingest.autoscaling.by=keda"]);
    for query in queries(&by_keda) {
        assert_is_exported(&query, &exported);
    }
}

/// Asserts that every Portent metric in the PromQL `query` occurs in `exported`, the scraped
/// metrics, and that every label that the query groups by is on one of those metrics.
fn assert_is_exported(query: &str, exported: &str) {
    let words = |text| {
        str::split(text, |c: char| !c.is_alphanumeric() && c != '_').filter(|it| !it.is_empty())
    };
    let mut series = String::from("installation= component=");
    for metric in words(query).filter(|word| word.starts_with("portent_")) {
        let is_own = |line: &&str| line.split(['{', ' ']).next() == Some(metric);
        let own = String::from_iter(exported.lines().filter(is_own));
        assert!(!own.is_empty(), "{metric} is not exported");
        series += &own;
    }
    let groupings = query.split(" by (").skip(1);
    for label in groupings.flat_map(|rest| words(rest.split(')').next().unwrap())) {
        let is_there = series.contains(&format!("{label}="));
        assert!(is_there, "no metric of {query} has the label {label}");
    }
}
