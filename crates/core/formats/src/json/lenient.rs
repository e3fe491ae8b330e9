//! Accepts the bare `nan` and `Infinity` that Python and firmware write, although JSON does not
//! allow them.

/// The bare words that stand for a missing number. Arduino prints `ovf` for an overflow.
const NOT_A_NUMBER: [&str; 3] = ["nan", "ovf", "undefined"];
const INFINITY: [&str; 2] = ["inf", "infinity"];

/// Whether `token` is one of `words`, ignoring its sign and letter case.
fn is_one_of(words: &[&str], token: &str) -> bool {
    let unsigned = token.strip_prefix(['-', '+']).unwrap_or(token);
    words.iter().any(|word| word.eq_ignore_ascii_case(unsigned))
}

pub(crate) fn is_non_finite(token: &str) -> bool {
    is_one_of(&NOT_A_NUMBER, token) || is_infinity(token)
}

pub(super) fn is_infinity(token: &str) -> bool {
    is_one_of(&INFINITY, token)
}

/// Runs `parse`, which splits JSON into slices. If that fails, replaces each word such as `nan`
/// with digits and runs it again, then returns the corresponding slices of the original `json`.
pub(super) fn slices<E>(
    json: &str,
    parse: impl Fn(&str) -> Result<Vec<&str>, E>,
) -> Result<Vec<&str>, E> {
    parse(json).or_else(|error| {
        let masked = mask(json).ok_or(error)?;
        let unmask =
            |part: &str| &json[part.as_ptr().addr() - masked.as_ptr().addr()..][..part.len()];
        Ok(parse(&masked)?.into_iter().map(unmask).collect())
    })
}

/// A copy of `json` in which each bare word such as `nan` is replaced by digits of the same length.
/// `None` if there is no such word.
#[cold]
fn mask(json: &str) -> Option<String> {
    let mut masked = String::with_capacity(json.len());
    let mut rest = json;
    let mut has_any = false;
    let is_in_token = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' => string_length(rest),
            _ if is_in_token(first) => rest.find(|c| !is_in_token(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        if is_non_finite(token) {
            masked.extend(std::iter::repeat_n('1', length));
            has_any = true;
        } else {
            masked.push_str(token);
        }
    }
    has_any.then_some(masked)
}

/// The length of the string that `text` starts with, including its quotes, or of all `text` if the
/// string is not closed.
fn string_length(text: &str) -> usize {
    let mut is_escaped = true;
    let closes = |byte: u8| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        is_escaped = byte == b'\\' && !was_escaped;
        byte == b'"' && !was_escaped
    };
    text.bytes().position(closes).map_or(text.len(), |at| at + 1)
}
