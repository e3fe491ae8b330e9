//! What the commands that list stored things share: flags for time and for paging.

use std::num::NonZeroU32;

use portent_proto::console::v1::Page;

/// `--since` and `--until`, in epoch milliseconds.
#[derive(clap::Args)]
pub(crate) struct TimeRange {
    /// From this time on: 2026-03-01T08:00:00Z, 2026-03-01 (UTC), epoch milliseconds, or 2h (ago)
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub(crate) since: Option<i64>,

    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub(crate) until: Option<i64>,
}

#[derive(clap::Args)]
pub(crate) struct Paging {
    /// How many to list
    #[arg(long, value_name = "N", default_value = "100")]
    limit: NonZeroU32,

    /// List them all
    #[arg(long, conflicts_with = "limit")]
    all: bool,

    /// Go on where an earlier listing ended
    #[arg(long, value_name = "TOKEN")]
    page: Option<String>,
}

pub(crate) fn parse_time(text: &str) -> Result<i64, &'static str> {
    let text = text.trim();
    let instant = || text.parse::<jiff::Timestamp>().ok();
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let ago = || {
        let period = humantime::parse_duration(text.trim_end_matches("ago").trim_end()).ok()?;
        jiff::Timestamp::now().checked_sub(period).ok()
    };
    let written = || instant().or_else(in_utc).or_else(ago).map(jiff::Timestamp::as_millisecond);
    let time_ms = text.parse().ok().or_else(written);
    time_ms.ok_or("write it like 2026-03-01T08:00:00Z, 2026-03-01, 1772352000000 or 2h")
}

impl Paging {
    /// Asks for pages until the limit or the end, and returns how many items there were.
    /// `show` returns how many it showed of its page, and the next page's token.
    pub(crate) async fn walk(
        &self,
        mut show: impl AsyncFnMut(Page) -> anyhow::Result<(usize, String)>,
    ) -> anyhow::Result<u64> {
        let limit = if self.all { u64::MAX } else { self.limit.get().into() };
        let (mut token, mut total) = (self.page.clone().unwrap_or_default(), 0);
        loop {
            let size = u32::try_from(limit - total).unwrap_or(u32::MAX);
            let (shown, next) = show(Page { size, token }).await?;
            (token, total) = (next, total + shown as u64);
            if token.is_empty() {
                return Ok(total);
            }
            if total >= limit {
                eprintln!("for older ones, add --page {}", crate::report::printable(&token));
                return Ok(total);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_be_written_in_several_ways() {
        for text in ["2026-03-01", "2026-03-01 00:00", "2026-03-01T01:00:00+01:00", "1772323200000"]
        {
            assert_eq!(parse_time(text), Ok(1_772_323_200_000), "{text}");
        }
        let two_hours_ago = parse_time("2h ago").unwrap();
        assert!((7_200_000..7_800_000).contains(&(portent_bus::now_ms() - two_hours_ago)));
        assert!(parse_time("yesterday").is_err() && parse_time("2026-02-30").is_err());
    }
}
