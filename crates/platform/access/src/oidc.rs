//! Verifies tokens that an OpenID Connect provider has signed.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Context, ensure};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use reqwest::Url;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use crate::caller::{Caller, Denial, Role};
use crate::policy::parse_role;

/// How long the provider's signing keys are cached, and so how long a withdrawn key stays trusted.
const KEYS_FRESH_FOR: Duration = Duration::from_secs(10 * 60);

/// The shortest time between fetches of the keys. Anybody can trigger one, with an unknown key id.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
/// The length to which a user's name is truncated.
const MAX_NAME_BYTES: usize = 256;

const NOT_VALID: Denial = Denial::Unauthenticated("the token is not valid");

/// The table `[oidc]` of the access file.
#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    issuer: String,
    client_id: String,
    /// The accepted values of a token's `aud` claim. `client_id` is added to them.
    #[serde(default)]
    audiences: Vec<String>,
    /// The OAuth scopes that the web page requests, separated by spaces.
    scope: Option<String>,
    /// The token's claim that holds the user's name, by default `email`.
    name_claim: Option<String>,
    /// The token's claim that lists the user's groups, by default `groups`.
    roles_claim: Option<String>,
    /// For each role's name, the groups whose members have that role.
    roles: BTreeMap<String, Vec<String>>,
}

/// What the web page needs to sign its user in with the provider.
#[derive(Clone, Debug, Serialize)]
pub struct SignIn {
    issuer: String,
    client_id: String,
    scope: String,
    /// The name of the token's claim that lists the user's groups.
    roles_claim: String,
    authorization_endpoint: String,
    token_endpoint: String,
}

impl SignIn {
    /// The origin (scheme, host and port) of the provider's token endpoint. It is the only other
    /// origin to which the web page sends requests.
    pub fn origin(&self) -> Option<String> {
        Some(Url::parse(&self.token_endpoint).ok()?.origin().ascii_serialization())
    }
}

/// An OIDC provider, with a cache of its keys.
pub(crate) struct Provider {
    settings: Settings,
    /// For each role, the groups whose members have it.
    roles: BTreeMap<Role, Vec<String>>,
    cached: watch::Sender<Option<Arc<ProviderMetadata>>>,
    /// When the last fetch ended. The lock is held during a fetch.
    last_fetch: Mutex<Option<Instant>>,
}

/// The provider's endpoints and signing keys, as last fetched.
struct ProviderMetadata {
    fetched_at: Instant,
    sign_in: SignIn,
    /// The signing keys, each with its key id.
    keys: Vec<(Option<String>, DecodingKey)>,
}

/// The provider's `.well-known/openid-configuration` document.
#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: String,
    #[serde(default)]
    authorization_endpoint: String,
    #[serde(default)]
    token_endpoint: String,
}

/// The provider's published signing keys, as JSON Web Keys.
#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

/// Parses a provider's URL, which must be HTTPS or loopback: whoever could alter the responses
/// could sign in as anyone.
fn parse_trusted_url(url: &str) -> anyhow::Result<Url> {
    let is_safe = |url: &Url| {
        url.scheme() == "https" || url.scheme() == "http" && portent_runtime::is_loopback(url)
    };
    Url::parse(url).ok().filter(is_safe).context("the provider's address must start with https://")
}

async fn fetch<T: DeserializeOwned>(url: &str) -> anyhow::Result<T> {
    let url = parse_trusted_url(url)?;
    let client = portent_runtime::http_client(&url).timeout(FETCH_TIMEOUT).build()?;
    let mut response = client.get(url).send().await?.error_for_status()?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_DOCUMENT_BYTES, "its answer is over 1 MiB");
    }
    Ok(serde_json::from_slice(&body)?)
}

/// Looks up a claim (a member of a token's JSON) by its whole name, or else as a dotted path such
/// as `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| name.split('.').try_fold(claims, |value, key| value.get(key)))
}

