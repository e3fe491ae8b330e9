//! Receives readings over HTTP: `POST /v1/events`, and InfluxDB's `POST /api/v2/write`.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE, ORIGIN, RETRY_AFTER};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use futures_util::TryStreamExt;
use portent_access::{Admission, Denial, Listener};
use portent_event::Timestamp;
use portent_formats::{Format, TimeUnit, Topic};
use portent_proto::decode_untrusted;
use portent_proto::ingest::v1::SendResponse;
use portent_runtime::telemetry::Trace;
use prost::Message as _;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::batch::{IngestBatch, IngestCounts};
use crate::context::{IngestContext, MAX_MESSAGE_BYTES};
use crate::decode::{DeviceMessage, MessageDecoder};
use crate::queue::{Receipt, Refusal};
use crate::{metrics, protobuf};

pub(super) const PROTOCOL: &str = "http";
const PROTOBUF_CONTENT_TYPE: &str = "application/x-protobuf";
/// The longest `Idempotency-Key` header.
const MAX_ID_BYTES: usize = 256;

/// Limits the total bytes of all request bodies that are being read.
static BODY_PERMITS: Semaphore = Semaphore::const_new(128 << 20);

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const STORE_TIMEOUT: Duration = Duration::from_secs(10);

/// The query of `POST /v1/events`.
#[derive(Default, Deserialize)]
struct EventsQuery {
    /// Which source (message shape) of the mapping decodes the body.
    source: Option<String>,
    /// The MQTT topic on which the message first arrived, if a gateway or a resend forwards it.
    topic: Option<String>,
    /// The NATS subject on which a forwarded message first arrived.
    subject: Option<String>,
    /// When a forwarded message first arrived, in epoch milliseconds.
    received: Option<i64>,
}

/// The query of InfluxDB's write API. Its `org` and `bucket` are ignored.
#[derive(Deserialize)]
struct WriteQuery {
    /// The unit of the timestamps: `s`, `ms`, `us` or `ns` (the default).
    precision: Option<String>,
    /// Which source (message shape) of the mapping decodes the body.
    source: Option<String>,
}

/// An HTTP error response: its status and its message.
struct HttpError(StatusCode, String);

pub(crate) fn routes(context: Arc<IngestContext>) -> Router {
    let routes = Router::new().route("/v1/events", post(post_events));
    routes.route("/api/v2/write", post(write_points)).with_state(context)
}

/// Serves HTTP/1.1 and HTTP/2 until shutdown, and then until every request has had its answer.
pub(crate) async fn serve(context: Arc<IngestContext>, listener: Listener, routes: Router) {
    let shutdown = context.platform.shutdown().clone().cancelled_owned();
    // Axum retries after an error in accepting a connection, so `serve` never fails.
    _ = axum::serve(listener, routes).with_graceful_shutdown(shutdown).await;
}

/// Answers an unknown path with 404, which a gRPC client reports as an unimplemented service.
pub(crate) async fn not_found() -> impl IntoResponse {
    let hint = "ingest takes readings at POST /v1/events and /api/v2/write";
    HttpError(StatusCode::NOT_FOUND, hint.to_owned())
}

/// Refuses requests from web pages. Without authentication, any site could have a visitor's browser
/// post readings.
pub(crate) async fn refuse_browsers(request: Request, next: Next) -> Response {
    if request.headers().contains_key(ORIGIN) {
        let reason = "without --access, ingest takes nothing from a web page".to_owned();
        return Denial::Forbidden(reason).respond_to(request).await;
    }
    next.run(request).await
}

