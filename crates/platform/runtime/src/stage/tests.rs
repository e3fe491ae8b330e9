//! Tests of checkpointing and trimming, with small stages on the bus in memory.

use std::sync::Arc;
use std::time::Duration;

use portent_bus::{Bus, Memory, StreamSpec, now_ms};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::log::Provenance;
use crate::platform::{Platform, PlatformOptions};
use crate::streams::{BLOBS, EVENTS, LOSSES, MATCHES, STATE};

/// A stage that has no state and no output.
struct Idle;

impl Stage for Idle {
    fn handle(&mut self, _: &StageInput, _: &mut Outbox) -> Result<usize, StageError> {
        Ok(1)
    }

    fn save(&self) -> Vec<u8> {
        Vec::new()
    }
}

/// Fills a stream to this fraction of its limit, runs a stage over it, and returns the fraction
/// that is still in use after the stage has trimmed it.
async fn fill_after(fraction: f64) -> f64 {
    let options =
        PlatformOptions { stream_bytes: 1 << 20, partitions: Some(1), ..Default::default() };
    let bus = Arc::new(Memory::default());
    let platform = Platform::open(bus, &options, Default::default()).await.unwrap();
    let fill = async || platform.usage_of(EVENTS).await.unwrap().fill();
    let (subject, mut last) = (EVENTS.subject(0, "semantic"), 0);
    while fill().await < fraction {
        let payload = Bytes::from_static(&[0; 1_000]);
        let stored = platform.append(&subject, last, payload, Provenance::default());
        last = stored.await.unwrap();
    }
    let idle = StageSpec { name: "idle", open: |_, _| Ok(Box::new(Idle)), ..PREVIOUS_INPUT_LENGTH };
    let running = platform.run_stage(idle);
    tokio::time::timeout(Duration::from_secs(20), running).await.unwrap_err();
    fill().await
}

#[tokio::test(start_paused = true)]
async fn processed_input_is_trimmed_more_the_fuller_its_stream_is() {
    for (before, after) in [(0.4, 0.4..0.41), (0.6, 0.45..0.5), (0.8, 0.0..0.01)] {
        let fill = fill_after(before).await;
        assert!(after.contains(&fill), "from {before} to {fill}");
    }
}

/// A stage whose state is its last input. For each input, it outputs the previous input's length.
struct PreviousInputLength(Bytes);

impl Stage for PreviousInputLength {
    fn handle(&mut self, input: &StageInput, outbox: &mut Outbox) -> Result<usize, StageError> {
        let before = std::mem::replace(&mut self.0, input.payload.clone());
        outbox.send(MATCHES.subject(0, "echo"), &(before.len() as u64));
        Ok(1)
    }

    fn save(&self) -> Vec<u8> {
        self.0.to_vec()
    }
}

/// The spec of the stage that outputs the length of its previous input.
const PREVIOUS_INPUT_LENGTH: StageSpec = StageSpec {
    name: "echo",
    input: |partition| EVENTS.partition(partition),
    open: |_, state| Ok(Box::new(PreviousInputLength(state))),
    repartition: |_, _| Ok(Vec::new()),
};

/// An installation in memory, with one partition and little space for blobs.
struct Fixture {
    bus: Arc<Memory>,
    platform: Platform,
}

impl Fixture {
    async fn new() -> Self {
        let bus = Arc::new(Memory::starting_at(now_ms()));
        let spec = StreamSpec { max_bytes: 250_000, ..BLOBS.spec(0) };
        bus.create(spec).await.unwrap();
        let options = PlatformOptions { partitions: Some(1), ..Default::default() };
        let platform = Platform::open(bus.clone(), &options, Default::default()).await.unwrap();
        Self { bus, platform }
    }

    fn start(&self) -> AbortOnDropHandle<()> {
        let platform = self.platform.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            platform.run_stage(PREVIOUS_INPUT_LENGTH).await.unwrap()
        }))
    }

    /// Sends the stage this many random bytes, waits for a checkpoint, and returns the stage's
    /// output: the length of its previous input.
    async fn send(&self, bytes: usize) -> u64 {
        let payload = Bytes::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(bytes));
        self.platform.append_once(&EVENTS.subject(0, "test"), payload).await.unwrap();
        sleep(Duration::from_secs(20)).await;
        u64::decode(self.bus.last(&MATCHES.all()).await.unwrap().unwrap().payload).unwrap()
    }

    async fn blob_bytes(&self) -> u64 {
        self.bus.usage(BLOBS.name).await.unwrap().bytes
    }

    async fn has_losses(&self) -> bool {
        self.bus.last(LOSSES).await.unwrap().is_some()
    }

    /// Trims all input but the last message, so that a replay cannot rebuild the stage's state.
    async fn trim(&self) {
        let end = self.platform.end_of(&EVENTS.all()).await.unwrap();
        self.bus.trim(&EVENTS.all(), end).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_stage_keeps_running_if_its_checkpoint_does_not_fit_and_old_blobs_are_removed() {
    let fixture = Fixture::new().await;
    let _running = fixture.start();
    let failing =
        || fixture.platform.health().findings().iter().any(|it| it.text.contains("is full"));
    fixture.send(100_000).await;
    assert_eq!((fixture.send(100_001).await, failing()), (100_000, false));
    assert_eq!((fixture.send(200_000).await, failing()), (100_001, true));
    assert!((100_000..110_000).contains(&fixture.blob_bytes().await));
    assert_eq!((fixture.send(5).await, failing(), fixture.blob_bytes().await), (200_000, false, 0));
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_survives_when_its_entry_or_its_blob_is_reverted() {
    for stream in [STATE, BLOBS] {
        let fixture = Fixture::new().await;
        let running = fixture.start();
        fixture.send(50_000).await;
        let synced = fixture.bus.snapshot(stream.name);
        fixture.send(60_000).await;
        drop(running);
        fixture.bus.revert(synced);
        let _running = fixture.start();
        let outcome = (fixture.send(1).await, fixture.has_losses().await);
        assert_eq!(outcome, (60_000, false), "{}", stream.name);
    }
}

#[tokio::test(start_paused = true)]
async fn an_overwritten_checkpoint_or_lease_table_is_repaired_and_a_lost_state_is_reported() {
    let fixture = Fixture::new().await;
    let running = fixture.start();
    fixture.send(10).await;
    for key in ["checkpoint.echo.0", "leases.echo"] {
        fixture.platform.overwrite(key, "no protobuf").await.unwrap();
    }
    fixture.trim().await;
    assert_eq!((fixture.send(50_000).await, fixture.has_losses().await), (10, false));

    drop(running);
    fixture.trim().await;
    fixture.bus.trim(&BLOBS.all(), u64::MAX).await.unwrap();
    let _running = fixture.start();
    assert_eq!((fixture.send(1).await, fixture.has_losses().await), (50_000, true));
}
