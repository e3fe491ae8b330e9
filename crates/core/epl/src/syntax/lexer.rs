//! Splits the source into tokens. What cannot be a token becomes one that says why.

use crate::diagnostic::Span;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    /// A keyword or a name; the parser tells them apart by position.
    Word,
    /// A name in backticks.
    QuotedName,
    /// A whole number, and whether it carries the suffix `L`.
    Whole(i128, bool),
    Double(f64),
    Text(String),
    Symbol,
    Invalid(&'static str),
    End,
}

#[derive(Clone, Debug)]
pub(super) struct Token<'s> {
    pub(super) kind: Kind,
    pub(super) text: &'s str,
    pub(super) span: Span,
}

/// Each takes memory, and the tree that is built from it more.
pub(super) const MAX_TOKENS: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 512;

const PAIRS: [&str; 9] = ["->", "=>", "<=", ">=", "<>", "!=", "||", "==", "&&"];
const SINGLES: &str = "()[]{},;.:#@*/%+-=<>&|^?!";

/// The last token is always [`Kind::End`], placed just after the one before it. What is
/// more than one beyond [`MAX_TOKENS`] is left out.
pub(super) fn tokenize(source: &str) -> Vec<Token<'_>> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut rest = skip_trivia(source);
    while let Some(first) = rest.chars().next().filter(|_| tokens.len() <= MAX_TOKENS) {
        let (kind, len) = match token(first, rest) {
            (Kind::Word | Kind::QuotedName, len) if len > MAX_NAME_BYTES => {
                (Kind::Invalid("this name is longer than the limit of 512 bytes"), len)
            }
            token => token,
        };
        let start = source.len() - rest.len();
        tokens.push(Token { kind, text: &rest[..len], span: Span { start, end: start + len } });
        rest = skip_trivia(&rest[len..]);
    }
    let end = tokens.last().map_or(0, |last| last.span.end);
    tokens.push(Token { kind: Kind::End, text: "", span: Span { start: end, end } });
    tokens
}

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

fn token(first: char, rest: &str) -> (Kind, usize) {
    let digit_follows = rest.as_bytes().get(1).is_some_and(u8::is_ascii_digit);
    match first {
        '0'..='9' => number(rest),
        '.' if digit_follows => number(rest),
        '\'' | '"' => text(first, rest),
        '`' => match rest[1..].find(['`', '\n']).filter(|&len| rest[1 + len..].starts_with('`')) {
            Some(len) => (Kind::QuotedName, len + 2),
            None => (Kind::Invalid("this backtick is never closed"), 1),
        },
        '‘' | '’' | '“' | '”' => {
            (Kind::Invalid("this is a curly quote; strings take straight ones"), first.len_utf8())
        }
        '≥' | '≤' | '≠' | '→' | '–' | '−' | '×' => {
            (Kind::Invalid(typeset(first)), first.len_utf8())
        }
        _ if rest.starts_with("/*") => (Kind::Invalid("this comment is never closed"), rest.len()),
        _ if first.is_alphabetic() || first == '_' => (Kind::Word, word_len(rest)),
        _ if PAIRS.iter().any(|pair| rest.starts_with(pair)) => (Kind::Symbol, 2),
        _ if SINGLES.contains(first) => (Kind::Symbol, 1),
        _ => (Kind::Invalid("this character has no meaning in a rule"), first.len_utf8()),
    }
}

/// The error for a sign that a word processor or a PDF has put in place of ours.
fn typeset(sign: char) -> &'static str {
    match sign {
        '≥' => "this sign is written `>=`",
        '≤' => "this sign is written `<=`",
        '≠' => "this sign is written `!=`",
        '→' => "this sign is written `->`",
        '×' => "this sign is written `*`",
        _ => "this is a dash; minus and `->` take a plain hyphen",
    }
}

fn number(rest: &str) -> (Kind, usize) {
    const TOO_LARGE: Kind = Kind::Invalid("this number is too large");
    let bytes = rest.as_bytes();
    let digits =
        |from: usize| from + bytes[from..].iter().take_while(|b| b.is_ascii_digit()).count();
    if rest.starts_with("0x") {
        let len = word_len(rest);
        let digits = rest[2..len].trim_end_matches(['l', 'L']);
        let kind = i128::from_str_radix(digits, 16)
            .map_or(Kind::Invalid("this is not a number"), |n| {
                Kind::Whole(n, digits.len() + 2 < len)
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
    let double = || rest[..len].parse().map_or(TOO_LARGE, Kind::Double);
    let integer = |long| rest[..len].parse().map_or(TOO_LARGE, |n| Kind::Whole(n, long));
    match &rest[len..len + word_len(&rest[len..])] {
        "d" | "D" | "f" | "F" => (double(), len + 1),
        "l" | "L" if len == whole => (integer(true), len + 1),
        _ if len == whole => (integer(false), len),
        _ => (double(), len),
    }
}

fn text(quote: char, rest: &str) -> (Kind, usize) {
    let mut value = String::new();
    let mut chars = rest.char_indices().skip(1);
    while let Some((at, c)) = chars.next() {
        match c {
            _ if c == quote => return (Kind::Text(value), at + 1),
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
                // Kept, so that `'\d+'` is the regular expression that it looks like.
                Some(other) => value.extend(['\\', other]),
                None => break,
            },
            _ => value.push(c),
        }
    }
    (Kind::Invalid("this quote is never closed"), 1)
}

fn code_point(hex: &str) -> Option<char> {
    char::from_u32(u32::from_str_radix(hex.get(..4)?, 16).ok()?)
}
