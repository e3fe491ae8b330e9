//! Selects the process's cryptography provider for TLS.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// Installs the `ring` crate as the process's cryptography provider for TLS, and returns the
/// provider. Calling this twice does no harm.
#[allow(deprecated, reason = "the provider that rustls prefers needs cmake to build")]
pub fn prepare_tls() -> Arc<CryptoProvider> {
    let provider = rustls::crypto::ring::default_provider();
    _ = provider.clone().install_default();
    Arc::new(provider)
}
