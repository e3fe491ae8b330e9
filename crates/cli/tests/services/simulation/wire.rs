//! One process's connection to a bus, which is slow, loses requests and answers, and can be cut.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use portent_bus::{Bus, BusError, Headers, Memory, Message, StreamSpec, Usage};
use tokio::sync::watch;
use tokio::time::sleep;

#[derive(Clone)]
pub(super) struct Wire {
    bus: Arc<Memory>,
    /// Absent from a flawless one.
    dice: Option<Arc<Mutex<fastrand::Rng>>>,
    pub(super) is_up: watch::Sender<bool>,
}

impl Wire {
    pub(super) fn new(bus: Arc<Memory>, dice: Option<fastrand::Rng>) -> Self {
        let dice = dice.map(|dice| Arc::new(Mutex::new(dice)));
        Self { bus, dice, is_up: watch::Sender::new(true) }
    }

    /// A number below `sides`, which on a flawless wire is the highest.
    fn roll(&self, sides: u64) -> u64 {
        self.dice.as_ref().map_or(sides - 1, |dice| dice.lock().unwrap().u64(..sides))
    }

    async fn travel(&self) {
        if self.roll(4) == 0 {
            sleep(Duration::from_millis(self.roll(200))).await;
        }
        self.is_up.subscribe().wait_for(|is_up| *is_up).await.unwrap();
    }
}

#[async_trait]
impl Bus for Wire {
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
        self.travel().await;
        let (bus, subject, headers) = (self.bus.clone(), subject.to_owned(), headers.clone());
        let store = async move { bus.append(&subject, after, &headers, payload).await };
        match self.roll(50) {
            0 => drop(store),
            1 => _ = store.await,
            2 => {
                let delay = sleep(Duration::from_millis(self.roll(8_000)));
                tokio::spawn(async { (delay.await, store.await) });
            }
            _ => return store.await,
        }
        Err(BusError::Unavailable("there was no answer".to_owned()))
    }

    async fn last(&self, filter: &str) -> Result<Option<Message>, BusError> {
        self.travel().await;
        self.bus.last(filter).await
    }

    fn read(&self, filter: &str, from: u64) -> BoxStream<'static, Result<Message, BusError>> {
        let wire = self.clone();
        let deliver = move |message| {
            let wire = wire.clone();
            async move {
                wire.travel().await;
                message
            }
        };
        self.bus.read(filter, from).then(deliver).boxed()
    }

    async fn trim(&self, filter: &str, before: u64) -> Result<(), BusError> {
        self.travel().await;
        self.bus.trim(filter, before).await
    }

    async fn usage(&self, stream: &str) -> Result<Usage, BusError> {
        self.bus.usage(stream).await
    }
}
