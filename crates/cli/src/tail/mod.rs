//! `portent tail`: an installation's matches and forecasts, printed as `portent run` prints them.

mod follower;

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::ensure;
use portent_proto::console::v1::{ForecastSelection, Gap, GapCause, WatchRequest, WatchResponse};

pub(crate) use self::follower::Follower;
use crate::client::Server;
use crate::report::{Format, Line, Table, counted, printable, write_json};
use crate::run::Forecasts;
use crate::simulate::parse_duration;

#[derive(clap::Args)]
pub(crate) struct TailArgs {
    /// Begin with the oldest results that are still stored
    #[arg(long)]
    from_start: bool,

    /// How to print results
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,

    /// End once there has been no result for this long, outages aside
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    idle_exit: Option<Duration>,

    /// Which forecasts to print
    #[arg(long, value_enum, default_value_t = Forecasts::First)]
    forecasts: Forecasts,

    /// Add each result's id, rule set, version and entity
    #[arg(long)]
    ids: bool,

    #[command(flatten)]
    server: Server,
}

#[derive(Default)]
struct Gaps {
    losses: u64,
    /// The streams whose history has had its note.
    noted: BTreeSet<String>,
}

pub(crate) async fn tail(args: &TailArgs) -> anyhow::Result<()> {
    let forecasts = match args.forecasts {
        Forecasts::Off => ForecastSelection::Unspecified,
        Forecasts::First => ForecastSelection::First,
        Forecasts::All => ForecastSelection::All,
    };
    let request = WatchRequest {
        matches: true,
        forecasts: forecasts.into(),
        from_start: args.from_start,
        ..WatchRequest::default()
    };
    let mut follower = Follower::start(&args.server, request).await?;
    eprintln!("following from {}", if args.from_start { "the start" } else { "now" });

    let (mut table, mut gaps) = (Table::default(), Gaps::default());
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    while args.idle_exit.is_none_or(|limit| follower.idle() < limit) {
        let response = follower.next().await?;
        response.gaps.iter().for_each(|gap| gaps.report(gap));
        for line in lines(&response) {
            let line = Line { origin: line.origin.filter(|_| args.ids), ..line };
            match args.format {
                Format::Table => table.write(&mut out, line)?,
                Format::Jsonl => write_json(&mut out, &line)?,
            }
        }
        out.flush()?;
    }
    ensure!(gaps.losses == 0, "the results have {}", counted(gaps.losses, "gap"));
    Ok(())
}

/// A response's matches, then its cancellations, and then its forecasts.
pub(crate) fn lines(response: &WatchResponse) -> impl Iterator<Item = Line<'_>> {
    let matches = response.matches.iter().map(Line::of_match);
    let cancellations = response.cancellations.iter().map(Line::of_cancellation);
    matches.chain(cancellations).chain(response.reports.iter().filter_map(Line::of_report))
}

impl Gaps {
    fn report(&mut self, gap: &Gap) {
        let (stream, sequence) = (printable(&gap.stream), gap.sequence);
        let loss = match gap.cause() {
            GapCause::History => {
                if self.noted.insert(stream.clone()) {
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
