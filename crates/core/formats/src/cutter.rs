//! Text to rows of cells, in whichever format it has.

use crate::cell::{Cell, Row};
use crate::csv::Table;
use crate::error::Fault;
use crate::json::JsonLines;
use crate::layout::Columns;
use crate::line_protocol::Points;
use crate::text::Lines;

/// Cuts one input.
pub(crate) enum Cutter {
    Json(JsonLines),
    Csv(Box<Table>),
    Points(Points),
}

impl Cutter {
    /// Cuts the next row into `cells`, and moves past it unless it is unfinished.
    #[inline]
    pub(crate) fn next_row<'a>(
        &mut self,
        lines: &mut Lines<'a>,
        cells: &mut Vec<Cell<'a>>,
        columns: &mut Columns,
    ) -> Result<Row<'_>, Fault> {
        match self {
            Self::Json(json) => json.next_row(lines, cells, columns),
            Self::Csv(table) => table.next_row(lines, cells, columns),
            Self::Points(points) => points.next_row(lines, cells, columns),
        }
    }

    /// One that can go ahead from here without changing this one.
    pub(crate) fn scout(&self) -> Self {
        match self {
            Self::Json(_) => Self::Json(JsonLines::default()),
            Self::Csv(table) => Self::Csv(table.clone()),
            Self::Points(_) => Self::Points(Points::default()),
        }
    }

    /// Where semicolons separate the columns, `1.234` is as likely to be a thousand as one.
    pub(crate) fn has_semicolons(&self) -> bool {
        matches!(self, Self::Csv(table) if table.delimiter == b';')
    }
}
