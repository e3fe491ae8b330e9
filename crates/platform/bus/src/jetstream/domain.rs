//! JetStream domains, which tell apart several JetStreams that are joined by leaf nodes.

use std::str::FromStr;

/// A domain's name, as in `jetstream { domain: … }` in nats-server's configuration.
#[derive(Clone, Debug)]
pub struct Domain(String);

/// The API's subject prefix for the JetStream of the server that a client is connected to.
pub(super) const LOCAL_API: &str = "$JS.API";

impl Domain {
    /// The API's subject prefix for this domain.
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
