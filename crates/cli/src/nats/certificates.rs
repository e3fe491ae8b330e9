//! Checks the expiry of the certificates that NATS's servers present.
//!
//! A connection outlives the certificate that it was made with, so nothing else would notice an
//! expiry until the next connection fails.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use portent_access::{TlsIdentity, Validity, client_config};
use portent_bus::ServerAddr;
use portent_runtime::health::{Health, HealthCondition, Indicator};
use rustls::CertificateError;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

const CHECK_INTERVAL: Duration = Duration::from_secs(60);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// The most to read of the `INFO` line that a NATS server sends on connecting.
const MAX_GREETING_BYTES: u64 = 64 << 10;

/// Checks the servers' certificates, and keeps a health condition for each server.
pub(crate) struct Certificates {
    /// Each server, with the health condition that says that its certificate is expiring.
    servers: Vec<(ServerAddr, Indicator)>,
    /// The file of certificates to trust instead of the system's.
    ca: Option<PathBuf>,
    /// The client certificate and its key, if there are any.
    identity: Option<TlsIdentity>,
}

fn host_and_port(server: &ServerAddr) -> String {
    format!("{}:{}", server.host(), server.port())
}

impl Certificates {
    pub(super) fn new(
        urls: &str,
        ca: Option<PathBuf>,
        identity: Option<(&Path, &Path)>,
        health: &Health,
    ) -> anyhow::Result<Self> {
        // Skip an invalid server URL, since connecting to NATS will report it.
        let servers = urls.split(',').filter_map(|url| url.trim().parse().ok()).map(|server| {
            let expiring =
                health.indicator(HealthCondition::CertificateExpiring, host_and_port(&server));
            (server, expiring)
        });
        let identity = identity.map(|(chain, key)| TlsIdentity::watch(chain, key, health));
        Ok(Self { servers: servers.collect(), ca, identity: identity.transpose()? })
    }

    /// Runs [`Self::check`] every [`CHECK_INTERVAL`], for ever.
    pub(crate) async fn watch(self) {
        loop {
            self.check().await;
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    /// Updates each server's health condition. An unreachable server's condition is left unchanged.
    pub(crate) async fn check(&self) {
        let check = async |(server, expiring): &(ServerAddr, Indicator)| {
            let Ok(Ok(warning)) =
                tokio::time::timeout(CHECK_TIMEOUT, self.expiry_warning(server)).await
            else {
                return;
            };
            expiring.set(warning.map(|warning| {
                format!(
                    "uses the NATS server {}, whose certificate {warning}; renew it, and have the \
                     server reload",
                    host_and_port(server)
                )
            }));
        };
        join_all(self.servers.iter().map(check)).await;
    }

    /// Connects to a server, and returns a warning if its certificate has expired or soon will.
    /// `None` if the certificate is fine, or the server has no TLS.
    async fn expiry_warning(&self, server: &ServerAddr) -> anyhow::Result<Option<String>> {
        let mut stream = TcpStream::connect((server.host(), server.port())).await?;
        let mut greeting = String::new();
        BufReader::new((&mut stream).take(MAX_GREETING_BYTES)).read_line(&mut greeting).await?;
        let info: serde_json::Value = serde_json::from_str(greeting.trim_start_matches("INFO"))?;
        if info["tls_required"] != true && info["tls_available"] != true {
            return Ok(None);
        }
        let config = client_config(self.ca.as_deref(), self.identity.clone())?;
        let name = ServerName::try_from(server.host().to_owned())?;
        match TlsConnector::from(Arc::new(config)).connect(name, stream).await {
            Ok(mut stream) => {
                let lifetime = stream.get_ref().1.peer_certificates().and_then(Validity::of);
                _ = stream.shutdown().await;
                Ok(lifetime.and_then(|lifetime| lifetime.warning(SystemTime::now())))
            }
            Err(error) => match error.downcast()? {
                rustls::Error::InvalidCertificate(
                    CertificateError::Expired | CertificateError::ExpiredContext { .. },
                ) => Ok(Some("has expired".to_owned())),
                other => Err(other.into()),
            },
        }
    }
}
