//! Tests which OIDC tokens are accepted, against a mock provider. The web page's own tests sign in
//! at a real provider.

use axum::http::HeaderMap;
use axum::routing::get;
use axum::{Json, Router};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use super::SecuredSystem;
use crate::harness::{assert_contains, portent, wait_until};
use crate::webhook::serve;

/// Builds a JSON Web Token with these claims. `sign` computes its signature.
fn token(algorithm: &str, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let parts = [&json!({ "alg": algorithm, "kid": "k" }), claims];
    let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64.encode(sign(signed.as_bytes())))
}

#[test]
fn only_a_signed_unexpired_token_for_our_audience_is_accepted() {
    let [key, other] = [1, 2].map(|seed| Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap());
    let public = key.public_key().as_ref().to_vec();
    let keys = json!({ "keys": [
        { "kty": "OKP", "crv": "Ed25519", "kid": "k", "x": BASE64.encode(&public) },
        { "kty": "oct", "kid": "k", "k": BASE64.encode(&public) },
    ] });
    let discovery = async |headers: HeaderMap| {
        let issuer = format!("http://{}", headers["host"].to_str().unwrap());
        Json(json!({ "jwks_uri": format!("{issuer}/keys"), "issuer": issuer }))
    };
    let routes = Router::new().route("/.well-known/openid-configuration", get(discovery));
    let (address, provider) = serve(routes.route("/keys", get(Json(keys))));
    let issuer = format!("http://{address}");
    let system = SecuredSystem::start(
        &format!("[oidc]\nissuer = '{issuer}'\nclient_id = 'portent'\nroles.viewer = ['staff']\n"),
        &[],
    );

    let now = portent_bus::now_ms() / 1_000;
    let valid = json!({ "iss": issuer, "aud": "portent", "sub": "s", "exp": now + 600, "groups": ["staff"] });
    let by = |key: &Ed25519KeyPair, claims: &Value| {
        token("EdDSA", claims, |text| key.sign(text).as_ref().to_vec())
    };
    let with = |claim: &str, value: Value| {
        let mut claims = valid.clone();
        claims[claim] = value;
        by(&key, &claims)
    };
    system.run_as(&by(&key, &valid), "rules list").unwrap();
    let refusal = system.run_as(&by(&key, &valid), "rules remove a").unwrap_err();
    assert_contains(&refusal, "takes the role admin");
    // Keycloak, an OIDC provider, names the client in an access token's `azp` (authorized party)
    // claim, and not in `aud` (audience).
    let issued_to = |client: &str| {
        let mut claims = valid.clone();
        for (claim, value) in [("aud", "account"), ("typ", "Bearer"), ("azp", client)] {
            claims[claim] = value.into();
        }
        by(&key, &claims)
    };
    system.run_as(&issued_to("portent"), "rules list").unwrap();
    let shared = hmac::Key::new(hmac::HMAC_SHA256, &public);
    let symmetric = token("HS256", &valid, |text| hmac::sign(&shared, text).as_ref().to_vec());
    for (token, expected) in [
        (by(&other, &valid), "is not valid"),
        (token("none", &valid, |_| Vec::new()), "is not valid"),
        (symmetric, "is not valid"),
        (with("exp", json!(now - 600)), "has expired"),
        (with("exp", Value::Null), "is not valid"),
        (with("nbf", json!(now + 300)), "is not valid"),
        (with("aud", json!("other")), "another issuer or audience"),
        (with("aud", Value::Null), "another issuer or audience"),
        (issued_to("other"), "another issuer or audience"),
        (with("iss", json!("http://127.0.0.1")), "another issuer or audience"),
        (with("groups", json!(["guests"])), "no role goes with"),
    ] {
        let refusal = system.run_as(&token, "rules list").unwrap_err();
        assert_contains(&refusal, expected);
    }

    drop(provider);
    portent(&["token", "new", "--role", "viewer", "--access", &system.file]);
    wait_until("the edit", || system.service.log().contains("reloaded"));
    system.run_as(&by(&key, &valid), "rules list").unwrap();
}
