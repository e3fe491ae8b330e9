//! Exports metrics and spans over OTLP, as OpenTelemetry's standard environment variables ask.
//!
//! The `opentelemetry` crates themselves read the variables for headers, timeouts, compression,
//! batching and sampling.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use opentelemetry::KeyValue;
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::Temporality;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::resource::EnvResourceDetector;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use reqwest::Url;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

/// The error for an invalid endpoint. It omits the address, which may hold a password.
const HINT: &str = "an OTLP endpoint looks like https://HOST:4317";

const DEFAULT_TIMEOUT_MS: u64 = 10_000;

/// The environment variable `OTEL_{name}`. An empty value counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(format!("OTEL_{name}")).ok().filter(|value| !value.trim().is_empty())
}

fn equals_ignoring_case(value: Option<String>, word: &str) -> bool {
    value.is_some_and(|value| value.trim().eq_ignore_ascii_case(word))
}

/// The OpenTelemetry resource (set of attributes) that identifies this process. Environment
/// variables override the service's name and the random instance id.
pub(super) fn resource(service: &str) -> Resource {
    let instance = KeyValue::new("service.instance.id", format!("{:032x}", fastrand::u128(..)));
    let own = Resource::builder().with_service_name(service.to_owned()).with_attribute(instance);
    let name = variable("SERVICE_NAME").map(|name| KeyValue::new("service.name", name));
    own.with_detector(Box::new(EnvResourceDetector::new())).with_attributes(name).build()
}

/// The exporter for metrics. `None` unless `flag` (the endpoint from the command line) or the
/// environment names a receiver.
pub(super) fn metrics(flag: Option<&str>) -> Result<Option<impl PushMetricExporter + use<>>> {
    let Some(to) = Endpoint::of("metrics", flag)? else { return Ok(None) };
    let builder = opentelemetry_otlp::MetricExporter::builder();
    let exporter = match to.is_http {
        true => to.over_http(builder.with_http())?.build(),
        false => to.over_grpc(builder.with_tonic())?.build(),
    };
    to.with_logging(exporter).map(Some)
}

/// As [`metrics`], for spans.
pub(super) fn traces(flag: Option<&str>) -> Result<Option<impl SpanExporter + use<>>> {
    let Some(to) = Endpoint::of("traces", flag)? else { return Ok(None) };
    let builder = opentelemetry_otlp::SpanExporter::builder();
    let exporter = match to.is_http {
        true => to.over_http(builder.with_http())?.build(),
        false => to.over_grpc(builder.with_tonic())?.build(),
    };
    to.with_logging(exporter).map(Some)
}

/// The endpoint of one OpenTelemetry signal: metrics or traces.
struct Endpoint {
    signal: &'static str,
    url: Url,
    is_http: bool,
}

/// Reads the environment variable `OTEL_EXPORTER_OTLP_{SIGNAL}_{name}`, or else
/// `OTEL_EXPORTER_OTLP_{name}`, which applies to both metrics and traces.
fn setting(signal: &str, name: &str) -> Option<String> {
    let own = variable(&format!("EXPORTER_OTLP_{}_{name}", signal.to_uppercase()));
    own.or_else(|| variable(&format!("EXPORTER_OTLP_{name}")))
}

impl Endpoint {
    /// The endpoint that `flag`, or else the environment, names. `None` if neither does, or export
    /// is turned off.
    fn of(signal: &'static str, flag: Option<&str>) -> Result<Option<Self>> {
        let upper = signal.to_uppercase();
        let is_off = equals_ignoring_case(variable("SDK_DISABLED"), "true")
            || equals_ignoring_case(variable(&format!("{upper}_EXPORTER")), "none");
        let flag = flag.filter(|flag| !flag.is_empty()).map(str::to_owned);
        let is_whole =
            flag.is_none() && variable(&format!("EXPORTER_OTLP_{upper}_ENDPOINT")).is_some();
        let Some(mut endpoint) = flag.or_else(|| setting(signal, "ENDPOINT")).filter(|_| !is_off)
        else {
            return Ok(None);
        };
        let protocol = setting(signal, "PROTOCOL").unwrap_or("grpc".into()).to_lowercase();
        let is_http = protocol.starts_with("http");
        let used = if is_http { "http/protobuf" } else { "grpc" };
        if protocol != used {
            tracing::warn!("sending {signal} as {used}, since {protocol:?} is not supported");
        }
        if !endpoint.contains("://") {
            let is_insecure = equals_ignoring_case(setting(signal, "INSECURE"), "true");
            endpoint.insert_str(0, if is_insecure { "http://" } else { "https://" });
        }
        if is_http && !is_whole {
            endpoint = format!("{}/v1/{signal}", endpoint.trim_end_matches('/'));
        }
        Ok(Some(Self { signal, url: endpoint.parse().context(HINT)?, is_http }))
    }

