//! A certificate authority for tests. Its certificates name localhost, and work for both servers
//! and clients.

use std::fs;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub(crate) const DAY: Duration = Duration::from_secs(24 * 3_600);
pub(crate) const YEAR: Duration = DAY.saturating_mul(365);

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub(crate) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, folder: TempDir::new().unwrap() };
        fs::write(authority.file(), authority.issuer.pem()).unwrap();
        authority
    }

    /// The path of the authority's own certificate.
    pub(crate) fn file(&self) -> String {
        self.path("ca.crt")
    }

    /// Writes a certificate that expires after `lifetime`, and its key. Returns their paths.
    pub(crate) fn issue(&self, name: &str, lifetime: Duration) -> [String; 2] {
        let mut params =
            CertificateParams::new(["localhost", "127.0.0.1"].map(String::from)).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        let now = Duration::from_millis(portent_bus::now_ms() as u64);
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + now + lifetime;
        let key = KeyPair::generate().unwrap();
        let paths = ["crt", "key"].map(|ending| self.path(&format!("{name}.{ending}")));
        fs::write(&paths[0], params.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        fs::write(&paths[1], key.serialize_pem()).unwrap();
        paths
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }
}
