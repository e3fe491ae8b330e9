//! Parses configuration files that may hold secrets.

use anyhow::anyhow;
use serde::de::DeserializeOwned;

/// Parses TOML. An error gives the line number, and never quotes a value.
pub fn parse_private_toml<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        // For a value of the wrong type, the parser's message quotes the value before ", expected".
        // Drop that part, as the value may be a secret.
        let message = match error.message().rsplit_once(", expected") {
            Some((found, kind)) if found.starts_with("invalid") => format!("expected{kind}"),
            _ => error.message().to_owned(),
        };
        anyhow!("line {}: {message}", before.matches('\n').count() + 1)
    })
}
