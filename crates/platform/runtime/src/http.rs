//! The HTTP client for addresses that an operator has configured.

use std::net::IpAddr;

use reqwest::{Client, ClientBuilder, Url, redirect};

/// A client for one address. It follows no redirects, which could take its credentials to another
/// host.
pub fn http_client(url: &Url) -> ClientBuilder {
    crate::prepare_tls();
    let mut client = Client::builder()
        .user_agent(concat!("portent/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none());
    if url.scheme() == "http" {
        // Load no root certificates, so that plain HTTP works on a system that has none.
        client = client.tls_certs_only([]);
    }
    if is_loopback(url) { client.no_proxy() } else { client }
}

/// Whether a URL's host is a loopback address or `localhost`.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
