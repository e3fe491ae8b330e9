//! How results and summaries are printed.

mod columns;
mod evidence;
mod jsonl;
mod line;
mod scorecard;
mod summary;
mod table;
mod text;

pub(crate) use self::columns::Columns;
pub(crate) use self::evidence::{evidence_json, write_evidence};
pub(crate) use self::jsonl::write_json;
pub(crate) use self::line::{Fields, LineBody, ResultLine};
pub(crate) use self::scorecard::{scorecard_json, write_scorecard};
pub(crate) use self::summary::RunTotals;
pub(crate) use self::table::ResultTable;
pub(crate) use self::text::{counted, period, printable, timestamp, timestamp_ms, variant_name};

/// The values of `--format` for commands that print many results.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum ListFormat {
    /// A table for people to read
    Table,
    /// One JSON object per line
    Jsonl,
}

/// The values of `--format` for commands whose JSON output is one object.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum ObjectFormat {
    /// A table for people to read
    Table,
    /// One JSON object
    Json,
}
