//! The Tokio runtime and the shutdown signals, for commands that talk to other processes.

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

/// Runs an async command on a new Tokio runtime.
pub(crate) fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // Do not wait for the runtime's threads, as one may be blocked on standard input.
    runtime.shutdown_background();
    result
}

/// Starts listening for SIGTERM and SIGINT. The returned future ends when one arrives.
pub(crate) fn shutdown_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let [mut terminate, mut interrupt] = [
        signal(SignalKind::terminate()).context("cannot listen for SIGTERM")?,
        signal(SignalKind::interrupt()).context("cannot listen for SIGINT")?,
    ];
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
