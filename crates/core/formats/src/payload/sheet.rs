//! A table's rows to readings.

use super::Format;
use super::body::Body;
use super::pieces::{Pieces, line_id};
use super::rows::{Envelope, Mapped};
use crate::cell::{Cell, Row};
use crate::csv::{self, Table};
use crate::error::Fault;
use crate::sniff::{DELIMITERS, Sniffed, sniff};
use crate::text::Lines;

pub(super) struct Sheet {
    table: Table,
    /// Its lines down to the header, which a rejected row needs to be read again.
    heading: String,
    /// Rows are counted from here for their ids.
    first_line: u64,
}

impl Pieces {
    pub(super) fn add_table(
        &mut self,
        body: &Body<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let mut lines = body.lines();
        let Some(mut sheet) = self.open_sheet(&mut lines)? else { return Ok(()) };
        while !self.rows.is_full() && self.add_row(&mut sheet, &mut lines, Some(body), envelope) {}
        Ok(())
    }

    /// Moves past the header. Gives `None` if it takes more text to find it, or if there is none.
    pub(super) fn open_sheet(&mut self, lines: &mut Lines<'_>) -> Result<Option<Sheet>, Fault> {
        let start = *lines;
        let columns = self.mapper.as_ref().map_or(&[][..], |mapper| &mapper.source.columns);
        let (names, delimiter) = if columns.is_empty() {
            match sniff(start, &self.rows.binder).map_err(|why| Fault::bad_line(why.to_string()))? {
                None => return Ok(None),
                Some(Sniffed::JsonLines) => return Err(Fault::bad_line("this is JSON, not CSV")),
                Some(Sniffed::Csv(header)) => {
                    *lines = header.body;
                    (header.names, header.delimiter)
                }
            }
        } else {
            let Some(row) = { start }.find(|line| !line.trim().is_empty()) else { return Ok(None) };
            (columns.to_vec(), delimiter_of(row, columns.len()))
        };
        self.rows.assembler.marks.expects_commas = delimiter == b';';
        let layout = self.rows.binder.header_layout(names).map_err(Fault::bad_line)?;
        Ok(Some(Sheet {
            table: Table::new(delimiter, layout),
            heading: start.rest[..start.rest.len() - lines.rest.len()].to_owned(),
            first_line: lines.number,
        }))
    }

    /// Adds or rejects the next row, and moves past it. Returns false if there is no whole one.
    pub(super) fn add_row(
        &mut self,
        sheet: &mut Sheet,
        lines: &mut Lines<'_>,
        body: Option<&Body<'_>>,
        envelope: &Envelope<'_>,
    ) -> bool {
        if lines.rest.is_empty() {
            return false;
        }
        let (start, mut cells) = (*lines, Vec::<Cell>::new());
        let id = line_id(envelope.id, start.number - sheet.first_line);
        let envelope = Envelope { id: &id, ..*envelope };
        let row = sheet.table.next_row(lines, &mut cells);
        let text = &start.rest[..start.rest.len() - lines.rest.len()];
        let added = match body.map_or(Ok(()), |body| body.check(text)).and(row) {
            Ok(Row::Unfinished) => return false,
            Ok(Row::Skipped) => Ok(()),
            Ok(Row::Cells(layout)) => match &mut self.mapper {
                Some(mapper) => mapper.add_row(&cells, layout, &mut self.rows, &envelope),
                None => self.rows.add_flat(&cells, layout, &Mapped::default(), &envelope),
            },
            Err(fault) => Err(fault),
        };
        if let Err(fault) = added {
            let original = body.map_or(text.as_bytes(), |body| body.original(text));
            self.rows.reject(
                fault,
                [sheet.heading.as_bytes(), original].concat(),
                Format::Csv,
                &id,
            );
            self.rows.rejected.last_mut().expect("it was just added").line = Some(start.number);
        }
        true
    }
}

/// A comma comes last, since it may also be a decimal mark.
fn delimiter_of(row: &str, width: usize) -> u8 {
    let fits = |&delimiter: &u8| {
        let mut cells = Vec::new();
        csv::split(row, delimiter, &mut cells).is_ok() && cells.len() >= width
    };
    DELIMITERS.into_iter().rev().find(fits).filter(|_| width > 1).unwrap_or(b',')
}
