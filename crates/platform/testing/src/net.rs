//! Free ports, and a minimal HTTP client.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Mutex;
use std::time::Duration;

/// A free address for a server that must restart on the same port. The port is below the ephemeral
/// range, so no outgoing connection takes it while the server is down.
pub fn free_address() -> SocketAddr {
    static PORTS_HANDED_OUT: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut given = PORTS_HANDED_OUT.lock().unwrap();
    let ports = std::iter::repeat_with(|| fastrand::u16(12_000..32_000));
    let mut addresses = ports.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let is_free = |at: &SocketAddr| !given.contains(&at.port()) && TcpListener::bind(at).is_ok();
    let address = addresses.find(is_free).unwrap();
    given.push(address.port());
    address
}

/// The status and the body of a GET. `None` if the server does not answer.
pub fn http_get(address: SocketAddr, path: &str) -> Option<(u16, String)> {
    let mut connection = TcpStream::connect(address).ok()?;
    connection.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
    write!(connection, "GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").ok()?;
    let mut response = String::new();
    connection.read_to_string(&mut response).ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}
