//! A [`Destination`] of alarms. This folder has what all kinds of destination share, and [`kinds`]
//! has each kind.

mod alertmanager;
mod event;
mod route;
mod signature;

use std::time::{Duration, SystemTime};

use anyhow::Context;
use portent_proto::alarm::v1::Alarm;
use portent_runtime::now_ms;
use portent_runtime::telemetry::Trace;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};

pub(crate) use self::event::{CLOUD_EVENT, cloud_event};
pub(crate) use self::route::Route;
pub(crate) use self::signature::Signer;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How much of a response is read. It is read only so that the connection can be reused.
const MAX_ANSWER_BYTES: usize = 64 << 10;

pub(crate) struct Destination {
    pub(crate) name: String,
    pub(crate) limits: Limits,
    pub(crate) route: Route,
    pub(crate) hears_replays: bool,
    url: Url,
    protocol: Protocol,
    client: Client,
}

pub(crate) enum Protocol {
    Webhook(Signer),
    Alertmanager { resolve_after: Duration },
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) concurrency: usize,
    pub(crate) timeout: Duration,
    pub(crate) give_up_after: Duration,
    /// If set, a flood's updates are sent together, at this interval.
    pub(crate) group_floods: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        let give_up_after = Duration::from_secs(3 * 24 * 3_600);
        Self {
            concurrency: 32,
            timeout: Duration::from_secs(15),
            give_up_after,
            group_floods: None,
        }
    }
}

/// Why a destination did not accept a request.
pub(crate) struct Failure {
    pub(crate) kind: FailureKind,
    /// The cause, without the URL, which may hold a token.
    pub(crate) reason: String,
    pub(crate) retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// The destination works but refused this request. It may accept other updates.
    Rejected,
    /// The destination is down or misconfigured, so any other update would have failed too.
    Unavailable,
    /// The destination answered 410 Gone, and wants no more requests.
    Gone,
}

impl Destination {
    pub(crate) fn new(
        name: String,
        url: Url,
        protocol: Protocol,
        authorization: Option<HeaderValue>,
        limits: Limits,
        route: Route,
    ) -> anyhow::Result<Self> {
        let mut headers = HeaderMap::new();
        if let Some(mut authorization) = authorization {
            authorization.set_sensitive(true);
            headers.insert(AUTHORIZATION, authorization);
        }
        let client = portent_runtime::http_client(&url)
            .default_headers(headers)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(limits.timeout);
        let client = client.build().context("cannot set up an HTTP client")?;
        Ok(Self { name, limits, route, hears_replays: false, url, protocol, client })
    }

    /// How long an alarm fires there unless it is sent again, if it would be forgotten.
    pub(crate) fn resolve_after(&self) -> Option<Duration> {
        let Protocol::Alertmanager { resolve_after } = self.protocol else { return None };
        Some(resolve_after)
    }

    /// Sends one request, with one update or with several of a flood or a reminder.
    pub(crate) async fn send(
        &self,
        installation: &str,
        alarms: &[&Alarm],
        lingers_ms: Option<i64>,
        trace: Option<Trace>,
    ) -> Result<(), Failure> {
        let mut request = self.client.post(self.url.clone());
        if let Some(trace) = trace {
            request = request.header("traceparent", trace.to_header());
        }
        let request = match &self.protocol {
            Protocol::Webhook(signer) => {
                let (id, body) = match alarms {
                    [alarm] if alarm.flood.is_empty() || self.limits.group_floods.is_none() => {
                        (alarm.update_id(), cloud_event(installation, alarm))
                    }
                    _ => event::flood_event(installation, alarms),
                };
                signed(request, signer, &id, body)
            }
            Protocol::Alertmanager { resolve_after } => {
                request.header(CONTENT_TYPE, "application/json").body(alertmanager::alerts(
                    installation,
                    alarms,
                    now_ms(),
                    *resolve_after,
                    lingers_ms,
                ))
            }
        };
        Self::exchange(request).await
    }

    /// Sends a test notification that no receiver should take for an alarm. The route is ignored.
    pub(crate) async fn send_test(&self) -> Result<(), Failure> {
        let (request, id) = (self.client.post(self.url.clone()), format!("test-{}", now_ms()));
        Self::exchange(match &self.protocol {
            Protocol::Webhook(signer) => signed(request, signer, &id, event::test_event(&id)),
            Protocol::Alertmanager { .. } => {
                request.header(CONTENT_TYPE, "application/json").body(alertmanager::test_alert())
            }
        })
        .await
    }

    async fn exchange(request: RequestBuilder) -> Result<(), Failure> {
        let response = request.send().await.map_err(|error| Failure {
            kind: FailureKind::Unavailable,
            reason: format!("{:#}", anyhow::Error::from(error.without_url())),
            retry_after: None,
        })?;
        let (status, retry_after) = (response.status(), retry_after(response.headers()));
        discard(response).await;
        match failure_kind(status) {
            Some(kind) => {
                Err(Failure { kind, reason: format!("it answered {status}"), retry_after })
            }
            None => Ok(()),
        }
    }
}

fn signed(request: RequestBuilder, signer: &Signer, id: &str, body: Vec<u8>) -> RequestBuilder {
    let (id, timestamp) = (signature::message_id(id), now_ms() / 1000);
    request
        .header(CONTENT_TYPE, CLOUD_EVENT)
        .header("webhook-signature", signer.sign(&id, timestamp, &body))
        .header("webhook-timestamp", timestamp)
        .header("webhook-id", id)
        .body(body)
}

fn failure_kind(status: StatusCode) -> Option<FailureKind> {
    match status.as_u16() {
        200..=299 => None,
        410 => Some(FailureKind::Gone),
        300..=399 | 401 | 403..=405 | 407 | 408 | 429 | 502..=504 => Some(FailureKind::Unavailable),
        _ => Some(FailureKind::Rejected),
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

async fn discard(mut response: Response) {
    let mut bytes = 0;
    while bytes < MAX_ANSWER_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes += chunk.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let read =
            |text: &str| retry_after(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().ok()?)]));
        assert_eq!(read("120"), Some(Duration::from_secs(120)));
        let tomorrow = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(86_400));
        assert_eq!(read(&tomorrow).map(|wait| (wait.as_secs() + 1_800) / 3_600), Some(24));
        assert_eq!(read("soon"), None);
    }
}
