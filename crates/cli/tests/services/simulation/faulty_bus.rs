//! One process's unreliable connection to a bus: it is slow, loses requests and answers, and can be
//! cut or reset.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use portent_bus::{Bookmark, Bus, BusError, Headers, Memory, Message, StreamSpec, StreamUsage};
use tokio::sync::watch;
use tokio::time::sleep;

#[derive(Clone)]
pub(super) struct FaultyBus {
    bus: Arc<Memory>,
    /// The source of random faults. `None` for a connection without faults.
    rng: Option<Arc<Mutex<fastrand::Rng>>>,
    /// Whether the connection works. Operations wait while this is false.
    pub(super) is_up: watch::Sender<bool>,
    /// Signals each call of [`Self::reset`].
    resets: watch::Sender<()>,
}

impl FaultyBus {
    pub(super) fn new(bus: Arc<Memory>, rng: Option<fastrand::Rng>) -> Self {
        let rng = rng.map(|rng| Arc::new(Mutex::new(rng)));
        Self { bus, rng, is_up: watch::Sender::new(true), resets: watch::Sender::new(()) }
    }

    /// Fails every operation that is in flight.
    pub(super) fn reset(&self) {
        self.resets.send_replace(());
    }

    /// A random number below `bound`. On a connection without faults it is always `bound - 1`,
    /// which triggers no fault.
    fn random_below(&self, bound: u64) -> u64 {
        self.rng.as_ref().map_or(bound - 1, |rng| rng.lock().unwrap().u64(..bound))
    }

    /// Simulates the network for one operation: it may add a delay, waits while the connection is
    /// cut, and fails if the connection is reset meanwhile.
    async fn round_trip(&self) -> Result<(), BusError> {
        let resets = self.resets.subscribe();
        if self.random_below(4) == 0 {
            sleep(Duration::from_millis(self.random_below(200))).await;
        }
        self.is_up.subscribe().wait_for(|is_up| *is_up).await.unwrap();
        match resets.has_changed().unwrap() {
            true => Err(BusError::Unavailable("the connection was reset".to_owned())),
            false => Ok(()),
        }
    }
}

#[async_trait]
impl Bus for FaultyBus {
    async fn create(&self, spec: StreamSpec) -> Result<(), BusError> {
        self.bus.create(spec).await
    }

    async fn append(
        &self,
        subject: &str,
        after: u64,
        headers: &Headers,
        payload: Bytes,
    ) -> Result<u64, BusError> {
        self.round_trip().await?;
        let (bus, subject, headers) = (self.bus.clone(), subject.to_owned(), headers.clone());
        let store = async move { bus.append(&subject, after, &headers, payload).await };
        match self.random_below(50) {
            0 => drop(store),
            1 => _ = store.await,
            2 => {
                let delay = sleep(Duration::from_millis(self.random_below(8_000)));
                tokio::spawn(async { (delay.await, store.await) });
            }
            _ => return store.await,
        }
        Err(BusError::Unavailable("there was no answer".to_owned()))
    }

    async fn last(&self, filter: &str) -> Result<Option<Message>, BusError> {
        self.round_trip().await?;
        self.bus.last(filter).await
    }

    /// After a reset, reading resumes from the last message that got through, as on JetStream.
    fn read(&self, filter: &str, after: Bookmark) -> BoxStream<'static, Result<Message, BusError>> {
        let start = (self.clone(), filter.to_owned(), after, self.bus.read(filter, after));
        let deliveries = stream::unfold(start, async |(link, filter, mut after, mut messages)| {
            loop {
                let message = messages.next().await?;
                if link.round_trip().await.is_ok() {
                    after = message.as_ref().map_or(after, Message::bookmark);
                    return Some((message, (link, filter, after, messages)));
                }
                messages = link.bus.read(&filter, after);
            }
        });
        deliveries.boxed()
    }

    async fn get(&self, stream: &str, sequence: u64) -> Result<Option<Message>, BusError> {
        self.round_trip().await?;
        self.bus.get(stream, sequence).await
    }

    async fn delete_unused(&self, stream: &str) -> Result<(), BusError> {
        self.bus.delete_unused(stream).await
    }

    async fn trim(&self, filter: &str, before: u64) -> Result<(), BusError> {
        self.round_trip().await?;
        self.bus.trim(filter, before).await
    }

    async fn usage(&self, stream: &str) -> Result<StreamUsage, BusError> {
        self.bus.usage(stream).await
    }

    fn incarnation(&self) -> Option<String> {
        self.bus.incarnation()
    }
}
