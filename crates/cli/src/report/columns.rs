//! A table of stored things, which may be printed a page at a time.

use std::io::{self, Write};

use super::printable;

/// One long cell should not push every row's later cells off the screen.
const MAX_WIDTH: usize = 40;

pub(crate) struct Columns<const N: usize> {
    /// Until they have been printed.
    headings: Option<[String; N]>,
    widths: [usize; N],
}

impl<const N: usize> Columns<N> {
    pub(crate) fn new(headings: [&str; N]) -> Self {
        Self { headings: Some(headings.map(str::to_owned)), widths: [0; N] }
    }

    /// The headings come with the first row.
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
}
