//! Tests the delivery of alarms to webhooks and Alertmanager, and the OpenTelemetry trace that
//! follows a reading all the way there.

mod life_cycle;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::trace::v1::Span;
use portent_testing::{Process, Signal, free_address, http_get, wait_for};
use ring::hmac;
use serde_json::{Value, json};

use crate::deployment::Deployment;
use crate::harness::{Installation, pick, post, wait_until};
use crate::webhook::{SECRET, Webhook, serve};

const RULES: &str = "create schema Tank(truck string, mac string, litres double);
    @name('low') select mac, 'sensor', 4 from Tank(litres < 50);
    @name('empty') @alarm(sensor='B') select truck, litres * 2, litres + 7.5 as level from Tank(litres = 0);";

/// Starts a deployment with [`RULES`], after `configure` has adjusted its installation.
fn start(configure: impl FnOnce(&mut Installation)) -> Deployment {
    let mut installation = Installation::new(&["--key-field", "truck", "--partitions", "2"]);
    configure(&mut installation);
    let deployment = Deployment::start(installation, 2);
    deployment.apply(&deployment.file("tanks.epl", RULES));
    deployment
}

/// Posts one tank reading to ingest.
fn send_reading(deployment: &Deployment, truck: &str, litres: u32, headers: &[(&str, &str)]) {
    let reading = json!({ "truck": truck, "mac": "AAA8", "litres": litres }).to_string();
    assert_eq!(post(&format!("{}/v1/events", deployment.ingest_url()), headers, reading).0, 200);
}

/// Starts an Alertmanager that notifies nobody.
fn alertmanager(installation: &Installation, address: SocketAddr) -> Process {
    let config = "route: { receiver: none }\nreceivers: [{ name: none }]";
    alertmanager_with(installation, address, config)
}

/// Starts an Alertmanager with this YAML configuration.
fn alertmanager_with(installation: &Installation, address: SocketAddr, config: &str) -> Process {
    let config = installation.file("alertmanager.yml", config);
    let mut command = Command::new("prometheus-alertmanager");
    command.args(["--config.file", &config, "--storage.path", &format!("{config}.data")]);
    command.args([&format!("--web.listen-address={address}"), "--cluster.listen-address="]);
    Process::start(&mut command)
}

/// Alertmanager's active alerts, or `None` if it does not answer.
fn alerts(address: SocketAddr) -> Option<Vec<Value>> {
    serde_json::from_str(&http_get(address, "/api/v2/alerts")?.1).ok()
}

#[test]
fn retries_survive_a_sink_crash_and_a_failing_destination_delays_no_other() {
    let (steady, flaky) = (Webhook::answering(204), Webhook::answering(503));
    let tables = steady.toml_table("steady") + &flaky.toml_table("flaky");
    let mut deployment = start(|installation| installation.add_destinations(&tables, SECRET));
    ["T1", "T2", "T3"].iter().for_each(|truck| send_reading(&deployment, truck, 40, &[]));
    let ids = |hook: &Webhook| {
        let accepted = hook.deliveries().into_iter().filter(|delivery| delivery.answer == 204);
        BTreeSet::from_iter(accepted.map(|delivery| delivery.header("webhook-id").to_owned()))
    };
    wait_until("the steady webhook's alarms", || ids(&steady).len() == 3);
    wait_until("a retry", || flaky.deliveries().len() > 3);

    drop(deployment.remove("alarm-sink"));
    flaky.answer(204);
    deployment.add("alarm-sink");
    wait_until("the same alarms at the other", || ids(&flaky) == ids(&steady));

    let delivery = steady.deliveries().into_iter().find(|d| d.event()["subject"] == "T2").unwrap();
    let [id, time] = ["webhook-id", "webhook-timestamp"].map(|name| delivery.header(name));
    let signed = [format!("{id}.{time}.").as_bytes(), &delivery.body].concat();
    let signature = BASE64_STANDARD.decode(&delivery.header("webhook-signature")[3..]).unwrap();
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, &[7; 32]), &signed, &signature).unwrap();
    let event = delivery.event();
    assert_eq!([&event["id"], &event["specversion"]], [id, "1.0"]);
    let printed = ["entity", "sensor", "quantity", "level", "rule", "rule_set_version"];
    assert_eq!(pick(&event["data"], &printed), json!(["T2", "AAA8", "sensor", 4, "low", 1]));
}

#[test]
fn alertmanager_shows_an_alarm_with_special_characters_in_its_names() {
    let address = free_address();
    let deployment = start(|it| it.flags.push(format!("--alertmanager=http://{address}")));
    let truck = "T\"1 {{ é }}";
    send_reading(&deployment, truck, 0, &[]);

    let _alertmanager = alertmanager(&deployment.installation, address);
    let alerts = wait_for("two alerts", || alerts(address).filter(|alerts| alerts.len() == 2));
    let alert = alerts.iter().find(|alert| alert["labels"]["alertname"] == "empty").unwrap();
    assert_eq!([&alert["labels"]["entity"], &alert["labels"]["level"]], [truck, "6"]);
    assert_eq!(alert["annotations"]["field_litres_2"], "0.0");
    assert_eq!(alert["status"]["state"], "active");
}

/// An OTLP receiver that keeps each span with its service's name.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<(String, Span)>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        for process in request.into_inner().resource_spans {
            let attributes = process.resource.unwrap_or_default().attributes;
            let name = attributes.into_iter().find(|attribute| attribute.key == "service.name");
            let service = format!("{:?}", name.and_then(|name| name.value));
            let spans = process.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().unwrap().extend(spans.map(|span| (service.clone(), span)));
        }
        Ok(ExportTraceServiceResponse::default().into())
    }
}

#[test]
fn one_trace_follows_a_reading_from_ingest_to_its_webhook() {
    let (webhook, collector) = (Webhook::answering(200), Collector::default());
    let routes = tonic::service::Routes::new(TraceServiceServer::new(collector.clone()));
    let (otlp, _runtime) = serve(routes.into_axum_router());
    let mut deployment = start(|installation| {
        installation.add_webhook(webhook.url(), SECRET);
        installation.flags.push(format!("--otlp-endpoint=http://{otlp}"));
    });
    let trace = "11".repeat(16);
    send_reading(
        &deployment,
        "T1",
        40,
        &[("traceparent", &format!("00-{trace}-{}-01", "22".repeat(8)))],
    );
    let delivery = wait_for("the alarm", || webhook.deliveries().pop());
    let mut replicas = Vec::from_iter(deployment.replicas.values_mut().flatten());
    replicas.iter_mut().for_each(|replica| replica.signal(Signal::TERM));
    replicas.iter_mut().for_each(|replica| assert!(replica.wait().success()));

    let (spans, mut parent) = (collector.0.lock().unwrap(), vec![0x22; 8]);
    for (service, name) in [
        ("ingest", "ingest"),
        ("semantic", "semantic"),
        ("matcher", "matcher"),
        ("alarm-sink", "alarm-sink"),
        ("alarm-sink", "alarm-register"),
        ("alarm-sink", "deliver"),
    ] {
        let child =
            spans.iter().find(|(_, span)| span.parent_span_id == parent && span.name == name);
        let (process, span) = child.unwrap_or_else(|| panic!("no span {name} in {spans:#?}"));
        assert!(process.contains(&format!("portent-{service}")) && span.trace_id == [0x11; 16]);
        parent = span.span_id.clone();
    }
    let last: String = parent.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(delivery.header("traceparent"), format!("00-{trace}-{last}-01"));
}
