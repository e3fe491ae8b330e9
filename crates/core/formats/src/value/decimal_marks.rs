//! Resolves ambiguous numbers such as `1,234` and `1.234` where no schema says which columns are
//! numeric.
//!
//! Such a number stays text in its reading. The reading's `Shape` records the decimal mark (point
//! or comma), for when the text is converted to a field's type. Marks are learned for each column,
//! because `1.2` in another column may be a version and `3,4` a list.

use portent_event::Value;

use super::infer;
use super::number::{self, NumberParser};
use crate::cell::{Cell, Syntax};
use crate::error::Fault;
use crate::options::DecimalMark::{self, Comma, Point};

/// What is known of an input's decimal marks.
#[derive(Default)]
pub(crate) struct DecimalMarks {
    /// The mark that the user has set.
    given: Option<DecimalMark>,
    /// Whether the comma is the likely mark, because semicolons separate the columns.
    pub(crate) expects_commas: bool,
    /// The mark that each column's unambiguous numbers have shown.
    by_column: Vec<Option<DecimalMark>>,
    /// The column of the latest ambiguous number, and the mark written in it.
    last_ambiguous: Option<(usize, DecimalMark)>,
}

/// The meaning of an ambiguous number such as `1,234`.
pub(crate) struct ResolvedNumber {
    /// Whether the number was read with the comma as the decimal mark, rather than the point.
    pub(crate) has_decimal_comma: bool,
    /// Whether the text already reads correctly with a decimal point, so that no mark need be
    /// recorded with the reading.
    pub(crate) is_plain: bool,
    /// The number, as parsed with that decimal mark.
    pub(crate) number: Value,
}

impl DecimalMarks {
    pub(crate) fn new(given: Option<DecimalMark>) -> Self {
        Self { given, ..Self::default() }
    }

    /// Whether the cell could be a number whose meaning depends on the decimal mark.
    #[inline]
    pub(crate) fn may_be_ambiguous(&self, cell: &Cell<'_>) -> bool {
        cell.syntax == Syntax::Untyped || self.given.is_some() && cell.syntax == Syntax::String
    }

    /// Whether the user has set the decimal mark.
    pub(crate) fn is_given(&self) -> bool {
        self.given.is_some()
    }

    /// Forgets the marks that were learned for the columns.
    pub(crate) fn reset(&mut self) {
        self.by_column.clear();
    }

    /// Notes the decimal mark that each of a row's unambiguous numbers shows.
    pub(crate) fn learn(&mut self, cells: &[Cell<'_>]) {
        self.by_column.resize(cells.len(), None);
        for (cell, mark) in cells.iter().zip(&mut self.by_column) {
            let is_worth_trying = || cell.text.contains(['.', ',']) && !cell.text.contains(':');
            if mark.is_none() && cell.syntax == Syntax::Untyped && is_worth_trying() {
                *mark = number::unambiguous_mark(cell);
            }
        }
    }

    /// Whether the mark of the latest ambiguous number is now known.
    pub(crate) fn is_resolved(&self) -> bool {
        self.last_ambiguous.is_some_and(|(column, written)| self.choose(column, written).is_some())
    }

    /// A parser with the decimal mark that applies to this cell. If the cell is an ambiguous
    /// number, the chosen mark also becomes its column's.
    pub(crate) fn parser_for(&mut self, column: usize, cell: &Cell<'_>) -> NumberParser {
        let mut mark = self.given;
        if let Some(written) = number::ambiguous_mark(&cell.text) {
            mark = self.choose(column, written);
            self.last_ambiguous = Some((column, written));
            if let Some(own) = self.by_column.get_mut(column) {
                *own = mark;
            }
        }
        let mut numbers = NumberParser::new(mark);
        numbers.point_is_ambiguous = true;
        numbers
    }

    /// Resolves the cell if it is an ambiguous number, and returns `None` for any other cell. Fails
    /// if the mark is not known yet.
    pub(crate) fn resolve(
        &mut self,
        column: usize,
        cell: &Cell<'_>,
    ) -> Result<Option<ResolvedNumber>, Fault> {
        let Some(written) = number::ambiguous_mark(&cell.text) else { return Ok(None) };
        let standard = self.parser_for(column, cell).standardize(cell)?;
        let is_whole = !standard.trim_end_matches('.').contains('.');
        Ok(infer::json_number(standard.trim_end_matches('.')).map(|number| ResolvedNumber {
            has_decimal_comma: (written == Comma) != is_whole,
            is_plain: standard == cell.text,
            number,
        }))
    }

    /// The decimal mark for an ambiguous number in `column` that contains the character `written`.
    /// `None` if it is not known yet.
    fn choose(&self, column: usize, written: DecimalMark) -> Option<DecimalMark> {
        let is_shown = |mark| self.by_column.contains(&Some(mark));
        let expected = if self.expects_commas { Comma } else { Point };
        let is_plain = written == Point && expected == Point && !is_shown(Comma);
        self.given
            .or(self.by_column.get(column).copied().flatten())
            .or([expected, written].into_iter().find(|&mark| is_shown(mark)))
            .or(is_plain.then_some(Point))
    }
}
