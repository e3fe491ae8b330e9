//! Tests that log writers and readers cope with repeated output, gaps and power losses.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use portent_bus::{Bus, Headers, MAX_PAYLOAD_BYTES, Memory};
use portent_proto::state::v1::Cursor;
use tokio::time::{sleep, timeout};

use super::*;
use crate::lease::Lease;
use crate::platform::Platform;
use crate::streams::{BLOBS, EVENTS};

const SUBJECT: &str = "events.0.semantic";
const SECOND: Duration = Duration::from_secs(1);

async fn open_in_memory() -> (Arc<Memory>, Platform) {
    let bus = Arc::new(Memory::starting_at(1_000_000));
    (bus.clone(), Platform::open(bus, &Default::default(), Default::default()).await.unwrap())
}

fn writers(bus: &Arc<Memory>) -> Writers {
    Writers::new(bus.clone(), Lease::permanent())
}

/// Stores these texts, each given with its position, as one message.
async fn write(writers: &mut Writers, pieces: &[(&str, &str)]) {
    let writer = writers.writer(SUBJECT);
    for (position, text) in pieces {
        let payload = Bytes::copy_from_slice(text.as_bytes());
        writer.write(position.parse().unwrap(), payload, Provenance::default()).await;
    }
    writer.barrier().wait().await.unwrap();
    sleep(SECOND).await;
}

/// The payloads that arrive until a minute passes without one, with `|` for a gap, and `<` where
/// NATS has lost the last message that the reader had read.
async fn read_all(reader: &mut Reader) -> String {
    let mut read_all = String::new();
    while let Ok(step) = timeout(60 * SECOND, reader.read()).await {
        match step.unwrap() {
            ReadOutcome::BookmarkLost { .. } => read_all.push('<'),
            ReadOutcome::Entry(entry) => {
                read_all.extend(entry.follows_gap.then_some('|'));
                read_all += str::from_utf8(&entry.payload).unwrap();
            }
        }
    }
    read_all
}

/// A reader from `cursor` that also reports a gap if a subject's first messages are missing.
fn read(platform: &Platform, cursor: &Cursor) -> Reader {
    platform.read(&EVENTS.partition(0), cursor.clone()).expect_whole_log()
}

#[tokio::test(start_paused = true)]
async fn replayed_outputs_are_read_once_however_they_are_joined_into_messages() {
    let (bus, platform) = open_in_memory().await;
    let (mut first, mut reader) = (writers(&bus), read(&platform, &Cursor::default()));
    write(&mut first, &[("1.0", "a")]).await;
    let synced = bus.snapshot(EVENTS.name);
    write(&mut first, &[("2.0", "b"), ("2.1", "cc")]).await;
    assert_eq!(read_all(&mut reader).await, "abcc");

    drop(first);
    bus.revert(synced);
    let again = [("1.0", "a"), ("2.0", "b"), ("2.1", "cc"), ("2.2", "d"), ("3.5", "e")];
    write(&mut writers(&bus), &again).await;
    assert_eq!(read_all(&mut read(&platform, reader.cursor())).await, "<de");
    assert_eq!(read_all(&mut reader).await, "<de");
    assert_eq!(read_all(&mut read(&platform, reader.cursor())).await, "");
}

#[tokio::test(start_paused = true)]
async fn after_a_power_loss_an_idle_writer_reveals_the_gap_to_readers_that_missed_output() {
    let (bus, platform) = open_in_memory().await;
    let (mut writers, mut early) = (writers(&bus), read(&platform, &Cursor::default()));
    write(&mut writers, &[("1.0", "a")]).await;
    let synced = bus.snapshot(EVENTS.name);
    write(&mut writers, &[("2.0", "b")]).await;
    assert_eq!(read_all(&mut early).await, "ab");
    bus.revert(synced);
    assert_eq!(read_all(&mut early).await, "<");
    assert_eq!(read_all(&mut read(&platform, &Cursor::default())).await, "a|");
}

#[tokio::test(start_paused = true)]
async fn serial_numbers_increase_even_when_nats_reuses_sequences() {
    let (bus, platform) = open_in_memory().await;
    let (mut writers, mut reader) = (writers(&bus), read(&platform, &Cursor::default()));
    let synced = bus.snapshot(EVENTS.name);
    write(&mut writers, &[("1.0", "a")]).await;
    let lost = reader.next().await.unwrap();
    bus.revert(synced);
    write(&mut writers, &[("2.0", "b")]).await;
    let later = read(&platform, &Cursor::default()).next().await.unwrap();
    assert!(later.sequence == lost.sequence && later.serial > lost.serial && later.follows_gap);
}

#[tokio::test(start_paused = true)]
async fn a_large_payload_stays_in_its_stream_and_is_read_whole_from_any_cursor() {
    let (bus, platform) = open_in_memory().await;
    let large = String::from_iter((0..2 * MAX_PAYLOAD_BYTES + 1).map(|at| ['x', 'y', 'z'][at % 3]));
    write(&mut writers(&bus), &[("1.0", &large), ("2.0", "b")]).await;
    assert_eq!(bus.usage(BLOBS.name).await.unwrap().last_sequence, 0);

    let mut reader = read(&platform, &Cursor::default());
    for _ in 0..2 {
        assert_eq!(reader.next().await.unwrap().payload, "");
    }
    assert_eq!(reader.cursor().subjects[SUBJECT].first_fragment, Some(1));
    assert!(read_all(&mut read(&platform, reader.cursor())).await == large + "b");
    bus.trim(SUBJECT, 2).await.unwrap();
    assert_eq!(read_all(&mut read(&platform, reader.cursor())).await, "|b");
}

#[tokio::test(start_paused = true)]
async fn another_clients_message_or_a_missing_blob_does_not_hide_other_messages() {
    let (bus, platform) = open_in_memory().await;
    let mut first = writers(&bus);
    write(&mut first, &[("1.0", "a"), ("1.1", "b")]).await;
    drop(first);
    let far_ahead = Headers::from([("Portent-Position".to_owned(), format!("{}.0", u64::MAX))]);
    bus.append(SUBJECT, 1, &far_ahead, "?".into()).await.unwrap();
    let no_blob = Headers::from([("Portent-Blob".to_owned(), "> no such.0.1".to_owned())]);
    bus.append(SUBJECT, 2, &no_blob, Bytes::new()).await.unwrap();
    write(&mut writers(&bus), &[("1.0", "a"), ("1.1", "b"), ("2.0", "c")]).await;
    assert_eq!(read_all(&mut read(&platform, &Cursor::default())).await, "ab?|c");
}
