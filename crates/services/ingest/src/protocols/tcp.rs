//! Receives readings as JSON lines over TCP.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use portent_access::{AccessGate, Admission, Connection, Denial, Listener, Role, bearer_token};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use crate::batch::{IngestBatch, IngestCounts};
use crate::context::{IngestContext, MAX_BATCHES_IN_FLIGHT};
use crate::decode::{DeviceMessage, JSON_LINES, MessageDecoder};
use crate::metrics::OpenConnection;
use crate::queue::{Receipt, Refusal};

pub(super) const PROTOCOL: &str = "tcp";
const MAX_LINE_BYTES: usize = 1 << 20;

/// A connection's read size starts here, and doubles up to [`MAX_READ_BYTES`] when a read fills it.
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

/// The longest first line, which carries the access token if one is needed.
const MAX_FIRST_LINE_BYTES: u64 = 16 << 10;
const FIRST_LINE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long to keep discarding input after sending the summary. Closing a socket with unread input
/// resets the connection, and the client could lose the summary.
const LINGER: Duration = Duration::from_secs(1);

/// The one line of JSON that a client is sent, at the end of the connection.
#[derive(Default, Serialize)]
struct ConnectionSummary {
    #[serde(flatten)]
    counts: IngestCounts,
    /// Why ingest ended the connection, if the client did not.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum ConnectionError {
    #[error(transparent)]
    Broken(#[from] io::Error),
    #[error(transparent)]
    Denied(#[from] Denial),
}

/// Serves until shutdown, and then until every connection has had its answer.
pub(crate) async fn serve(context: Arc<IngestContext>, gate: AccessGate, mut listener: Listener) {
    let connections = TaskTracker::new();
    let accept = async {
        loop {
            let (stream, peer) = listener.next().await;
            let (context, gate) = (context.clone(), gate.clone());
            connections.spawn(async move {
                let _connected = OpenConnection::new(PROTOCOL);
                if let Err(error) = handle_connection(&context, &gate, stream).await {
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

async fn handle_connection(
    context: &IngestContext,
    gate: &AccessGate,
    mut stream: Connection,
) -> io::Result<()> {
    let (receipts, mut queued) = mpsc::channel::<Receipt>(MAX_BATCHES_IN_FLIGHT);
    let receiving = authenticate_and_read(context, gate, &mut stream, receipts);
    let receiving = context.platform.shutdown().run_until_cancelled(receiving);
    let counting = async {
        let mut counts = IngestCounts::default();
        while let Some(receipt) = queued.recv().await {
            counts.add(&receipt.stored().await.map_err(io::Error::other)?);
        }
        io::Result::Ok(counts)
    };
    let (ending, counts) = tokio::join!(receiving, counting);
    let error = match ending {
        None => Some(Refusal::stopping().to_string()),
        Some(Err(ConnectionError::Denied(denial))) => Some(denial.to_string()),
        Some(Err(ConnectionError::Broken(error))) => return Err(error),
        Some(Ok(())) => None,
    };
    let mut line = serde_json::to_vec(&ConnectionSummary { counts: counts?, error })?;
    line.push(b'\n');
    stream.write_all(&line).await?;
    stream.shutdown().await?;
    _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    Ok(())
}

/// Authenticates the client by its first line, and then reads the rest. A token line is removed
/// even if none is needed, so that it does not become a dead letter.
async fn authenticate_and_read(
    context: &IngestContext,
    gate: &AccessGate,
    stream: &mut Connection,
    receipts: mpsc::Sender<Receipt>,
) -> Result<(), ConnectionError> {
    let mut stream = BufReader::with_capacity(512, stream);
    let mut first = Vec::new();
    let limit = if gate.authenticates() { FIRST_LINE_TIMEOUT } else { Duration::MAX };
    let mut limited = (&mut stream).take(MAX_FIRST_LINE_BYTES);
    tokio::time::timeout(limit, limited.read_until(b'\n', &mut first)).await.unwrap_or(Ok(0))?;
    // Refuse HTTP: any site could have a visitor's browser post lines here.
    if is_http(&first) {
        return Err(Denial::Forbidden("this port takes JSON lines, not HTTP".to_owned()).into());
    }
    let token = str::from_utf8(&first).ok().and_then(bearer_token);
    let admission = gate.admit(token.unwrap_or_default(), Role::Ingest).await?;
    let unread = if token.is_some() { &[][..] } else { &first };
    tokio::select! {
        ending = read(context, &admission, unread.chain(stream), receipts) => ending,
        denial = admission.revoked() => Err(denial.into()),
    }
}

/// Whether a line is an HTTP request line, or the truncated start of one.
fn is_http(line: &[u8]) -> bool {
    let method = line.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    line[method..].starts_with(b" /")
        && (line.ends_with(b" HTTP/1.1\r\n") || !line.ends_with(b"\n"))
}

/// Queues a connection's lines in batches until the connection ends, and passes each batch's
/// receipt to `receipts`.
async fn read(
    context: &IngestContext,
    admission: &Admission,
    stream: impl AsyncRead + Unpin,
    receipts: mpsc::Sender<Receipt>,
) -> Result<(), ConnectionError> {
    let mut lines = Lines::new(stream);
    let mut decoder = MessageDecoder::new(context);
    while let Ok(permit) = receipts.reserve().await
        && let Some(block) = lines.next().await?
    {
        let mut batch = IngestBatch::new(PROTOCOL, &context.platform);
        match block {
            LineBlock::Whole(payload) => {
                let source = context.tcp_source.as_deref();
                let message = DeviceMessage {
                    payload,
                    content_type: JSON_LINES,
                    source,
                    ..DeviceMessage::default()
                };
                decoder.decode(&message, &mut batch);
            }
            LineBlock::TooLong(start) => {
                batch.bytes = start.len();
                batch.reject("the line is longer than 1 MiB".to_owned(), start).truncated = true;
            }
        }
        let batch = batch.authorize(admission, context.settings.clock)?;
        permit.send(context.queue.submit(batch).await);
    }
    Ok(())
}

/// Reads a connection in blocks of whole lines, each with as many lines as have arrived.
struct Lines<R> {
    stream: R,
    buffer: Vec<u8>,
    /// How many bytes at the start of the buffer were returned by the last call.
    consumed: usize,
    /// How many bytes the next read asks for.
    read_size: usize,
    /// Whether the rest of an overlong line is being skipped.
    in_long_line: bool,
}

enum LineBlock<'a> {
    /// One or more complete lines.
    Whole(&'a [u8]),
    /// The start of an overlong line, whose rest is skipped.
    TooLong(&'a [u8]),
}

impl<R: AsyncRead + Unpin> Lines<R> {
    fn new(stream: R) -> Self {
        let buffer = Vec::new();
        Self { stream, buffer, consumed: 0, read_size: MIN_READ_BYTES, in_long_line: false }
    }

    /// The next block of lines. `None` at the end of the input.
    async fn next(&mut self) -> io::Result<Option<LineBlock<'_>>> {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        loop {
            let unfinished = self.buffer.len();
            if unfinished > MAX_LINE_BYTES {
                (self.consumed, self.in_long_line) = (unfinished, true);
                return Ok(Some(LineBlock::TooLong(&self.buffer)));
            }
            let most = self.read_size.min(MAX_LINE_BYTES + 1 - unfinished);
            self.buffer.reserve(most);
            let count = (&mut self.stream).take(most as u64).read_buf(&mut self.buffer).await?;
            if count == 0 {
                self.consumed = unfinished;
                return Ok((unfinished > 0).then_some(LineBlock::Whole(&self.buffer)));
            } else if count == self.read_size {
                self.read_size = MAX_READ_BYTES.min(2 * count);
            }
            if self.in_long_line {
                let end = memchr::memchr(b'\n', &self.buffer);
                self.in_long_line = end.is_none();
                self.buffer.drain(..end.map_or(count, |end| end + 1));
            }
            if let Some(end) = memchr::memrchr(b'\n', &self.buffer[unfinished..]) {
                self.consumed = unfinished + end + 1;
                return Ok(Some(LineBlock::Whole(&self.buffer[..self.consumed])));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lines_are_never_split_and_an_overlong_line_does_not_affect_the_others() {
        let short = "a line that does not end with a read\n".repeat(9_000);
        let longest = format!("{}\n", "x".repeat(MAX_LINE_BYTES));
        let input = format!("{short}y{longest}{longest}{}\n{short}last", "z".repeat(3 << 20));
        let mut lines = Lines::new(input.as_bytes());
        let mut whole = Vec::new();
        let mut long = Vec::new();
        while let Some(block) = lines.next().await.unwrap() {
            match block {
                LineBlock::Whole(text) => {
                    assert!(text.ends_with(b"\n") || text == b"last");
                    whole.extend_from_slice(text);
                }
                LineBlock::TooLong(start) => long.push(start[0]),
            }
        }
        assert_eq!(long, b"yz");
        assert!(whole == format!("{short}{longest}{short}last").as_bytes());
    }
}
