//! Tests that the services honour OpenTelemetry's standard `OTEL_*` environment variables.

use std::io::Read;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use portent_testing::Nats;
use prost::Message;

use crate::harness::{Service, command, post, terminate, wait_until};
use crate::webhook::Webhook;

#[test]
fn otel_variables_configure_the_export_and_a_failed_export_is_logged() {
    let (nats, metrics, traces) = (Nats::start(), Webhook::answering(403), Webhook::answering(200));
    let mut ingest = command(&["serve", "ingest", "--nats", &nats.url(), "--partitions", "1"]);
    ingest.args(["--http-listen", "127.0.0.1:0"]).envs([
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*traces.url()),
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", &metrics.url()),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "tenant=plant"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "100"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_SERVICE_NAME", "north"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=overruled,site=7"),
    ]);
    let mut ingest = Service::start(&mut ingest);
    ingest.wait_until_ready();
    post(&ingest.events_url(), &[], r#"{"type":"E"}"#);
    wait_until("several tries", || metrics.deliveries().len() > 2);
    metrics.answer(200);
    wait_until("the recovery", || ingest.log().contains("exporting metrics again"));
    terminate(&mut ingest);
    assert_eq!(ingest.log().matches("cannot export metrics").count(), 1);
    assert!(traces.deliveries().is_empty());

    let (export, mut body) = (metrics.deliveries().pop().unwrap(), Vec::new());
    assert_eq!(export.header("tenant"), "plant");
    flate2::read::GzDecoder::new(&*export.body).read_to_end(&mut body).unwrap();
    let mut processes = ExportMetricsServiceRequest::decode(&*body).unwrap().resource_metrics;
    let attributes = processes.remove(0).resource.unwrap().attributes;
    let value = |key| format!("{:?}", attributes.iter().find(|it| it.key == key).expect(key).value);
    assert!(value("service.name").contains("north") && value("site").contains('7'));
    assert!(value("service.instance.id").contains("StringValue"));
}
