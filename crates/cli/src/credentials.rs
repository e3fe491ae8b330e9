//! The token that a command presents to the console or ingest, and the certificates that it trusts.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

#[derive(Clone, Default, clap::Args)]
pub(crate) struct Credentials {
    /// The bearer token; prefer the environment variable, which process listings do not show
    #[arg(long, env = "PORTENT_TOKEN", value_name = "TEXT", hide_env_values = true, global = true)]
    token: Option<String>,

    /// A PEM file of CA certificates to trust instead of the system's
    #[arg(long, env = "PORTENT_CA", value_name = "FILE", global = true)]
    ca: Option<PathBuf>,
}

/// Puts the token on each gRPC call.
#[derive(Clone)]
pub(crate) struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        if let Some(bearer) = &self.0 {
            request.metadata_mut().insert("authorization", bearer.clone());
        }
        Ok(request)
    }
}

impl Credentials {
    /// The value of the `Authorization` header, `Bearer TOKEN`. `None` without a token.
    pub(crate) fn authorization(&self) -> anyhow::Result<Option<String>> {
        let token = self.token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        let is_sound = token.is_none_or(|token| token.bytes().all(|byte| byte.is_ascii_graphic()));
        ensure!(is_sound, "the token has a space, or some other character that no token has");
        Ok(token.map(|token| format!("Bearer {token}")))
    }

    /// The gRPC interceptor that adds the token, if there is one.
    pub(crate) fn bearer(&self) -> anyhow::Result<Bearer> {
        Ok(Bearer(self.authorization()?.map(AsciiMetadataValue::try_from).transpose()?))
    }

    /// A gRPC endpoint for an `http://` or `https://` address.
    pub(crate) fn endpoint(&self, url: &str) -> anyhow::Result<Endpoint> {
        let endpoint = Endpoint::from_shared(url.to_owned())?;
        if !url.starts_with("https:") {
            return Ok(endpoint);
        }
        portent_runtime::prepare_tls();
        Ok(endpoint.tls_config(match self.ca_pem()? {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        })?)
    }

    pub(crate) fn http_client(&self, url: &Url) -> anyhow::Result<reqwest::Client> {
        let authorization = self.authorization()?.map(HeaderValue::try_from).transpose()?;
        let headers = HeaderMap::from_iter(authorization.map(|value| (AUTHORIZATION, value)));
        let mut client = portent_runtime::http_client(url).default_headers(headers);
        if let Some(pem) = self.ca_pem()? {
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?);
        }
        client.build().context("cannot set up an HTTP client")
    }

    /// A TLS connector that trusts the certificates of `--ca`, or else the system's.
    pub(crate) fn connector(&self) -> anyhow::Result<TlsConnector> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match self.ca_pem()? {
            Some(pem) => CertificateDer::pem_slice_iter(&pem).collect::<Result<_, _>>()?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let config = ClientConfig::builder_with_provider(portent_runtime::prepare_tls());
        let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        Ok(Arc::new(config.with_no_client_auth()).into())
    }

    /// The PEM text of the `--ca` file. `None` without that flag.
    fn ca_pem(&self) -> anyhow::Result<Option<Vec<u8>>> {
        let Some(path) = &self.ca else { return Ok(None) };
        let pem = portent_formats::read_text(path, 16 << 20);
        let pem = pem.with_context(|| format!("cannot read {}", path.display()))?.into_bytes();
        let has_one = CertificateDer::from_pem_slice(&pem).is_ok();
        ensure!(has_one, "{} has no certificate in PEM form", path.display());
        Ok(Some(pem))
    }
}
