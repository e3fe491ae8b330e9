//! Where an installation's streams are: its subject prefix, which keeps installations on one NATS
//! apart, and its JetStream domain, which picks one of several JetStreams joined by leaf nodes.

use std::fmt;
use std::str::FromStr;

/// The first token of an installation's subjects, and the start of its streams' names.
#[derive(Clone, Debug)]
pub struct Prefix(String);

impl Prefix {
    /// The subject as NATS sees it, with the prefix in front.
    pub(super) fn subject(&self, subject: &str) -> String {
        format!("{}.{subject}", self.0)
    }

    /// Removes the prefix from a subject that NATS has given.
    pub(super) fn strip<'a>(&self, subject: &'a str) -> &'a str {
        subject.get(self.0.len() + 1..).unwrap_or_default()
    }

    /// The NATS name of the stream that holds a subject. A prefix has no underscore, so two
    /// installations' names never collide.
    pub(super) fn stream(&self, subject: &str) -> String {
        format!("{}_{}", self.0, crate::message::stream_of(subject))
    }
}

impl FromStr for Prefix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        if (1..=32).contains(&text.len()) && text.chars().all(is_allowed) {
            Ok(Self(text.to_owned()))
        } else {
            Err("expected 1 to 32 lower-case letters, digits and hyphens")
        }
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A domain's name, as in `jetstream { domain: … }` in nats-server's configuration.
#[derive(Clone, Debug)]
pub struct Domain(String);

/// The subject prefix of the JetStream API of the server that a client is connected to.
pub(super) const LOCAL_API: &str = "$JS.API";

impl Domain {
    /// The subject prefix of this domain's JetStream API.
    pub(super) fn api(&self) -> String {
        format!("$JS.{}.API", self.0)
    }
}

impl FromStr for Domain {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.is_empty() || text.contains(|c: char| c.is_whitespace() || ".*>".contains(c)) {
            return Err("expected a name without spaces, `.`, `*` or `>`");
        }
        Ok(Self(text.to_owned()))
    }
}
