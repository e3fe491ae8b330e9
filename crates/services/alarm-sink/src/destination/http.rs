//! Sends one HTTP request to a destination, and decides what the response means for retrying.

use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{RequestBuilder, Response, StatusCode};

/// The most bytes to read of a response body. It is read only so that the connection can be reused.
const MAX_ANSWER_BYTES: usize = 64 << 10;

/// Why a destination did not accept a request.
pub(crate) struct RequestFailure {
    pub(crate) kind: FailureKind,
    /// The cause, without the URL, which may hold a token.
    pub(crate) reason: String,
    /// The delay that the response's `Retry-After` header asks for.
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

/// Sends a request, and classifies the response.
pub(super) async fn exchange(request: RequestBuilder) -> Result<(), RequestFailure> {
    let response = request.send().await.map_err(|error| RequestFailure {
        kind: FailureKind::Unavailable,
        reason: format!("{:#}", anyhow::Error::from(error.without_url())),
        retry_after: None,
    })?;
    let (status, retry_after) = (response.status(), retry_after(response.headers()));
    discard(response).await;
    match failure_kind(status) {
        Some(kind) => {
            Err(RequestFailure { kind, reason: format!("it answered {status}"), retry_after })
        }
        None => Ok(()),
    }
}

/// `None` for a success.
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

/// Reads and drops a response's body, so that the connection can be reused.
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
