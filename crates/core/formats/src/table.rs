//! A small CSV file as text, for tables that are not events.

use portent_event::{Type, Value};

use crate::cell::{Cell, Row, Syntax};
use crate::csv::Table;
use crate::error::{Fault, Quoted, Remedy};
use crate::layout::Binder;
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
        let mut binder = Binder::for_messages(known, &ReadOptions::default());
        let no_header = || BadLine { line: 1, reason: "this is not CSV with a header".to_owned() };
        let Ok(Some(Sniffed::Csv(header))) = sniff(lines, &binder) else { return Err(no_header()) };
        let layout = binder.header_layout(header.names.clone()).map_err(|_| no_header())?;
        let (mut table, mut lines) = (Table::new(header.delimiter, layout), header.body);
        let (mut rows, mut cells, mut decimal_mark) = (Vec::new(), Vec::new(), None);
        while !lines.rest.is_empty() {
            let line = lines.number;
            let row = table.next_row(&mut lines, &mut cells);
            if let Row::Cells(_) = row.map_err(|f| BadLine { line, reason: f.into_parts().1 })? {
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
        match read.map_err(Fault::into_parts) {
            Err((Remedy::ReadAhead(_), _)) => Err(format!(
                "the mark in {} may be a decimal one or not; write no thousands separators",
                Quoted(text)
            )),
            _ => Ok(number.as_double()),
        }
    }
}
