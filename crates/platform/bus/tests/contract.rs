//! Tests of the `Bus` behaviour that the services rely on, on JetStream and on the in-memory bus.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use portent_bus::{
    Bookmark, Bus, BusError, BusResult, Headers, JetStream, KvEntry, MAX_PAYLOAD_BYTES, Memory,
    Retention, StreamSpec, blob, retry_while_unavailable,
};
use portent_testing::{Nats, WAIT_TIMEOUT};
use tokio::time::timeout;

async fn connect(nats: &Nats, prefix: &str) -> Arc<dyn Bus> {
    Arc::new(JetStream::connect(&nats.url(), prefix.parse().unwrap(), None).await.unwrap())
}

async fn create(bus: &dyn Bus, name: &'static str, max_bytes: u64, retention: Retention) {
    let spec = StreamSpec { name, max_bytes, retention };
    retry_while_unavailable(|| bus.create(spec)).await.unwrap();
}

async fn append(bus: &dyn Bus, subject: &str, after: u64, text: &str) -> BusResult<u64> {
    bus.append(subject, after, &Headers::new(), Bytes::copy_from_slice(text.as_bytes())).await
}

/// The bookmark (read position) from which a reader starts at the sequence `from`.
fn at(from: u64) -> Bookmark {
    Bookmark { sequence: from.saturating_sub(1), stored_ms: None }
}

/// The payloads of the first `count` messages that match `filter`, from the sequence `from`.
async fn read(bus: &dyn Bus, filter: &str, from: u64, count: usize) -> Vec<Bytes> {
    let messages = bus.read(filter, at(from)).take(count);
    messages.map_ok(|message| message.payload).try_collect().await.unwrap()
}

macro_rules! contract {
    ($($test:ident),*) => {
        mod memory {$(
            #[tokio::test]
            async fn $test() {
                super::$test(std::sync::Arc::new(super::Memory::default())).await;
            }
        )*}
        mod jetstream {$(
            #[tokio::test]
            async fn $test() {
                let nats = super::Nats::start();
                super::$test(super::connect(&nats, "test").await).await;
            }
        )*}
    };
}

contract!(
    compare_and_set_applies_to_each_subject_separately,
    readers_get_matching_messages_in_order_and_wait_for_more,
    a_full_stream_refuses_writes_until_trimmed,
    a_full_expiring_stream_drops_its_oldest_message_and_that_subject_counts_as_empty,
    reading_from_a_bookmark_fails_unless_its_exact_message_still_exists,
    only_one_of_two_competing_writes_to_a_kv_entry_succeeds,
    a_blob_is_read_back_intact_until_a_newer_one_in_its_group_replaces_it
);

async fn compare_and_set_applies_to_each_subject_separately(bus: Arc<dyn Bus>) {
    create(&*bus, "log", 1 << 20, Retention::UntilTrimmed).await;
    assert_eq!(append(&*bus, "log.a", 0, "1").await, Ok(1));
    assert_eq!(append(&*bus, "log.b", 0, "2").await, Ok(2));
    assert_eq!(append(&*bus, "log.a", 0, "stale").await, Err(BusError::Conflict));
    assert_eq!(append(&*bus, "log.a", 2, "stale").await, Err(BusError::Conflict));
    let headers = Headers::from([("Portent-Position".to_owned(), "7.1".to_owned())]);
    assert_eq!(bus.append("log.a", 1, &headers, "3".into()).await, Ok(3));

    create(&*bus, "log", 1 << 21, Retention::UntilTrimmed).await;
    let last = bus.last("log.*").await.unwrap().unwrap();
    assert_eq!((&*last.subject, last.sequence, &*last.payload), ("log.a", 3, &b"3"[..]));
    assert_eq!(last.headers["Portent-Position"], "7.1");
    assert!(bus.last("log.c").await.unwrap().is_none());
    let usage = bus.usage("log").await.unwrap();
    assert_eq!((usage.max_bytes, usage.last_sequence), (1 << 20, 3));
}

async fn readers_get_matching_messages_in_order_and_wait_for_more(bus: Arc<dyn Bus>) {
    create(&*bus, "log", 1 << 20, Retention::UntilTrimmed).await;
    for subject in ["log.1.a", "log.2.a", "log.1.b", "log.1.b.c", "log.1.c"] {
        append(&*bus, subject, 0, subject).await.unwrap();
    }
    assert_eq!(read(&*bus, "log.1.*", 2, 2).await, ["log.1.b", "log.1.c"]);
    assert_eq!(read(&*bus, "log.1.>", 0, 3).await, ["log.1.a", "log.1.b", "log.1.b.c"]);

    let mut reader = bus.read("log.2.*", at(0));
    assert_eq!(reader.next().await.unwrap().unwrap().pending, 0);
    append(&*bus, "log.2.a", 2, "later").await.unwrap();
    assert_eq!(reader.next().await.unwrap().unwrap().payload, "later");
}

