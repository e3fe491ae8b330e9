//! Splits the source into tokens. Invalid text becomes an `Invalid` token that holds the reason.

use crate::diagnostic::Span;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum TokenKind {
    /// A keyword or a name; the parser tells them apart by position.
    Word,
    /// A name in backticks.
    QuotedName,
    /// A whole number, and whether it carries the suffix `L`.
    Integer(i128, bool),
    Double(f64),
    /// A string literal, with its escapes resolved.
    Text(String),
    Symbol,
    /// Text that is not a valid token, with the error message.
    Invalid(&'static str),
    End,
}

#[derive(Clone, Debug)]
pub(super) struct Token<'s> {
    pub(super) kind: TokenKind,
    pub(super) text: &'s str,
    pub(super) span: Span,
}

/// The most tokens in a file, which bounds the memory for them and for the syntax tree.
pub(super) const MAX_TOKENS: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 512;

const TWO_CHAR_SYMBOLS: [&str; 9] = ["->", "=>", "<=", ">=", "<>", "!=", "||", "==", "&&"];
const ONE_CHAR_SYMBOLS: &str = "()[]{},;.:#@*/%+-=<>&|^?!";

/// Splits the source into tokens. The last token is always [`TokenKind::End`], whose span is at the
/// end of the previous token. Stops after [`MAX_TOKENS`] + 1 tokens, so that the caller can tell
/// that there are too many.
pub(super) fn tokenize(source: &str) -> Vec<Token<'_>> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut rest = skip_trivia(source);
    while let Some(first) = rest.chars().next().filter(|_| tokens.len() <= MAX_TOKENS) {
        let (kind, len) = match token(first, rest) {
            (TokenKind::Word | TokenKind::QuotedName, len) if len > MAX_NAME_BYTES => {
                (TokenKind::Invalid("this name is longer than the limit of 512 bytes"), len)
            }
            token => token,
        };
        let start = source.len() - rest.len();
        tokens.push(Token { kind, text: &rest[..len], span: Span { start, end: start + len } });
        rest = skip_trivia(&rest[len..]);
    }
    let end = tokens.last().map_or(0, |last| last.span.end);
    tokens.push(Token { kind: TokenKind::End, text: "", span: Span { start: end, end } });
    tokens
}

/// Returns the text after any leading whitespace and comments.
fn skip_trivia(mut rest: &str) -> &str {
    loop {
        rest = rest.trim_start();
        if rest.starts_with("//") {
            rest = &rest[line_len(rest)..];
        } else if let Some((_, after)) = rest.strip_prefix("/*").and_then(|r| r.split_once("*/")) {
            rest = after;
        } else {
            return rest;
        }
    }
}

fn line_len(text: &str) -> usize {
    text.find(['\n', '\r']).unwrap_or(text.len())
}

fn word_len(text: &str) -> usize {
    text.find(|c: char| !(c.is_alphanumeric() || c == '_' || c == '$')).unwrap_or(text.len())
}

/// The kind and length of the token at the start of `rest`, whose first character is `first`.
fn token(first: char, rest: &str) -> (TokenKind, usize) {
    let digit_follows = rest.as_bytes().get(1).is_some_and(u8::is_ascii_digit);
    match first {
        '0'..='9' => number(rest),
        '.' if digit_follows => number(rest),
        '\'' | '"' => text(first, rest),
        '`' => match rest[1..].find(['`', '\n']).filter(|&len| rest[1 + len..].starts_with('`')) {
            Some(len) => (TokenKind::QuotedName, len + 2),
            None => (TokenKind::Invalid("this backtick is never closed"), 1),
        },

        '‘' | '’' | '“' | '”' | '≥' | '≤' | '≠' | '→' | '–' | '−' | '×' => {
            (TokenKind::Invalid(typographic_sign_error(first)), first.len_utf8())
        }
        _ if rest.starts_with("/*") => {
            (TokenKind::Invalid("this comment is never closed"), rest.len())
        }
        _ if first.is_alphabetic() || first == '_' => (TokenKind::Word, word_len(rest)),
        _ if TWO_CHAR_SYMBOLS.iter().any(|pair| rest.starts_with(pair)) => (TokenKind::Symbol, 2),
        _ if ONE_CHAR_SYMBOLS.contains(first) => (TokenKind::Symbol, 1),
        _ => (TokenKind::Invalid("this character has no meaning in a rule"), first.len_utf8()),
    }
}