/// A claim may hold a single value in place of a list.
fn claim_values(claim: Option<&Value>) -> &[Value] {
    match claim {
        Some(Value::Array(values)) => values,
        one => one.map_or(&[], std::slice::from_ref),
    }
}

impl Settings {
    /// The name of the token's claim that lists the user's groups.
    fn roles_claim(&self) -> &str {
        self.roles_claim.as_deref().unwrap_or("groups")
    }

    /// Whether a token was issued for this client. The provider Keycloak puts roles only in access
    /// tokens, which name the client in the claim `azp` (authorised party), not in `aud`
    /// (audience).
    fn is_audience_of(&self, claims: &Value) -> bool {
        let is_ours = |audience: &Value| self.audiences.iter().any(|own| audience == own);
        claim_values(claims.get("aud")).iter().any(is_ours)
            || claims["typ"] == "Bearer" && claims["azp"] == self.client_id
    }
}

impl Provider {
    /// The provider for these settings. Reuses the current one if they are unchanged, so that
    /// reloading the access file keeps the cached keys.
    pub(crate) fn from_settings(mut settings: Settings) -> anyhow::Result<Arc<Self>> {
        /// The provider that was created last, if it is still in use.
        static IN_USE: std::sync::Mutex<Weak<Provider>> = std::sync::Mutex::new(Weak::new());
        parse_trusted_url(&settings.issuer)?;
        ensure!(!settings.client_id.is_empty(), "`client_id` is empty");
        ensure!(!settings.roles.is_empty(), "`roles` is empty, so nobody could do anything");
        settings.audiences.push(settings.client_id.clone());
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(same) = in_use.upgrade().filter(|it| it.settings == settings) {
            return Ok(same);
        }
        let roles =
            settings.roles.iter().map(|(role, groups)| Ok((parse_role(role)?, groups.clone())));
        let roles = roles.collect::<anyhow::Result<_>>()?;
        let cached = watch::Sender::default();
        let new = Arc::new(Self { settings, roles, cached, last_fetch: Mutex::default() });
        *in_use = Arc::downgrade(&new);
        Ok(new)
    }

    /// Checks that the provider's keys can be fetched.
    pub(crate) async fn check(&self) -> anyhow::Result<()> {
        self.fetch().await.map(drop)
    }

    /// What the web page needs to sign a user in.
    pub(crate) async fn sign_in(&self) -> Result<SignIn, Denial> {
        Ok(self.metadata(|_| true).await?.sign_in.clone())
    }

