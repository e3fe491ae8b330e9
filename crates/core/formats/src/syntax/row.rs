//! What the parser of any text format returns for one row.

use crate::schema::layout::Layout;

/// The result of parsing the next row into cells.
pub(crate) enum ParsedRow<'a> {
    /// A row of data. The cells have been filled in, and this layout describes them.
    Cells(&'a mut Layout),
    /// A header, which names the columns of the following rows.
    Header,
    /// A row that gives the units of the following rows.
    Units,
    /// A row without data, such as a comment or a total.
    Skipped,
    /// The row continues in text that has not arrived yet. Nothing was consumed.
    Unfinished,
}
