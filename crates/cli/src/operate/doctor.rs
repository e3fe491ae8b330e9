//! `portent doctor`: checks what `serve` would need with the same flags. It stores nothing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use bytesize::ByteSize;
use portent_access::AccessGate;
use portent_bus::{Bus, JetStream, Permissions, Quota, now_ms};
use portent_proto::status::v1::{Finding, Replica};
use portent_runtime::health::{Health, HealthCondition};
use portent_runtime::{STATUS_INTERVAL, streams};
use prost::Message;

use crate::exit::Exit;
use crate::report::{counted, printable};
use crate::serve::{Component, ServeArgs};

/// How many NATS consumers a stream needs besides one per partition: for consoles, and for the
/// consumers that restarted processes leave behind.
const SPARE_CONSUMERS: u64 = 32;

#[derive(clap::Args)]
#[command(mut_arg("components", |it| it.required(false).default_value("all").help("The services to check for")))]
pub(crate) struct DoctorArgs {
    /// Do not send a test notification to the destinations
    #[arg(long)]
    no_notify: bool,

    #[command(flatten)]
    serve: ServeArgs,
}

/// Prints the outcomes of checks, and counts the failures.
#[derive(Default)]
struct Checklist {
    failures: u64,
}

fn print_line(status: &str, check: &str, text: &str) {
    anstream::println!("{status:<8}{check}: {}", printable(text));
}

impl Checklist {
    /// Prints a check's outcome. Returns whether the check passed.
    fn record(&mut self, check: &str, outcome: anyhow::Result<String>) -> bool {
        let (status, text) = match &outcome {
            Ok(text) => ("ok", text.clone()),
            Err(error) => ("FAILED", format!("{error:#}")),
        };
        print_line(status, check, &text);
        self.failures += u64::from(outcome.is_err());
        outcome.is_ok()
    }
}

pub(crate) async fn doctor(DoctorArgs { no_notify, serve }: &DoctorArgs) -> anyhow::Result<()> {
    let checks = &mut Checklist::default();
    let name = Component::process_name(&serve.components);
    match serve.nats.connect(&name, Some(&serve.streams)).await {
        Err(error) => _ = checks.record("NATS", Err(error.into())),
        Ok(bus) => {
            let version = bus.client().server_info().version;
            checks.record("NATS", Ok(format!("version {version}, with JetStream")));
            checks.record("NATS's certificates", check_certificates(serve).await);
            let prefix = &serve.nats.prefix;
            let domain = serve.nats.nats_domain.as_ref();
            let wanted =
                Component::nats_grant(&serve.components).permissions(prefix, domain, &name);
            // Skip the other NATS checks if NATS permissions are missing: they would only time out.
            if checks.record("permissions", check_permissions(&bus, &wanted).await) {
                checks.record("quotas", check_quotas(&bus, serve).await);
                checks.record("streams", check_streams(&bus).await);
                checks.record("health", check_health(&bus, serve).await);
            }
        }
    }
    checks.record("listeners", check_listeners(&serve.access).await);
    if Component::expand(&serve.components).any(|it| it == Component::Ingest)
        && let Some(outcome) = portent_ingest::check_mqtt_broker(&serve.ingest).await.transpose()
    {
        checks.record("MQTT", outcome);
    }
    if !no_notify && Component::expand(&serve.components).any(|it| it == Component::AlarmSink) {
        match portent_alarm_sink::send_tests(&serve.alarm_sink).await {
            Err(error) => _ = checks.record("destinations", Err(error)),
            Ok(tests) if tests.is_empty() => {
                print_line("note", "destinations", "there are none, so nobody is told of alarms");
            }
            Ok(tests) => tests.into_iter().for_each(|(name, outcome)| {
                let accepted = |()| "it took a test notification".to_owned();
                checks.record(&format!("destination {name}"), outcome.map(accepted));
            }),
        }
    }
    if checks.failures > 0 {
        eprintln!("{} failed", counted(checks.failures, "check"));
        bail!(Exit::Fault);
    }
    Ok(())
}

/// Checks that the NATS user has all the `wanted` permissions.
async fn check_permissions(bus: &JetStream, wanted: &Permissions) -> anyhow::Result<String> {
    let Permissions { publish, subscribe, .. } = bus.missing_permissions(wanted).await?;
    let lacks = [("publish to", publish), ("subscribe to", subscribe)].into_iter();
    let lacks = lacks.filter(|(_, subjects)| !subjects.is_empty());
    let lacks =
        lacks.map(|(verb, subjects)| format!("{verb} {}", Vec::from_iter(subjects).join(", ")));
    let lacks = Vec::from_iter(lacks).join("; nor ");
    ensure!(lacks.is_empty(), "the user may not {lacks}; `portent permissions` lists all");
    Ok(format!("the user has all {}", wanted.publish.len() + wanted.subscribe.len()))
}

