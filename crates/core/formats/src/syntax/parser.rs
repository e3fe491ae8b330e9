//! Dispatches to the row parser of an input's text format.

use super::csv::table::CsvParser;
use super::json_lines::JsonLinesParser;
use super::line_protocol::PointParser;
use super::row::ParsedRow;
use crate::cell::Cell;
use crate::error::Fault;
use crate::schema::resolver::ColumnResolver;
use crate::text::lines::Lines;

/// Parses the text of one input into rows of cells. There is a variant for each text format.
pub(crate) enum RowParser {
    Json(JsonLinesParser),
    Csv(Box<CsvParser>),
    /// InfluxDB's line protocol, whose rows are called points.
    Points(PointParser),
}

impl RowParser {
    /// Parses the next row into `cells`, and advances `lines` unless the row is unfinished.
    #[inline]
    pub(crate) fn next_row<'a>(
        &mut self,
        lines: &mut Lines<'a>,
        cells: &mut Vec<Cell<'a>>,
        resolver: &mut ColumnResolver,
    ) -> Result<ParsedRow<'_>, Fault> {
        match self {
            Self::Json(json) => json.next_row(lines, cells, resolver),
            Self::Csv(table) => table.next_row(lines, cells, resolver),
            Self::Points(points) => points.next_row(lines, cells, resolver),
        }
    }

    /// A parser that can read on from the current position without changing this parser's state.
    pub(crate) fn lookahead_parser(&self) -> Self {
        match self {
            Self::Json(_) => Self::Json(JsonLinesParser::default()),
            Self::Csv(table) => Self::Csv(table.clone()),
            Self::Points(_) => Self::Points(PointParser::default()),
        }
    }

    /// Whether this is CSV with semicolons, which suggests that the comma is the decimal mark.
    pub(crate) fn has_semicolons(&self) -> bool {
        matches!(self, Self::Csv(table) if table.delimiter == b';')
    }
}