async fn post_events(
    State(context): State<Arc<IngestContext>>,
    Extension(admission): Extension<Admission>,
    Query(query): Query<EventsQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, HttpError> {
    let counts =
        wait_until_stored(submit(&context, &admission, &query, &headers, body).await?).await?;
    let all_rejected = counts.accepted == 0 && counts.rejected > 0;
    let status = if all_rejected { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK };
    Ok(if is_protobuf(&headers) {
        let body = SendResponse::from(counts).encode_to_vec();
        (status, [(CONTENT_TYPE, PROTOBUF_CONTENT_TYPE)], body).into_response()
    } else {
        (status, Json(counts)).into_response()
    })
}

/// Accepts readings in InfluxDB's line protocol. It answers as InfluxDB 2 does, so that InfluxDB's
/// clients retry or give up as they should.
async fn write_points(
    State(context): State<Arc<IngestContext>>,
    Extension(admission): Extension<Admission>,
    Query(WriteQuery { precision, source }): Query<WriteQuery>,
    mut headers: HeaderMap,
    body: Body,
) -> Response {
    let write = async {
        let unit = match precision.as_deref() {
            None | Some("") => Some(TimeUnit::Nanoseconds),
            Some(unit @ ("s" | "ms" | "us" | "ns")) => unit.parse().ok(),
            Some(_) => return Err(bad_request("the precision must be s, ms, us or ns")),
        };
        let content_type = Format::LineProtocol(unit).content_type();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        let query = EventsQuery { source, ..EventsQuery::default() };
        wait_until_stored(submit(&context, &admission, &query, &headers, body).await?).await
    };
    let error = |status: StatusCode, message: String| {
        let code = match status.as_u16() {
            403 => "forbidden",
            413 => "request too large",
            415 => "unsupported media type",
            422 => "unprocessable entity",
            429 => "too many requests",
            503 => "unavailable",
            _ => "invalid",
        };
        Json(json!({ "code": code, "message": message }))
    };
    match write.await {
        Ok(IngestCounts { rejected: 0, .. }) => StatusCode::NO_CONTENT.into_response(),
        Ok(IngestCounts { accepted, rejected, reasons, .. }) => {
            let (status, reasons) = (StatusCode::UNPROCESSABLE_ENTITY, reasons.join("; "));
            let message =
                format!("partial write: {accepted} stored, {rejected} rejected: {reasons}");
            (status, error(status, message)).into_response()
        }
        Err(failure) => failure.answer(error),
    }
}

async fn wait_until_stored(receipt: Receipt) -> Result<IngestCounts, HttpError> {
    let unconfirmed = "NATS has not answered in time, so the readings may yet be stored";
    let stored = timeout(STORE_TIMEOUT, receipt.stored()).await;
    Ok(stored.map_err(|_| Refusal::Unavailable(unconfirmed.to_owned()))??)
}

/// Reads, decodes and authorizes a request's body, and queues it as one batch.
async fn submit(
    context: &IngestContext,
    admission: &Admission,
    EventsQuery { source, topic, subject, received }: &EventsQuery,
    headers: &HeaderMap,
    body: Body,
) -> Result<Receipt, HttpError> {
    // Read the body before any refusal, as a client that is still sending may miss the response.
    let too_slow = |_| HttpError(StatusCode::REQUEST_TIMEOUT, "the body took over a minute".into());
    let (body, _permit) = timeout(BODY_TIMEOUT, receive(body)).await.map_err(too_slow)??;
    context.queue.refusal().map_or(Ok(()), Err)?;
    let body = decompress(header(headers, CONTENT_ENCODING.as_str()), body)?;
    let source = source.as_deref();
    source.map_or(Ok(()), |name| context.mapping.check_source(name)).map_err(bad_request)?;
    let id = headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()));
    let id = id.as_deref().unwrap_or_default();
    if id.len() > MAX_ID_BYTES {
        return Err(bad_request(format!("the Idempotency-Key is over {MAX_ID_BYTES} bytes")));
    }

    let mut batch = IngestBatch::new(PROTOCOL, &context.platform);
    batch.trace = Trace::from_header(header(headers, "traceparent"));
    if is_protobuf(headers) {
        batch.bytes = body.len();
        let request = decode_untrusted(body.into()).map_err(bad_request)?;
        protobuf::read(request, id, &context.settings, &mut batch).map_err(bad_request)?;
    } else {
        let content_type = header(headers, CONTENT_TYPE.as_str());
        let headers = headers.keys().map(|name| (name.as_str(), header(headers, name.as_str())));
        let headers = &headers.collect::<Vec<_>>();
        let topic = topic.as_deref().map(Topic::Mqtt).or(subject.as_deref().map(Topic::Nats));
        let received = received.map(Timestamp::from_millis);
        let message =
            DeviceMessage { payload: &body, content_type, source, id, headers, topic, received };
        MessageDecoder::new(context).decode(&message, &mut batch);
    }
    let forbidden = |denial: Denial| HttpError(StatusCode::FORBIDDEN, denial.to_string());
    let batch = batch.authorize(admission, context.settings.clock).map_err(forbidden)?;
    Ok(context.queue.try_submit(batch)?)
}

