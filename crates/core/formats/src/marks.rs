//! Settles `1,234` and `1.234` where no schema says which columns hold numbers.
//!
//! Numbers wait for the schema as text. With these, the reading's shape also says what their input
//! has shown. `1.2` may be a version and `3,4` a list, so a column's own numbers count first.

use portent_event::Value;

use crate::DecimalMark::{self, Comma, Point};
use crate::cell::{Cell, Syntax};
use crate::error::Fault;
use crate::number::{self, Numbers};

/// What an input has shown of its decimal marks.
#[derive(Default)]
pub(crate) struct Marks {
    given: Option<DecimalMark>,
    /// Whether semicolons separate the columns.
    pub(crate) expects_commas: bool,
    by_column: Vec<Option<DecimalMark>>,
    /// The column and the mark of the number that could not be read.
    in_doubt: Option<(usize, DecimalMark)>,
}

/// What a cell such as `1,234` means in its input.
pub(crate) struct Resolved {
    pub(crate) has_decimal_comma: bool,
    /// Whether its text alone would be read so too.
    pub(crate) is_plain: bool,
    pub(crate) number: Value,
}

impl Marks {
    pub(crate) fn new(given: Option<DecimalMark>) -> Self {
        Self { given, ..Self::default() }
    }

    /// Whether the cell could be a number whose meaning depends on its input.
    #[inline]
    pub(crate) fn concerns(&self, cell: &Cell<'_>) -> bool {
        cell.syntax == Syntax::Untyped || self.given.is_some() && cell.syntax == Syntax::String
    }

    pub(crate) fn is_given(&self) -> bool {
        self.given.is_some()
    }

    pub(crate) fn forget(&mut self) {
        self.by_column.clear();
    }

    pub(crate) fn learn(&mut self, cells: &[Cell<'_>]) {
        self.by_column.resize(cells.len(), None);
        for (cell, mark) in cells.iter().zip(&mut self.by_column) {
            let is_worth_trying = || cell.text.contains(['.', ',']) && !cell.text.contains(':');
            if mark.is_none() && cell.syntax == Syntax::Untyped && is_worth_trying() {
                *mark = number::mark_shown(cell);
            }
        }
    }

    /// Whether the number that could not be read now can.
    pub(crate) fn is_settled(&self) -> bool {
        self.in_doubt.is_some_and(|(column, written)| self.choose(column, written).is_some())
    }

    /// What reads this cell as a number.
    pub(crate) fn numbers(&mut self, column: usize, cell: &Cell<'_>) -> Numbers {
        let mut mark = self.given;
        if let Some(written) = number::doubtful_mark(&cell.text) {
            mark = self.choose(column, written);
            self.in_doubt = Some((column, written));
            if let Some(own) = self.by_column.get_mut(column) {
                *own = mark;
            }
        }
        let mut numbers = Numbers::new(mark);
        numbers.doubts_points = true;
        numbers
    }

    /// Says what the cell's mark is, if its text does not.
    pub(crate) fn resolve(
        &mut self,
        column: usize,
        cell: &Cell<'_>,
    ) -> Result<Option<Resolved>, Fault> {
        let Some(written) = number::doubtful_mark(&cell.text) else { return Ok(None) };
        let standard = self.numbers(column, cell).standardize(cell)?;
        let is_whole = !standard.trim_end_matches('.').contains('.');
        Ok(crate::infer::json_number(standard.trim_end_matches('.')).map(|number| Resolved {
            has_decimal_comma: (written == Comma) != is_whole,
            is_plain: standard == cell.text,
            number,
        }))
    }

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