    /// Verifies a token, and returns the caller that it names.
    pub(crate) async fn identify(&self, token: &str) -> Result<Caller, Denial> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| NOT_VALID)?;
        let fits = |(id, key): &&(Option<String>, DecodingKey)| {
            (header.kid.is_none() || *id == header.kid)
                && key.family().algorithms().contains(&header.alg)
        };
        let metadata = self.metadata(|cached| cached.keys.iter().any(|key| fits(&key))).await?;
        let mut validation = Validation::new(header.alg);
        validation.validate_nbf = true;
        validation.set_required_spec_claims(&["exp", "iss", "sub"]);
        validation.set_issuer(&[&metadata.sign_in.issuer]);
        validation.validate_aud = false;
        for (_, key) in metadata.keys.iter().filter(fits) {
            let decoded = jsonwebtoken::decode::<Value>(token, key, &validation);
            let reason = match decoded.map(|token| token.claims).map_err(|it| it.into_kind()) {
                Ok(claims) if self.settings.is_audience_of(&claims) => return self.caller(&claims),
                Err(ErrorKind::ExpiredSignature) => "the token has expired",
                Ok(_) | Err(ErrorKind::InvalidIssuer) => "the token has another issuer or audience",
                Err(_) => continue,
            };
            return Err(Denial::Unauthenticated(reason));
        }
        Err(NOT_VALID)
    }

    /// Builds the caller from a verified token's claims, with their groups' highest role.
    fn caller(&self, claims: &Value) -> Result<Caller, Denial> {
        let (name_claim, roles_claim) = (&self.settings.name_claim, self.settings.roles_claim());
        // Some providers let a user enter any e-mail address, so an unverified one is ignored.
        let is_unverified = claims["email_verified"] == false;
        let claim = |name: &str| claim(claims, name).filter(|_| name != "email" || !is_unverified);
        let name = claim(name_claim.as_deref().unwrap_or("email")).and_then(Value::as_str);
        let name = name.or(claims["sub"].as_str()).ok_or(NOT_VALID)?;
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        let groups = claim_values(claim(roles_claim));
        let is_member = |group: &String| group == "*" || groups.iter().any(|own| own == group);
        let role = self.roles.iter().rfind(|(_, granted)| granted.iter().any(is_member));
        let none = || {
            Denial::Forbidden(match claim(roles_claim) {
                Some(_) => format!("no role goes with the `{roles_claim}` of {name}"),
                None => format!("the token of {name} has no `{roles_claim}`; see `roles_claim`"),
            })
        };
        Ok(Caller { name: Some(name.into()), role: *role.ok_or_else(none)?.0, entities: None })
    }

    /// The provider's keys and endpoints, fetched again if the cache is old or `suffices` rejects
    /// it. While the provider is down, the cached keys stay in use.
    async fn metadata(
        &self,
        suffices: impl Fn(&ProviderMetadata) -> bool,
    ) -> Result<Arc<ProviderMetadata>, Denial> {
        let cached = || self.cached.borrow().clone();
        let mut last_fetch = match cached().filter(|cached| suffices(cached)) {
            Some(cached) if cached.fetched_at.elapsed() < KEYS_FRESH_FOR => return Ok(cached),
            Some(cached) => match self.last_fetch.try_lock() {
                Ok(last_fetch) => last_fetch,
                Err(_) => return Ok(cached),
            },
            None => self.last_fetch.lock().await,
        };
        if last_fetch.is_none_or(|last_fetch| last_fetch.elapsed() >= MIN_FETCH_INTERVAL) {
            // Record the time before the fetch as well as after it, so that `MIN_FETCH_INTERVAL`
            // holds even if the caller drops this future.
            *last_fetch = Some(Instant::now());
            match self.fetch().await {
                Ok(fetched) => _ = self.cached.send_replace(Some(Arc::new(fetched))),
                Err(error) => tracing::error!("cannot fetch the OIDC provider's keys: {error:#}"),
            }
            *last_fetch = Some(Instant::now());
        }
        cached().ok_or(Denial::Unavailable("the OIDC provider's keys cannot be fetched"))
    }

    async fn fetch(&self) -> anyhow::Result<ProviderMetadata> {
        let Settings { issuer, client_id, scope, .. } = &self.settings;
        let base = issuer.trim_end_matches('/');
        let Discovery { issuer, jwks_uri, authorization_endpoint, token_endpoint } =
            fetch(&format!("{base}/.well-known/openid-configuration")).await?;
        ensure!(issuer.trim_end_matches('/') == base, "it calls itself {issuer:?}");
        // Skip keys of unsupported kinds. Also skip HMAC keys: they are symmetric, so anybody could
        // sign a token with a published one.
        let usable = |key: Value| {
            let jwk: Jwk = serde_json::from_value(key).ok()?;
            let key = DecodingKey::from_jwk(&jwk).ok()?;
            (key.family() != AlgorithmFamily::Hmac).then_some((jwk.common.key_id, key))
        };
        let keys =
            Vec::from_iter(fetch::<KeySet>(&jwks_uri).await?.keys.into_iter().filter_map(usable));
        ensure!(!keys.is_empty(), "it publishes no key that can be used");
        let client_id = client_id.clone();
        let scope = scope.as_deref().unwrap_or("openid email profile").to_owned();
        let roles_claim = self.settings.roles_claim().to_owned();
        let sign_in = SignIn {
            issuer,
            client_id,
            scope,
            roles_claim,
            authorization_endpoint,
            token_endpoint,
        };
        Ok(ProviderMetadata { fetched_at: Instant::now(), sign_in, keys })
    }
}
