//! The certificates that the process presents, and those that it trusts.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use portent_runtime::health::{Health, HealthCondition};
use portent_runtime::prepare_tls;
use rustls::client::ResolvesClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig, SignatureScheme};
use tokio_rustls::TlsAcceptor;
use x509_cert::der::Decode;

use crate::reload::{Reloaded, watch_files};

/// How long before a certificate's expiry the warning is raised.
const NOTICE: Duration = Duration::from_secs(14 * 24 * 3_600);
/// A short-lived certificate's expiry warning is raised only when `1 / NOTICE_DIVISOR` of its
/// lifetime is left. Issuers normally renew it earlier, when a third is left.
const NOTICE_DIVISOR: u32 = 5;

/// The period in which a certificate is valid.
#[derive(Clone, Copy, Debug)]
pub struct Validity {
    start: SystemTime,
    end: SystemTime,
}

impl Validity {
    /// The validity of the chain's first certificate to expire. `None` if none can be parsed.
    pub fn of(chain: &[CertificateDer<'_>]) -> Option<Self> {
        let lifetimes = chain.iter().filter_map(|der| {
            let certificate = x509_cert::Certificate::from_der(der).ok()?;
            let validity = certificate.tbs_certificate().validity();
            let [start, end] = [validity.not_before, validity.not_after]
                .map(|time| SystemTime::UNIX_EPOCH + time.to_unix_duration());
            Some(Self { start, end })
        });
        lifetimes.min_by_key(|lifetime| lifetime.end)
    }

    /// Returns the text `expires at TIME` or `expired at TIME`, or `None` if the expiry is far off.
    pub fn warning(&self, now: SystemTime) -> Option<String> {
        let length = self.end.duration_since(self.start).unwrap_or_default();
        let verb = if now > self.end { "expired" } else { "expires" };
        (now + NOTICE.min(length / NOTICE_DIVISOR) > self.end)
            .then(|| format!("{verb} at {}", humantime::format_rfc3339_seconds(self.end)))
    }
}

/// A certificate chain and its private key, reloaded when their files change.
#[derive(Clone)]
pub struct TlsIdentity(Reloaded<Arc<CertifiedKey>>);

impl TlsIdentity {
    /// Reads and watches the files, and reports a fault or a near expiry to `health`.
    pub fn watch(chain: &Path, key: &Path, health: &Health) -> Result<Self> {
        let file = chain.display().to_string();
        let expiring = health.indicator(HealthCondition::CertificateExpiring, &file);
        let inspect = move |key: &Arc<CertifiedKey>| {
            let warning = Validity::of(&key.cert).and_then(|it| it.warning(SystemTime::now()));
            expiring.set(warning.map(|it| format!("has a certificate that {it}; renew {file}")));
        };
        watch_files([chain.into(), key.into()], certified_key, health, inspect).map(Self)
    }

    /// An acceptor of TLS connections that presents this certificate.
    pub(crate) fn acceptor(self) -> Result<TlsAcceptor> {
        let mut config = ServerConfig::builder_with_provider(prepare_tls())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(self));
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }

    fn latest(&self) -> Arc<CertifiedKey> {
        Arc::clone(&**self.0.borrow())
    }
}

/// Parses a chain and a key. No error quotes the text, as the two files may have been swapped.
fn certified_key([chain, key]: [&str; 2]) -> Result<Arc<CertifiedKey>> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.unwrap_or_default();
    ensure!(!chain.is_empty(), "the first must hold a certificate in PEM form");
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok();
    let key = key.context("the second must hold a private key in PEM form, not encrypted")?;
    let key = CertifiedKey::from_der(chain, key, &prepare_tls());
    key.map(Arc::new).context("the key does not fit the certificate")
}

impl ResolvesServerCert for TlsIdentity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.latest())
    }
}

impl ResolvesClientCert for TlsIdentity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.latest())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

impl fmt::Debug for TlsIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

/// The TLS settings of a client that trusts the authorities in the file `ca`, or else the system's.
pub fn client_config(ca: Option<&Path>, identity: Option<TlsIdentity>) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if let Some(file) = ca {
        let certificates = CertificateDer::pem_file_iter(file)
            .with_context(|| format!("cannot read {}", file.display()))?;
        roots.add_parsable_certificates(certificates.flatten());
        ensure!(!roots.is_empty(), "{} must hold a certificate in PEM form", file.display());
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        ensure!(!roots.is_empty(), "found no certificates to trust; set SSL_CERT_FILE to the CA");
    }
    let builder = ClientConfig::builder_with_provider(prepare_tls())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(identity)),
        None => builder.with_no_client_auth(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_expiry_warning_starts_two_weeks_or_a_fifth_of_the_lifetime_ahead() {
        let day = |number: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(number * 24 * 3_600);
        let warning = |end, now| Validity { start: day(0), end: day(end) }.warning(day(now));
        assert_eq!([warning(365, 350), warning(10, 7)], [None, None]);
        assert_eq!(warning(365, 352).unwrap(), "expires at 1971-01-01T00:00:00Z");
        assert_eq!(warning(10, 9).unwrap(), "expires at 1970-01-11T00:00:00Z");
        assert_eq!(warning(10, 11).unwrap(), "expired at 1970-01-11T00:00:00Z");
    }
}
