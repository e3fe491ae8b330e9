//! Tests of why queries over stored events.

use portent_proto::Table;
use portent_proto::console::v1::*;
use portent_proto::event::v1::{Clock, EventBatch, EventEntry, EventLog, event_entry};
use portent_proto::r#match::v1::match_entry::Kind;
use portent_proto::r#match::v1::{Match, MatchLog};
use portent_runtime::KEY_FIELD;

use super::*;
use crate::testing::{followed_changes, installation, publish, table_of};

const RULES: &str = "create schema Door(truck string, open boolean);
    create schema Opened(truck string, sensor string);
    create context Each partition by truck from Door;
    @name('left_open') context Each select d.truck as truck
        from pattern [every d=Door(open) -> (timer:interval(10 sec) and not Door(not open))];
    @name('shut') select truck from Door(not open);
    @name('opened') select truck from Opened;";

const START_MS: i64 = 1_800_000_000_000;

/// An installation on the live clock, with one truck. Its methods take times as seconds from the
/// start.
struct Fixture(Rules);

/// The time in milliseconds that is `second` seconds after the start.
fn at(second: i64) -> i64 {
    START_MS + 1_000 * second
}

/// Builds a table from each row's type, time, and further fields as JSON without its braces.
fn table(rows: &[(&str, i64, &str)]) -> Option<Table> {
    let line = |(ty, second, fields): &(&str, i64, &str)| {
        format!("{{\"type\":\"{ty}\",\"time\":{},\"truck\":\"T1\",{fields}}}\n", at(*second))
    };
    Some(table_of(rows.iter().map(line).collect(), "truck"))
}

impl Fixture {
    async fn open() -> Self {
        let (platform, _) = installation().await;
        platform.init_setting(KEY_FIELD, Some("truck"), "").await.unwrap();
        let changes = followed_changes(&platform);
        let fixture = Self(Rules { platform, changes, follows_files: false });
        fixture.apply(RULES, 1).await;
        fixture
    }

    /// Deploys `source` as the rule set "yard", and records that in the stream of events as the
    /// change `number`.
    async fn apply(&self, source: &str, number: u64) {
        let request = ApplyRuleSetRequest {
            name: "yard".to_owned(),
            draft: Some(Draft { source: source.to_owned(), ..Draft::default() }),
            options: Some(ChangeOptions { wait_ms: Some(0), ..ChangeOptions::default() }),
            base_version: None,
        };
        self.0.apply(request, Default::default()).await.unwrap();
        let change = portent_proto::control::v1::Change { number, ..Default::default() };
        self.log(event_entry::Kind::Change(change)).await;
    }

    fn subject(&self, stream: Stream) -> String {
        stream.subject(partition_of("T1", self.0.platform.partitions()), "test")
    }

    /// Appends an entry to the truck's partition of the stream of events.
    async fn log(&self, kind: event_entry::Kind) {
        let entries = vec![EventEntry { kind: Some(kind), ..Default::default() }];
        publish(&self.0.platform, &self.subject(EVENTS), EventLog { entries }).await;
    }

    /// Logs a batch that arrives at the second `arrival`, with a grace of 5 s.
    async fn store(&self, arrival: i64, batch: EventBatch) {
        let clock = Clock::Live.into();
        let arrival_ms = at(arrival);
        let grace_ms = Some(5_000);
        self.log(event_entry::Kind::Batch(EventBatch { clock, arrival_ms, grace_ms, ..batch }))
            .await;
    }

    /// Logs a `Door` event that is dated `second`, and arrives at the second `arrival`.
    async fn door(&self, arrival: i64, second: i64, open: bool) {
        let events = table(&[("Door", second, &format!("\"open\":{open}"))]);
        self.store(arrival, EventBatch { events, ..EventBatch::default() }).await;
    }

    /// Asks a why query about a rule, for the truck at `second`.
    async fn ask(&self, rule: &str, second: i64) -> AskWhyResponse {
        let rule = rule.to_owned();
        let entity = "T1".to_owned();
        let at_ms = Some(at(second));
        explain(&self.0, AskWhyRequest { rule, entity, at_ms, ..Default::default() }).await.unwrap()
    }

    /// How often a rule had matched by `second`, and the time of its last match in milliseconds.
    async fn matches(&self, rule: &str, second: i64) -> (u64, Option<i64>) {
        let account = self.ask(rule, second).await.account.unwrap();
        (account.matches, account.last_match_ms)
    }
}

