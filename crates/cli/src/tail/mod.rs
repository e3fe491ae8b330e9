//! `portent tail`: prints an installation's matches and forecasts, as `portent run` prints them.

mod watch_client;

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::ensure;
use portent_proto::console::v1::{ForecastSelection, Gap, GapCause, WatchRequest, WatchResponse};

pub(crate) use self::watch_client::WatchClient;
use crate::client::Server;
use crate::flags::{ForecastFilter, parse_duration};
use crate::report::{ListFormat, ResultLine, ResultTable, counted, printable, write_json};

#[derive(clap::Args)]
pub(crate) struct TailArgs {
    /// Begin with the oldest results that are still stored
    #[arg(long)]
    from_start: bool,

    /// The output format
    #[arg(long, value_enum, default_value_t = ListFormat::Table)]
    format: ListFormat,

    /// Exit once no result has come for this long, not counting outages
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    idle_exit: Option<Duration>,

    /// Which forecasts to print
    #[arg(long, value_enum, default_value_t = ForecastFilter::First)]
    forecasts: ForecastFilter,

    /// Also print each result's id, rule set, version and entity
    #[arg(long)]
    ids: bool,

    #[command(flatten)]
    server: Server,
}

/// Reports and counts gaps: results that the console could not send, as they were removed or
/// malformed.
#[derive(Default)]
struct Gaps {
    /// How many gaps have lost results, not counting results removed before the watch began.
    losses: u64,
    /// The streams for which "older ... are no longer stored" has already been printed.
    streams_noted: BTreeSet<String>,
}

pub(crate) async fn tail(args: &TailArgs) -> anyhow::Result<()> {
    let forecasts = match args.forecasts {
        ForecastFilter::Off => ForecastSelection::Unspecified,
        ForecastFilter::First => ForecastSelection::First,
        ForecastFilter::All => ForecastSelection::All,
    };
    let request = WatchRequest {
        matches: true,
        forecasts: forecasts.into(),
        from_start: args.from_start,
        ..WatchRequest::default()
    };
    let mut watch = WatchClient::start(&args.server, request).await?;
    eprintln!("following from {}", if args.from_start { "the start" } else { "now" });

    let (mut table, mut gaps) = (ResultTable::default(), Gaps::default());
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    while args.idle_exit.is_none_or(|limit| watch.idle() < limit) {
        let response = watch.next().await?;
        response.gaps.iter().for_each(|gap| gaps.report(gap));
        for line in lines(&response) {
            let line = ResultLine { origin: line.origin.filter(|_| args.ids), ..line };
            match args.format {
                ListFormat::Table => table.write(&mut out, line)?,
                ListFormat::Jsonl => write_json(&mut out, &line)?,
            }
        }
        out.flush()?;
    }
    ensure!(gaps.losses == 0, "the results have {}", counted(gaps.losses, "gap"));
    Ok(())
}

/// The lines for a response: its matches and cancellations, and then its forecasts.
///
/// A cancellation of a match in this response comes right after that match. Cancellations of
/// earlier responses' matches come first, so that a match that a correction has found again follows
/// its cancellation.
pub(crate) fn lines(response: &WatchResponse) -> impl Iterator<Item = ResultLine<'_>> {
    let WatchResponse { matches, cancellations, reports, .. } = response;
    let mut by_id: HashMap<_, _> =
        cancellations.iter().map(|cancelled| (&cancelled.id, cancelled)).collect();
    let pairs = Vec::from_iter(matches.iter().map(|row| (row, by_id.remove(&row.id))));
    let earlier = cancellations.iter().filter(move |cancelled| by_id.contains_key(&cancelled.id));
    let own = pairs.into_iter().flat_map(|(row, cancelled)| {
        std::iter::once(ResultLine::of_match(row)).chain(cancelled.map(ResultLine::of_cancellation))
    });
    earlier
        .map(ResultLine::of_cancellation)
        .chain(own)
        .chain(reports.iter().filter_map(ResultLine::of_report))
}

impl Gaps {
    /// Prints a gap on standard error, and counts it if results were lost.
    fn report(&mut self, gap: &Gap) {
        let stream = printable(&gap.stream);
        let sequence = gap.sequence;
        let loss = match gap.cause() {
            GapCause::History => {
                if self.streams_noted.insert(stream.clone()) {
                    eprintln!("note: older {stream} are no longer stored");
                }
                return;
            }
            GapCause::Malformed => format!("message {sequence} of the {stream} is malformed"),
            _ => format!(
                "some {stream}, up to message {sequence}, were removed before they were read"
            ),
        };
        self.losses += 1;
        eprintln!("error: {loss}");
    }
}

#[cfg(test)]
mod tests {
    use portent_proto::r#match::v1::Match;

    use super::*;

    #[test]
    fn a_cancellation_has_a_matchs_json_keys_and_precedes_the_match_that_replaces_it() {
        let row =
            |id: &str, late| Match { id: id.to_owned(), time_ms: 5, late, ..Match::default() };
        let response = WatchResponse {
            matches: vec![row("b", true), row("c", true)],
            cancellations: vec![row("a", false), row("b", false)],
            ..WatchResponse::default()
        };
        let lines = lines(&response).map(|line| serde_json::to_value(line).unwrap());
        let printed = lines.map(|line| {
            assert!(line["rule"].is_string() && line["time"] == 5 && line["fields"].is_object());
            format!("{} {} {}", line["kind"], line["id"], line["late"]).replace('"', "")
        });
        let expected =
            ["cancellation a null", "match b true", "cancellation b null", "match c true"];
        assert_eq!(Vec::from_iter(printed), expected);
    }
}