/// The error for a typographic sign, such as a curly quote, in place of an operator or a quote.
fn typographic_sign_error(sign: char) -> &'static str {
    match sign {
        '‘' | '’' | '“' | '”' => "this is a curly quote; strings take straight ones",
        '≥' => "this sign is written `>=`",
        '≤' => "this sign is written `<=`",
        '≠' => "this sign is written `!=`",
        '→' => "this sign is written `->`",
        '×' => "this sign is written `*`",
        _ => "this is a dash; minus and `->` take a plain hyphen",
    }
}

/// The kind and length of the number at the start of `rest`.
fn number(rest: &str) -> (TokenKind, usize) {
    const TOO_LARGE: TokenKind = TokenKind::Invalid("this number is too large");
    let bytes = rest.as_bytes();
    let digits =
        |from: usize| from + bytes[from..].iter().take_while(|b| b.is_ascii_digit()).count();
    if rest.starts_with("0x") {
        let len = word_len(rest);
        let digits = rest[2..len].trim_end_matches(['l', 'L']);
        let kind = i128::from_str_radix(digits, 16)
            .map_or(TokenKind::Invalid("this is not a number"), |n| {
                TokenKind::Integer(n, digits.len() + 2 < len)
            });
        return (kind, len);
    }
    let whole = digits(0);
    let mut len = if bytes.get(whole) == Some(&b'.') { digits(whole + 1) } else { whole };
    if let Some(b'e' | b'E') = bytes.get(len) {
        let exponent = len + 1 + usize::from(matches!(bytes.get(len + 1), Some(b'+' | b'-')));
        if digits(exponent) > exponent {
            len = digits(exponent);
        }
    }
    let double = || rest[..len].parse().map_or(TOO_LARGE, TokenKind::Double);
    let integer = |long| rest[..len].parse().map_or(TOO_LARGE, |n| TokenKind::Integer(n, long));
    match &rest[len..len + word_len(&rest[len..])] {
        "d" | "D" | "f" | "F" => (double(), len + 1),
        "l" | "L" if len == whole => (integer(true), len + 1),
        _ if len == whole => (integer(false), len),
        _ => (double(), len),
    }
}

/// The kind and length of the string literal at the start of `rest`, which opens with `quote`.
fn text(quote: char, rest: &str) -> (TokenKind, usize) {
    let mut value = String::new();
    let mut chars = rest.char_indices().skip(1);
    while let Some((at, c)) = chars.next() {
        match c {
            _ if c == quote => return (TokenKind::Text(value), at + 1),
            '\n' | '\r' => break,
            '\\' => match chars.next().map(|(_, escaped)| escaped) {
                Some('n') => value.push('\n'),
                Some('t') => value.push('\t'),
                Some('r') => value.push('\r'),
                Some(same @ ('\\' | '\'' | '"')) => value.push(same),
                Some('u') if let Some(coded) = code_point(&rest[at + 2..]) => {
                    value.push(coded);
                    chars.nth(3);
                }
                // An unknown escape keeps its backslash, so that `'\d+'` works as a regular
                // expression.
                Some(other) => value.extend(['\\', other]),
                None => break,
            },
            _ => value.push(c),
        }
    }
    (TokenKind::Invalid("this quote is never closed"), 1)
}

/// Decodes the four hexadecimal digits of a Unicode escape, at the start of `hex`. `None` if they
/// are not a valid character.
fn code_point(hex: &str) -> Option<char> {
    char::from_u32(u32::from_str_radix(hex.get(..4)?, 16).ok()?)
}
