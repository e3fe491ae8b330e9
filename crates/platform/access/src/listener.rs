//! An open port, with TLS or without.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{Stream, stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::reload::Reloaded;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1_024;

/// Gives connections that are ready for use. A slow handshake holds up no other.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Reloaded<TlsAcceptor>>,
    handshakes: JoinSet<Option<(Connection, SocketAddr)>>,
}

trait Transport: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Transport for T {}

/// One client's connection.
pub struct Connection(Pin<Box<dyn Transport>>);

impl Listener {
    pub(crate) fn new(socket: TcpListener, tls: Option<Reloaded<TlsAcceptor>>) -> io::Result<Self> {
        Ok(Self { address: socket.local_addr()?, socket, tls, handshakes: JoinSet::new() })
    }

    /// Tells what port 0 became.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits out errors, such as having too many open files.
    pub async fn next(&mut self) -> (Connection, SocketAddr) {
        loop {
            let has_room = self.handshakes.len() < MAX_HANDSHAKES;
            let (stream, peer) = tokio::select! {
                accepted = axum::serve::Listener::accept(&mut self.socket), if has_room => accepted,
                Some(handshake) = self.handshakes.join_next() => match handshake {
                    Ok(Some(secured)) => return secured,
                    _ => continue,
                },
            };
            _ = stream.set_nodelay(true);
            let Some(tls) = &self.tls else { return (Connection(Box::pin(stream)), peer) };
            let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.borrow().accept(stream));
            self.handshakes.spawn(async move {
                let secured = handshake.await.unwrap_or_else(|late| Err(late.into()));
                let failed = |error: &_| tracing::debug!(%peer, "a TLS handshake failed: {error}");
                Some((Connection(Box::pin(secured.inspect_err(failed).ok()?)), peer))
            });
        }
    }

    /// As tonic's server takes them.
    pub fn incoming(self) -> impl Stream<Item = io::Result<Connection>> {
        stream::unfold(self, |mut own| async { Some((Ok(own.next().await.0), own)) })
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        self.next().await
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.as_mut().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.0.as_mut().poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_shutdown(context)
    }
}
