//! Turns a message of CSV rows, or of points (lines of InfluxDB's line protocol), into readings.

use super::body::Body;
use super::envelope::{Envelope, MappedHeader, line_id};
use super::parser::MessageParser;
use super::payload::Rejected;
use crate::cell::Cell;
use crate::error::Fault;
use crate::schema::layout::Layout;
use crate::syntax::csv::split::{DELIMITERS, split_row};
use crate::syntax::csv::table::CsvParser;
use crate::syntax::detect::{Detected, detect_format};
use crate::syntax::format::Format;
use crate::syntax::parser::RowParser;
use crate::syntax::row::ParsedRow;
use crate::text::lines::Lines;
use crate::time::notation::CountUnit;

/// The reading id for a timestamped point whose message has no id. InfluxDB clients resend points
/// freely, since InfluxDB ignores duplicates. Having an id lets such retries be dropped here too.
const POINT_ID: &str = "point";

/// The state of parsing one CSV table, or one sequence of points.
pub(super) struct TabularParser {
    parser: RowParser,
    format: Format,
    /// The header and the row of units, which are prepended to a rejected row so that it can be
    /// resent.
    heading: String,
    /// The line number of the first data row. Row ids are derived from offsets from this line.
    first_line: u64,
}

impl MessageParser {
    /// Adds the readings of a whole message of CSV or line protocol.
    pub(super) fn add_tabular(
        &mut self,
        body: &Body<'_>,
        format: Format,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let mut lines = body.lines();
        let Some(mut tabular) = self.open_tabular(&mut lines, format)? else { return Ok(()) };
        while !self.collector.is_full()
            && self.add_row(&mut tabular, &mut lines, Some(body), envelope)
        {}
        Ok(())
    }

    /// Creates the parser, and advances `lines` past any header. `None` if more text is needed to
    /// find the header, or if the text is empty.
    pub(super) fn open_tabular(
        &mut self,
        lines: &mut Lines<'_>,
        format: Format,
    ) -> Result<Option<TabularParser>, Fault> {
        let start = *lines;
        let parser = match format {
            Format::LineProtocol(_) => Some(RowParser::Points(Default::default())),
            _ => self.open_table(lines)?.map(|table| RowParser::Csv(table.into())),
        };
        let heading = start.rest[..start.rest.len() - lines.rest.len()].to_owned();
        self.collector.assembler.decimal_marks.expects_commas =
            parser.as_ref().is_some_and(RowParser::has_semicolons);
        Ok(parser.map(|parser| TabularParser { parser, format, heading, first_line: lines.number }))
    }

    /// Creates a CSV parser from the mapping's `columns`, or else from the header. `None` if the
    /// text is empty or more is needed.
    fn open_table(&mut self, lines: &mut Lines<'_>) -> Result<Option<CsvParser>, Fault> {
        let resolver = &mut self.collector.resolver;
        let names = self.mapper.as_ref().map_or(&[][..], |mapper| &mapper.source.columns);
        if !names.is_empty() {
            let Some(row) = { *lines }.find(|line| !line.trim().is_empty()) else {
                return Ok(None);
            };
            let layout = resolver.header_layout(names.to_vec()).map_err(Fault::bad_line)?;
            return Ok(Some(CsvParser::new(delimiter_of(row, names.len()), layout)));
        }
        let detected = detect_format(*lines, resolver);
        match detected.map_err(|why| Fault::bad_line(why.problem().clone()))? {
            None => Ok(None),
            Some(Detected::JsonLines) => Err(Fault::bad_line("this is JSON, not CSV")),
            Some(Detected::LineProtocol) => Err(Fault::bad_line("this is line protocol, not CSV")),
            Some(Detected::Csv(header)) => {
                CsvParser::after_header(&header, lines, resolver).map(Some).map_err(Fault::bad_line)
            }
        }
    }

    /// Adds or rejects the next row, and advances `lines` past it. Returns false if no complete row
    /// is available.
    pub(super) fn add_row(
        &mut self,
        tabular: &mut TabularParser,
        lines: &mut Lines<'_>,
        body: Option<&Body<'_>>,
        envelope: &Envelope<'_>,
    ) -> bool {
        if lines.rest.is_empty() {
            return false;
        }
        let start = *lines;
        let mut cells = Vec::<Cell>::new();
        let id = line_id(envelope.id, start.number - tabular.first_line);
        let mut envelope = Envelope { id: &id, ..*envelope };
        let row = tabular.parser.next_row(lines, &mut cells, &mut self.collector.resolver);
        let text = &start.rest[..start.rest.len() - lines.rest.len()];
        let added = match body.map_or(Ok(()), |body| body.check(text)).and(row) {
            Ok(ParsedRow::Unfinished) => return false,
            Ok(ParsedRow::Skipped) => Ok(()),
            Ok(ParsedRow::Header) => {
                text.clone_into(&mut tabular.heading);
                self.collector.assembler.decimal_marks.expects_commas =
                    tabular.parser.has_semicolons();
                Ok(())
            }
            Ok(ParsedRow::Units) => {
                tabular.heading += text;
                Ok(())
            }
            Ok(ParsedRow::Cells(layout)) => {
                if let Format::LineProtocol(precision) = tabular.format {
                    if let Some(unit) = precision.filter(|_| layout.time.main == 0) {
                        layout.time.notation.count_unit = CountUnit::Named(unit);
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
            let bytes = [tabular.heading.as_bytes(), original].concat();
            let piece = Rejected::new(fault, bytes, Some(tabular.format), &id);
            self.collector.push_rejected(Rejected { line: Some(start.number), ..piece });
        }
        true
    }

    /// Adds the reading for one parsed row, through the mapping if there is one.
    pub(super) fn add_cells(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        match &mut self.mapper {
            Some(mapper) => mapper.add_row(cells, layout, &mut self.collector, envelope),
            None => self.collector.add_flat(cells, layout, &MappedHeader::default(), envelope),
        }
    }
}

/// The delimiter that splits a headerless row into at least `width` cells. The comma is tried last,
/// since it may be a decimal mark.
fn delimiter_of(row: &str, width: usize) -> u8 {
    let fits = |&delimiter: &u8| {
        let mut cells = Vec::new();
        split_row(row, delimiter, &mut cells).is_ok() && cells.len() >= width
    };
    DELIMITERS.into_iter().rev().find(fits).filter(|_| width > 1).unwrap_or(b',')
}
