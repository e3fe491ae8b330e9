//! Recognises a line as a CSV header.

use super::other_rows;
use super::split::{DELIMITERS, take_row};
use crate::schema::resolver::{ColumnResolver, Purpose};
use crate::text::lines::Lines;

/// A line that may be a CSV header.
pub(crate) struct CsvHeader<'a> {
    /// The header's line number.
    pub(crate) line: u64,
    pub(crate) names: Vec<String>,
    pub(crate) delimiter: u8,
    /// The text below the header.
    pub(crate) body: Lines<'a>,
    /// How many of the names are recognised as the time, the event type or a schema's field.
    pub(crate) known_names: usize,
    /// Whether the line is certainly a header: it names the time and another known column, and no
    /// cell starts with a digit, as one would in a title row such as `Date,2024-03-09`.
    pub(crate) is_certain: bool,
}

impl<'a> CsvHeader<'a> {
    /// Parses the first row of `lines` as the header of another table in the same file. `None`
    /// unless it names a time and another known column, and holds no data.
    pub(crate) fn parse_later(
        lines: Lines<'a>,
        delimiter: u8,
        resolver: &ColumnResolver,
    ) -> Option<Self> {
        let delimiters = [delimiter].into_iter().chain(DELIMITERS);
        delimiters.filter_map(|it| Self::read(lines, it, resolver)).find(|header| {
            header.known_names > 1
                && header.names.iter().any(|name| resolver.could_be_time(name))
                && other_rows::has_only_words(header.names.iter().map(|name| name.trim()))
        })
    }

    /// Splits the first row of `lines` as a possible header. `None` if its quotes are invalid.
    pub(crate) fn read(
        mut lines: Lines<'a>,
        delimiter: u8,
        resolver: &ColumnResolver,
    ) -> Option<Self> {
        let line = lines.number;
        let names = take_row(&mut lines, delimiter)?;
        let has_time = names.iter().any(|name| resolver.could_be_time(name));
        let takes_any_name = has_time && resolver.purpose != Purpose::Events;
        let is_known = |name: &&String| {
            resolver.could_be_time(name)
                || resolver.is_type_or_field(name)
                || takes_any_name && name.starts_with(char::is_alphabetic)
        };
        let known_names = names.iter().filter(is_known).count();
        let is_certain = known_names > 1
            && has_time
            && !names.iter().any(|name| name.starts_with(|c: char| c.is_ascii_digit()));
        Some(Self { line, names, delimiter, body: lines, known_names, is_certain })
    }

    /// Whether the cells could be field names: there is at least one, and none looks like a number
    /// or markup.
    pub(crate) fn could_name_fields(&self) -> bool {
        let is_number = |name: &String| name.starts_with(|c: char| c.is_ascii_digit() || c == '-');
        let is_markup = |name: &String| name.starts_with('<') || name.contains(['=', '{']);
        !self.names.is_empty() && !self.names.iter().any(|name| is_number(name) || is_markup(name))
    }
}

/// The delimiter that an Excel `sep=;` line declares, if `text` starts with one.
pub(crate) fn declared_delimiter(text: &str) -> Option<&[u8]> {
    let declared = text.trim_start_matches('"').strip_prefix("sep=")?.as_bytes().get(..1)?;
    (declared[0].is_ascii() && !b"\"\n".contains(&declared[0])).then_some(declared)
}
