//! Files that may hold secrets.

use anyhow::anyhow;
use serde::de::DeserializeOwned;

/// An error gives the line, and repeats no value.
pub fn parse_private_toml<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        // A value of the wrong type is quoted before the comma.
        let message = match error.message().rsplit_once(", expected") {
            Some((found, kind)) if found.starts_with("invalid") => format!("expected{kind}"),
            _ => error.message().to_owned(),
        };
        anyhow!("line {}: {message}", before.matches('\n').count() + 1)
    })
}
