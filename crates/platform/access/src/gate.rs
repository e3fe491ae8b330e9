//! The [`AccessGate`], which opens listeners and authenticates callers, and its flags.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Context, ensure};
use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, header};
use axum::middleware::{self, Next};
use opentelemetry::metrics::Counter;
use portent_runtime::health::Health;
use tokio_rustls::TlsAcceptor;

use crate::admission::Admission;
use crate::caller::{Caller, Denial, Role};
use crate::connection_limit::ConnectionLimit;
use crate::listener::Listener;
use crate::oidc::SignIn;
use crate::policy::AccessPolicy;
use crate::reload::{Reloaded, watch_files};
use crate::tls::TlsIdentity;

static DENIALS: LazyLock<Counter<u64>> = LazyLock::new(|| {
    portent_runtime::telemetry::counter("portent.denials", "Callers that were denied access")
});

/// The command-line flags for TLS and authentication.
#[derive(Clone, Default, clap::Args)]
#[group(id = "gate")]
#[command(next_help_heading = "Security")]
pub struct Args {
    /// Serve TLS on every listener, with the certificate chain in this PEM file
    #[arg(long, env = "PORTENT_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The PEM file with the private key for --tls-cert
    #[arg(long, env = "PORTENT_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Authenticate callers on every listener, with the tokens and OIDC provider in this TOML file
    #[arg(long, env = "PORTENT_ACCESS", value_name = "FILE")]
    access: Option<PathBuf>,

    /// Allow non-loopback addresses without --access, so that anyone who connects may do anything
    #[arg(long, env = "PORTENT_ALLOW_UNAUTHENTICATED")]
    allow_unauthenticated: bool,
}

impl Args {
    /// The flags of a command whose only security flag is `--allow-unauthenticated`.
    pub fn unauthenticated(is_allowed: bool) -> Self {
        Self { allow_unauthenticated: is_allowed, ..Self::default() }
    }
}

/// The bearer token of a request. Empty if there is none.
fn token_in(headers: &HeaderMap) -> &str {
    let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    value.and_then(bearer_token).unwrap_or_default()
}

/// The token in `Bearer TOKEN`, or in `Token TOKEN` as InfluxDB's clients send it.
pub fn bearer_token(credentials: &str) -> Option<&str> {
    let (scheme, token) = credentials.trim().split_once(' ')?;
    ["bearer", "token"].iter().any(|known| scheme.eq_ignore_ascii_case(known)).then(|| token.trim())
}

/// Opens listeners, and admits callers. The default has neither TLS nor authentication.
#[derive(Clone, Default)]
pub struct AccessGate {
    tls: Option<TlsAcceptor>,
    policy: Option<Reloaded<AccessPolicy>>,
    allow_unauthenticated: bool,
    health: Health,
}

impl AccessGate {
    /// Reads the certificate and the access file, and reloads them when they change. Later faults
    /// are reported to `health`.
    pub fn open(args: &Args, health: &Health) -> anyhow::Result<Self> {
        let Args { tls_cert, tls_key, access, allow_unauthenticated } = args.clone();
        portent_runtime::telemetry::start_at_zero(&DENIALS);
        let acceptor =
            |(chain, key): (PathBuf, PathBuf)| TlsIdentity::watch(&chain, &key, health)?.acceptor();
        let tls = tls_cert.zip(tls_key).map(acceptor).transpose()?;
        let policy = access.map(|file| watch_files([file], AccessPolicy::parse, health, |_| ()));
        Ok(Self { tls, policy: policy.transpose()?, allow_unauthenticated, health: health.clone() })
    }

    /// Opens the listener of the flag `--NAME-listen` (`--listen` if `name` is empty), and logs its
    /// address. A non-loopback address needs `--access` or `--allow-unauthenticated`.
    pub async fn listen(&self, name: &str, address: SocketAddr) -> anyhow::Result<Listener> {
        let is_exposed = !address.ip().to_canonical().is_loopback();
        ensure!(
            !is_exposed || self.authenticates() || self.allow_unauthenticated,
            "refusing to listen on {address} without authentication; give `portent serve` \
             --access, or pass --allow-unauthenticated if all who can reach it may do anything"
        );
        let flag = if name.is_empty() { "--listen".to_owned() } else { format!("--{name}-listen") };
        let limit = ConnectionLimit::new(name, &self.health);
        let listener = Listener::open(address, self.tls.clone(), limit).with_context(|| {
            format!("cannot listen on {address}; give {flag} another address, or port 0")
        })?;
        tracing::info!(listener = name, address = %listener.address(), tls = self.has_tls(), "listening");
        if is_exposed && self.authenticates() && !self.has_tls() {
            tracing::warn!("tokens reach {address} in the clear, unless a proxy adds TLS");
        }
        Ok(listener)
    }

    /// Whether the listeners serve TLS.
    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Whether callers need a token.
    pub fn authenticates(&self) -> bool {
        self.policy.is_some()
    }

    /// Wraps routes so that each request needs the role that `role_for` gives for its path.
    pub fn guard(&self, routes: Router, role_for: fn(&str) -> Role) -> Router {
        let gate = self.clone();
        routes.layer(middleware::from_fn(move |mut request: Request, next: Next| {
            let (gate, token) = (gate.clone(), token_in(request.headers()).to_owned());
            let needed = role_for(request.uri().path());
            async move {
                match gate.admit(&token, needed).await {
                    Ok(admission) => _ = request.extensions_mut().insert(admission),
                    Err(denial) => return denial.respond_to(request).await,
                }
                next.run(request).await
            }
        }))
    }

    /// Admits the holder of a token, if their role includes `needed`.
    pub async fn admit(&self, token: &str, needed: Role) -> Result<Admission, Denial> {
        let admitted = self.identify(token).await.and_then(|caller| caller.require_role(needed));
        let caller = admitted.inspect_err(|denial| {
            DENIALS.add(1, &[]);
            tracing::debug!("turned a caller away: {denial}");
        })?;
        Ok(Admission { gate: self.clone(), token: token.into(), caller })
    }

    pub(crate) async fn identify(&self, token: &str) -> Result<Caller, Denial> {
        match self.policy() {
            None => Ok(Caller::ANYONE),
            Some(_) if token.is_empty() => Err(Denial::Unauthenticated("a bearer token is needed")),
            Some(policy) => policy.identify(token).await,
        }
    }

    /// The settings with which the web page signs users in. `None` without an OIDC provider.
    pub async fn sign_in(&self) -> Option<Result<SignIn, Denial>> {
        Some(self.policy()?.provider.as_ref()?.sign_in().await)
    }

    /// Checks that the OIDC provider's keys can be fetched. `None` without a provider.
    pub async fn check_provider(&self) -> Option<anyhow::Result<()>> {
        Some(self.policy()?.provider.as_ref()?.check().await)
    }

    fn policy(&self) -> Option<std::sync::Arc<AccessPolicy>> {
        Some(self.policy.as_ref()?.borrow().clone())
    }
}
