//! The rows of a table, or points of line protocol, to readings.

use super::Format;
use super::body::Body;
use super::pieces::{Pieces, line_id};
use super::rows::{Envelope, Mapped};
use crate::cell::{Cell, Row};
use crate::csv::{self, Table};
use crate::cutter::Cutter;
use crate::error::Fault;
use crate::layout::Layout;
use crate::sniff::{DELIMITERS, Sniffed, sniff};
use crate::text::Lines;
use crate::time::Count;

/// InfluxDB keeps one point for a series and a time, so its clients resend freely. With an id,
/// a point that comes again counts once here too.
const POINT_ID: &str = "point";

pub(super) struct Sheet {
    cutter: Cutter,
    format: Format,
    /// Its header and its units, which a rejected row needs to be read again.
    heading: String,
    /// Rows are counted from here for their ids.
    first_line: u64,
}

impl Pieces {
    pub(super) fn add_sheet(
        &mut self,
        body: &Body<'_>,
        format: Format,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let mut lines = body.lines();
        let Some(mut sheet) = self.open_sheet(&mut lines, format)? else { return Ok(()) };
        while !self.rows.is_full() && self.add_row(&mut sheet, &mut lines, Some(body), envelope) {}
        Ok(())
    }

    /// Moves past any header. Gives `None` if it takes more text to find it, or if there is none.
    pub(super) fn open_sheet(
        &mut self,
        lines: &mut Lines<'_>,
        format: Format,
    ) -> Result<Option<Sheet>, Fault> {
        let start = *lines;
        let cutter = match format {
            Format::LineProtocol(_) => Some(Cutter::Points(Default::default())),
            _ => self.open_table(lines)?.map(|table| Cutter::Csv(table.into())),
        };
        let heading = start.rest[..start.rest.len() - lines.rest.len()].to_owned();
        self.rows.assembler.marks.expects_commas =
            cutter.as_ref().is_some_and(Cutter::has_semicolons);
        Ok(cutter.map(|cutter| Sheet { cutter, format, heading, first_line: lines.number }))
    }

    fn open_table(&mut self, lines: &mut Lines<'_>) -> Result<Option<Table>, Fault> {
        let columns = &mut self.rows.columns;
        let names = self.mapper.as_ref().map_or(&[][..], |mapper| &mapper.source.columns);
        if !names.is_empty() {
            let Some(row) = { *lines }.find(|line| !line.trim().is_empty()) else {
                return Ok(None);
            };
            let layout = columns.header_layout(names.to_vec()).map_err(Fault::bad_line)?;
            return Ok(Some(Table::new(delimiter_of(row, names.len()), layout)));
        }
        match sniff(*lines, columns).map_err(|why| Fault::bad_line(why.problem().clone()))? {
            None => Ok(None),
            Some(Sniffed::JsonLines) => Err(Fault::bad_line("this is JSON, not CSV")),
            Some(Sniffed::LineProtocol) => Err(Fault::bad_line("this is line protocol, not CSV")),
            Some(Sniffed::Csv(header)) => {
                Table::below(&header, lines, columns).map(Some).map_err(Fault::bad_line)
            }
        }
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
        let mut envelope = Envelope { id: &id, ..*envelope };
        let row = sheet.cutter.next_row(lines, &mut cells, &mut self.rows.columns);
        let text = &start.rest[..start.rest.len() - lines.rest.len()];
        let added = match body.map_or(Ok(()), |body| body.check(text)).and(row) {
            Ok(Row::Unfinished) => return false,
            Ok(Row::Skipped) => Ok(()),
            Ok(Row::Header) => {
                text.clone_into(&mut sheet.heading);
                self.rows.assembler.marks.expects_commas = sheet.cutter.has_semicolons();
                Ok(())
            }
            Ok(Row::Units) => {
                sheet.heading += text;
                Ok(())
            }
            Ok(Row::Cells(layout)) => {
                if let Format::LineProtocol(precision) = sheet.format {
                    if let Some(unit) = precision.filter(|_| layout.time.main == 0) {
                        layout.time.notation.count = Count::Named(unit);
                    }
                    if id.is_empty() && body.is_some() && !cells[0].is_blank() {
                        envelope.id = POINT_ID;
                    }
                }
                self.add_cells(&cells, layout, &envelope)
            }
            Err(fault) => Err(fault),
        };
        if let Err(fault) = added {
            let original = body.map_or(text.as_bytes(), |body| body.original(text));
            self.rows.reject(
                fault,
                [sheet.heading.as_bytes(), original].concat(),
                sheet.format,
                &id,
            );
            self.rows.rejected.last_mut().expect("it was just added").line = Some(start.number);
        }
        true
    }

    pub(super) fn add_cells(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        match &mut self.mapper {
            Some(mapper) => mapper.add_row(cells, layout, &mut self.rows, envelope),
            None => self.rows.add_flat(cells, layout, &Mapped::default(), envelope),
        }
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
