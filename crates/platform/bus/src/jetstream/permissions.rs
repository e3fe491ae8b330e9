//! Derives the NATS permissions that a process needs, and checks that its user has them.

use std::collections::BTreeSet;
use std::time::Duration;

use async_nats::HeaderMap;

use super::JetStream;
use super::login::Login;
use super::namespace::{Domain, LOCAL_API, Prefix};
use crate::error::{BusResult, unavailable};
use crate::message::stream_of;

/// How long to wait for permission errors after a round trip to the server. The client library may
/// deliver such an error later than the reply.
const REFUSAL_DELAY: Duration = Duration::from_millis(300);

/// What a process does on the bus, from which its [`Permissions`] follow.
#[derive(Clone, Debug, Default)]
pub struct Grant {
    /// Filters for the subjects that the process appends to. It may also get those streams' last
    /// messages.
    pub writes: Vec<String>,
    /// The streams that the process reads.
    pub reads: Vec<&'static str>,
    /// The streams that the process trims.
    pub trims: Vec<&'static str>,
    /// The streams that the process may create, and ask the size of.
    pub creates: Vec<&'static str>,
    /// The streams whose limits the process may change.
    pub edits: Vec<&'static str>,
    /// Filters for the plain NATS subjects that the process subscribes to and replies on.
    pub subscribes: Vec<String>,
}

/// A user's permissions, as nats-server's configuration lists them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Permissions {
    /// The subjects that the user may publish to.
    pub publish: BTreeSet<String>,
    /// The subjects that the user may subscribe to.
    pub subscribe: BTreeSet<String>,
    /// Whether the user may reply to requests.
    pub allow_responses: bool,
}

impl Grant {
    /// The permissions of a process whose [`Login::name`] is `name`.
    ///
    /// JetStream API subjects are listed both with and without the domain, since a server drops its
    /// own domain from a subject before it checks the permission.
    pub fn permissions(&self, prefix: &Prefix, domain: Option<&Domain>, name: &str) -> Permissions {
        let Self { writes, reads, trims, creates, edits, subscribes } = self;
        let written = Vec::from_iter(writes.iter().map(|filter| stream_of(filter)));
        let calls = [
            ("STREAM.INFO", &creates[..], ""),
            ("STREAM.CREATE", creates, ""),
            ("STREAM.MSG.GET", &written, ""),
            ("STREAM.MSG.GET", reads, ""),
            ("CONSUMER.CREATE", reads, ""),
            ("CONSUMER.MSG.NEXT", reads, ".*"),
            ("STREAM.UPDATE", edits, ""),
            ("STREAM.PURGE", trims, ""),
        ];
        let calls = calls.into_iter().flat_map(|(call, streams, rest)| {
            streams.iter().map(move |it| format!("{call}.{}{rest}", prefix.stream(it)))
        });
        let apis = [Some(LOCAL_API.to_owned()), domain.map(Domain::api)];
        let calls = calls.chain(["INFO".to_owned()]);
        let calls =
            calls.flat_map(|call| apis.iter().flatten().map(move |api| format!("{api}.{call}")));
        let own = |filter: &String| prefix.subject(filter);
        let inbox = format!("{}.>", Login::inbox(name, prefix));
        Permissions {
            publish: writes.iter().map(own).chain(calls).collect(),
            subscribe: subscribes.iter().map(own).chain([inbox]).collect(),
            allow_responses: !subscribes.is_empty(),
        }
    }
}

impl JetStream {
    /// Probes each permission in a way that changes nothing, and returns the ones that are missing.
    pub async fn missing_permissions(&self, wanted: &Permissions) -> BusResult<Permissions> {
        let client = self.client();
        let mut refusals = self.server_errors.subscribe();
        let example = |filter: &str| filter.replace(['*', '>'], "probe");
        // Build a probe message that changes nothing. Its header expects a stream that does not
        // exist, so it is never stored. Sent to the JetStream API, its body is either invalid or
        // purges nothing.
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Expected-Stream", "no_such_stream_");
        let body = format!(r#"{{"filter":"{}"}}"#, self.prefix.subject("probe"));
        let mut lacking = Permissions::default();
        let mut collect_refusals = async |lacking: &mut Permissions| {
            // Wait until the server has handled the probes. It handles a client's messages in
            // order, so one round trip is enough.
            _ = self.context.query_account().await;
            tokio::time::sleep(REFUSAL_DELAY).await;
            while let Ok(refusal) = refusals.try_recv() {
                let refusal = refusal.to_lowercase();
                let (wanted, lacking) = match refusal.contains("for publish") {
                    true => (&wanted.publish, &mut lacking.publish),
                    false => (&wanted.subscribe, &mut lacking.subscribe),
                };
                let quoted = |filter: &&String| {
                    let spellings = [filter.to_lowercase(), example(filter).to_lowercase()];
                    spellings.iter().any(|subject| refusal.contains(&format!("{subject:?}")))
                };
                lacking.extend(wanted.iter().filter(quoted).cloned());
            }
        };
        for filter in &wanted.subscribe {
            // Probe the permission to subscribe. The subscription is dropped at once and has its
            // own queue group, so it takes no messages from other subscribers.
            client.queue_subscribe(filter.clone(), "probe".into()).await.map_err(unavailable)?;
        }
        // Probe in batches, so that the server's permission errors do not overflow their channel.
        for filters in Vec::from_iter(&wanted.publish).chunks(64) {
            for filter in filters {
                let (subject, body) = (example(filter), body.clone().into());
                let sent = client.publish_with_headers(subject, headers.clone(), body).await;
                sent.map_err(unavailable)?;
            }
            collect_refusals(&mut lacking).await;
        }
        Ok(lacking)
    }
}
