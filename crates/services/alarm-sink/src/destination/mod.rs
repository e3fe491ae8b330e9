//! A [`Destination`] of alarms: the code common to all kinds. [`kinds`] implements each kind.

pub(crate) mod cloud_event;
pub(crate) mod http;
pub(crate) mod kinds;
mod route;
pub(crate) mod settings;

use std::time::Duration;

use portent_proto::alarm::v1::Alarm;
use portent_runtime::telemetry::Trace;
use reqwest::{Client, RequestBuilder, Url};

use self::http::{RequestFailure, exchange};
use self::route::AlarmRoute;

/// One configured receiver of alarms.
pub(crate) struct Destination {
    pub(crate) name: String,
    pub(crate) limits: DeliveryLimits,
    /// The filter that selects which alarms this destination is sent.
    pub(crate) route: AlarmRoute,
    /// Whether alarms are sent even when the installation runs on the replay clock.
    pub(crate) notifies_on_replay: bool,
    url: Url,
    protocol: Box<dyn Protocol>,
    client: Client,
}

/// The alarm updates that one request sends to a destination.
pub(crate) struct Notification<'a> {
    pub(crate) installation: &'a str,
    /// Usually one update. Several when a burst of one rule's alarms is grouped, or when firing
    /// alarms are resent.
    pub(crate) alarms: &'a [&'a Alarm],
    /// The earliest time at which the alarm may end at the destination. Set only for an
    /// Alertmanager alert that was delivered late, and must keep firing long enough to notify
    /// someone.
    pub(crate) min_end_ms: Option<i64>,
}

/// What each kind of destination implements: how alarms become a request.
trait Protocol: Send + Sync {
    /// Adds the headers and the body of a notification.
    fn encode(&self, request: RequestBuilder, notification: Notification) -> RequestBuilder;

    /// Adds the headers and the body of a test notification.
    fn encode_test(&self, request: RequestBuilder) -> RequestBuilder;

    /// How long the receiver keeps an alarm firing unless it is resent. `None` for no limit.
    fn resolve_after(&self) -> Option<Duration> {
        None
    }
}

/// The limits on requests to a destination, and on retrying them.
#[derive(Clone, Copy)]
pub(crate) struct DeliveryLimits {
    /// The most requests in flight at once.
    pub(crate) concurrency: usize,
    pub(crate) timeout: Duration,
    /// How long after its first failure an update is still retried.
    pub(crate) give_up_after: Duration,
    /// If set, the updates of a flood (a burst of one rule's alarms) are sent together, at this
    /// interval.
    pub(crate) group_floods: Option<Duration>,
}

impl Default for DeliveryLimits {
    fn default() -> Self {
        let give_up_after = Duration::from_secs(3 * 24 * 3_600);
        let timeout = Duration::from_secs(15);
        Self { concurrency: 32, timeout, give_up_after, group_floods: None }
    }
}

impl Destination {
    /// How long the receiver keeps an alarm firing unless it is resent. `None` for no limit.
    pub(crate) fn resolve_after(&self) -> Option<Duration> {
        self.protocol.resolve_after()
    }

    pub(crate) async fn send(
        &self,
        notification: Notification<'_>,
        trace: Option<Trace>,
    ) -> Result<(), RequestFailure> {
        let mut request = self.client.post(self.url.clone());
        if let Some(trace) = trace {
            request = request.header("traceparent", trace.to_header());
        }
        exchange(self.protocol.encode(request, notification)).await
    }

    /// Sends a test notification, which is marked so that no receiver mistakes it for an alarm. The
    /// destination's filter on alarms does not apply.
    pub(crate) async fn send_test(&self) -> Result<(), RequestFailure> {
        exchange(self.protocol.encode_test(self.client.post(self.url.clone()))).await
    }
}