async fn a_full_stream_refuses_writes_until_trimmed(bus: Arc<dyn Bus>) {
    create(&*bus, "log", 10_000, Retention::UntilTrimmed).await;
    let text = "x".repeat(2_800);
    append(&*bus, "log.other", 0, &text).await.unwrap();
    append(&*bus, "log.a", 0, &text).await.unwrap();
    append(&*bus, "log.a", 2, &text).await.unwrap();
    assert_eq!(append(&*bus, "log.a", 3, &text).await, Err(BusError::Full("log".to_owned())));

    bus.trim("log.a", 0).await.unwrap();
    bus.trim("log.a", 3).await.unwrap();
    assert_eq!(append(&*bus, "log.a", 3, &text).await, Ok(4));
    let kept = bus.read("log.>", at(0)).take(3).map_ok(|message| message.sequence);
    assert_eq!(kept.try_collect::<Vec<_>>().await.unwrap(), [1, 3, 4]);
}

async fn a_full_expiring_stream_drops_its_oldest_message_and_that_subject_counts_as_empty(
    bus: Arc<dyn Bus>,
) {
    create(&*bus, "log", 10_000, Retention::Expiring(Duration::from_secs(3_600))).await;
    let text = "x".repeat(4_000);
    for subject in ["log.a", "log.b", "log.c"] {
        append(&*bus, subject, 0, &text).await.unwrap();
    }
    assert!(bus.last("log.a").await.unwrap().is_none());
    assert_eq!(append(&*bus, "log.a", 1, "").await, Err(BusError::Conflict));
    assert_eq!(append(&*bus, "log.a", 0, "").await, Ok(4));
}

async fn reading_from_a_bookmark_fails_unless_its_exact_message_still_exists(bus: Arc<dyn Bus>) {
    create(&*bus, "log", 1 << 20, Retention::UntilTrimmed).await;
    append(&*bus, "log.a", 0, "1").await.unwrap();
    append(&*bus, "log.a", 1, "2").await.unwrap();
    let first = bus.get("log", 1).await.unwrap().unwrap().bookmark();
    let next = async |after| Ok(bus.read("log.>", after).next().await.unwrap()?.payload);
    let lost = Err(BusError::BookmarkLost("log".to_owned()));
    assert_eq!(next(first).await, Ok("2".into()));
    assert_eq!(next(Bookmark { stored_ms: Some(1), ..first }).await, lost);
    assert_eq!(next(at(10)).await, lost);
    bus.trim("log.a", 2).await.unwrap();
    assert_eq!(next(first).await, lost);
}

async fn only_one_of_two_competing_writes_to_a_kv_entry_succeeds(bus: Arc<dyn Bus>) {
    create(&*bus, "state", 1 << 20, Retention::Latest).await;
    let [mut first, mut second] = [(); 2].map(|()| KvEntry::new(bus.clone(), "state.a".to_owned()));
    assert_eq!(first.read().await, Ok(None));
    first.write("1".into()).await.unwrap();
    assert_eq!(second.write("2".into()).await, Err(BusError::Conflict));
    assert_eq!(second.read().await, Ok(Some("1".into())));
    second.write("2".into()).await.unwrap();
    assert_eq!(first.write("3".into()).await, Err(BusError::Conflict));
    assert_eq!(read(&*bus, "state.a", 0, 1).await, ["2"]);
}

async fn a_blob_is_read_back_intact_until_a_newer_one_in_its_group_replaces_it(bus: Arc<dyn Bus>) {
    create(&*bus, blob::STREAM, 16 << 20, Retention::UntilTrimmed).await;
    let large: Bytes = (0..2 * MAX_PAYLOAD_BYTES + 1).map(|index| (index % 251) as u8).collect();
    let elsewhere = blob::put(&*bus, "other", &"kept".into()).await.unwrap();
    let old = blob::put(&*bus, "group", &large).await.unwrap();
    blob::put(&*bus, "group", &large).await.unwrap().remove_older(&*bus).await.unwrap();
    assert_eq!(blob::get(&*bus, &old.name).await.unwrap(), large);

    let new = blob::put(&*bus, "group", &"new".into()).await.unwrap();
    new.remove_older(&*bus).await.unwrap();
    assert!(matches!(blob::get(&*bus, &old.name).await, Err(BusError::Refused(_))));
    assert_eq!(blob::get(&*bus, &new.name).await.unwrap(), "new");
    assert_eq!(blob::get(&*bus, &elsewhere.name).await.unwrap(), "kept");
}

