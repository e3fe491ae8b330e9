//! `Watch`: the live stream of matches, forecasts and alarms.

mod stream_reader;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::select_all;
use portent_bus::retry_while_unavailable;
use portent_proto::alarm::v1::AlarmLog;
use portent_proto::console::v1::{ForecastSelection, Gap, GapCause, WatchRequest, WatchResponse};
use portent_proto::forecast::v1::ForecastLog;
use portent_proto::r#match::v1::MatchLog;
use portent_runtime::Platform;
use portent_runtime::streams::{ALARMS, FORECASTS, MATCHES};
use prost::{DecodeError, Message};
use tokio::time::{Instant, timeout_at};
use tonic::{Result, Status};

use self::stream_reader::{StreamReader, WatchPosition};
use crate::matches::matches_of;
use crate::status::{from_bus, with_timeout};

/// The longest time between two responses to a watching client, unless NATS is down.
const KEEP_ALIVE: Duration = Duration::from_millis(500);

/// Messages that are already waiting are merged into one response, up to this size.
const FULL_RESPONSE_BYTES: usize = 512 << 10;

/// The version of [`WatchCursor`]'s encoding. A cursor of any other version is refused.
const CURSOR_FORMAT: u32 = 1;

/// The content of the opaque cursor in each response, with which a client can resume its watch.
#[derive(Clone, PartialEq, prost::Message)]
struct WatchCursor {
    #[prost(uint32, tag = 1)]
    format: u32,
    #[prost(string, tag = 2)]
    installation: String,
    #[prost(btree_map = "string, message", tag = 3)]
    by_stream: BTreeMap<String, WatchPosition>,
}

/// One client's open watch.
pub(crate) struct Watch {
    installation: String,
    /// One reader for each requested stream. Never empty.
    readers: Vec<StreamReader>,
    forecasts: ForecastSelection,
}

impl Watch {
    pub(crate) async fn open(platform: &Platform, request: WatchRequest) -> Result<Self> {
        let forecasts = request.forecasts();
        let streams = [
            request.matches.then_some(MATCHES),
            (forecasts != ForecastSelection::Unspecified).then_some(FORECASTS),
            request.alarms.then_some(ALARMS),
        ];
        let cursor = Some(request.cursor).filter(|cursor| !cursor.is_empty());
        let mut resumed = cursor.map(|cursor| positions(platform, cursor)).transpose()?;
        let mut readers = Vec::new();
        for stream in streams.into_iter().flatten() {
            let position = match &mut resumed {
                Some(positions) => positions.remove(stream.name).ok_or_else(|| {
                    let refusal = format!("the cursor is of a watch without {}", stream.name);
                    Status::invalid_argument(refusal)
                })?,
                None => {
                    let position = || WatchPosition::new(platform, stream, request.from_start);
                    with_timeout(retry_while_unavailable(position)).await?
                }
            };
            readers.push(StreamReader::new(platform, stream, position));
        }
        if readers.is_empty() {
            return Err(Status::invalid_argument("ask for matches, forecasts or alarms"));
        }
        Ok(Self { installation: platform.installation().to_owned(), readers, forecasts })
    }

    /// Sets a response's cursor to the position after all that has been read.
    pub(crate) fn with_cursor(&self, response: WatchResponse) -> WatchResponse {
        let by_stream =
            self.readers.iter().map(|reader| (reader.stream.name.to_owned(), reader.position()));
        let positions = WatchCursor {
            format: CURSOR_FORMAT,
            installation: self.installation.clone(),
            by_stream: by_stream.collect(),
        };
        WatchResponse { cursor: positions.encode_to_vec().into(), ..response }
    }

    /// The next response. It has no results if none arrive within half a second.
    pub(crate) async fn next(&mut self) -> Result<WatchResponse> {
        let mut response = WatchResponse::default();
        let deadline = Instant::now() + KEEP_ALIVE;
        let mut bytes = 0;
        while bytes < FULL_RESPONSE_BYTES {
            let has_results = response != WatchResponse::default();
            let next = self.read_into(&mut response);
            let read = if has_results {
                next.now_or_never()
            } else {
                timeout_at(deadline, next).await.ok()
            };
            match read {
                Some(read) => bytes += read?,
                None if has_results => break,
                None => {
                    response.caught_up = self.is_caught_up(&mut response.gaps).await;
                    break;
                }
            }
        }
        Ok(self.with_cursor(response))
    }

    /// Adds the next message of any stream to `response`, and returns the message's size.
    async fn read_into(&mut self, response: &mut WatchResponse) -> Result<usize> {
        // Rotate which stream is polled first, so that a busy one cannot starve the others.
        self.readers.rotate_left(1);
        let (read, index, _) =
            select_all(self.readers.iter_mut().map(|reader| reader.next().boxed())).await;
        let (gap, entry) = read.map_err(from_bus)?;
        let reader = &self.readers[index];
        let bytes = entry.payload.len();
        response.gaps.extend(gap);
        if let Err(error) = self.unpack(reader, entry.payload, response) {
            tracing::error!(entry.subject, entry.sequence, "a message is malformed: {error}");
            response.gaps.push(reader.gap(GapCause::Malformed, entry.sequence));
        }
        Ok(bytes)
    }

    /// Decodes one message of `reader`'s stream, and adds its wanted items to `response`.
    fn unpack(
        &self,
        reader: &StreamReader,
        payload: Bytes,
        response: &mut WatchResponse,
    ) -> Result<(), DecodeError> {
        if reader.stream.name == MATCHES.name {
            for (row, cancelled) in matches_of(MatchLog::decode(payload)?) {
                if cancelled { &mut response.cancellations } else { &mut response.matches }
                    .push(row);
            }
        } else if reader.stream.name == ALARMS.name {
            response.alarms.extend(AlarmLog::decode(payload)?.alarms);
        } else {
            let reports = ForecastLog::decode(payload)?.reports.into_iter();
            let wants_all = self.forecasts == ForecastSelection::All;
            response.reports.extend(reports.filter(|report| wants_all || report.predicted));
        }
        Ok(())
    }

    /// Whether no stream has a message waiting. Returns `false` if NATS cannot be asked. Adds any
    /// gaps that it finds to `gaps`.
    async fn is_caught_up(&mut self, gaps: &mut Vec<Gap>) -> bool {
        for reader in &mut self.readers {
            if reader.is_caught_up(gaps).await != Ok(true) {
                return false;
            }
        }
        true
    }
}

/// Decodes a cursor into the position in each stream, by the stream's name.
fn positions(platform: &Platform, cursor: Bytes) -> Result<BTreeMap<String, WatchPosition>> {
    match WatchCursor::decode(cursor).ok().filter(|positions| positions.format == CURSOR_FORMAT) {
        Some(positions) if positions.installation == platform.installation() => {
            Ok(positions.by_stream)
        }
        Some(_) => Err(Status::failed_precondition("the cursor is of another installation")),
        None => Err(Status::invalid_argument("the cursor is not one of this API's")),
    }
}