/// Reads a whole body. The returned permit holds the body's size in [`BODY_PERMITS`].
async fn receive(body: Body) -> Result<(Vec<u8>, SemaphorePermit<'static>), HttpError> {
    let reserve = |bytes: usize| {
        let permit = BODY_PERMITS.try_acquire_many(bytes as u32);
        permit.map_err(|_| Refusal::Full("too many requests are being read".to_owned()))
    };
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut permit = reserve(0)?;
    while let Some(chunk) = chunks.try_next().await.map_err(bad_request)? {
        check_size(bytes.len() + chunk.len())?;
        permit.merge(reserve(chunk.len())?);
        bytes.extend_from_slice(&chunk);
    }
    Ok((bytes, permit))
}

fn decompress(encoding: &str, body: Vec<u8>) -> Result<Vec<u8>, HttpError> {
    match encoding.trim().to_ascii_lowercase().as_str() {
        "" | "identity" if !body.starts_with(&[0x1f, 0x8b]) => Ok(body),
        "" | "identity" | "gzip" | "x-gzip" => {
            let mut plain = Vec::new();
            let gzip = flate2::read::MultiGzDecoder::new(body.as_slice());
            let read = gzip.take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut plain);
            check_size(read.map_err(|error| bad_request(format!("the gzip is broken: {error}")))?)?;
            Ok(plain)
        }
        other => Err(HttpError(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format!("the Content-Encoding is {other:?}, and only gzip is read"),
        )),
    }
}

fn check_size(bytes: usize) -> Result<(), HttpError> {
    if bytes <= MAX_MESSAGE_BYTES {
        return Ok(());
    }
    let reason = "the body is over 8 MiB; split it, or use `portent send`";
    Err(HttpError(StatusCode::PAYLOAD_TOO_LARGE, reason.to_owned()))
}

/// A header's value. Empty if it is missing or not UTF-8.
fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok()).unwrap_or_default()
}

fn is_protobuf(headers: &HeaderMap) -> bool {
    let media_type = header(headers, CONTENT_TYPE.as_str()).split(';').next().unwrap_or_default();
    media_type.trim().eq_ignore_ascii_case(PROTOBUF_CONTENT_TYPE)
}

fn bad_request(reason: impl ToString) -> HttpError {
    HttpError(StatusCode::BAD_REQUEST, reason.to_string())
}

impl From<Refusal> for HttpError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Full(reason) => Self(StatusCode::TOO_MANY_REQUESTS, reason),
            Refusal::Unavailable(reason) => Self(StatusCode::SERVICE_UNAVAILABLE, reason),
        }
    }
}

impl HttpError {
    /// Counts the error in the metric of refusals, and builds its response. `body` makes the JSON
    /// from the status and the message.
    fn answer(self, body: impl FnOnce(StatusCode, String) -> Json<serde_json::Value>) -> Response {
        metrics::count_refusal(PROTOCOL);
        let Self(status, error) = self;
        let is_retryable =
            matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let retry_after = is_retryable.then_some([(RETRY_AFTER, "1")]);
        (status, retry_after, body(status, error)).into_response()
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        self.answer(|_, error| Json(json!({ "error": error })))
    }
}
