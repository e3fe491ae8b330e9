//! A TCP listener with optional TLS and a limit on connections.

use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{Stream, stream};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::connection_limit::{ConnectionLimit, Permit};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The most TLS handshakes that one listener runs at once.
const MAX_HANDSHAKES: usize = 1_024;
/// How many connections the kernel queues until they are accepted.
const BACKLOG: i32 = 1_024;

/// TCP keep-alive settings that close the connection of an unreachable client within two minutes,
/// which frees its connection permit.
const KEEP_ALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(15))
    .with_retries(4);

/// Accepts connections. TLS handshakes run concurrently, so a slow one holds up no other.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    limit: ConnectionLimit,
    /// An accepted connection that waits for a permit. Later ones wait in the kernel's backlog.
    waiting: Option<(TcpStream, SocketAddr)>,
    handshakes: JoinSet<Option<(Connection, SocketAddr)>>,
}

type IoPoll<T> = Poll<io::Result<T>>;

/// Plain TCP, or TLS over it.
trait ByteStream: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> ByteStream for T {}

/// One client's connection.
pub struct Connection {
    stream: Pin<Box<dyn ByteStream>>,
    _permit: Permit,
}

/// Binds a socket. `[::]` means every IPv4 and IPv6 address, whatever the system's default, and
/// also works without IPv6.
fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let is_dual = address.is_ipv6() && address.ip().is_unspecified();
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        Err(_) if is_dual => return bind((Ipv4Addr::UNSPECIFIED, address.port()).into()),
        socket => socket?,
    };
    if is_dual {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

impl Listener {
    pub(crate) fn open(
        address: SocketAddr,
        tls: Option<TlsAcceptor>,
        limit: ConnectionLimit,
    ) -> io::Result<Self> {
        let socket = bind(address)?;
        let address = socket.local_addr()?;
        Ok(Self { socket, address, tls, limit, waiting: None, handshakes: JoinSet::new() })
    }

    /// The bound address, which shows the port chosen for port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The next connection that is ready for use. Retries after errors, and waits while at the
    /// connection limit.
    pub async fn next(&mut self) -> (Connection, SocketAddr) {
        loop {
            let Self { socket, limit, waiting, handshakes, .. } = self;
            let accept = async {
                if waiting.is_none() {
                    *waiting = Some(axum::serve::Listener::accept(socket).await);
                }
                let permit = limit.permit().await;
                waiting.take().map(|accepted| (accepted, permit))
            };
            let ((stream, peer), _permit) = tokio::select! {
                Some(permitted) = accept, if handshakes.len() < MAX_HANDSHAKES => permitted,
                Some(handshake) = handshakes.join_next() => match handshake {
                    Ok(Some(secured)) => return secured,
                    _ => continue,
                },
            };
            _ = stream.set_nodelay(true);
            _ = SockRef::from(&stream).set_tcp_keepalive(&KEEP_ALIVE);
            let Some(tls) = &self.tls else {
                return (Connection { stream: Box::pin(stream), _permit }, peer);
            };
            let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream));
            self.handshakes.spawn(async move {
                let secured = handshake.await.unwrap_or_else(|late| Err(late.into()));
                let failed = |error: &_| tracing::debug!(%peer, "a TLS handshake failed: {error}");
                let stream = Box::pin(secured.inspect_err(failed).ok()?);
                Some((Connection { stream, _permit }, peer))
            });
        }
    }

    /// The connections as a stream, for tonic's server.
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
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> IoPoll<()> {
        self.stream.as_mut().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> IoPoll<usize> {
        self.stream.as_mut().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> IoPoll<usize> {
        self.stream.as_mut().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> IoPoll<()> {
        self.stream.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> IoPoll<()> {
        self.stream.as_mut().poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_listener_on_the_unspecified_ipv6_address_also_accepts_ipv4() {
        let socket = bind("[::]:0".parse().unwrap()).unwrap();
        let port = socket.local_addr().unwrap().port();
        let client = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.unwrap();
        assert_eq!(socket.accept().await.unwrap().1.port(), client.local_addr().unwrap().port());
    }
}
