//! A small CSV file as text, for tables that are not events.

use portent_event::{Type, Value};

use crate::cell::{Cell, Row, Syntax};
use crate::csv::{Table, other_rows};
use crate::error::{Quoted, Remedy};
use crate::layout::Columns;
use crate::number::{self, Numbers};
use crate::sniff::{Sniffed, sniff};
use crate::text::Lines;
use crate::{BadLine, DecimalMark, ReadOptions, value};

/// A header and the rows below it.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct TextTable {
    /// The columns' names.
    pub header: Vec<String>,
    /// Each row's line, and a cell for each column.
    pub rows: Vec<(u64, Vec<String>)>,
    /// The first that any cell shows beyond doubt.
    decimal_mark: Option<DecimalMark>,
    has_semicolons: bool,
}

impl TextTable {
    /// Reads CSV as events are read. The header is the line with the most of the `known` names.
    pub fn parse(text: &str, known: &[&str]) -> Result<Self, BadLine> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
        let lines = Lines { rest: &text, number: 1, is_final: true };
        let mut columns = Columns::for_messages(known, &ReadOptions::default());
        let no_header = || BadLine::skipped(1, "this is not CSV with a header");
        let Ok(Some(Sniffed::Csv(header))) = sniff(lines, &columns) else {
            return Err(no_header());
        };
        // With no time, no row is taken for a total.
        let layout =
            columns.table_layout(header.names.clone(), Err("".into())).map_err(|_| no_header())?;
        let (mut table, mut lines) = (Table::new(header.delimiter, layout), header.body);
        let (mut rows, mut cells, mut decimal_mark) = (Vec::new(), Vec::new(), None);
        while !lines.rest.is_empty() {
            let line = lines.number;
            let row = table.next_row(&mut lines, &mut cells, &mut columns);
            if let Ok(Row::Header) = row
                && !other_rows::is_header_again(&cells, &header.names)
            {
                return Err(BadLine::skipped(
                    line,
                    "this is another header; import each table alone",
                ));
            }
            if let Row::Cells(_) = row.map_err(|f| BadLine::skipped(line, f.into_problem()))? {
                decimal_mark = decimal_mark.or_else(|| cells.iter().find_map(number::mark_shown));
                rows.push((line, cells.iter().map(|cell| cell.text.trim().to_owned()).collect()));
            }
        }
        Ok(Self {
            header: header.names,
            rows,
            decimal_mark,
            has_semicolons: header.delimiter == b';',
        })
    }

    /// A cell's number, if it is one. Fails if the table does not tell what `1,234` means.
    pub fn number(&self, text: &str) -> Result<Option<f64>, String> {
        let (mut numbers, mut number) = (Numbers::new(self.decimal_mark), Value::Null);
        numbers.doubts_points = self.has_semicolons;
        let read = value::read(
            &Cell::new(text, Syntax::Untyped),
            &Type::Double,
            &mut numbers,
            &mut number,
        );
        match read.map_err(|fault| fault.remedy()) {
            // In a table of names, `12 A` is as likely a room.
            Ok(Some(_unit)) => Ok(None),
            Err(Remedy::ReadAhead(_)) => Err(format!(
                "the mark in {} may be a decimal one or not; write no thousands separators",
                Quoted(text)
            )),
            _ => Ok(number.as_double()),
        }
    }
}
