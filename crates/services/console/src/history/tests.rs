//! Tests of listing stored alarms and dead letters page by page, newest first.

use std::sync::atomic::Ordering;

use portent_proto::alarm::v1::{Alarm, AlarmLog};

use super::*;
use crate::alarms::list as alarms;
use crate::testing::{installation, publish};

/// Stores `messages` messages with 0 to 4 alarms each. The alarms have the times 0, 1, 2 and so on.
/// Returns the number of alarms.
async fn fill(platform: &Platform, messages: i64) -> i64 {
    let mut times = 0..;
    for message in 0..messages {
        let alarm = |time_ms| Alarm { time_ms, level: (time_ms % 7) as u32, ..Alarm::default() };
        let alarms = times.by_ref().take(message as usize % 5).map(alarm).collect();
        publish(platform, &format!("alarms.{}", message % 3), AlarmLog { alarms }).await;
    }
    times.start
}

/// A request for the audit trail.
fn trail() -> ListAlarmsRequest {
    ListAlarmsRequest { view: AlarmView::Trail.into(), ..Default::default() }
}

/// Lists the audit trail page by page, and returns the times of all its alarms.
async fn every_page(platform: &Platform, size: u32, min_level: u32) -> Vec<i64> {
    let (mut times, mut token) = (Vec::new(), String::new());
    loop {
        let request = ListAlarmsRequest { page: Some(Page { size, token }), min_level, ..trail() };
        let page = alarms(platform, request).await.unwrap();
        assert!(page.alarms.len() <= size as usize);
        times.extend(page.alarms.iter().map(|alarm| alarm.time_ms));
        token = page.next_page_token;
        if token.is_empty() {
            return times;
        }
    }
}

#[tokio::test]
async fn pages_of_any_size_give_each_alarm_once_and_newest_first() {
    let (platform, _) = installation().await;
    assert!(every_page(&platform, 10, 0).await.is_empty());
    let count = fill(&platform, 200).await;
    // The first 50 messages hold 100 alarms.
    for (first_message, oldest) in [(1, 0), (51, 100)] {
        platform.bus().trim("alarms.>", first_message).await.unwrap();
        for (size, level) in [(1, 0), (3, 0), (7, 6), (64, 3), (1_000, 0)] {
            let expected: Vec<_> = (oldest..count).rev().filter(|time| time % 7 >= level).collect();
            assert_eq!(every_page(&platform, size, level as u32).await, expected);
        }
    }
}

#[tokio::test]
async fn the_newest_alarms_are_found_without_reading_the_whole_stream() {
    let (platform, bus) = installation().await;
    fill(&platform, 5_000).await;
    let page = Some(Page { size: 20, token: String::new() });
    let found = alarms(&platform, ListAlarmsRequest { page, ..trail() }).await.unwrap();
    assert_eq!(found.alarms.len(), 20);
    assert!(bus.messages_read.load(Ordering::Relaxed) < 50);
}

#[tokio::test]
async fn the_search_for_an_alarms_trail_ends_where_it_was_raised() {
    let (platform, bus) = installation().await;
    fill(&platform, 5_000).await;
    for revision in 1..=3 {
        let alarms = vec![Alarm { id: "a".into(), revision, ..Alarm::default() }];
        publish(&platform, "alarms.0", AlarmLog { alarms }).await;
    }
    let found = alarms(&platform, ListAlarmsRequest { id: "a".into(), ..trail() }).await.unwrap();
    assert_eq!((found.alarms.len(), found.next_page_token.as_str()), (3, ""));
    assert!(bus.messages_read.load(Ordering::Relaxed) < 50);
}

#[tokio::test]
async fn pages_of_large_dead_letters_stay_below_the_grpc_message_limit() {
    let (platform, _) = installation().await;
    for id in 0..20 {
        let payload = vec![0; 500 << 10].into();
        let letter = DeadLetter { id: id.to_string(), payload, ..Default::default() };
        publish(&platform, "dead.a", DeadLetterLog { letters: vec![letter] }).await;
    }
    let (mut ids, mut page) = (Vec::new(), Page::default());
    while ids.is_empty() || !page.token.is_empty() {
        let request = ListDeadLettersRequest { page: Some(page.clone()), ..Default::default() };
        let found = dead_letters(&platform, request).await.unwrap();
        assert!(found.encoded_len() < 4 << 20);
        ids.extend(found.letters.into_iter().map(|letter| letter.id));
        page.token = found.next_page_token;
    }
    assert_eq!(ids, (0..20).rev().map(|id| id.to_string()).collect::<Vec<_>>());
}
