//! An in-memory implementation of the bus, for a single process and for tests.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::bus::Bus;
use crate::error::{BusError, BusResult};
use crate::message::{
    Bookmark, Headers, MAX_PAYLOAD_BYTES, Message, Retention, StreamSpec, StreamUsage, now_ms,
    stream_of,
};

/// The approximate memory that a message takes besides its payload.
const OVERHEAD_BYTES: u64 = 256;

/// A [`Bus`] in memory.
#[derive(Default)]
pub struct Memory {
    logs: Mutex<HashMap<&'static str, watch::Sender<Log>>>,
    /// Epoch milliseconds at a Tokio instant, for a simulated clock. `None` to use the wall clock.
    start: Option<(i64, Instant)>,
    /// How many power losses [`Memory::revert`] has simulated.
    restarts: AtomicU64,
}

/// One stream as it was at some moment.
pub struct StreamSnapshot(Log);

/// One stream's settings and messages.
#[derive(Clone)]
struct Log {
    /// Changes whenever the log reverts to a snapshot, so that readers check their bookmarks.
    reversions: u64,
    spec: StreamSpec,
    messages: BTreeMap<u64, Message>,
    /// The sequence of each subject's last message.
    last_by_subject: HashMap<String, u64>,
    usage: StreamUsage,
}

/// Whether a subject matches a filter, which may have the wildcards `*` and `>`.
fn matches(filter: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    let agrees = |wanted| tokens.next().is_some_and(|token| [token, "*", ">"].contains(&wanted));
    filter.split('.').all(agrees) && (filter.ends_with('>') || tokens.next().is_none())
}

/// The bytes that a message counts towards its stream's size limit.
fn cost(payload: &Bytes) -> u64 {
    payload.len() as u64 + OVERHEAD_BYTES
}

impl Log {
    fn remove(&mut self, sequence: u64) {
        let Some(message) = self.messages.remove(&sequence) else { return };
        self.usage.bytes -= cost(&message.payload);
        if self.last_by_subject.get(&message.subject) == Some(&sequence) {
            self.last_by_subject.remove(&message.subject);
        }
    }

    fn append(&mut self, mut message: Message, after: u64) -> BusResult<u64> {
        if self.last_by_subject.get(&message.subject).copied().unwrap_or(0) != after {
            return Err(BusError::Conflict);
        }
        let max_bytes_before = self.spec.max_bytes.saturating_sub(cost(&message.payload));
        match self.spec.retention {
            Retention::Expiring(age) => {
                while let Some((&sequence, oldest)) = self.messages.first_key_value()
                    && (self.usage.bytes > max_bytes_before
                        || message.stored_ms - oldest.stored_ms > age.as_millis() as i64)
                {
                    self.remove(sequence);
                }
            }
            _ if self.usage.bytes > max_bytes_before => {
                return Err(BusError::Full(self.spec.name.to_owned()));
            }
            Retention::Latest => self.remove(after),
            Retention::UntilTrimmed => {}
        }
        self.usage.last_sequence += 1;
        self.usage.bytes += cost(&message.payload);
        message.sequence = self.usage.last_sequence;
        self.last_by_subject.insert(message.subject.clone(), message.sequence);
        self.messages.insert(message.sequence, message);
        Ok(self.usage.last_sequence)
    }

    /// Whether the log still has a bookmark's message, as [`Bus::has_bookmark`] defines it.
    fn holds(&self, Bookmark { sequence, stored_ms }: Bookmark) -> bool {
        match stored_ms {
            Some(_) => self.messages.get(&sequence).map(|it| it.stored_ms) == stored_ms,
            None => sequence <= self.usage.last_sequence,
        }
    }

    fn matching(&self, filter: &str, from: u64) -> impl DoubleEndedIterator<Item = &Message> {
        let later = self.messages.range(from..).map(|(_, message)| message);
        later.filter(move |message| matches(filter, &message.subject))
    }
}

impl Memory {
    /// A bus whose clock starts at `epoch_ms` and follows Tokio's clock, which tests may pause.
    pub fn starting_at(epoch_ms: i64) -> Self {
        Self { start: Some((epoch_ms, Instant::now())), ..Self::default() }
    }

    /// A copy of a stream. `None` if the stream does not exist.
    pub fn snapshot(&self, stream: &str) -> Option<StreamSnapshot> {
        Some(StreamSnapshot(self.log(stream).ok()?.borrow().clone()))
    }

