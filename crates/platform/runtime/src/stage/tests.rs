use std::time::Duration;

use portent_bus::Memory;

use super::*;
use crate::streams::EVENTS;
use crate::{PlatformOptions, Provenance};

struct Idle;

impl Stage for Idle {
    fn handle(&mut self, _: &Input, _: &mut Outbox) -> Result<usize, StageError> {
        Ok(1)
    }

    fn save(&self) -> Vec<u8> {
        Vec::new()
    }
}

/// How full a stream is once a stage has dealt with it, if it was so full before.
async fn fill_after(share: f64) -> f64 {
    let options =
        PlatformOptions { stream_bytes: 1 << 20, partitions: Some(1), ..Default::default() };
    let bus = Arc::new(Memory::default());
    let platform = Platform::open(bus, &options, Default::default()).await.unwrap();
    let fill = async || {
        let usage = platform.bus().usage(EVENTS.name).await.unwrap();
        usage.bytes as f64 / usage.max_bytes as f64
    };
    let (subject, mut last) = (EVENTS.subject(0, "semantic"), 0);
    while fill().await < share {
        let payload = Bytes::from_static(&[0; 1_000]);
        let stored = platform.append(&subject, last, last + 1, payload, Provenance::default());
        last = stored.await.unwrap();
    }
    let running = platform.run_stage(StageSpec {
        name: "idle",
        input: |partition| EVENTS.partition(partition),
        open: |_, _| Ok(Box::new(Idle)),
        regroup: |_, _| Ok(Vec::new()),
    });
    tokio::time::timeout(Duration::from_secs(20), running).await.unwrap_err();
    fill().await
}

#[tokio::test(start_paused = true)]
async fn a_stream_gives_up_only_as_much_of_its_past_as_it_must() {
    for (before, after) in [(0.4, 0.4..0.41), (0.6, 0.45..0.5), (0.8, 0.0..0.01)] {
        let fill = fill_after(before).await;
        assert!(after.contains(&fill), "from {before} to {fill}");
    }
}
