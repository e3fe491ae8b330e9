//! The commands that manage an installation's rules, catalog, data sets and tuning jobs, and their
//! shared code for creating and listing versions.

pub(crate) mod catalog;
pub(crate) mod datasets;
pub(crate) mod jobs;
mod limits;
pub(crate) mod rules;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, bail};
use portent_proto::console::v1::{ChangeOptions, Laggard, Page, Receipt, Version};

use crate::flags::parse_duration;
use crate::listing::Paging;
use crate::report::{Columns, ListFormat, printable, timestamp_ms};

// The flags of every command that stores a new version of a rule set or of the catalog.
#[derive(clap::Args)]
struct ChangeArgs {
    /// A note to record with the new version in the history
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,

    /// How long to wait for every partition to run the new version
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "60s")]
    timeout: Duration,

    /// Return as soon as the version is stored, without waiting for the partitions to run it
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,
}

#[derive(clap::Args)]
struct HistoryArgs {
    #[command(flatten)]
    paging: Paging,

    /// The output format
    #[arg(long, value_enum, default_value_t = ListFormat::Table)]
    format: ListFormat,
}

/// A version of a rule set or of the catalog, as a line of JSON output.
#[derive(serde::Serialize)]
struct JsonVersion<'a> {
    /// The rule set's name. Given only in a list of sets.
    #[serde(skip_serializing_if = "Option::is_none")]
    set: Option<&'a str>,
    version: u64,
    /// The version's position in the log of all changes to rule sets and the catalog.
    change: u64,
    /// When the version was made, in epoch milliseconds.
    time: i64,
    /// The size of the version's text.
    bytes: u64,
    /// Whether this version is the removal of the rule set.
    removed: bool,
    note: &'a str,
    author: &'a str,
    /// Whether the version came from a file that the console watches.
    from_file: bool,
}

impl ChangeArgs {
    fn options(&self) -> Option<ChangeOptions> {
        let wait_ms = if self.no_wait { 0 } else { self.timeout.as_millis().max(1) };
        Some(ChangeOptions {
            note: self.note.clone().unwrap_or_default(),
            wait_ms: Some(u32::try_from(wait_ms).unwrap_or(u32::MAX)),
        })
    }

    /// Prints the result of a change to `name`, a rule set or the catalog. Fails if the receipt
    /// lists partitions in which the change has not yet taken effect.
    fn report(&self, name: &str, receipt: Option<Receipt>) -> anyhow::Result<()> {
        let Receipt { version, unchanged, behind } = receipt.unwrap_or_default();
        let version = version.context("the console's answer has no version")?;
        let removal = if version.source_bytes == 0 { ", its removal," } else { "" };
        let subject = format!("{}: version {}{removal}", printable(name), version.number);
        if !behind.is_empty() {
            let laggards: Vec<_> = behind.iter().map(describe_laggard).collect();
            bail!(
                "{subject} is stored, but is not yet in effect everywhere; it will be once the \
                 semantic and matcher services catch up\nbehind: {}",
                laggards.join("; ")
            );
        }
        let state = if self.no_wait { "stored" } else { "in effect" };
        let already = if unchanged { "already " } else { "" };
        Ok(writeln!(io::stdout(), "{subject} is {already}{state}")?)
    }
}

/// Describes the partitions that are behind, as in "matcher, partitions 0-3, 7".
fn describe_laggard(Laggard { stage, partitions }: &Laggard) -> String {
    let runs = partitions.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let plural = if partitions.len() == 1 { "" } else { "s" };
    format!("{}, partition{plural} {}", printable(stage), runs.collect::<Vec<_>>().join(", "))
}

impl HistoryArgs {
    /// Prints a history of versions. `fetch` gives a page of them, and the next page's token.
    async fn print(
        &self,
        mut fetch: impl AsyncFnMut(Page) -> anyhow::Result<(Vec<Version>, String)>,
    ) -> anyhow::Result<()> {
        let mut table = Columns::new(["version", "time", "size", "by", "note"]);
        let listed = self.paging.for_each_page(async |page| {
            let (versions, next) = fetch(page).await?;
            table.print(self.format, versions.iter(), version_cells, |version| {
                version_json(None, version)
            })?;
            Ok((versions.len(), next))
        });
        listed.await.map(drop)
    }
}

/// A version's table row: its number, time, size, author and note.
fn version_cells(version: &Version) -> [String; 5] {
    let size = match version.source_bytes {
        0 => "removed".to_owned(),
        bytes => bytesize::ByteSize(bytes).to_string(),
    };
    let time = timestamp_ms(version.time_ms);
    let is_from_file = version.from_file && version.author.is_empty();
    let author = if is_from_file { "a file".to_owned() } else { version.author.clone() };
    [version.number.to_string(), time, size, author, version.note.clone()]
}

fn version_json<'a>(set: Option<&'a str>, version: &'a Version) -> JsonVersion<'a> {
    JsonVersion {
        set,
        version: version.number,
        change: version.change,
        time: version.time_ms,
        bytes: version.source_bytes,
        removed: version.source_bytes == 0,
        note: &version.note,
        author: &version.author,
        from_file: version.from_file,
    }
}

/// Prints the text of rules or of a catalog: byte for byte, except that control characters are
/// escaped on a terminal.
fn print_source(source: &str) -> io::Result<()> {
    let mut out = io::stdout();
    if !io::IsTerminal::is_terminal(&out) {
        return out.write_all(source.as_bytes()).and_then(|()| out.flush());
    }
    source.lines().try_for_each(|line| writeln!(out, "{}", printable(&line.replace('\t', "    "))))
}
