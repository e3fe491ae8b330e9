//! Serves the web page's files, which `build.rs` has built and the binary embeds.

use axum::extract::Path;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use include_dir::{Dir, include_dir};
use portent_access::AccessGate;

static WEB_FILES: Dir<'_> = include_dir!("$OUT_DIR/web");

/// The flags for the page's map.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Console")]
pub(crate) struct MapArgs {
    /// The URL template of map tiles, as in https://tiles.example/{z}/{x}/{y}.png [default: none]
    #[arg(long = "map-tiles", env = "PORTENT_MAP_TILES", value_name = "URL")]
    pub(crate) tiles: Option<Tiles>,

    /// The text with which the map credits the provider of its tiles
    #[arg(long = "map-attribution", env = "PORTENT_MAP_ATTRIBUTION", value_name = "TEXT")]
    #[arg(default_value = "", hide_default_value = true)]
    pub(crate) attribution: String,
}

/// A validated URL template for map tiles.
#[derive(Clone, Debug)]
pub(crate) struct Tiles {
    pub(crate) url: String,
    /// The URL's origin, written as a source in a content security policy.
    origin: String,
}

impl std::str::FromStr for Tiles {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected an http or https URL with {z}, {x} and {y}";
        let (scheme, rest) = url.split_once("://").ok_or(EXPECTED)?;
        // `{s}` stands for one of several subdomains.
        let (wildcard, rest) = rest.strip_prefix("{s}.").map_or(("", rest), |rest| ("*.", rest));
        let host = rest.split('/').next().unwrap_or_default();
        let is_host_char = |c: char| c.is_ascii_alphanumeric() || ".-:[]".contains(c);
        let is_valid = ["http", "https"].contains(&scheme)
            && host.chars().all(is_host_char)
            && host.parse::<Uri>().is_ok()
            && ["{z}", "{x}", "y}"].iter().all(|part| url.contains(part));
        let origin = format!("{scheme}://{wildcard}{host}");
        is_valid.then(|| Self { url: url.to_owned(), origin }).ok_or(EXPECTED)
    }
}

/// The routes of the page, its assets and its sign-in settings. They serve none of the
/// installation's data, so they need no token.
pub(crate) fn routes(map: &MapArgs, gate: &AccessGate) -> Router {
    let tiles = map.tiles.as_ref().map(|tiles| tiles.origin.clone()).unwrap_or_default();
    let page_gate = gate.clone();
    let sign_in_gate = gate.clone();
    let page = async move || {
        let provider = page_gate.sign_in().await.and_then(|sign_in| sign_in.ok()?.origin());
        // The security policy allows inline styles, because the editor and the map need them.
        let policy = format!(
            "default-src 'self'; connect-src 'self' {}; img-src 'self' data: {tiles}; \
             style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'none'; \
             frame-ancestors 'none'",
            provider.unwrap_or_default()
        );
        ([(header::CONTENT_SECURITY_POLICY, policy)], embedded_file("index.html", "no-cache"))
    };
    let sign_in = async move || sign_in_gate.sign_in().await.transpose().map(Json);
    // An asset's name holds a digest of its content, so browsers may cache it for ever.
    let asset = async |Path(name): Path<String>| {
        embedded_file(&format!("assets/{name}"), "public, max-age=31536000, immutable")
    };
    Router::new()
        .route("/", get(page))
        .route("/sign-in", get(sign_in))
        .route("/assets/{name}", get(asset))
}

fn embedded_file(path: &str, cache_control: &str) -> Response {
    let Some(file) = WEB_FILES.get_file(path) else { return StatusCode::NOT_FOUND.into_response() };
    let media_type = mime_guess::from_path(path).first_or_octet_stream();
    let headers = [
        (header::CONTENT_TYPE, media_type.as_ref()),
        (header::CACHE_CONTROL, cache_control),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, file.contents()).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_tile_urls_origin_enters_the_content_security_policy() {
        let origin = |url: &str| url.parse::<Tiles>().map(|tiles| tiles.origin).ok();
        assert_eq!(origin("http://a.example:81/{z}/{x}/{y}?k=1").unwrap(), "http://a.example:81");
        assert_eq!(origin("https://{s}.a.example/{z}/{x}/{-y}").unwrap(), "https://*.a.example");
        for url in ["", "a/{z}/{x}/{y}", "https://a/", "https://a; script-src */{z}/{x}/{y}"] {
            assert_eq!(origin(url), None, "{url}");
        }
    }
}
