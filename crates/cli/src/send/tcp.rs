//! JSON lines over TCP. They have no numbers, so nothing is resent once a connection is made.

use std::time::Duration;

use anyhow::{Context, bail};
use portent_event::Readings;
use portent_ingest::Counts;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::acknowledged::Patience;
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
    mut runs: mpsc::Receiver<Readings>,
    retry_for: Duration,
) -> anyhow::Result<Counts> {
    let mut patience = Patience::new(retry_for);
    let mut stream = loop {
        match TcpStream::connect(address).await.context(format!("cannot connect to {address}")) {
            Ok(stream) => break stream,
            Err(cause) => patience.pause(cause, Duration::ZERO).await?,
        }
    };
    stream.set_nodelay(true)?;
    let (reader, mut writer) = stream.split();
    let write = async {
        let mut lines = Vec::new();
        while let Some(run) = runs.recv().await {
            lines.clear();
            for (reading, values) in run.iter() {
                portent_formats::write_json_line(&mut lines, reading, values);
            }
            writer.write_all(&lines).await?;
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
