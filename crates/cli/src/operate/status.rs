//! `portent status`: prints each component's load, the delays of events, and any problems.

use std::io::{self, Write};

use anyhow::bail;
use portent_proto::console::v1::{Diagnosis, ListReplicasRequest, ListReplicasResponse};
use portent_proto::status::v1::Replica;
use portent_runtime::components;
use serde_json::json;

use super::timeliness;
use crate::client::Server;
use crate::exit::Exit;
use crate::report::{Columns, ObjectFormat, printable};

#[derive(clap::Args)]
pub(crate) struct StatusArgs {
    /// The output format
    #[arg(long, value_enum, default_value_t = ObjectFormat::Table)]
    format: ObjectFormat,

    #[command(flatten)]
    server: Server,
}

/// One component's throughput and lag, over all its replicas.
#[derive(serde::Serialize)]
struct ComponentLoad {
    name: &'static str,
    replicas: usize,
    /// Items processed per second by the component's first stage, which sees all of its input.
    rate: f64,
    /// How many messages are waiting, summed over the stages.
    lag_messages: u64,
    /// The longest lag of any stage.
    lag_ms: u64,
}

/// Sums up one component's load over its replicas.
fn component_load(component: &components::Component, all: &[Replica]) -> ComponentLoad {
    let own = all.iter().filter(|replica| replica.component == component.name);
    let stages = own.clone().flat_map(|replica| &replica.stages);
    let first = stages.clone().filter(|stage| stage.name == component.name);
    ComponentLoad {
        name: component.name,
        replicas: own.count(),
        rate: first.fold(0.0, |sum, stage| sum + stage.rate),
        lag_messages: stages.clone().map(|stage| stage.lag_messages).sum(),
        lag_ms: stages.map(|stage| stage.lag_ms).max().unwrap_or_default(),
    }
}

/// Prints the status. Fails if the installation has any problem.
pub(crate) async fn status(StatusArgs { format, server }: &StatusArgs) -> anyhow::Result<()> {
    let answer = server.connect_for_monitoring().await?.list_replicas(ListReplicasRequest {}).await;
    let ListReplicasResponse { replicas, partitions, diagnoses, timeliness, notes } =
        server.answer(answer)?;
    let loads = Vec::from_iter(
        components::ALL.iter().map(|component| component_load(component, &replicas)),
    );
    let mut out = io::stdout().lock();
    if *format == ObjectFormat::Json {
        let note = |it: &Diagnosis| json!({ "component": it.component, "text": it.text });
        let problem = |Diagnosis { component, text, condition, subject }: &Diagnosis| json!({ "component": component, "text": text, "condition": condition, "subject": subject });
        let status = json!({
            "partitions": partitions,
            "components": loads,
            "timeliness": timeliness.as_ref().map(timeliness::to_json),
            "notes": Vec::from_iter(notes.iter().map(note)),
            "problems": Vec::from_iter(diagnoses.iter().map(problem)),
        });
        writeln!(out, "{status}")?;
    } else {
        let rows =
            loads.iter().map(|ComponentLoad { name, replicas, rate, lag_messages, lag_ms }| {
                let lag = format!("{:.1} s", *lag_ms as f64 / 1e3);
                let rate = format!("{rate:.0}");
                [name.to_string(), replicas.to_string(), rate, lag_messages.to_string(), lag]
            });
        Columns::new(["component", "replicas", "per second", "waiting", "lag"])
            .write(&mut out, rows)?;
        timeliness.iter().try_for_each(|timeliness| timeliness::write(&mut out, timeliness))?;
        writeln!(out, "{}", if diagnoses.is_empty() { "\nNothing is behind." } else { "" })?;
        for (prefix, all) in [("", &diagnoses), ("note: ", &notes)] {
            for Diagnosis { component, text, .. } in all {
                writeln!(out, "{}", printable(&format!("{prefix}{component} {text}.")))?;
            }
        }
    }
    if diagnoses.is_empty() { Ok(()) } else { bail!(Exit::Fault) }
}
