//! Reads a small CSV file as strings, for tables that do not hold events.

use portent_event::{Type, Value};

use crate::cell::{Cell, Syntax};
use crate::error::{BadLine, Quoted, Recovery};
use crate::options::{DecimalMark, ReadOptions};
use crate::schema::resolver::ColumnResolver;
use crate::syntax::csv::other_rows;
use crate::syntax::csv::table::CsvParser;
use crate::syntax::detect::{Detected, detect_format};
use crate::syntax::row::ParsedRow;
use crate::text::lines::Lines;
use crate::value::convert;
use crate::value::number::{self, NumberParser};

/// A header and the rows below it.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct TextTable {
    /// The columns' names.
    pub header: Vec<String>,
    /// Each row's line number, and a cell for each column.
    pub rows: Vec<(u64, Vec<String>)>,
    /// The decimal mark of the first unambiguous number in any cell.
    decimal_mark: Option<DecimalMark>,
    /// Whether the delimiter is `;`, which suggests that the comma is the decimal mark.
    has_semicolons: bool,
}

impl TextTable {
    /// Parses CSV with the same leniency as for events. The header is the line with the most
    /// `known` names.
    pub fn parse(text: &str, known: &[&str]) -> Result<Self, BadLine> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
        let lines = Lines { rest: &text, number: 1, is_final: true };
        let mut resolver = ColumnResolver::for_messages(known, &ReadOptions::default());
        let no_header = || BadLine::skipped(1, "this is not CSV with a header");
        let Ok(Some(Detected::Csv(header))) = detect_format(lines, &resolver) else {
            return Err(no_header());
        };
        // Give the layout no time column, so that the parser does not skip a row that starts with
        // `Total` or the like as a summary.
        let layout =
            resolver.table_layout(header.names.clone(), Err("".into())).map_err(|_| no_header())?;
        let mut table = CsvParser::new(header.delimiter, layout);
        let mut lines = header.body;
        let (mut rows, mut cells, mut decimal_mark) = (Vec::new(), Vec::new(), None);
        while !lines.rest.is_empty() {
            let line = lines.number;
            let row = table.next_row(&mut lines, &mut cells, &mut resolver);
            if let Ok(ParsedRow::Header) = row
                && !other_rows::is_header_again(&cells, &header.names)
            {
                let cause = "this is another header; import each table alone";
                return Err(BadLine::skipped(line, cause));
            }
            if let ParsedRow::Cells(_) =
                row.map_err(|f| BadLine::skipped(line, f.into_problem()))?
            {
                decimal_mark =
                    decimal_mark.or_else(|| cells.iter().find_map(number::unambiguous_mark));
                rows.push((line, cells.iter().map(|cell| cell.text.trim().to_owned()).collect()));
            }
        }
        let has_semicolons = header.delimiter == b';';
        Ok(Self { header: header.names, rows, decimal_mark, has_semicolons })
    }

    /// Parses a cell as a number, or returns `None` if it is not one. Fails on `1,234` if the table
    /// does not show its decimal mark.
    pub fn number(&self, text: &str) -> Result<Option<f64>, String> {
        let (mut numbers, mut number) = (NumberParser::new(self.decimal_mark), Value::Null);
        numbers.point_is_ambiguous = self.has_semicolons;
        let cell = Cell::new(text, Syntax::Untyped);
        let read = convert::read(&cell, &Type::Double, &mut numbers, &mut number);
        match read.map_err(|fault| fault.recovery()) {
            // Leave a number with a unit as text: `12 A` could be a room number, not 12 amperes.
            Ok(Some(_unit)) => Ok(None),
            Err(Recovery::LookAhead(_)) => Err(format!(
                "the mark in {} may be a decimal one or not; write no thousands separators",
                Quoted(text)
            )),
            _ => Ok(number.as_double()),
        }
    }
}
