//! Checks the `Origin` header, so that other sites' pages cannot use the API through an operator's
//! browser when there is no authentication.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::{Uri, header};
use axum::middleware::Next;
use axum::response::Response;
use portent_access::Denial;

/// The origins from which the web page may call the API, besides `localhost` and IP addresses.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Console")]
pub(crate) struct Origins {
    /// Allow the web page to be opened at this URL, as in https://portent.example [repeatable]
    #[arg(long = "page-url", env = "PORTENT_PAGE_URL", value_name = "URL")]
    #[arg(value_delimiter = ',', value_parser = origin_of)]
    named: Vec<String>,
}

/// A URL's origin, as a browser writes it in the `Origin` header.
fn origin_of(url: &str) -> Result<String, &'static str> {
    let url = url.trim().to_lowercase().parse::<Uri>().unwrap_or_default();
    match (url.scheme_str(), url.host(), url.port_u16()) {
        (Some(scheme @ "http"), Some(host), None | Some(80))
        | (Some(scheme @ "https"), Some(host), None | Some(443)) => {
            Ok(format!("{scheme}://{host}"))
        }
        (Some(scheme @ ("http" | "https")), Some(host), Some(port)) => {
            Ok(format!("{scheme}://{host}:{port}"))
        }
        _ => Err("expected a URL that starts with http:// or https://"),
    }
}

impl Origins {
    /// Whether a page at `origin` may call the API. A same-origin call is trusted only for
    /// `localhost` or an IP address, since anyone can point a host name at this server (DNS
    /// rebinding).
    fn admits(&self, origin: &str, host: Option<&str>) -> bool {
        let url = origin.parse::<Uri>().unwrap_or_default();
        let is_own = url.authority().is_some_and(|it| Some(it.as_str()) == host);
        let name = url.host().unwrap_or_default().trim_matches(['[', ']']);
        is_own && (name == "localhost" || name.parse::<IpAddr>().is_ok())
            || self.named.iter().any(|named| named == origin)
    }
}

/// Middleware that refuses calls from other origins. Browsers send an origin with every call, and
/// other clients send none.
pub(crate) async fn check(
    State(origins): State<Origins>,
    request: Request,
    next: Next,
) -> Response {
    let denial = {
        let header = |name| request.headers().get(name).map(|it| it.to_str().unwrap_or_default());
        let host = request.uri().authority().map(|it| it.as_str()).or(header(header::HOST));
        header(header::ORIGIN).filter(|origin| !origins.admits(origin, host)).map(|origin| {
            Denial::Forbidden(format!(
                "the console takes no calls from a page at {origin}; if that is its own address, \
                 start it with --page-url {origin}"
            ))
        })
    };
    match denial {
        Some(denial) => denial.respond_to(request).await,
        None => next.run(request).await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_admitted_if_it_is_the_servers_own_address_or_a_configured_page_url() {
        let given = ["HTTPS://Portent.example:443/console/", "http://plant:7400"];
        let origins = Origins { named: given.map(|url| origin_of(url).unwrap()).into() };
        for (origin, host, is_admitted) in [
            ("http://127.0.0.1:7400", "127.0.0.1:7400", true),
            ("http://[::1]:7400", "[::1]:7400", true),
            ("http://localhost:8080", "localhost:8080", true),
            ("https://portent.example", "console:7400", true),
            ("http://plant:7400", "plant:7400", true),
            ("http://other.example:7400", "other.example:7400", false),
            ("http://127.0.0.1:8080", "127.0.0.1:7400", false),
            ("http://portent.example", "portent.example", false),
            ("null", "127.0.0.1:7400", false),
        ] {
            assert_eq!(origins.admits(origin, Some(host)), is_admitted, "{origin}");
        }
        assert!(origin_of("portent.example").is_err());
    }
}
