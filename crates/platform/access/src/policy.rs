//! Parses and edits the access file. The file holds only digests of tokens, but a token may be
//! pasted there by mistake, so no error message quotes a value.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ring::digest::{SHA256, digest};
use serde::Deserialize;

use crate::caller::{Caller, Denial, Role};
use crate::oidc::{self, Provider};

const TOKEN_PREFIX: &str = "portent_";
const MAX_TOKEN_NAME_BYTES: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AccessFile {
    version: u32,
    #[serde(default)]
    tokens: BTreeMap<String, Token>,
    oidc: Option<oidc::Settings>,
}

/// One `[tokens.NAME]` entry of the access file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Token {
    sha256: String,
    role: String,
    entities: Option<Vec<String>>,
}

/// The tokens and the OIDC provider of one version of the access file.
pub(crate) struct AccessPolicy {
    /// Callers by the SHA-256 of their token, so that the timing of a look-up reveals nothing about
    /// a token.
    tokens: HashMap<[u8; 32], Caller>,
    pub(crate) provider: Option<Arc<Provider>>,
}

fn sha256(token: &str) -> [u8; 32] {
    digest(&SHA256, token.as_bytes()).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

pub(crate) fn parse_role(text: &str) -> Result<Role> {
    let role = clap::ValueEnum::from_str(text.trim(), true).ok();
    role.context("a role is viewer, operator, admin, ingest or metrics")
}

impl AccessPolicy {
    pub(crate) fn parse([text]: [&str; 1]) -> Result<Self> {
        let file: AccessFile = portent_runtime::parse_private_toml(text)?;
        ensure!(file.version == 1, "it has version {}, and this release reads 1", file.version);
        let mut tokens = HashMap::new();
        for (name, token) in file.tokens {
            let (digest, caller) = token.check(&name).context(format!("[tokens.{name:?}]"))?;
            if let Some(other) = tokens.insert(digest, caller) {
                bail!("{name:?} and {:?} are the same token", other.name().unwrap_or_default());
            }
        }
        let provider = file.oidc.map(Provider::from_settings).transpose().context("[oidc]")?;
        Ok(Self { tokens, provider })
    }

    /// The caller that a bearer token belongs to, by the access file or else by the OIDC provider.
    pub(crate) async fn identify(&self, token: &str) -> Result<Caller, Denial> {
        match (self.tokens.get(&sha256(token)), &self.provider) {
            (Some(caller), _) => Ok(caller.clone()),
            (None, Some(provider)) if token.contains('.') => provider.identify(token).await,
            (None, _) => Err(Denial::Unauthenticated("the token is not known")),
        }
    }
}

impl Token {
    /// Validates the entry, and returns the token's digest and the caller that it identifies.
    fn check(self, name: &str) -> Result<([u8; 32], Caller)> {
        ensure!(
            (1..=MAX_TOKEN_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control),
            "a name must have 1 to {MAX_TOKEN_NAME_BYTES} bytes, and no control characters"
        );
        let digest = hex::FromHex::from_hex(self.sha256.trim()).map_err(|_| {
            anyhow!("`sha256` is the token's digest in 64 hexadecimal digits, not the token")
        })?;
        ensure!(digest != sha256(""), "`sha256` is the digest of an empty token");
        let role = parse_role(&self.role)?;
        if let Some(entities) = &self.entities {
            ensure!(role == Role::Ingest, "`entities` is for the role ingest");
            ensure!(!entities.is_empty(), "`entities` is empty; leave it out to allow all");
            let is_plain = |it: &String| !it.strip_suffix('*').unwrap_or(it).contains('*');
            ensure!(entities.iter().all(is_plain), "a `*` may only end an entity");
        }
        let entities = self.entities.map(|entities| Arc::new(entities.into_iter().collect()));
        Ok((digest, Caller { name: Some(name.into()), role, entities }))
    }
}

/// Adds a new token to the text of an access file, which may be empty, and returns the token.
pub fn add_token(text: &mut String, name: &str, role: Role, entities: &[String]) -> Result<String> {
    let random = ring::rand::generate::<[u8; 24]>(&ring::rand::SystemRandom::new());
    let random = random.map_err(|_| anyhow!("the system gives no random numbers"))?;
    let token = format!("{TOKEN_PREFIX}{}", hex::encode(random.expose()));
    if text.trim().is_empty() {
        "version = 1\n".clone_into(text);
    }
    let file: AccessFile = portent_runtime::parse_private_toml(text)?;
    ensure!(!file.tokens.contains_key(name), "there is a token {name:?}; remove its entry first");
    // A JSON string is also a valid TOML string.
    let name = serde_json::json!(name);
    let digest = hex::encode(sha256(&token));
    writeln!(text, "\n[tokens.{name}]\nrole = \"{role}\"\nsha256 = \"{digest}\"")?;
    if !entities.is_empty() {
        writeln!(text, "entities = {}", serde_json::json!(entities))?;
    }
    AccessPolicy::parse([text]).map(|_| token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_added_token_is_accepted_and_only_its_digest_is_stored() {
        let (mut text, name) = (String::new(), "gate \"7\".north");
        let first = add_token(&mut text, name, Role::Ingest, &["T*".to_owned()]).unwrap();
        let second = add_token(&mut text, "night shift", Role::Operator, &[]).unwrap();
        assert!(!text.contains(&first) && !text.contains(&second));
        assert!(add_token(&mut text, name, Role::Admin, &[]).is_err());

        let policy = AccessPolicy::parse([&text]).unwrap();
        let gateway = policy.identify(&first).await.unwrap();
        assert_eq!((gateway.name(), gateway.has_entity_limit()), (Some(name), true));
        assert_eq!(policy.identify(&second).await.unwrap().role(), Role::Operator);
        assert!(policy.identify(&hex::encode(sha256(&second))).await.is_err());
    }

    #[test]
    fn errors_name_the_problem_without_quoting_secret_values() {
        let valid = format!("[tokens.a]\nsha256 = '{}'\n", "0".repeat(64));
        let twin = valid.replace(".a", ".b");
        let oidc = "[oidc]\nclient_id = 'c'\nroles.admin = ['x']\n";
        for (body, expected) in [
            ("[tokens.a]\nrole = 'admin'\nsha256 = 'hunter2'".to_owned(), "not the token"),
            ("[tokens]\na = 'hunter2'".to_owned(), "line 3: expected"),
            (format!("{valid}role = 'admin'\ntoken = 'hunter2'"), "unknown field `token`"),
            (format!("{valid}role = 'hunter2'"), "a role is viewer"),
            (format!("{valid}role = 'admin'\nentities = ['T1']"), "is for the role ingest"),
            (format!("{valid}role = 'ingest'\nentities = []"), "`entities` is empty"),
            (format!("{valid}role = 'ingest'\nentities = ['*1']"), "may only end"),
            (format!("{valid}role = 'admin'\n{twin}role = 'viewer'"), "same"),
            (format!("{oidc}issuer = 'http://login.example/hunter2'"), "https://"),
        ] {
            let refusal = AccessPolicy::parse([&format!("version = 1\n{body}")]).err().unwrap();
            let refusal = format!("{refusal:#}");
            assert!(refusal.contains(expected) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
