//! A small CSV file as text, for tables that are not events.

use crate::cell::Row;
use crate::csv::Table;
use crate::layout::Binder;
use crate::sniff::{Sniffed, sniff};
use crate::text::Lines;
use crate::{BadLine, ReadOptions};

/// A header and the rows below it.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct TextTable {
    /// The columns' names.
    pub header: Vec<String>,
    /// Each row's line, and a cell for each column.
    pub rows: Vec<(u64, Vec<String>)>,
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
        let (mut rows, mut cells) = (Vec::new(), Vec::new());
        while !lines.rest.is_empty() {
            let line = lines.number;
            let row = table.next_row(&mut lines, &mut cells);
            if let Row::Cells(_) = row.map_err(|f| BadLine { line, reason: f.into_parts().1 })? {
                rows.push((line, cells.iter().map(|cell| cell.text.trim().to_owned()).collect()));
            }
        }
        Ok(Self { header: header.names, rows })
    }
}
