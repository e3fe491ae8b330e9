//! Tests of the `Watch` call: resuming from a cursor, and reporting gaps in the streams.

use portent_proto::alarm::v1::Alarm;
use portent_proto::r#match::v1::Match;
use portent_proto::r#match::v1::match_entry::Kind;
use tonic::Code;

use super::*;
use crate::testing::{installation, publish, publish_malformed};

/// Adds a match to each of these partitions in turn. Each match's time is set to its sequence
/// number in the stream, so that tests can identify it.
async fn add(platform: &Platform, partitions: &[u32]) {
    for partition in partitions {
        let time_ms = platform.bus().usage("matches").await.unwrap().last_sequence as i64 + 1;
        let row = Kind::Match(Match { time_ms, ..Match::default() });
        let log = MatchLog::of("matcher", None, row);
        publish(platform, &MATCHES.subject(*partition, "matcher"), log).await;
    }
}

/// A request to watch only matches.
fn request(from_start: bool, cursor: Bytes) -> WatchRequest {
    WatchRequest { matches: true, from_start, cursor, ..WatchRequest::default() }
}

/// Reads a watch until it has caught up. Returns the matches' times, the gaps and the last cursor.
async fn drain(platform: &Platform, request: WatchRequest) -> (Vec<i64>, Vec<GapCause>, Bytes) {
    let mut watch = Watch::open(platform, request).await.unwrap();
    let (mut times, mut gaps) = (Vec::new(), Vec::new());
    loop {
        let response = watch.next().await.unwrap();
        times.extend(response.matches.iter().map(|found| found.time_ms));
        gaps.extend(response.gaps.iter().map(Gap::cause));
        if response.caught_up {
            return (times, gaps, response.cursor);
        }
    }
}

#[tokio::test]
async fn trimming_what_has_been_read_leaves_no_gap() {
    let (platform, _) = installation().await;
    add(&platform, &[0, 1, 0]).await;
    let (times, _, cursor) = drain(&platform, request(false, Bytes::new())).await;
    assert!(times.is_empty());
    add(&platform, &[0, 1]).await;
    platform.bus().trim("matches.>", 4).await.unwrap();
    let (times, gaps, _) = drain(&platform, request(false, cursor)).await;
    assert_eq!((times, gaps), (vec![4, 5], vec![]));
}

#[tokio::test]
async fn a_trimmed_message_counts_as_lost_only_if_it_was_stored_after_the_watch_began() {
    let (platform, _) = installation().await;
    let (_, _, cursor) = drain(&platform, request(true, Bytes::new())).await;
    add(&platform, &[0, 1, 0, 1]).await;
    platform.bus().trim("matches.1.*", 4).await.unwrap();
    for (cursor, cause) in [(cursor, GapCause::Trimmed), (Bytes::new(), GapCause::History)] {
        let (times, gaps, _) = drain(&platform, request(true, cursor)).await;
        assert_eq!((times, gaps), (vec![1, 3, 4], vec![cause]));
    }
}

#[tokio::test]
async fn history_that_is_trimmed_while_a_watch_reads_it_counts_as_lost() {
    let (platform, _) = installation().await;
    add(&platform, &[0, 0, 0]).await;
    let mut watch = Watch::open(&platform, request(true, Bytes::new())).await.unwrap();
    watch.readers[0].next().await.unwrap();
    let cursor = watch.with_cursor(WatchResponse::default()).cursor;
    platform.bus().trim("matches.>", 3).await.unwrap();
    let (times, gaps, _) = drain(&platform, request(true, cursor)).await;
    assert_eq!((times, gaps), (vec![3], vec![GapCause::Trimmed]));
}

#[tokio::test]
async fn a_loss_is_reported_though_no_message_follows_it() {
    let (platform, _) = installation().await;
    let (_, _, cursor) = drain(&platform, request(false, Bytes::new())).await;
    add(&platform, &[0, 0]).await;
    platform.bus().trim("matches.>", 3).await.unwrap();
    let (times, gaps, cursor) = drain(&platform, request(false, cursor)).await;
    assert_eq!((times, gaps), (vec![], vec![GapCause::Trimmed]));
    add(&platform, &[0]).await;
    let (times, gaps, _) = drain(&platform, request(false, cursor)).await;
    assert_eq!((times, gaps), (vec![3], vec![]));
}

#[tokio::test]
async fn cancellations_are_listed_separately_from_matches() {
    let (platform, _) = installation().await;
    let mut watch = Watch::open(&platform, request(true, Bytes::new())).await.unwrap();
    let [cancelled, late] = ["a", "b"].map(|id| Match { id: id.to_owned(), ..Match::default() });
    let kinds = [
        Kind::Match(cancelled.clone()),
        Kind::Cancellation(cancelled.clone()),
        Kind::Match(late.clone()),
    ];
    let entries = kinds.into_iter().flat_map(|kind| MatchLog::of("matcher", None, kind).entries);
    let log = MatchLog { entries: entries.collect() };
    publish(&platform, &MATCHES.subject(0, "matcher"), log).await;
    let response = watch.next().await.unwrap();
    assert_eq!(response.matches, [cancelled.clone(), late]);
    assert_eq!(response.cancellations, [cancelled]);
}

#[tokio::test]
async fn a_watch_of_alarms_continues_after_a_malformed_message() {
    let (platform, _) = installation().await;
    let request = WatchRequest { alarms: true, ..WatchRequest::default() };
    let mut watch = Watch::open(&platform, request).await.unwrap();
    publish_malformed(&platform, "alarms.0", 0).await;
    let alarms = vec![Alarm { level: 4, ..Alarm::default() }];
    publish(&platform, "alarms.0", AlarmLog { alarms: alarms.clone() }).await;
    let response = watch.next().await.unwrap();
    assert_eq!((response.alarms, response.gaps[0].cause()), (alarms, GapCause::Malformed));
}

#[tokio::test]
async fn an_invalid_cursor_or_one_from_another_installation_is_refused() {
    let ((platform, _), (other, _)) = (installation().await, installation().await);
    let watch = Watch::open(&other, request(false, Bytes::new())).await.unwrap();
    let foreign = watch.with_cursor(WatchResponse::default()).cursor;
    for (cursor, code) in [(foreign, Code::FailedPrecondition), ("x".into(), Code::InvalidArgument)]
    {
        let refusal = Watch::open(&platform, request(false, cursor)).await.err().unwrap();
        assert_eq!(refusal.code(), code);
    }
}
