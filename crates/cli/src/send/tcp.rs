//! JSON lines over TCP. They have no numbers, so nothing is resent once a connection is made.

use std::time::Duration;

use anyhow::{Context, bail};
use portent_event::Readings;
use portent_ingest::Counts;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::acknowledged::Patience;
use crate::credentials::Credentials;
use crate::report::{counted, printable};

const MAX_ANSWER_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
struct Answer {
    #[serde(flatten)]
    counts: Counts,
    error: Option<String>,
}

pub(super) async fn send(
    address: &str,
    has_tls: bool,
    credentials: &Credentials,
    runs: mpsc::Receiver<Readings>,
    retry_for: Duration,
) -> anyhow::Result<Counts> {
    let mut patience = Patience::new(retry_for);
    let stream = loop {
        match TcpStream::connect(address).await.context(format!("cannot connect to {address}")) {
            Ok(stream) => break stream,
            Err(cause) => patience.pause(cause, Duration::ZERO).await?,
        }
    };
    stream.set_nodelay(true)?;
    let greeting = credentials.authorization()?.map(|line| line + "\n").unwrap_or_default();
    if !has_tls {
        return converse(address, stream, greeting, runs).await;
    }
    let host = address.rsplit_once(':').unwrap_or_default().0.trim_matches(['[', ']']).to_owned();
    let secured = credentials.connector()?.connect(host.try_into()?, stream).await;
    converse(address, secured.context(format!("cannot set up TLS with {address}"))?, greeting, runs)
        .await
}

async fn converse(
    address: &str,
    stream: impl AsyncRead + AsyncWrite,
    greeting: String,
    mut runs: mpsc::Receiver<Readings>,
) -> anyhow::Result<Counts> {
    let (reader, mut writer) = tokio::io::split(stream);
    let write = async {
        writer.write_all(greeting.as_bytes()).await?;
        let mut lines = Vec::new();
        while let Some(run) = runs.recv().await {
            lines.clear();
            for (reading, values) in run.iter() {
                portent_formats::write_json_line(&mut lines, reading, values);
            }
            writer.write_all(&lines).await?;
            writer.flush().await?;
        }
        writer.shutdown().await
    };

    // Ingest answers early if it is stopping, and a broken connection ends the reading too.
    let (mut reader, mut answer) = (reader.take(MAX_ANSWER_BYTES), Vec::new());
    tokio::select! {
        _ = reader.read_to_end(&mut answer) => {}
        () = async { _ = write.await; std::future::pending().await } => {}
    }
    match serde_json::from_slice(&answer) {
        Ok(Answer { counts, error: None }) => Ok(counts),
        Ok(Answer { counts, error: Some(error) }) => {
            bail!(
                "stopped with {} stored: {}",
                counted(counts.accepted, "reading"),
                printable(&error)
            )
        }
        Err(_) => bail!(
            "{address} ended the connection without saying what it stored; \
             http:// and grpc:// go on after a failure"
        ),
    }
}