    /// Reads the file whose path is in the OTLP environment variable `name`, such as `CERTIFICATE`.
    /// `None` if the variable is unset.
    fn file(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let read = |path| std::fs::read(&path).with_context(|| format!("cannot read {path}"));
        setting(self.signal, name).map(read).transpose()
    }

    /// The client certificate and its key. `None` unless both are configured.
    fn identity(&self) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        Ok(self.file("CLIENT_CERTIFICATE")?.zip(self.file("CLIENT_KEY")?))
    }

    /// Configures a gRPC exporter's builder with this endpoint and its TLS settings.
    fn over_grpc<B: WithExportConfig + WithTonicConfig>(&self, builder: B) -> Result<B> {
        let builder = builder.with_endpoint(self.url.as_str());
        if self.url.scheme() != "https" {
            return Ok(builder);
        }
        crate::prepare_tls();
        let mut tls = match self.file("CERTIFICATE")? {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((chain, key)) = self.identity()? {
            tls = tls.identity(Identity::from_pem(chain, key));
        }
        Ok(builder.with_tls_config(tls))
    }

    /// Configures an HTTP exporter's builder with this endpoint, its timeout and its TLS settings.
    fn over_http<B: WithExportConfig + WithHttpConfig>(&self, builder: B) -> Result<B> {
        let timeout_ms = setting(self.signal, "TIMEOUT").and_then(|millis| millis.parse().ok());
        let timeout = Duration::from_millis(timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS));
        let mut client = crate::http_client(&self.url);
        if let Some(ca) = self.file("CERTIFICATE")? {
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&ca)?);
        }
        if let Some((chain, key)) = self.identity()? {
            client = client.identity(reqwest::Identity::from_pem(&[chain, key].join(&b'\n'))?);
        }
        // Build the client on another thread. The HTTP exporter needs a blocking client, which
        // cannot be built inside a Tokio runtime.
        let build = move || reqwest::blocking::ClientBuilder::from(client).timeout(timeout).build();
        let client =
            std::thread::spawn(build).join().map_err(|_| anyhow!("a thread has failed"))??;
        let builder = builder.with_endpoint(self.url.as_str()).with_protocol(Protocol::HttpBinary);
        Ok(builder.with_http_client(client))
    }

    /// Wraps a newly built exporter to log its failures, or returns the error from building it.
    fn with_logging<E>(self, exporter: Result<E, impl ToString>) -> Result<Logged<E>> {
        match exporter {
            Ok(exporter) => {
                Ok(Logged { exporter, endpoint: self, is_failing: AtomicBool::new(false) })
            }
            Err(error) => Err(anyhow!("cannot export {}: {}", self.signal, self.redact(error))),
        }
    }

    /// An error's text, without the endpoint's address or password.
    fn redact(&self, error: impl ToString) -> String {
        let text = error.to_string().replace(self.url.as_str(), "the endpoint");
        self.url.password().map_or_else(|| text.clone(), |password| text.replace(password, "…"))
    }
}

/// Wraps an exporter, and logs when exports begin to fail and when they work again.
struct Logged<E> {
    exporter: E,
    endpoint: Endpoint,
    is_failing: AtomicBool,
}

impl<E> Logged<E> {
    fn log_change(&self, result: OTelSdkResult) -> OTelSdkResult {
        let signal = self.endpoint.signal;
        match (&result, self.is_failing.swap(result.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => {
                tracing::warn!("cannot export {signal} over OTLP: {}", self.endpoint.redact(error));
            }
            (Ok(()), true) => tracing::info!("exporting {signal} again"),
            _ => {}
        }
        result
    }
}

impl<E> std::fmt::Debug for Logged<E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Logged").field("signal", &self.endpoint.signal).finish_non_exhaustive()
    }
}

impl<E: SpanExporter> SpanExporter for Logged<E> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.log_change(self.exporter.export(batch).await)
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

impl<E: PushMetricExporter> PushMetricExporter for Logged<E> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        self.log_change(self.exporter.export(metrics).await)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.exporter.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.exporter.temporality()
    }
}
