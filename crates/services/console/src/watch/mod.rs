//! The live stream of results.

mod feed;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::select_all;
use portent_bus::persist;
use portent_proto::alarm::v1::AlarmLog;
use portent_proto::console::v1::{ForecastSelection, Gap, GapCause, WatchRequest, WatchResponse};
use portent_proto::forecast::v1::ForecastLog;
use portent_proto::r#match::v1::MatchLog;
use portent_runtime::Platform;
use portent_runtime::streams::{ALARMS, FORECASTS, MATCHES};
use prost::{DecodeError, Message};
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use self::feed::{Bookmark, Feed};
use crate::matches::rows_of;
use crate::status::{from_bus, patiently};

/// The longest that a client goes without a response, while NATS answers.
const HEARTBEAT: Duration = Duration::from_millis(500);

/// Messages that are already waiting are joined up to this size.
const FULL_RESPONSE_BYTES: usize = 512 << 10;

const CURSOR_FORMAT: u32 = 1;

/// What a response's cursor holds.
#[derive(Clone, PartialEq, prost::Message)]
struct Bookmarks {
    #[prost(uint32, tag = 1)]
    format: u32,
    #[prost(string, tag = 2)]
    installation: String,
    #[prost(btree_map = "string, message", tag = 3)]
    by_stream: BTreeMap<String, Bookmark>,
}

pub(crate) struct Watch {
    installation: String,
    /// At least one.
    feeds: Vec<Feed>,
    forecasts: ForecastSelection,
}

impl Watch {
    pub(crate) async fn open(platform: &Platform, request: WatchRequest) -> Result<Self, Status> {
        let forecasts = request.forecasts();
        let streams = [
            request.matches.then_some(MATCHES),
            (forecasts != ForecastSelection::Unspecified).then_some(FORECASTS),
            request.alarms.then_some(ALARMS),
        ];
        let mut resumed = (!request.cursor.is_empty())
            .then(|| bookmarks(platform, request.cursor))
            .transpose()?;
        let mut feeds = Vec::new();
        for stream in streams.into_iter().flatten() {
            let bookmark = match &mut resumed {
                Some(bookmarks) => bookmarks.remove(stream.name).ok_or_else(|| {
                    Status::invalid_argument(format!(
                        "the cursor is of a watch without {}",
                        stream.name
                    ))
                })?,
                None => {
                    patiently(persist(|| Bookmark::new(platform, stream, request.from_start)))
                        .await?
                }
            };
            feeds.push(Feed::new(platform, stream, bookmark));
        }
        if feeds.is_empty() {
            return Err(Status::invalid_argument("ask for matches, forecasts or alarms"));
        }
        Ok(Self { installation: platform.installation().to_owned(), feeds, forecasts })
    }

    /// Gives a response the cursor for all that has been read.
    pub(crate) fn seal(&self, response: WatchResponse) -> WatchResponse {
        let by_stream =
            self.feeds.iter().map(|feed| (feed.stream.name.to_owned(), feed.bookmark()));
        let bookmarks = Bookmarks {
            format: CURSOR_FORMAT,
            installation: self.installation.clone(),
            by_stream: by_stream.collect(),
        };
        WatchResponse { cursor: bookmarks.encode_to_vec().into(), ..response }
    }

    /// Waits for results, or for the time of a heartbeat.
    pub(crate) async fn next(&mut self) -> Result<WatchResponse, Status> {
        let (mut response, heartbeat) = (WatchResponse::default(), Instant::now() + HEARTBEAT);
        let mut bytes = 0;
        while bytes < FULL_RESPONSE_BYTES {
            let has_news = response != WatchResponse::default();
            let reading = self.read_into(&mut response);
            let read = if has_news {
                reading.now_or_never()
            } else {
                timeout_at(heartbeat, reading).await.ok()
            };
            match read {
                Some(read) => bytes += read?,
                None if has_news => break,
                None => {
                    response.caught_up = self.is_caught_up(&mut response.gaps).await;
                    break;
                }
            }
        }
        Ok(self.seal(response))
    }

    /// Takes a message from the feed that first has one, and returns its size.
    async fn read_into(&mut self, response: &mut WatchResponse) -> Result<usize, Status> {
        // Each is asked first in its turn, so that a busy one starves no other.
        self.feeds.rotate_left(1);
        let (read, index, _) =
            select_all(self.feeds.iter_mut().map(|feed| feed.next().boxed())).await;
        let (gap, entry) = read.map_err(from_bus)?;
        let (feed, bytes) = (&self.feeds[index], entry.payload.len());
        response.gaps.extend(gap);
        if let Err(error) = self.unpack(feed, entry.payload, response) {
            tracing::error!(entry.subject, entry.sequence, "a message is malformed: {error}");
            response.gaps.push(feed.gap(GapCause::Malformed, entry.sequence));
        }
        Ok(bytes)
    }

    fn unpack(
        &self,
        feed: &Feed,
        payload: Bytes,
        response: &mut WatchResponse,
    ) -> Result<(), DecodeError> {
        if feed.stream.name == MATCHES.name {
            for (row, cancelled) in rows_of(MatchLog::decode(payload)?) {
                if cancelled { &mut response.cancellations } else { &mut response.matches }
                    .push(row);
            }
        } else if feed.stream.name == ALARMS.name {
            response.alarms.extend(AlarmLog::decode(payload)?.alarms);
        } else {
            let reports = ForecastLog::decode(payload)?.reports.into_iter();
            let wants_all = self.forecasts == ForecastSelection::All;
            response.reports.extend(reports.filter(|report| wants_all || report.predicted));
        }
        Ok(())
    }

    /// Not while NATS is away, since then nobody can tell.
    async fn is_caught_up(&mut self, gaps: &mut Vec<Gap>) -> bool {
        for feed in &mut self.feeds {
            if feed.is_caught_up(gaps).await != Ok(true) {
                return false;
            }
        }
        true
    }
}

fn bookmarks(platform: &Platform, cursor: Bytes) -> Result<BTreeMap<String, Bookmark>, Status> {
    match Bookmarks::decode(cursor).ok().filter(|bookmarks| bookmarks.format == CURSOR_FORMAT) {
        Some(bookmarks) if bookmarks.installation == platform.installation() => {
            Ok(bookmarks.by_stream)
        }
        Some(_) => Err(Status::failed_precondition("the cursor is of another installation")),
        None => Err(Status::invalid_argument("the cursor is not one of this API's")),
    }
}
