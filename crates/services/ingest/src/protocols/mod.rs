//! The input protocols, with a file or folder for each. This file lists and starts them.

mod grpc;
mod http;
pub(crate) mod mqtt;
mod nats;
mod tcp;

use std::sync::Arc;

use futures_util::FutureExt;
use portent_access::{AccessGate, Role};
use portent_bus::Prefix;
use tokio::task::JoinSet;

use self::mqtt::Mqtt;
use crate::args::Args;
use crate::context::IngestContext;
use crate::mapping::watch_mapping;

/// A NATS client, and the installation's subject prefix.
pub(crate) type NatsConnection = (async_nats::Client, Prefix);

/// Each protocol's name, as in the label `protocol` of the metrics.
pub(crate) const NAMES: [&str; 5] =
    [http::PROTOCOL, grpc::PROTOCOL, tcp::PROTOCOL, nats::PROTOCOL, mqtt::PROTOCOL];

/// Starts every protocol that the flags ask for. Each task ends after shutdown, once it has
/// answered its senders.
pub(crate) async fn start_all(
    context: &Arc<IngestContext>,
    args: &Args,
    gate: &AccessGate,
    nats: Option<NatsConnection>,
) -> anyhow::Result<JoinSet<anyhow::Result<()>>> {
    let mut protocols = JoinSet::new();
    let mqtt = Mqtt::configure(context, &args.mqtt)?;
    if let Some((client, prefix)) = nats {
        let subjects = [args.nats_subject.clone(), context.mapping.nats_subjects()].concat();
        let subscriptions = nats::Subscriptions::open(client, &prefix, subjects).await?;
        protocols.spawn(subscriptions.serve(context.clone()).map(Ok));
    }
    if context.mapping.sources().len() > 0 {
        protocols.spawn(watch_mapping(context.platform.clone(), context.mapping.clone()).map(Ok));
    }
    let routes = http::routes(context.clone()).merge(grpc::routes(context.clone()).await?);
    let mut routes = gate.guard(routes.fallback(http::not_found), |_| Role::Ingest);
    if !gate.authenticates() {
        routes = routes.layer(axum::middleware::from_fn(http::refuse_browsers));
    }
    for (name, address) in args.listeners() {
        let context = context.clone();
        let listener = gate.listen(name, address).await?;
        match name {
            "tcp" => protocols.spawn(tcp::serve(context, gate.clone(), listener).map(Ok)),
            "http" | "grpc" => {
                protocols.spawn(http::serve(context, listener, routes.clone()).map(Ok))
            }
            _ => unreachable!("no protocol serves the listener `{name}`"),
        };
    }
    if let Some(mqtt) = mqtt {
        protocols.spawn(mqtt.serve());
    }
    Ok(protocols)
}
