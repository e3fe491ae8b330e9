//! The web page's files, which the build has put into the binary.

use axum::extract::Path;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use include_dir::{Dir, include_dir};
use portent_access::Gate;

static FILES: Dir<'_> = include_dir!("$OUT_DIR/web");

/// How the page's map looks.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Console")]
pub(crate) struct MapArgs {
    /// Where browsers get the map's tiles, as in https://tiles.example/{z}/{x}/{y}.png [default: no tiles]
    #[arg(long = "map-tiles", env = "PORTENT_MAP_TILES", value_name = "URL")]
    pub(crate) tiles: Option<Tiles>,

    /// Whom the map credits for its tiles
    #[arg(long = "map-attribution", env = "PORTENT_MAP_ATTRIBUTION", value_name = "TEXT")]
    #[arg(default_value = "", hide_default_value = true)]
    pub(crate) attribution: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Tiles {
    pub(crate) url: String,
    /// As a content security policy names it.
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
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-:[]".contains(c);
        let is_sound = ["http", "https"].contains(&scheme)
            && host.chars().all(is_plain)
            && host.parse::<Uri>().is_ok()
            && ["{z}", "{x}", "y}"].iter().all(|part| url.contains(part));
        let origin = format!("{scheme}://{wildcard}{host}");
        is_sound.then(|| Self { url: url.to_owned(), origin }).ok_or(EXPECTED)
    }
}

/// They hold no data, and need no token.
pub(crate) fn routes(map: &MapArgs, gate: &Gate) -> Router {
    let tiles = map.tiles.as_ref().map(|tiles| tiles.origin.clone()).unwrap_or_default();
    let (for_page, for_sign_in) = (gate.clone(), gate.clone());
    let page = async move || {
        let provider = for_page.sign_in().await.and_then(|sign_in| sign_in.ok()?.origin());
        // The editor and the map write their own styles.
        let policy = format!(
            "default-src 'self'; connect-src 'self' {}; img-src 'self' data: {tiles}; \
             style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'none'; \
             frame-ancestors 'none'",
            provider.unwrap_or_default()
        );
        ([(header::CONTENT_SECURITY_POLICY, policy)], file("index.html", "no-cache"))
    };
    let sign_in = async move || for_sign_in.sign_in().await.transpose().map(Json);
    // An asset's name has the digest of its content.
    let asset = async |Path(name): Path<String>| {
        file(&format!("assets/{name}"), "public, max-age=31536000, immutable")
    };
    Router::new()
        .route("/", get(page))
        .route("/sign-in", get(sign_in))
        .route("/assets/{name}", get(asset))
}

fn file(path: &str, caching: &str) -> Response {
    let Some(file) = FILES.get_file(path) else { return StatusCode::NOT_FOUND.into_response() };
    let media_type = mime_guess::from_path(path).first_or_octet_stream();
    let headers = [
        (header::CONTENT_TYPE, media_type.as_ref()),
        (header::CACHE_CONTROL, caching),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, file.contents()).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_origin_of_the_tiles_enters_the_policy() {
        let origin = |url: &str| url.parse::<Tiles>().map(|tiles| tiles.origin).ok();
        assert_eq!(origin("http://a.example:81/{z}/{x}/{y}?k=1").unwrap(), "http://a.example:81");
        assert_eq!(origin("https://{s}.a.example/{z}/{x}/{-y}").unwrap(), "https://*.a.example");
        for url in ["", "a/{z}/{x}/{y}", "https://a/", "https://a; script-src */{z}/{x}/{y}"] {
            assert_eq!(origin(url), None, "{url}");
        }
    }
}