    /// Simulates a power loss: reverts streams to their snapshots, and changes the incarnation.
    pub fn revert(&self, snapshots: impl IntoIterator<Item = StreamSnapshot>) {
        let reversions = self.restarts.fetch_add(1, Ordering::Relaxed) + 1;
        for StreamSnapshot(earlier) in snapshots {
            if let Ok(log) = self.log(earlier.spec.name) {
                log.send_replace(Log { reversions, ..earlier });
            }
        }
    }

    fn now_ms(&self) -> i64 {
        self.start.map_or_else(now_ms, |(epoch_ms, at)| epoch_ms + at.elapsed().as_millis() as i64)
    }

    /// The log of the stream that holds `subject`.
    fn log(&self, subject: &str) -> BusResult<watch::Sender<Log>> {
        let logs = self.logs.lock().unwrap_or_else(PoisonError::into_inner);
        let missing = || BusError::Refused(format!("no stream holds {subject}"));
        logs.get(stream_of(subject)).cloned().ok_or_else(missing)
    }
}

#[async_trait]
impl Bus for Memory {
    async fn create(&self, spec: StreamSpec) -> BusResult<()> {
        let usage = StreamUsage { max_bytes: spec.max_bytes, ..StreamUsage::default() };
        let (messages, last_by_subject) = Default::default();
        let log = Log { reversions: 0, spec, messages, last_by_subject, usage };
        let mut logs = self.logs.lock().unwrap_or_else(PoisonError::into_inner);
        logs.entry(spec.name).or_insert(watch::Sender::new(log));
        Ok(())
    }

    async fn delete_unused(&self, stream: &str) -> BusResult<()> {
        let mut logs = self.logs.lock().unwrap_or_else(PoisonError::into_inner);
        logs.retain(|name, log| *name != stream || log.borrow().usage.last_sequence > 0);
        Ok(())
    }

    async fn append(
        &self,
        subject: &str,
        after: u64,
        headers: &Headers,
        payload: Bytes,
    ) -> BusResult<u64> {
        if payload.len() > MAX_PAYLOAD_BYTES {
            return Err(BusError::Refused(format!("a message for {subject} is too large")));
        }
        let (subject, headers, stored_ms) = (subject.to_owned(), headers.clone(), self.now_ms());
        let message = Message { subject, sequence: 0, stored_ms, headers, payload, pending: 0 };
        let mut result = Ok(0);
        self.log(&message.subject)?.send_modify(|log| result = log.append(message, after));
        result
    }

    async fn last(&self, filter: &str) -> BusResult<Option<Message>> {
        Ok(self.log(filter)?.borrow().matching(filter, 0).next_back().cloned())
    }

    async fn get(&self, stream: &str, sequence: u64) -> BusResult<Option<Message>> {
        Ok(self.log(stream)?.borrow().messages.get(&sequence).cloned())
    }

    fn read(&self, filter: &str, mut after: Bookmark) -> BoxStream<'static, BusResult<Message>> {
        let (mut changes, filter) = match self.log(filter) {
            Ok(log) => (log.subscribe(), filter.to_owned()),
            Err(error) => return stream::iter([Err(error)]).boxed(),
        };
        Box::pin(async_stream::stream! {
            let (mut from, mut reversions) = (0, None);
            loop {
                let found = {
                    let log = changes.borrow_and_update();
                    let is_opening = reversions.replace(log.reversions) != Some(log.reversions);
                    if is_opening {
                        from = after.sequence + 1;
                    }
                    let found = Vec::from_iter(log.matching(&filter, from).cloned());
                    from = log.usage.last_sequence + 1;
                    Some(found).filter(|_| !is_opening || log.holds(after))
                };
                let Some(found) = found else {
                    yield Err(BusError::BookmarkLost(stream_of(&filter).to_owned()));
                    return;
                };
                after = found.last().map_or(after, Message::bookmark);
                for (pending, message) in (0..found.len() as u64).rev().zip(found) {
                    yield Ok(Message { pending, ..message });
                }
                if changes.changed().await.is_err() {
                    return;
                }
            }
        })
    }

    async fn trim(&self, filter: &str, before: u64) -> BusResult<()> {
        self.log(filter)?.send_if_modified(|log| {
            let sequences = log.matching(filter, 0).map(|message| message.sequence);
            let old: Vec<u64> = sequences.take_while(|sequence| *sequence < before).collect();
            old.into_iter().for_each(|sequence| log.remove(sequence));
            false
        });
        Ok(())
    }

    async fn usage(&self, stream: &str) -> BusResult<StreamUsage> {
        Ok(self.log(stream)?.borrow().usage)
    }

    fn incarnation(&self) -> Option<String> {
        Some(self.restarts.load(Ordering::Relaxed).to_string())
    }
}
