//! The TCP transport: JSON lines. Lines are not numbered, so nothing is resent once a connection is
//! made.

use std::time::Duration;

use anyhow::{Context, bail};
use portent_event::Readings;
use portent_ingest::IngestCounts;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::retry::RetryTimer;
use crate::credentials::Credentials;
use crate::report::{counted, printable};

const MAX_ANSWER_BYTES: u64 = 1 << 20;

/// What ingest writes back as the connection ends.
#[derive(Deserialize)]
struct TcpAnswer {
    #[serde(flatten)]
    counts: IngestCounts,
    error: Option<String>,
}

/// Sends all the batches over one TCP connection, and returns ingest's counts.
pub(super) async fn send(
    address: &str,
    has_tls: bool,
    credentials: &Credentials,
    batches: mpsc::Receiver<Readings>,
    retry_for: Duration,
) -> anyhow::Result<IngestCounts> {
    let mut backoff = RetryTimer::new(retry_for);
    let stream = loop {
        match TcpStream::connect(address).await.context(format!("cannot connect to {address}")) {
            Ok(stream) => break stream,
            Err(cause) => backoff.wait_before_retry(cause, Duration::ZERO).await?,
        }
    };
    stream.set_nodelay(true)?;
    let authorization = credentials.authorization()?.map(|line| line + "\n").unwrap_or_default();
    if !has_tls {
        return send_lines(address, stream, authorization, batches).await;
    }
    let host = address.rsplit_once(':').unwrap_or_default().0.trim_matches(['[', ']']).to_owned();
    let secured = credentials.connector()?.connect(host.try_into()?, stream).await;
    let secured = secured.context(format!("cannot set up TLS with {address}"))?;
    send_lines(address, secured, authorization, batches).await
}

async fn send_lines(
    address: &str,
    stream: impl AsyncRead + AsyncWrite,
    authorization: String,
    mut batches: mpsc::Receiver<Readings>,
) -> anyhow::Result<IngestCounts> {
    let (reader, mut writer) = tokio::io::split(stream);
    let write = async {
        writer.write_all(authorization.as_bytes()).await?;
        let mut lines = Vec::new();
        while let Some(batch) = batches.recv().await {
            lines.clear();
            for (reading, values) in batch.iter() {
                portent_formats::write_json_line(&mut lines, reading, values);
            }
            writer.write_all(&lines).await?;
            writer.flush().await?;
        }
        writer.shutdown().await
    };

    // Write the lines and read ingest's answer concurrently, and finish as soon as the read ends.
    // Ingest answers early if it is stopping. A write error is ignored, since a broken connection
    // ends the read too.
    let mut reader = reader.take(MAX_ANSWER_BYTES);
    let mut answer = Vec::new();
    tokio::select! {
        _ = reader.read_to_end(&mut answer) => {}
        () = async { _ = write.await; std::future::pending().await } => {}
    }
    match serde_json::from_slice(&answer) {
        Ok(TcpAnswer { counts, error: None }) => Ok(counts),
        Ok(TcpAnswer { counts, error: Some(error) }) => {
            let stored = counted(counts.accepted, "reading");
            bail!("stopped with {stored} stored: {}", printable(&error))
        }
        Err(_) => bail!(
            "{address} ended the connection without saying what it stored; \
             http:// and grpc:// go on after a failure"
        ),
    }
}
