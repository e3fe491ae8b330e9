//! Recognises the rows of a table that are not data: units, totals, remarks and repeated headers.

use crate::cell::Cell;
use crate::names;
use crate::text::lines::is_comment;
use crate::time::date::looks_like_time;
use crate::time::notation::Notation;
use crate::value::units::Unit;
use crate::value::{convert, number};

/// The annotation rows that InfluxDB puts above each header.
const ANNOTATIONS: [&str; 4] = ["#group", "#datatype", "#default", "#constant"];

/// The first words of rows that summarise a table.
const TOTALS: [&str; 20] = [
    "total", "totals", "grand", "subtotal", "sum", "summary", "average", "avg", "mean", "median",
    "min", "minimum", "max", "maximum", "count", "summe", "gesamt", "summa", "totalt", "totaal",
];

/// Words other than units that appear in a row of units. Campbell Scientific's data loggers write
/// `TS` (timestamp) and `RN` (record number).
const DESCRIPTIONS: [&str; 12] = [
    "ts", "rn", "unit", "units", "string", "text", "int", "integer", "long", "float", "double",
    "boolean",
];

/// The first word of a row, in lower case.
pub(super) fn first_word(row: &str) -> String {
    let mut words = row.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.next().unwrap_or_default().to_lowercase()
}

/// The trimmed texts of the cells that are not blank.
fn filled<'c>(cells: &'c [Cell<'_>]) -> impl Iterator<Item = &'c str> + Clone {
    cells.iter().map(|cell| cell.text.trim()).filter(|text| !text.is_empty())
}

/// Whether the row is an InfluxDB annotation, or a separator such as `-----+-----`.
pub(super) fn is_decoration(cells: &[Cell<'_>]) -> bool {
    let is_separator = |text: &str| text.len() > 3 && text.chars().all(|c| "-=+: ".contains(c));
    ANNOTATIONS.contains(&&*cells[0].text) || filled(cells).all(is_separator)
}

/// Whether at least half of a row's cells, and at least two, are among the header's names.
pub(super) fn shares_names(cells: &[Cell<'_>], header: &[String]) -> bool {
    let shared = filled(cells).filter(|text| names::find_name(header, text).is_some()).count();
    shared >= 2 && 2 * shared >= cells.len()
}

/// Whether the row repeats `header`.
pub(crate) fn is_header_again(cells: &[Cell<'_>], header: &[String]) -> bool {
    cells.len() >= header.len()
        && header.iter().zip(cells).all(|(name, cell)| names::are_alike(name, &cell.text))
        && cells[header.len()..].iter().all(Cell::is_blank)
}

/// Whether none of the texts is a number or a time.
pub(crate) fn has_only_words<'t>(mut texts: impl Iterator<Item = &'t str>) -> bool {
    !texts.any(|text| looks_like_time(text) || number::is_bare_number(text))
}

/// Whether the row is a comment, or a row count such as the `(3 rows)` that database clients print.
pub(super) fn is_remark(cells: &[Cell<'_>]) -> bool {
    let first = &*cells[0].text;
    let is_comment = is_comment(first) && !convert::spells_null(first);
    let second_word = first.trim_end_matches(')').split(' ').nth(1);
    let counts_rows = first.starts_with('(') && matches!(second_word, Some("row" | "rows"));
    is_comment || counts_rows && filled(cells).count() == 1
}

/// Whether the row is a summary, labelled `Total` or the like. The label is in the column `time`
/// or, if that is empty, in the first non-empty cell.
pub(super) fn is_total(cells: &[Cell<'_>], time: usize) -> bool {
    let labels = filled(cells.get(time..=time).unwrap_or_default()).chain(filled(cells));
    labels.take(1).any(|label| TOTALS.contains(&&*first_word(label)))
}

/// Whether the row repeats a title from above the header: its first word is in `titles`, and it
/// does not look like a data row of `width` cells.
pub(super) fn is_title_again(cells: &[Cell<'_>], titles: &[String], width: usize) -> bool {
    let is_row = cells.len() == width && 2 * filled(cells).count() > width;
    !is_row && filled(cells).take(1).any(|first| titles.contains(&first_word(first)))
}

/// Whether a row of words gives the columns' units or types. With `could_be_data`, as in a message
/// whose rows need no time, every word must be a unit or type; otherwise one is enough.
pub(super) fn is_units(cells: &[Cell<'_>], could_be_data: bool) -> bool {
    let describes = |text: &&str| {
        let bare = text.trim_matches(['(', ')', '[', ']']);
        let mut notation = Notation::default();
        bare.len() + 2 == text.len()
            || bare == "-"
            || Unit::parse(bare).is_some()
            || DESCRIPTIONS.iter().any(|word| word.eq_ignore_ascii_case(bare))
            || notation.learn(bare) && !notation.is_default()
    };
    let (all, described) = (filled(cells).count(), filled(cells).filter(describes).count());
    // A single letter, such as `A`, may be data as well as a unit, so it does not show that this is
    // a row of units.
    let is_decisive = filled(cells).filter(describes).any(|text| text.len() > 1 || text == "%");
    if could_be_data { is_decisive && described == all } else { described > 0 }
}

/// Whether the row is not data: it has no number in the column `time`, and is a comment, a row of
/// units (if it `is_first`) or a total (if it is a later row).
pub(crate) fn is_non_data(cells: &[Cell<'_>], time: usize, is_first: bool) -> bool {
    let has_no_number = |cell: &Cell<'_>| !number::is_bare_number(&cell.text);
    let is_unit_row = || cells.iter().all(has_no_number) && is_units(cells, false);
    cells.get(time).is_none_or(has_no_number)
        && (is_remark(cells) || if is_first { is_unit_row() } else { is_total(cells, time) })
}
