//! The HTTP transport: requests to `POST /v1/events`.

use std::time::Duration;

use anyhow::anyhow;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending};
use portent_ingest::IngestCounts;
use portent_proto::ingest::v1::{SendRequest, SendResponse};
use prost::Message;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, StatusCode, Url};

use super::acknowledged::{ANSWER_TIMEOUT, Failure, Transport};
use super::retry::{RetryArgs, RetryTimer};
use crate::credentials::Credentials;
use crate::report::printable;

pub(super) const EVENTS_PATH: &str = "/v1/events";
const PROTOBUF_CONTENT_TYPE: &str = "application/x-protobuf";

pub(super) struct Http {
    client: Client,
    url: Url,
    /// The request in flight, or a future that never completes if none was sent since a reset.
    exchange: BoxFuture<'static, Result<SendResponse, Failure>>,
}

impl Http {
    pub(super) fn new(url: &Url, credentials: &Credentials) -> anyhow::Result<Self> {
        let client = credentials.http_client(url)?;
        Ok(Self { client, url: url.clone(), exchange: pending().boxed() })
    }
}

/// Retries one request until ingest has answered it. The request needs an id, so that a repeat is
/// not counted twice.
pub(crate) async fn post_with_retries(
    post: impl Fn() -> RequestBuilder,
    retry: RetryArgs,
) -> anyhow::Result<IngestCounts> {
    let mut backoff = RetryTimer::new(retry.retry_for);
    loop {
        match exchange(post().timeout(ANSWER_TIMEOUT)).await {
            Ok(response) => return Ok(response.into()),
            Err(Failure::Transient(cause, pause)) => {
                backoff.wait_before_retry(cause, pause).await?
            }
            Err(Failure::Permanent(cause)) => return Err(cause),
        }
    }
}

impl Transport for Http {
    /// One request at a time. If a later one arrived first, ingest would take the earlier one for a
    /// repeat and drop it.
    const MAX_UNANSWERED: usize = 1;

    fn send(&mut self, request: &SendRequest) {
        let post = self.client.post(self.url.clone()).header(CONTENT_TYPE, PROTOBUF_CONTENT_TYPE);
        self.exchange = exchange(post.body(request.encode_to_vec())).boxed();
    }

    async fn answer(&mut self) -> Result<SendResponse, Failure> {
        (&mut self.exchange).await
    }

    fn reset(&mut self) {
        self.exchange = pending().boxed();
    }
}

/// Sends one request, and decodes ingest's answer or classifies the failure.
async fn exchange(post: RequestBuilder) -> Result<SendResponse, Failure> {
    let response = post.send().await.map_err(Failure::transient)?;
    let header = |name| response.headers().get(name)?.to_str().ok();
    let pause = Duration::from_secs(header(RETRY_AFTER).and_then(|s| s.parse().ok()).unwrap_or(0));
    let status = response.status();
    let is_protobuf = header(CONTENT_TYPE) == Some(PROTOBUF_CONTENT_TYPE);
    let body = response.bytes().await.map_err(Failure::transient)?;
    if is_protobuf {
        return SendResponse::decode(body).map_err(|error| Failure::Permanent(error.into()));
    }
    if let Ok(counts) = serde_json::from_slice::<IngestCounts>(&body) {
        return Ok(counts.into());
    }
    let body = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
    let cause = match body["error"].as_str() {
        Some(reason) => anyhow!("{status}: {}", printable(reason)),
        None => {
            anyhow!("{status}, which is no answer of ingest; is --to its --http-listen address?")
        }
    };
    let is_busy = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT);
    let is_transient = is_busy || status.is_server_error();
    Err(if is_transient { Failure::Transient(cause, pause) } else { Failure::Permanent(cause) })
}
