//! Matches names regardless of spelling conventions, and suggests similar ones.

use unicode_normalization::UnicodeNormalization;

use crate::error::{Quoted, quoted_list};

/// Whether two names differ at most in letter case, spaces, underscores and accent encoding.
pub(crate) fn are_alike(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return normalized_chars(a.chars()).eq(normalized_chars(b.chars()));
    }
    normalized(a).eq(normalized(b))
}

/// The positions of the names that equal `wanted` or, if none does, of the names that [are
/// alike](are_alike).
pub(crate) fn find(names: &[String], wanted: &str) -> Vec<usize> {
    let positions = |matches: fn(&str, &str) -> bool| -> Vec<usize> {
        (0..names.len()).filter(|&at| matches(&names[at], wanted)).collect()
    };
    let exact = positions(|a, b| a == b);
    if exact.is_empty() { positions(are_alike) } else { exact }
}

/// The position of a name, or else of one that differs only in letter case, spaces and underscores.
pub fn find_name(names: &[String], wanted: &str) -> Option<usize> {
    find(names, wanted).first().copied()
}

/// The name that is most similar to `wanted`, if any is close. For a path such as `ENERGY.Power`,
/// the last part is also compared alone.
pub fn nearest_name<'a>(names: impl Iterator<Item = &'a str>, wanted: &str) -> Option<&'a str> {
    /// The lowest Jaro-Winkler similarity that counts as close.
    const MIN_SIMILARITY: f64 = 0.85;
    let spellings = |name: &str| {
        let last = name.rsplit('.').next().unwrap_or(name);
        [name, last].map(|part| normalized(part).collect::<String>())
    };
    let wanted = spellings(wanted);
    let similarity = |name| {
        let [whole, last] = spellings(name);
        let of_last = strsim::jaro_winkler(&last, &wanted[1]);
        (strsim::jaro_winkler(&whole, &wanted[0]).min(of_last + 0.1), of_last)
    };
    names
        .map(|name| (name, similarity(name)))
        .filter(|(_, (whole, last))| whole.max(*last) >= MIN_SIMILARITY)
        .max_by(|(_, a), (_, b)| (a.0 + 2.0 * a.1).total_cmp(&(b.0 + 2.0 * b.1)))
        .map(|(name, _)| name)
}

/// A suffix for an error message about the missing name `wanted`: "; did you mean …?", or else a
/// list of `names`.
pub(crate) fn suggestion(names: &[String], wanted: &str) -> String {
    match nearest_name(names.iter().map(String::as_str), wanted) {
        Some(name) => format!("; did you mean {}?", Quoted(name)),
        None if names.is_empty() => String::new(),
        None => format!("; the input has {}", quoted_list(names)),
    }
}

/// Whether two names differ by a typo: one edit, or two in a long name. A difference in a digit or
/// in the first letter, as between `latitude` and `altitude`, counts as deliberate.
pub fn is_misspelling(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|name| normalized(name).collect::<String>());
    let digits = |name: &str| name.chars().filter(char::is_ascii_digit).collect::<String>();
    let max_edits = match a.chars().count().max(b.chars().count()) {
        ..4 => 0,
        4..9 => 1,
        _ => 2,
    };
    a.len().abs_diff(b.len()) <= 4 * max_edits
        && a.chars().next() == b.chars().next()
        && digits(&a) == digits(&b)
        && (1..=max_edits).contains(&strsim::osa_distance(&a, &b))
}

/// A name's characters in lower case, without spaces and underscores, and with accents in one
/// encoding.
fn normalized(name: &str) -> impl Iterator<Item = char> {
    normalized_chars(name.nfc())
}

/// Lowercases the characters, and drops whitespace and underscores.
fn normalized_chars(name: impl Iterator<Item = char>) -> impl Iterator<Item = char> {
    // Also ignore a byte-order mark, which concatenated files leave before a repeated header.
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '_' | '\u{feff}');
    name.filter(move |&c| !is_padding(c)).flat_map(char::to_lowercase)
}
