//! Who is calling, and what they may do.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::Request;
use axum::http::{StatusCode, Version, header};
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use serde_json::json;

/// How long to spend draining the body of a denied request.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// What a caller may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Role {
    /// May only send readings
    Ingest,
    /// May only read /metrics and check the console's health
    Metrics,
    /// May read everything, but change nothing
    Viewer,
    /// May do what a viewer may, and also act on alarms, manage data sets, backtest and tune
    Operator,
    /// May do everything, including changing rules, the catalog and models, and sending readings
    Admin,
}

impl Role {
    /// Whether this role may do all that `other` may.
    fn includes(self, other: Self) -> bool {
        self == other || self == Self::Admin || self > other && other != Self::Ingest
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// An authenticated client, with its role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// The name of the token or the user. `None` if authentication is off.
    pub(crate) name: Option<Arc<str>>,
    pub(crate) role: Role,
    /// The entities whose readings the caller may send. `None` for any.
    pub(crate) entities: Option<Arc<AllowedEntities>>,
}

/// Entity names and prefixes (`north-*`). The names are sorted for binary search, as a gateway's
/// token may list thousands.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct AllowedEntities {
    names: Vec<String>,
    prefixes: Vec<String>,
}

impl FromIterator<String> for AllowedEntities {
    fn from_iter<I: IntoIterator<Item = String>>(patterns: I) -> Self {
        let mut entities = Self::default();
        for pattern in patterns {
            match pattern.strip_suffix('*') {
                Some(prefix) => entities.prefixes.push(prefix.to_owned()),
                None => entities.names.push(pattern),
            }
        }
        entities.names.sort_unstable();
        entities
    }
}

impl Caller {
    /// The caller when authentication is off. It may do anything.
    pub const ANYONE: Self = Self { name: None, role: Role::Admin, entities: None };

    /// The token's name, or the user's name from the OIDC provider. `None` if authentication is
    /// off.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// What the caller may do.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Whether the caller may send the readings of only some entities.
    pub fn has_entity_limit(&self) -> bool {
        self.entities.is_some()
    }

    /// Fails unless the caller may send the readings of every one of these entities.
    pub fn authorize_entities<'a>(
        &self,
        mut entities: impl Iterator<Item = &'a str>,
    ) -> Result<(), Denial> {
        let Some(AllowedEntities { names, prefixes }) = self.entities.as_deref() else {
            return Ok(());
        };
        let is_foreign = |entity: &&str| {
            names.binary_search_by_key(entity, String::as_str).is_err()
                && !prefixes.iter().any(|prefix| entity.starts_with(prefix))
        };
        entities.find(is_foreign).map_or(Ok(()), |entity| {
            Err(Denial::Forbidden(format!("this token may not send readings of {entity:?}")))
        })
    }

    pub(crate) fn require_role(self, needed: Role) -> Result<Self, Denial> {
        if self.role.includes(needed) {
            return Ok(self);
        }
        let (name, role) = (self.name().unwrap_or_default(), self.role);
        Err(Denial::Forbidden(format!("that takes the role {needed}, and {name} has {role}")))
    }
}

/// Why a caller is denied access. The text never includes the token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    /// The token is missing, unknown or invalid.
    #[error("{0}")]
    Unauthenticated(&'static str),
    /// The caller is authenticated, but is not allowed to make this request.
    #[error("{0}")]
    Forbidden(String),
    /// Access cannot be decided at present. A retry may succeed.
    #[error("{0}")]
    Unavailable(&'static str),
}

impl Denial {
    /// The error response in the request's protocol, which is gRPC or plain HTTP.
    pub async fn respond_to(self, request: Request) -> Response {
        let content_type = request.headers().get(header::CONTENT_TYPE).map(|it| it.as_bytes());
        let is_grpc = content_type.is_some_and(|it| it.starts_with(b"application/grpc"));
        // For HTTP/1, read the whole body first. A client that is still sending would miss the
        // response, and retry.
        if request.version() < Version::HTTP_2 {
            let body = request.into_body().into_data_stream().try_for_each(async |_| Ok(()));
            _ = tokio::time::timeout(DRAIN_TIMEOUT, body).await;
        }
        if is_grpc { tonic::Status::from(self).into_http() } else { self.into_response() }
    }
}

impl From<Denial> for tonic::Status {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Unauthenticated(reason) => Self::unauthenticated(reason),
            Denial::Forbidden(reason) => Self::permission_denied(reason),
            Denial::Unavailable(reason) => Self::unavailable(reason),
        }
    }
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        let (status, challenge) = match self {
            Self::Unauthenticated(_) => {
                (StatusCode::UNAUTHORIZED, Some([(header::WWW_AUTHENTICATE, "Bearer")]))
            }
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, None),
            Self::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, None),
        };
        (status, challenge, Json(json!({ "error": self.to_string() }))).into_response()
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn only_the_admin_role_may_both_read_data_and_send_readings() {
        let included = |role: &Role| {
            let all = Role::value_variants().iter().filter(|other| role.includes(**other));
            Vec::from_iter(all.map(Role::to_string)).join(" ")
        };
        let expected = [
            "ingest",
            "metrics",
            "metrics viewer",
            "metrics viewer operator",
            "ingest metrics viewer operator admin",
        ];
        assert_eq!(Vec::from_iter(Role::value_variants().iter().map(included)), expected);
    }

    #[test]
    fn an_allowed_entity_is_matched_by_its_full_name_or_by_a_prefix() {
        let entities = AllowedEntities::from_iter(["T2", "north-*", "T1"].map(String::from));
        let caller = Caller { entities: Some(Arc::new(entities)), ..Caller::ANYONE };
        let may = |entity| caller.authorize_entities(["T1", entity].into_iter()).is_ok();
        assert_eq!(["T2", "north-", "north-7"].map(may), [true; 3]);
        assert_eq!(["T10", "t2", "north", "", "*"].map(may), [false; 5]);
    }
}
