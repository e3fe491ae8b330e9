//! The flags for time ranges and paging, which the commands that list stored items share.

use std::num::NonZeroU32;

use portent_proto::console::v1::Page;

use crate::flags::parse_time;

/// `--since` and `--until`, in epoch milliseconds.
#[derive(clap::Args)]
pub(crate) struct TimeRange {
    /// The start of the time range: 2026-03-01T08:00:00Z, 2026-03-01 (UTC), epoch ms, or 2h (ago)
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub(crate) since: Option<i64>,

    /// The end of the time range (exclusive), in the same forms as --since
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub(crate) until: Option<i64>,
}

#[derive(clap::Args)]
pub(crate) struct Paging {
    /// The maximum number of items to list
    #[arg(long, value_name = "N", default_value = "100")]
    limit: NonZeroU32,

    /// List all items, with no limit
    #[arg(long, conflicts_with = "limit")]
    all: bool,

    /// Continue an earlier listing, from the page token that it printed
    #[arg(long, value_name = "TOKEN")]
    page: Option<String>,
}

impl Paging {
    /// Requests pages until the end, or until the limit, where it prints how to go on. Returns the
    /// item count. `show` fetches and prints a page, and returns its count and the next token.
    pub(crate) async fn for_each_page(
        &self,
        mut show: impl AsyncFnMut(Page) -> anyhow::Result<(usize, String)>,
    ) -> anyhow::Result<u64> {
        let limit = if self.all { u64::MAX } else { self.limit.get().into() };
        let mut token = self.page.clone().unwrap_or_default();
        let mut total = 0;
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
