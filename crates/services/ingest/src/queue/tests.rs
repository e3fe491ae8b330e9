//! Tests of the queue, from submitted batches to what each partition is sent.

use portent_bus::Memory;
use portent_event::{Reading, Readings, Shape, Timestamp};
use portent_proto::event::v1::Stamp;
use portent_proto::reading::v1::reading_entry::Kind;
use portent_proto::reading::v1::{ReadingBatch, ReadingLog};
use portent_runtime::PlatformOptions;
use portent_runtime::streams::{READINGS, partition_of};
use prost::Message;

use super::*;

const PARTITIONS: u32 = 4;

async fn start(clock: Clock) -> (Platform, IngestQueue) {
    let mut options = PlatformOptions::default();
    options.partitions = Some(PARTITIONS);
    let platform = Platform::open(Arc::new(Memory::default()), &options, Default::default());
    let platform = platform.await.unwrap();
    let template = ReadingBatch { clock: clock.into(), ..ReadingBatch::default() };
    let queue = IngestQueue::start(&platform, template, false);
    (platform, queue)
}

/// A batch for the entity `T1`. Each item is a time in milliseconds and a reading's text field, or
/// `None` for a tick.
fn input_of<'a>(
    platform: &Platform,
    readings: impl IntoIterator<Item = (i64, Option<&'a str>)>,
) -> IngestBatch {
    let (mut input, shape) = (IngestBatch::new("test", platform), Shape::new("Note", ["text"]));
    for (time_ms, text) in readings {
        let mut reading = Reading::tick(Timestamp::from_millis(time_ms));
        (reading.shape, reading.entity) = (text.map(|_| shape.clone()), "T1".into());
        input.readings.push(reading, text.map(Into::into));
    }
    input
}

/// Reads a partition's stored batches, up to and including the first for which `is_last` is true.
async fn batches(
    platform: &Platform,
    partition: u32,
    is_last: impl Fn(&ReadingBatch) -> bool,
) -> Vec<ReadingBatch> {
    let mut messages = platform.bus().read(&READINGS.partition(partition), Default::default());
    let mut batches = Vec::new();
    loop {
        let message = futures_util::StreamExt::next(&mut messages).await.unwrap().unwrap();
        for entry in ReadingLog::decode(message.payload).unwrap().entries {
            let Some(Kind::Batch(batch)) = entry.kind else { panic!("{entry:?}") };
            if is_last(batches.push_mut(batch)) {
                return batches;
            }
        }
    }
}

/// The time and sequence number of each reading in the batches.
fn stamps(batches: &[ReadingBatch]) -> Vec<(i64, u64)> {
    let mut readings = Readings::default();
    for batch in batches {
        batch.readings.clone().unwrap_or_default().read_into(&mut readings).unwrap();
    }
    readings.iter().map(|(reading, _)| (reading.time.millis(), reading.number)).collect()
}

#[tokio::test]
async fn on_the_replay_clock_time_advances_in_every_partition_and_never_goes_back() {
    let (platform, queue) = start(Clock::Replay).await;
    let input = input_of(&platform, [(20, Some("a")), (50, None), (30, Some("late")), (40, None)]);
    assert_eq!(queue.submit(input).await.stored().await.unwrap().accepted, 2);
    for partition in 0..PARTITIONS {
        let batches = batches(&platform, partition, |_| true).await;
        let is_its_own = partition == partition_of("T1", PARTITIONS);
        assert_eq!(stamps(&batches), if is_its_own { vec![(20, 1), (50, 3)] } else { vec![] });
        assert_eq!(batches[0].sender, platform.replica());
        assert_eq!(batches[0].first, Some(Stamp { time_ms: 20, number: 1 }));
        assert_eq!(batches[0].last, Some(Stamp { time_ms: 50, number: 4 }));
    }
}

#[tokio::test]
async fn on_the_live_clock_readings_keep_their_times_and_idle_partitions_get_ticks() {
    let (platform, queue) = start(Clock::Live).await;
    let input = input_of(&platform, [(50, Some("a")), (60, None), (30, Some("late"))]);
    queue.submit(input).await.stored().await.unwrap();
    let own = partition_of("T1", PARTITIONS);
    let rows = batches(&platform, own, |batch| batch.readings.is_some()).await;
    assert_eq!(stamps(&rows), [(50, 0), (30, 0)]);

    let other = (own + 1) % PARTITIONS;
    let first_ms = batches(&platform, other, |_| true).await[0].arrival_ms;
    let ticks = batches(&platform, other, |batch| batch.arrival_ms != first_ms).await;
    assert!(ticks.iter().all(|tick| tick.readings.is_none() && tick.last.is_none()));
    assert!(ticks[1].arrival_ms >= first_ms + 1_000);
}

#[tokio::test]
async fn a_large_batch_is_split_and_stored_whole_though_nobody_waits_for_it() {
    let (platform, queue) = start(Clock::Replay).await;
    let text = "x".repeat(1_000);
    let readings = (1..=12_000).map(|time_ms| (time_ms, Some(text.as_str())));
    drop(queue.try_submit(input_of(&platform, readings)));
    let is_last = |batch: &ReadingBatch| batch.last.unwrap().number == 12_000;
    let batches = batches(&platform, partition_of("T1", PARTITIONS), is_last).await;
    assert!(batches.iter().all(|batch| batch.encoded_len() < 200 << 10));
    assert!(stamps(&batches).into_iter().eq((1..=12_000).map(|n| (n, n as u64))));
}

#[tokio::test]
async fn a_full_queue_refuses_at_once_and_then_recovers() {
    let (platform, queue) = start(Clock::Replay).await;
    let half = || IngestBatch { bytes: QUEUE_BYTES / 2, ..input_of(&platform, [(1, Some("a"))]) };
    let first = queue.try_submit(half()).unwrap();
    assert!(matches!(queue.try_submit(half()), Err(Refusal::Full(_))));
    first.stored().await.unwrap();
    assert!(queue.try_submit(half()).is_ok());
}

#[tokio::test]
async fn undated_readings_are_marked_in_their_partitions_batch_when_inputs_are_joined() {
    let (platform, queue) = start(Clock::Live).await;
    let arrival = input_of(&platform, []).arrival;
    let receipts = [vec![2], vec![0]].map(|undated| {
        let input = input_of(&platform, [(1, Some("a")), (2, None), (3, Some("b"))]);
        queue.try_submit(IngestBatch { undated, arrival, ..input }).unwrap()
    });
    for receipt in receipts {
        receipt.stored().await.unwrap();
    }
    let own = partition_of("T1", PARTITIONS);
    let batches = batches(&platform, own, |batch| batch.readings.is_some()).await;
    assert_eq!(batches.last().unwrap().undated_rows, [1, 2]);
}
