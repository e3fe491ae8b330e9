//! Test helpers: an installation on an in-memory bus that counts reads and can inject faults.

use std::io::Cursor;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use portent_bus::{Bookmark, Bus, BusError, Headers, Memory, Message, StreamSpec, StreamUsage};
use portent_event::Readings;
use portent_formats::{ReadOptions, ReadingReader};
use portent_proto::{Table, TableWriter};
use portent_runtime::{Platform, PlatformOptions, Provenance};

use crate::changes::Changes;

/// A fault to inject into the next write, which then fails with a timeout.
pub(crate) struct LostAnswer {
    /// Whether the write is stored despite the timeout.
    pub(crate) is_stored: bool,
    /// Runs before the write returns, for example to make a competing write.
    pub(crate) meanwhile: BoxFuture<'static, ()>,
}

/// An in-memory bus that counts the messages read, and can lose the answer to a write.
#[derive(Default)]
pub(crate) struct TestBus {
    memory: Memory,
    pub(crate) lost_answer: Mutex<Option<LostAnswer>>,
    pub(crate) messages_read: Arc<AtomicUsize>,
}

/// Opens an empty installation on a new [`TestBus`].
pub(crate) async fn installation() -> (Platform, Arc<TestBus>) {
    let bus = Arc::new(TestBus::default());
    let options = PlatformOptions::default();
    (Platform::open(bus.clone(), &options, Default::default()).await.unwrap(), bus)
}

/// Adds a message to a subject, and returns its sequence.
pub(crate) async fn publish(
    platform: &Platform,
    subject: &str,
    message: impl prost::Message,
) -> u64 {
    let after = platform.bus().last(subject).await.unwrap().map_or(0, |last| last.sequence);
    let payload = message.encode_to_vec().into();
    platform.append(subject, after, payload, Provenance::default()).await.unwrap()
}

/// Adds a message that is not valid protobuf, after the message at sequence `after`.
pub(crate) async fn publish_malformed(platform: &Platform, subject: &str, after: u64) {
    let payload = Bytes::from_static(b"\xff");
    platform.bus().append(subject, after, &Default::default(), payload).await.unwrap();
}

#[tonic::async_trait]
impl Bus for TestBus {
    async fn append(
        &self,
        subject: &str,
        after: u64,
        headers: &Headers,
        payload: Bytes,
    ) -> Result<u64, BusError> {
        let write = self.memory.append(subject, after, headers, payload);
        let Some(fault) = self.lost_answer.lock().unwrap().take() else { return write.await };
        if fault.is_stored {
            write.await?;
        }
        fault.meanwhile.await;
        Err(BusError::Unavailable("timed out".to_owned()))
    }

    fn read(&self, filter: &str, after: Bookmark) -> BoxStream<'static, Result<Message, BusError>> {
        let count = self.messages_read.clone();
        let messages = self.memory.read(filter, after);
        messages.inspect(move |_| _ = count.fetch_add(1, Ordering::Relaxed)).boxed()
    }

    async fn create(&self, spec: StreamSpec) -> Result<(), BusError> {
        self.memory.create(spec).await
    }

    async fn last(&self, filter: &str) -> Result<Option<Message>, BusError> {
        self.memory.last(filter).await
    }

    async fn get(&self, stream: &str, sequence: u64) -> Result<Option<Message>, BusError> {
        self.memory.get(stream, sequence).await
    }

    async fn delete_unused(&self, stream: &str) -> Result<(), BusError> {
        self.memory.delete_unused(stream).await
    }

    async fn trim(&self, filter: &str, before: u64) -> Result<(), BusError> {
        self.memory.trim(filter, before).await
    }

    async fn usage(&self, stream: &str) -> Result<StreamUsage, BusError> {
        self.memory.usage(stream).await
    }
}

/// Opens the log of changes, and spawns the task that keeps reading it.
pub(crate) fn followed_changes(platform: &Platform) -> Changes {
    let (changes, follower) = Changes::open(platform.clone());
    tokio::spawn(follower.run());
    changes
}

/// A table of the readings in some JSON lines.
pub(crate) fn table_of(lines: String, key_field: &str) -> Table {
    let mut reader = ReadingReader::new(Cursor::new(lines), &ReadOptions::keyed_by(key_field));
    let (mut readings, mut table) = (Readings::default(), TableWriter::default());
    while reader.read(&mut readings, &mut Vec::new()).unwrap() {
        readings.iter().for_each(|(reading, values)| table.push(reading, values));
    }
    table.take()
}
