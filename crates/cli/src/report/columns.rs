//! A table with aligned columns, which may be printed a page at a time.

use std::io::{self, Write};

use super::text::printable;
use super::{ListFormat, write_json};

/// The widest that a column is padded, so that one long cell does not push the rest off the screen.
const MAX_WIDTH: usize = 40;

/// A table of `N` columns, which widen as rows are written.
pub(crate) struct Columns<const N: usize> {
    /// The headings, until they have been printed.
    headings: Option<[String; N]>,
    widths: [usize; N],
}

impl<const N: usize> Columns<N> {
    pub(crate) fn new(headings: [&str; N]) -> Self {
        Self { headings: Some(headings.map(str::to_owned)), widths: [0; N] }
    }

    /// Writes rows, with the headings before the first one. An empty table prints nothing.
    pub(crate) fn write(
        &mut self,
        out: &mut impl Write,
        rows: impl Iterator<Item = [String; N]>,
    ) -> io::Result<()> {
        let cell = |text: String| if text.is_empty() { "-".to_owned() } else { printable(&text) };
        let mut rows: Vec<_> = rows.map(|row| row.map(cell)).collect();
        if let Some(headings) = self.headings.take_if(|_| !rows.is_empty()) {
            rows.insert(0, headings);
        }
        for (column, width) in self.widths.iter_mut().enumerate() {
            let lengths = rows.iter().map(|row| row[column].chars().count().min(MAX_WIDTH));
            *width = lengths.fold(*width, usize::max);
        }
        rows.iter().try_for_each(|row| {
            let cells =
                row.iter().zip(self.widths).map(|(cell, width)| format!("{cell:<width$}  "));
            writeln!(out, "{}", cells.collect::<String>().trim_end())
        })
    }

    /// Prints items to standard output, as rows of this table or as JSON lines.
    pub(crate) fn print<T, J: serde::Serialize>(
        &mut self,
        format: ListFormat,
        mut items: impl Iterator<Item = T>,
        cells: impl Fn(T) -> [String; N],
        json: impl Fn(T) -> J,
    ) -> io::Result<()> {
        let out = &mut io::stdout().lock();
        match format {
            ListFormat::Table => self.write(out, items.map(cells)),
            ListFormat::Jsonl => items.try_for_each(|item| write_json(out, &json(item))),
        }
    }
}

/// Lays out rows with the first column aligned left and the others right. No row may have more
/// cells than the first.
pub(super) fn aligned(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: Vec<usize> = (0..rows[0].len()).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            let padding = " ".repeat(width - cell.chars().count());
            if column == 0 { format!("{cell}{padding}") } else { format!("  {padding}{cell}") }
        });
        cells.collect::<String>() + "\n"
    };
    rows.iter().map(line).collect()
}
