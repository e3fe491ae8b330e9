//! The certificate that the listeners present.

use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

/// No error quotes the text, as the two files may have been swapped.
pub(crate) fn acceptor([chain, key]: [&str; 2]) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.unwrap_or_default();
    ensure!(!chain.is_empty(), "--tls-cert must hold a certificate in PEM form");
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok();
    let key = key.context("--tls-key must hold a private key in PEM form, not encrypted")?;
    let mut config = ServerConfig::builder_with_provider(portent_runtime::prepare_tls())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("the key does not fit the certificate")?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