/// Checks that the NATS account's limits leave room for the streams that do not exist yet, and for
/// enough consumers.
async fn check_quotas(bus: &JetStream, serve: &ServeArgs) -> anyhow::Result<String> {
    let mut missing = Vec::new();
    for stream in streams::ALL {
        if bus.replica_count(stream.name).await?.is_none() {
            missing.push(stream.spec(serve.streams.options().stream_bytes).max_bytes);
        }
    }
    let count = missing.len() as u64;
    let bytes = missing.iter().sum();
    let Quota { free_bytes, stream_bytes, free_streams, consumers, .. } = bus.quota().await?;
    let stored = match bus.replica_count(streams::STATE.name).await? {
        Some(_) => bus.last("state.setting.partitions").await?,
        None => None,
    };
    let stored = stored.and_then(|setting| str::from_utf8(&setting.payload).ok()?.parse().ok());
    let partitions = u64::from(stored.or(serve.partitions()).unwrap_or(16));

    let (size, number) = (|it| ByteSize(it).to_string(), |it: u64| it.to_string());
    let needs: [(_, _, _, &dyn Fn(u64) -> String); 4] = [
        ("of storage for new streams", bytes, free_bytes, &size),
        ("in one stream", missing.into_iter().max().unwrap_or_default(), stream_bytes, &size),
        ("more streams", count, free_streams, &number),
        ("consumers of a stream", partitions + SPARE_CONSUMERS, consumers, &number),
    ];
    let shortages = needs.into_iter().filter_map(|(what, needed, allowed, show)| {
        let allowed = allowed.filter(|allowed| *allowed < needed)?;
        Some(format!("it needs {} {what}, and the account allows {}", show(needed), show(allowed)))
    });
    let shortages = Vec::from_iter(shortages).join("; ");
    ensure!(shortages.is_empty(), "{shortages}");
    Ok(match (count, free_bytes) {
        (0, _) => "every stream exists, and there is room for their consumers".to_owned(),
        (_, Some(_)) => format!("the account has room for {count} new streams, of {}", size(bytes)),
        (_, None) => format!(
            "the account has no limit on storage; each server's max_file_store must leave {} \
             for {count} new streams",
            size(bytes)
        ),
    })
}

/// Checks that no stream is full, and says how many servers hold each.
async fn check_streams(bus: &JetStream) -> anyhow::Result<String> {
    let mut least_copies = None;
    let mut full = Vec::new();
    for stream in streams::ALL {
        let Some(copies) = bus.replica_count(stream.name).await? else { continue };
        least_copies = Some(copies.min(least_copies.unwrap_or(copies)));
        let usage = bus.usage(stream.name).await?;
        let fill = usage.fill();
        if stream.is_full_at(fill) {
            full.push(format!("`{}` is {:.0}% full", stream.name, 100.0 * fill));
        }
    }
    ensure!(full.is_empty(), "{}; `portent status` may say why", full.join(", "));
    Ok(match least_copies {
        None => "there are none yet".to_owned(),
        Some(copies) => {
            format!("none is full, and each is on {}", counted(copies as u64, "server"))
        }
    })
}

/// Checks that no certificate used with NATS has expired or soon will.
async fn check_certificates(serve: &ServeArgs) -> anyhow::Result<String> {
    let health = Health::default();
    let certificates = serve.nats.certificates(&health)?;
    certificates.check().await;
    health.check().map(|()| "none expires soon".to_owned())
}

/// Checks that no running replica reports a health condition. It fetches the `status` stream's
/// messages one by one, since a component's NATS user may not consume that stream.
async fn check_health(bus: &JetStream, serve: &ServeArgs) -> anyhow::Result<String> {
    let stream = streams::STATUS.name;
    let mut replicas = BTreeMap::new();
    let since_ms = now_ms() - 3 * STATUS_INTERVAL.as_millis() as i64;
    let end = match bus.replica_count(stream).await? {
        Some(_) => bus.usage(stream).await?.last_sequence,
        None => 0,
    };
    for sequence in (1..=end).rev() {
        let report = bus.get(stream, sequence).await?;
        let Some(report) = report.filter(|report| report.stored_ms > since_ms) else { break };
        replicas
            .entry(report.subject)
            .or_insert(Replica::decode(report.payload).unwrap_or_default());
    }
    let asked = Vec::from_iter(Component::expand(&serve.components).map(Component::name));
    replicas.retain(|_, replica| !replica.stopped && asked.contains(&replica.component));
    let findings = replicas.values().flat_map(|replica| {
        let is_starting = replica.started_ms > since_ms;
        let counts =
            move |it: &&Finding| !is_starting || it.condition != HealthCondition::NotReady.name();
        let findings = replica.findings.iter().filter(counts);
        findings.map(|finding| format!("{} {}", replica.component, finding.text))
    });
    let findings = Vec::from_iter(BTreeSet::from_iter(findings));
    ensure!(findings.is_empty(), "{}", findings.join("; "));
    let running = counted(replicas.len() as u64, "replica");
    Ok(format!("{running} running, and none reports a condition"))
}

/// Checks the listeners' TLS, authentication and OIDC settings, and says which are in use.
async fn check_listeners(access: &portent_access::Args) -> anyhow::Result<String> {
    let health = Health::default();
    let gate = AccessGate::open(access, &health)?;
    health.check()?;
    let provider = gate.check_provider().await.transpose();
    let provider =
        provider.map_err(|error| error.context("cannot fetch the OIDC provider's keys"))?;
    let with = |has: bool, what: &str| format!("{} {what}", if has { "with" } else { "without" });
    let parts = [
        (gate.has_tls(), "TLS"),
        (gate.authenticates(), "authentication"),
        (provider.is_some(), "OIDC"),
    ];
    Ok(parts.map(|(has, what)| with(has, what)).join(", "))
}