#[tokio::test]
async fn the_answer_lists_the_matches_that_were_cancelled_or_came_late() {
    let fixture = Fixture::open().await;
    fixture.door(0, 0, true).await;
    fixture.door(30, 30, true).await;
    fixture.door(31, 8, false).await;
    let row = |id: &str, entity: &str, second, late| {
        let [id, entity, rule_set, rule] = [id, entity, "yard", "left_open"].map(str::to_owned);
        Match { id, entity, rule_set, rule, time_ms: at(second), late, ..Match::default() }
    };
    for kind in [
        Kind::Match(row("void", "T1", 10, false)),
        Kind::Match(row("prompt", "T1", 11, false)),
        Kind::Match(row("another's", "T2", 12, true)),
        Kind::Cancellation(row("void", "T1", 10, false)),
        Kind::Match(row("late", "T1", 9, true)),
        Kind::Match(row("later", "T1", 40, true)),
    ] {
        publish(&fixture.0.platform, &fixture.subject(MATCHES), MatchLog::of("", None, kind)).await;
    }
    let summaries = |listed: Vec<ListedMatch>| {
        let summary = |it: ListedMatch| format!("{} {}", it.r#match.unwrap().id, it.cancelled);
        Vec::from_iter(listed.into_iter().map(summary))
    };
    let answer = fixture.ask("left_open", 20).await;
    assert_eq!((answer.account.unwrap().matches, answer.late_events), (0, 1));
    assert_eq!(summaries(answer.corrections), ["late false", "void true"]);

    let request = ListMatchesRequest { entity: Some("T1".to_owned()), page: None };
    let listed = crate::matches::list(&fixture.0.platform, request).await.unwrap().matches;
    let expected = ["later false", "late false", "void true", "prompt false", "void false"];
    assert_eq!(summaries(listed), expected);
}

#[tokio::test]
async fn a_heartbeat_is_dated_at_its_arrival_converted_to_the_devices_clock() {
    let fixture = Fixture::open().await;
    // The device's clock is 100 s behind.
    for arrival in [100, 102, 160] {
        fixture.door(arrival, 0, false).await;
    }
    assert_eq!(fixture.matches("shut", 59).await, (2, Some(at(0))));
    assert_eq!(fixture.matches("shut", 60).await, (3, Some(at(60))));

    fixture.door(170, 70, false).await;
    fixture.store(230, EventBatch { paused_ms: 59_000, ..EventBatch::default() }).await;
    fixture.door(231, 70, false).await;
    let upload = table(&[70, 150].map(|second| ("Door", second, "\"open\":false")));
    fixture.store(250, EventBatch { events: upload, ..EventBatch::default() }).await;
    assert_eq!(fixture.matches("shut", 149).await, (6, Some(at(70))));
}

#[tokio::test]
async fn a_late_event_runs_under_the_rules_in_effect_at_its_event_time() {
    let fixture = Fixture::open().await;
    fixture.door(10, 10, true).await;
    fixture.apply(&RULES.replace("from Door(not open)", "from Door(open)"), 2).await;
    fixture.door(30, 30, false).await;
    fixture.door(31, 5, false).await;
    fixture.door(32, 20, true).await;
    assert_eq!(fixture.matches("shut", 10).await, (1, Some(at(5))));
    assert_eq!(fixture.matches("shut", 30).await, (2, Some(at(20))));
}

#[tokio::test]
async fn a_wrong_date_fires_no_timers() {
    let fixture = Fixture::open().await;
    let long_ago = -400 * 86_400;
    fixture.door(0, long_ago, true).await;
    assert_eq!(fixture.matches("left_open", 20).await, (0, None));
    fixture.door(1, 1, false).await;
    assert_eq!(fixture.matches("left_open", 20).await, (0, None));
}

#[tokio::test]
async fn a_voided_event_is_left_out_unless_it_is_derived_anew() {
    let fixture = Fixture::open().await;
    let openings = |sensors: &[&str]| {
        let fields = Vec::from_iter(sensors.iter().map(|name| format!("\"sensor\":\"{name}\"")));
        table(&Vec::from_iter(fields.iter().map(|fields| ("Opened", 5, fields.as_str()))))
    };
    let batch = |events| EventBatch { events, ..EventBatch::default() };
    fixture.store(5, batch(openings(&["cap", "door"]))).await;
    fixture.store(6, EventBatch { voided: openings(&["cap"]), ..EventBatch::default() }).await;
    assert_eq!(fixture.matches("opened", 60).await, (1, Some(at(5))));
    fixture.store(7, batch(openings(&["cap"]))).await;
    assert_eq!(fixture.matches("opened", 60).await, (2, Some(at(5))));
}
