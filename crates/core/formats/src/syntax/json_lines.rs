//! Parses JSON lines into rows of cells.
//!
//! `serde_json` parses the first line with each sequence of keys, and any line that is unusual or
//! invalid. The rest take the fast path of [`SkeletonTrie`].

use super::row::ParsedRow;
use crate::cell::Cell;
use crate::error::{ErrorKind, Fault, Problem, Quoted, Recovery};
use crate::json::document::{keys_and_values, syntax_fault, valid_cell};
use crate::json::skeleton::{Separators, SkeletonTrie};
use crate::schema::layout::Layout;
use crate::schema::resolver::ColumnResolver;
use crate::text::lines::{Lines, is_comment};

/// If a file starts with this many objects that all lack a time, reading stops.
const MAX_OPENING_OBJECTS_WITHOUT_TIME: usize = 5;

#[derive(Default)]
pub(crate) struct JsonLinesParser {
    /// The column layout for each sequence of keys seen so far.
    skeletons: SkeletonTrie<Layout>,
    objects_without_time: usize,
}

impl JsonLinesParser {
    /// Parses the next line into `cells`, and advances `lines` past it.
    #[inline]
    pub(crate) fn next_row<'a>(
        &mut self,
        lines: &mut Lines<'a>,
        cells: &mut Vec<Cell<'a>>,
        resolver: &mut ColumnResolver,
    ) -> Result<ParsedRow<'_>, Fault> {
        let text = lines.rest;
        cells.clear();
        if let Some((skeleton, bytes)) =
            self.skeletons.scan(text, |_, value| cells.push(value.cell(text)))
        {
            lines.advance(bytes, 1);
            return Ok(ParsedRow::Cells(self.skeletons.data(skeleton)));
        }
        let line = lines.next().expect("the text ends in a line feed");
        let is_empty = line.trim().is_empty() || is_comment(line);
        if is_empty { Ok(ParsedRow::Skipped) } else { self.parse(line, cells, resolver) }
    }

    /// The general path: parses a line with `serde_json`, and caches the layout of its keys.
    #[inline(never)]
    fn parse<'a>(
        &mut self,
        line: &'a str,
        cells: &mut Vec<Cell<'a>>,
        resolver: &mut ColumnResolver,
    ) -> Result<ParsedRow<'_>, Fault> {
        // Concatenated files leave byte-order marks at the start of lines.
        let json = line.trim_start_matches('\u{feff}').trim_ascii_end();
        let parts = keys_and_values(json).map_err(|error| syntax_fault(&error))?;
        let members = parts.as_chunks().0;
        cells.clear();
        for [_, value] in members {
            cells.push(valid_cell(value)?);
        }

        let separators =
            Separators::around(line, members.iter().map(|[_, value]| *value).enumerate());
        let skeleton = match self.skeletons.find(&separators) {
            Some(skeleton) => skeleton,
            None => {
                let keys = members.iter().map(|[key, _]| Ok(valid_cell(key)?.text.into_owned()));
                let layout = resolver.object_layout(keys.collect::<Result<_, Fault>>()?);
                let layout = layout.map_err(|reason| self.missing_time_fault(reason, members))?;
                self.skeletons.insert(&separators, layout)
            }
        };
        Ok(ParsedRow::Cells(self.skeletons.data(skeleton)))
    }

    /// Counts an object that has no time, and returns its fault. The fault stops the reader if the
    /// file has had only such objects, and too many of them.
    fn missing_time_fault(&mut self, mut reason: Problem, members: &[[&str; 2]]) -> Fault {
        if let Some([key, _]) = members.iter().find(|[_, value]| opens_array_of_objects(value)) {
            let key = Quoted(key.trim_matches('"'));
            let advice =
                format!("if the events are inside {key}, pick them out with a mapping's `each`");
            reason = format!("{}; {advice}", reason.cause).into();
        }
        self.objects_without_time += 1;
        let gives_up = self.skeletons.is_empty()
            && self.objects_without_time >= MAX_OPENING_OBJECTS_WITHOUT_TIME;
        let recovery = if gives_up { Recovery::Stop(ErrorKind::Columns) } else { Recovery::Skip };
        Fault::new(recovery, reason)
    }
}

fn opens_array_of_objects(json: &str) -> bool {
    json.strip_prefix('[').is_some_and(|items| items.trim_start().starts_with('{'))
}
