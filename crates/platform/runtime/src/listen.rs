//! Opening a port.

use std::net::SocketAddr;

use anyhow::Context;
use tokio::net::TcpListener;

/// Listens for the flag `--NAME-listen`, and logs the address, which tells what port 0 became.
pub async fn listen(name: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await.with_context(|| {
        format!("cannot listen on {address}; give --{name}-listen another address, or port 0")
    })?;
    let address = listener.local_addr()?;
    tracing::info!(listener = name, %address, "listening");
    Ok(listener)
}
