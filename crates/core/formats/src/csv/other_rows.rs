//! Tells the rows of a table that are not data: units, totals, remarks and further headers.

use crate::cell::Cell;
use crate::time::{Notation, looks_like_time};
use crate::units::Unit;
use crate::{names, number};

/// InfluxDB puts these above each header.
const ANNOTATIONS: [&str; 4] = ["#group", "#datatype", "#default", "#constant"];

const TOTALS: [&str; 20] = [
    "total", "totals", "grand", "subtotal", "sum", "summary", "average", "avg", "mean", "median",
    "min", "minimum", "max", "maximum", "count", "summe", "gesamt", "summa", "totalt", "totaal",
];

/// What stands in a row of units besides units. `TS` and `RN` are Campbell Scientific's.
const DESCRIPTIONS: [&str; 12] = [
    "ts", "rn", "unit", "units", "string", "text", "int", "integer", "long", "float", "double",
    "boolean",
];

/// The first word of a row, in lower case.
pub(super) fn first_word(row: &str) -> String {
    let mut words = row.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.next().unwrap_or_default().to_lowercase()
}

fn filled<'c>(cells: &'c [Cell<'_>]) -> impl Iterator<Item = &'c str> + Clone {
    cells.iter().map(|cell| cell.text.trim()).filter(|text| !text.is_empty())
}

pub(super) fn is_annotation(cells: &[Cell<'_>]) -> bool {
    ANNOTATIONS.contains(&&*cells[0].text)
}

pub(super) fn is_header_again(cells: &[Cell<'_>], header: &[String]) -> bool {
    cells.len() >= header.len()
        && header.iter().zip(cells).all(|(name, cell)| names::are_alike(name, &cell.text))
        && cells[header.len()..].iter().all(Cell::is_blank)
}

/// Whether a row has nothing that data would: no number and no time.
pub(crate) fn has_only_words<'t>(mut texts: impl Iterator<Item = &'t str>) -> bool {
    !texts.any(|text| looks_like_time(text) || number::is_bare_number(text))
}

/// A comment, or a database's `(3 rows)`.
pub(super) fn is_remark(cells: &[Cell<'_>]) -> bool {
    let first = &*cells[0].text;
    let is_comment = first.starts_with('#') && !crate::value::spells_null(first);
    let counts_rows = first.starts_with('(')
        && ["row", "rows"]
            .iter()
            .any(|word| first.trim_end_matches(')').split(' ').nth(1) == Some(word));
    is_comment || first == "#" || counts_rows && filled(cells).count() == 1
}

/// Whether the row is labelled as sums or the like, in its first cell or where its time would be.
pub(super) fn is_total(cells: &[Cell<'_>], time: usize) -> bool {
    let labels = filled(cells).take(1).chain(cells.get(time).map(|cell| &*cell.text));
    labels.map(first_word).any(|word| TOTALS.contains(&&*word))
}

/// Whether a row of words describes the columns. If the row could be data, half of them must.
pub(super) fn is_units(cells: &[Cell<'_>], could_be_data: bool) -> bool {
    let describes = |text: &&str| {
        let bare = text.trim_matches(['(', ')', '[', ']']);
        let mut notation = Notation::default();
        bare.len() + 2 == text.len()
            || Unit::parse(bare).is_some()
            || DESCRIPTIONS.iter().any(|word| word.eq_ignore_ascii_case(bare))
            || notation.learn(bare) && !notation.is_silent()
    };
    let (all, described) = (filled(cells).count(), filled(cells).filter(describes).count());
    // A single letter is as likely a name.
    let is_telling = filled(cells).filter(describes).any(|text| text.len() > 1 || text == "%");
    if could_be_data { is_telling && 2 * described > all } else { described > 0 }
}

/// Whether a row that has no time is one of units, of totals or a remark.
pub(crate) fn is_aside(cells: &[Cell<'_>], time: usize, is_first: bool) -> bool {
    let has_no_number = |cell: &Cell<'_>| !number::is_bare_number(&cell.text);
    cells.get(time).is_none_or(has_no_number)
        && (is_remark(cells)
            || if is_first {
                cells.iter().all(has_no_number) && is_units(cells, false)
            } else {
                is_total(cells, time)
            })
}
