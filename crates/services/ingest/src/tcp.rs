//! JSON lines over TCP.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::TaskTracker;

use crate::decode::{Decoder, JSON_LINES, Message};
use crate::intake::{Receipt, Refusal};
use crate::metrics::Connected;
use crate::run::{Counts, Run};
use crate::{Context, RUNS_AHEAD};

const PROTOCOL: &str = "tcp";
const MAX_CONNECTIONS: usize = 10_000;
const MAX_LINE_BYTES: usize = 1 << 20;

/// A connection's buffer grows from the first size to the second if its reads fill it.
const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 256 << 10;

/// How long a client that is still sending has to read the answer, which a reset could destroy.
const LINGER: Duration = Duration::from_secs(1);

/// The one line that a client gets.
#[derive(Default, Serialize)]
struct Answer {
    #[serde(flatten)]
    counts: Counts,
    /// Why ingest ended the connection, if the client did not.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// Serves until shutdown, and then until every connection has had its answer.
pub(crate) async fn serve(context: Arc<Context>, mut listener: TcpListener) {
    let (connections, places) = (TaskTracker::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let accept = async {
        while let Ok(place) = places.clone().acquire_owned().await {
            // This waits out errors, such as having too many open files.
            let (stream, peer) = axum::serve::Listener::accept(&mut listener).await;
            let context = context.clone();
            connections.spawn(async move {
                let _held = (place, Connected::by(PROTOCOL));
                if let Err(error) = converse(&context, stream).await {
                    tracing::debug!(%peer, "a TCP connection broke: {error}");
                }
            });
        }
    };
    context.platform.shutdown().run_until_cancelled(accept).await;
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn converse(context: &Context, mut stream: TcpStream) -> io::Result<()> {
    let (receipts, mut queued) = mpsc::channel::<Receipt>(RUNS_AHEAD);
    let reading =
        context.platform.shutdown().run_until_cancelled(read(context, &mut stream, receipts));
    let counting = async {
        let mut counts = Counts::default();
        while let Some(receipt) = queued.recv().await {
            counts.add(&receipt.stored().await.map_err(io::Error::other)?);
        }
        io::Result::Ok(counts)
    };
    let (ending, counts) = tokio::join!(reading, counting);
    let error = ending.transpose()?.is_none().then(|| Refusal::stopping().to_string());
    let mut line = serde_json::to_vec(&Answer { counts: counts?, error })?;
    line.push(b'\n');
    stream.write_all(&line).await?;
    stream.shutdown().await?;
    _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    Ok(())
}

async fn read(
    context: &Context,
    stream: &mut TcpStream,
    receipts: mpsc::Sender<Receipt>,
) -> io::Result<()> {
    let (mut lines, mut decoder) = (Lines::new(stream), Decoder::new(context));
    while let Ok(place) = receipts.reserve().await
        && let Some(chunk) = lines.next().await?
    {
        let mut run = Run::new(PROTOCOL);
        match chunk {
            Chunk::Whole(payload) => {
                let source = context.tcp_source.as_deref();
                let message =
                    Message { payload, content_type: JSON_LINES, source, ..Message::default() };
                decoder.decode(&message, &mut run);
            }
            Chunk::TooLong(start) => {
                run.bytes = start.len();
                run.reject("the line is longer than 1 MiB".to_owned(), start).truncated = true;
            }
        }
        place.send(context.intake.submit(run).await);
    }
    Ok(())
}

/// Reads as many whole lines at a time as have come.
struct Lines<R> {
    source: R,
    buffer: Vec<u8>,
    /// How much of the buffer the last chunk was.
    given: usize,
    read_size: usize,
    in_long_line: bool,
}

enum Chunk<'a> {
    Whole(&'a [u8]),
    /// The start of a line whose rest is skipped.
    TooLong(&'a [u8]),
}

impl<R: AsyncRead + Unpin> Lines<R> {
    fn new(source: R) -> Self {
        Self { source, buffer: Vec::new(), given: 0, read_size: SMALLEST_READ, in_long_line: false }
    }

    async fn next(&mut self) -> io::Result<Option<Chunk<'_>>> {
        self.buffer.drain(..std::mem::take(&mut self.given));
        loop {
            let unfinished = self.buffer.len();
            if unfinished > MAX_LINE_BYTES {
                (self.given, self.in_long_line) = (unfinished, true);
                return Ok(Some(Chunk::TooLong(&self.buffer)));
            }
            let most = self.read_size.min(MAX_LINE_BYTES + 1 - unfinished);
            self.buffer.reserve(most);
            let count = (&mut self.source).take(most as u64).read_buf(&mut self.buffer).await?;
            if count == 0 {
                self.given = unfinished;
                return Ok((unfinished > 0).then_some(Chunk::Whole(&self.buffer)));
            } else if count == self.read_size {
                self.read_size = LARGEST_READ.min(2 * count);
            }
            if self.in_long_line {
                let end = memchr::memchr(b'\n', &self.buffer);
                self.in_long_line = end.is_none();
                self.buffer.drain(..end.map_or(count, |end| end + 1));
            }
            if let Some(end) = memchr::memrchr(b'\n', &self.buffer[unfinished..]) {
                self.given = unfinished + end + 1;
                return Ok(Some(Chunk::Whole(&self.buffer[..self.given])));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lines_come_whole_and_a_long_one_costs_only_itself() {
        let short = "a line that does not end with a read\n".repeat(9_000);
        let longest = format!("{}\n", "x".repeat(MAX_LINE_BYTES));
        let input = format!("{short}y{longest}{longest}{}\n{short}last", "z".repeat(3 << 20));
        let (mut lines, mut whole, mut long) =
            (Lines::new(input.as_bytes()), Vec::new(), Vec::new());
        while let Some(chunk) = lines.next().await.unwrap() {
            match chunk {
                Chunk::Whole(text) => {
                    assert!(text.ends_with(b"\n") || text == b"last");
                    whole.extend_from_slice(text);
                }
                Chunk::TooLong(start) => long.push(start[0]),
            }
        }
        assert_eq!(long, b"yz");
        assert!(whole == format!("{short}{longest}{short}last").as_bytes());
    }
}
