//! Signs requests as the Standard Webhooks specification describes.

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use ring::hmac;

/// A webhook's signing keys. There are several while a secret is being rotated.
pub(super) struct Signer(Vec<hmac::Key>);

impl Signer {
    /// Parses secrets that are separated by spaces or line breaks.
    pub(super) fn new(secrets: &str) -> anyhow::Result<Self> {
        /// The error message for a malformed secret.
        const FORM: &str = "it must be `whsec_` and then 24 to 64 random bytes in base64, as from \
                            `echo whsec_$(openssl rand -base64 32)`";
        let key = |secret: &str| {
            let encoded = secret.strip_prefix("whsec_")?.trim_end_matches('=');
            let bytes = BASE64_STANDARD_NO_PAD.decode(encoded).ok()?;
            (24..=64).contains(&bytes.len()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
        };
        let keys: Vec<_> =
            secrets.split_whitespace().map(key).collect::<Option<_>>().context(FORM)?;
        ensure!(!keys.is_empty(), FORM);
        Ok(Self(keys))
    }

    /// The value of the `webhook-signature` header.
    pub(super) fn sign(&self, id: &str, timestamp: i64, body: &[u8]) -> String {
        let content = [format!("{id}.{timestamp}.").as_bytes(), body].concat();
        let sign = |key| format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(key, &content)));
        self.0.iter().map(sign).collect::<Vec<_>>().join(" ")
    }
}

/// Percent-encodes an id for the `webhook-id` header. Dots are escaped too, as they separate the
/// id, the timestamp and the body in the signed text.
pub(super) fn message_id(alarm_id: &str) -> String {
    let mut id = String::with_capacity(alarm_id.len());
    for byte in alarm_id.bytes() {
        if byte.is_ascii_graphic() && !b".%".contains(&byte) {
            id.push(byte.into());
        } else {
            id += &format!("%{byte:02X}");
        }
    }
    id
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The secret in the Standard Webhooks specification's example.
    const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
    const EXAMPLE_SIGNATURE: &str = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";

    fn sign_example(secrets: &str) -> String {
        let (id, body) = ("msg_p5jXN8AQM9LWM0D4loKWxJek", br#"{"test": 2432232314}"#);
        Signer::new(secrets).unwrap().sign(id, 1_614_265_330, body)
    }

    #[test]
    fn the_signature_matches_the_specifications_example() {
        assert_eq!(sign_example(SECRET), EXAMPLE_SIGNATURE);
    }

    #[test]
    fn the_header_has_a_signature_for_each_secret() {
        let other = format!("whsec_{}", BASE64_STANDARD.encode([7; 32]));
        let expected = format!("{} {EXAMPLE_SIGNATURE}", sign_example(&other));
        assert_eq!(sign_example(&format!("{other}\r\n{SECRET}")), expected);
    }

    #[test]
    fn weak_and_misshapen_secrets_are_refused() {
        for secret in ["", "password", "whsec_c2hvcnQ=", &SECRET[6..], &format!("{SECRET} x")] {
            assert!(Signer::new(secret).is_err(), "{secret}");
        }
    }

    #[test]
    fn dots_line_breaks_and_non_ascii_bytes_in_an_id_are_percent_encoded() {
        assert_eq!(message_id("a1-2_3"), "a1-2_3");
        assert_eq!(message_id("a.b\r\n%2Eö"), "a%2Eb%0D%0A%252E%C3%B6");
    }
}