#[tokio::test]
async fn prefixes_keep_installations_apart() {
    let nats = Nats::start();
    for prefix in ["one", "one-two"] {
        let bus = connect(&nats, prefix).await;
        create(&*bus, "log", 1 << 20, Retention::UntilTrimmed).await;
        assert_eq!(append(&*bus, "log.a", 0, prefix).await, Ok(1));
        assert_eq!(read(&*bus, "log.>", 0, 1).await, [prefix]);
    }
}

#[tokio::test]
async fn a_reader_keeps_its_position_through_a_restart() {
    let mut nats = Nats::start();
    let bus = connect(&nats, "test").await;
    create(&*bus, "log", 1 << 20, Retention::UntilTrimmed).await;
    append(&*bus, "log.a", 0, "skipped").await.unwrap();
    let mut reader = bus.read("log.>", at(2));
    assert!(timeout(Duration::from_millis(200), reader.next()).await.is_err());

    nats.kill(0);
    nats.restart(0);
    let mut entry = KvEntry::new(bus.clone(), "log.b".to_owned());
    entry.write("after".into()).await.unwrap();
    assert_eq!(reader.next().await.unwrap().unwrap().payload, "after");
}

/// Starts a TCP proxy to NATS, and returns its URL. `filter` sees all that the server sends, and
/// resets the connection by returning `false`.
fn proxy(nats: &Nats, filter: impl FnMut(&[u8]) -> bool + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, server) = (format!("nats://{}", listener.local_addr().unwrap()), nats.url());
    let filter = Arc::new(Mutex::new(filter));
    thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let mut server = TcpStream::connect(server.trim_start_matches("nats://")).unwrap();
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            let mut buffer = vec![0; 1 << 16];
            while let Ok(count @ 1..) = server.read(&mut buffer)
                && filter.lock().unwrap()(&buffer[..count])
                && client.write_all(&buffer[..count]).is_ok()
            {}
            _ = (client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
        }
    });
    url
}

async fn connect_to_url(url: &str) -> JetStream {
    JetStream::connect(url, "test".parse().unwrap(), None).await.unwrap()
}

#[tokio::test]
async fn a_delivery_lost_in_transit_is_repeated_even_if_no_later_message_follows() {
    let (nats, mut is_armed) = (Nats::start(), true);
    let bus = connect(&nats, "test").await;
    create(&*bus, "log", 1 << 20, Retention::UntilTrimmed).await;
    let has_message = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains("the last");
    let url = proxy(&nats, move |bytes| !(has_message(bytes) && std::mem::take(&mut is_armed)));
    let mut reader = connect_to_url(&url).await.read("log.>", at(0));
    assert!(timeout(Duration::from_millis(200), reader.next()).await.is_err());
    append(&*bus, "log.a", 0, "the last").await.unwrap();
    let message = timeout(WAIT_TIMEOUT, reader.next()).await.unwrap().unwrap().unwrap();
    assert_eq!(message.payload, "the last");
}

#[tokio::test]
async fn readers_with_backlogs_stay_within_the_servers_limit_on_pending_bytes() {
    let (nats, passed) = (Nats::with_config(1, "max_pending: 4MB"), Arc::new(AtomicUsize::new(0)));
    let (bus, text) = (connect(&nats, "test").await, "x".repeat(400_000));
    create(&*bus, "log", 1 << 30, Retention::UntilTrimmed).await;
    for number in 0..96 {
        append(&*bus, &format!("log.{}.{number}", number % 32), 0, &text).await.unwrap();
    }
    let counter = passed.clone();
    let slow = proxy(&nats, move |bytes| {
        thread::sleep(Duration::from_micros(bytes.len() as u64 / 20));
        counter.fetch_add(bytes.len(), Ordering::Relaxed) < usize::MAX
    });
    let slow = &connect_to_url(&slow).await;
    let readers = (0..32).map(async |it| read(slow, &format!("log.{it}.*"), 0, 3).await);
    timeout(WAIT_TIMEOUT, join_all(readers)).await.unwrap();
    assert!(passed.load(Ordering::Relaxed) < 97 * text.len());
    assert_eq!(slow.client().statistics().connects.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn another_clients_message_that_exceeds_the_pull_size_is_still_read() {
    let nats = Nats::with_config(1, "max_payload: 2MB");
    let bus = connect_to_url(&nats.url()).await;
    create(&bus, "log", 1 << 30, Retention::UntilTrimmed).await;
    bus.client().request("test.log.a", vec![0; 3 << 19].into()).await.unwrap();
    append(&bus, "log.b", 0, "next").await.unwrap();
    assert_eq!(timeout(WAIT_TIMEOUT, read(&bus, "log.>", 0, 2)).await.unwrap()[1], "next");
}
