//! `portent dead-letters`: lists rejected input, and sends it to ingest again.

use std::borrow::Cow;
use std::collections::HashSet;

use anyhow::{Context, bail};
use portent_ingest::IngestCounts;
use portent_proto::console::v1::{ListDeadLettersRequest, Page};
use portent_proto::reading::v1::DeadLetter;
use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, Url};

use crate::client::{ConsoleClient, Server};
use crate::listing::{Paging, TimeRange};
use crate::report::{Columns, ListFormat, counted, timestamp_ms};
use crate::send::{self, IngestAddress, RetryArgs};

const MAX_PAYLOAD_CHARS_SHOWN: usize = 120;

#[derive(clap::Args)]
pub(crate) struct DeadLettersArgs {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the dead letters (rejected input), newest first
    List {
        #[command(flatten)]
        filters: Filters,
        #[command(flatten)]
        paging: Paging,
        /// The output format
        #[arg(long, value_enum, default_value_t = ListFormat::Table)]
        format: ListFormat,
    },
    /// Resend the input that ingest rejected, oldest first, to be read by the current mapping
    Resend {
        /// The address of ingest, as given to its --http-listen
        #[arg(long, env = "PORTENT_TO", value_name = "URL", hide_env_values = true)]
        to: IngestAddress,
        /// The mapping's source to read the letters with [default: chosen as when they arrived]
        #[arg(long, value_name = "NAME")]
        through: Option<String>,
        #[command(flatten)]
        filters: Filters,
        #[command(flatten)]
        retry: RetryArgs,
    },
}

#[derive(clap::Args)]
struct Filters {
    #[command(flatten)]
    time: TimeRange,

    /// Select only the dead letters from this source, protocol or service
    #[arg(long, value_name = "NAME")]
    source: Option<String>,

    /// Select only the dead letters from this MQTT topic or NATS subject
    #[arg(long)]
    topic: Option<String>,

    /// Select only the dead letters whose reason contains this text
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    /// Select only the dead letter with this id; may be repeated
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<String>,
}

/// A dead letter as a line of JSON output.
#[derive(serde::Serialize)]
struct JsonLetter<'a> {
    id: &'a str,
    /// When the input arrived, in epoch milliseconds.
    time: i64,
    source: &'a str,
    protocol: &'a str,
    topic: &'a str,
    reason: &'a str,
    content_type: &'a str,
    payload: Cow<'a, str>,
    /// Whether the payload was too long to be stored whole.
    truncated: bool,
}

pub(crate) async fn dead_letters(args: DeadLettersArgs) -> anyhow::Result<()> {
    let mut client = args.server.connect().await?;
    match args.action {
        Action::List { filters, paging, format } => {
            let mut table = Columns::new(["time", "id", "source", "topic", "reason", "payload"]);
            let listed = paging.for_each_page(async |page| {
                let (letters, next) = filters.fetch(&args.server, &mut client, page).await?;
                table.print(format, letters.iter(), table_cells, to_json)?;
                Ok((letters.len(), next))
            });
            if listed.await? == 0 {
                eprintln!("no dead letters");
            }
            Ok(())
        }
        Action::Resend { to: IngestAddress::Http(url), through, filters, retry } => {
            let mut letters = Vec::new();
            let mut page = Page { size: u32::MAX, token: String::new() };
            loop {
                let found;
                (found, page.token) =
                    filters.fetch(&args.server, &mut client, page.clone()).await?;
                letters.extend(found);
                if page.token.is_empty() {
                    let client = args.server.credentials.http_client(&url)?;
                    return resend(letters, &client, &url, through.as_deref(), retry).await;
                }
            }
        }
        Action::Resend { .. } => bail!("dead letters are resent over http:// or https:// only"),
    }
}

