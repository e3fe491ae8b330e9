//! Turns flat JSON objects into readings. A line with the same keys as an earlier one (its
//! template) takes a fast path.

use super::collector::{Collector, check_length};
use super::envelope::{Envelope, MappedHeader};
use super::reading_plan::ReadingPlan;
use crate::cell::Cell;
use crate::error::Fault;
use crate::syntax::json_lines::JsonLinesParser;
use crate::syntax::row::ParsedRow;
use crate::syntax::templates::Templates;
use crate::text::lines::{Lines, MAX_LINE_BYTES};

/// Parses flat JSON objects, whose members are a reading's fields.
#[derive(Default)]
pub(crate) struct FlatJsonParser {
    json: JsonLinesParser,
    /// The fast path's plan for each sequence of keys that has been seen.
    templates: Templates<ReadingPlan>,
    /// A reused buffer in which a multi-line object is joined into one line.
    line: String,
}

impl FlatJsonParser {
    /// Adds the reading of the next line's object to `collector`, and advances `lines`.
    #[inline]
    pub(crate) fn add_line<'a>(
        &mut self,
        lines: &mut Lines<'a>,
        cells: &mut Vec<Cell<'a>>,
        collector: &mut Collector,
        mapped: &MappedHeader<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let stands_alone = mapped.is_empty() && envelope.ty.is_empty() && envelope.entity.is_none();
        if stands_alone && self.add_from_template(lines, collector, envelope).is_some() {
            return Ok(());
        }
        let start = *lines;
        if lines.rest.len() > MAX_LINE_BYTES + 1 {
            let mut after = *lines;
            check_length(after.next().unwrap_or_default()).inspect_err(|_| *lines = after)?;
        }
        let ParsedRow::Cells(layout) = self.json.next_row(lines, cells, &mut collector.resolver)?
        else {
            return Ok(());
        };
        collector.add_flat(cells, layout, mapped, envelope)?;
        if stands_alone
            && self.templates.should_learn()
            && let Some(plan) = ReadingPlan::new(cells, layout, collector)
        {
            self.templates.learn(start, layout.ty, plan);
        }
        Ok(())
    }

    /// Adds the next line's reading on the fast path. `None` if the line needs the general path.
    #[inline(never)]
    fn add_from_template(
        &mut self,
        lines: &mut Lines<'_>,
        collector: &mut Collector,
        envelope: &Envelope<'_>,
    ) -> Option<()> {
        self.templates
            .read(lines, |plan, line, scalars| plan.apply(line, scalars, envelope, collector))
    }

    /// Adds the reading of the valid JSON `json` to `collector`. Fails unless it is an object.
    pub(crate) fn add(
        &mut self,
        json: &str,
        collector: &mut Collector,
        mapped: &MappedHeader<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        if !json.starts_with('{') {
            let predicate = "is not a JSON object; other shapes need a mapping";
            return Err(Fault::bad_value(json, predicate));
        }
        let mut line = std::mem::take(&mut self.line);
        line.clear();
        // Valid JSON has line feeds only between tokens, so they can be removed.
        line.extend(json.split('\n').chain(["\n"]));
        let mut lines = Lines { rest: &line, number: 1, is_final: true };
        let added = self.add_line(&mut lines, &mut Vec::new(), collector, mapped, envelope);
        self.line = line;
        added
    }
}