impl Filters {
    /// Fetches one page of the letters that pass the filters, and the next page's token.
    async fn fetch(
        &self,
        server: &Server,
        client: &mut ConsoleClient,
        page: Page,
    ) -> anyhow::Result<(Vec<DeadLetter>, String)> {
        let request = ListDeadLettersRequest {
            page: Some(page),
            since_ms: self.time.since,
            until_ms: self.time.until,
            source: self.source.clone().unwrap_or_default(),
            topic: self.topic.clone().unwrap_or_default(),
            reason: self.reason.clone().unwrap_or_default(),
            ids: self.ids.clone(),
        };
        let found = server.answer(client.list_dead_letters(request).await)?;
        Ok((found.letters, found.next_page_token))
    }
}

/// Resends letters to ingest. Truncated letters are left out. So are letters that a service after
/// ingest rejected: other rules have already seen their readings, and would count them twice.
async fn resend(
    mut letters: Vec<DeadLetter>,
    client: &reqwest::Client,
    url: &Url,
    through: Option<&str>,
    retry: RetryArgs,
) -> anyhow::Result<()> {
    let left = letters.extract_if(.., |letter| letter.truncated || letter.protocol.is_empty());
    if let left @ 1.. = left.count() as u64 {
        eprintln!("Left out {}: cut short, or not rejected by ingest.", counted(left, "letter"));
    }
    // Input that was resent and rejected again has more than one dead letter. Send it only once.
    let mut seen = HashSet::new();
    letters.reverse();
    letters.retain(|l| seen.insert((l.id.clone(), l.topic.clone(), l.payload.clone())));

    let mut counts = IngestCounts::default();
    for letter in &letters {
        let post = || with_payload(client.post(resend_url(url, letter, through)), letter);
        let progress = || format!("stopped with {} sent", counted(counts.accepted, "reading"));
        let answer = send::post_with_retries(post, retry).await.with_context(progress)?;
        counts.add(&answer);
    }
    send::report_counts(&counts)
}

/// Ingest's URL, with the letter's arrival time, source and topic as query parameters. `through`,
/// if given, is used as the source instead.
fn resend_url(url: &Url, letter: &DeadLetter, through: Option<&str>) -> Url {
    let mut url = url.clone();
    // Pass the letter's source (its message shape in the mapping) on only if the sender named it.
    // Otherwise ingest chose the source from the topic or the protocol.
    let was_named = letter.topic.is_empty() && letter.source != letter.protocol;
    let source = through.or(was_named.then_some(&letter.source));
    let place = if letter.protocol == "mqtt" { "topic" } else { "subject" };
    url.query_pairs_mut()
        .append_pair("received", &letter.time_ms.to_string())
        .extend_pairs(source.map(|source| ("source", source)))
        .extend_pairs((!letter.topic.is_empty()).then_some((place, &letter.topic)));
    url
}

/// Adds the letter's payload and content type to `post`, and its id as the idempotency key.
fn with_payload(post: RequestBuilder, letter: &DeadLetter) -> RequestBuilder {
    let id = letter.id.replace(char::is_control, " ");
    post.header(CONTENT_TYPE, &letter.content_type)
        .header("idempotency-key", id.as_bytes())
        .body(letter.payload.clone())
}

fn table_cells(letter: &DeadLetter) -> [String; 6] {
    let payload = String::from_utf8_lossy(&letter.payload);
    [
        timestamp_ms(letter.time_ms),
        letter.id.clone(),
        letter.source.clone(),
        letter.topic.clone(),
        letter.reason.clone(),
        payload.chars().take(MAX_PAYLOAD_CHARS_SHOWN).collect(),
    ]
}

fn to_json(letter: &DeadLetter) -> JsonLetter<'_> {
    let DeadLetter { id, source, protocol, topic, reason, content_type, .. } = letter;
    let (time, truncated) = (letter.time_ms, letter.truncated);
    let payload = String::from_utf8_lossy(&letter.payload);
    JsonLetter { id, time, source, protocol, topic, reason, content_type, payload, truncated }
}
