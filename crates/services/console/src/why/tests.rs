use std::io::Cursor;

use portent_event::Readings;
use portent_formats::{ReadOptions, ReadingReader};
use portent_proto::console::v1::*;
use portent_proto::event::v1::{Clock, EventBatch, EventEntry, EventLog, event_entry};
use portent_proto::r#match::v1::match_entry::Kind;
use portent_proto::r#match::v1::{Match, MatchLog};
use portent_proto::{Table, TableWriter};
use portent_runtime::KEY_FIELD;

use super::*;
use crate::changes::Changes;
use crate::testing::{installation, publish};

const RULES: &str = "create schema Door(truck string, open boolean);
    create schema Opened(truck string, sensor string);
    create context Each partition by truck from Door;
    @name('left_open') context Each select d.truck as truck
        from pattern [every d=Door(open) -> (timer:interval(10 sec) and not Door(not open))];
    @name('shut') select truck from Door(not open);
    @name('opened') select truck from Opened;";

const START_MS: i64 = 1_800_000_000_000;

/// An installation on the live clock, with one truck. Its times are seconds from the start.
struct Yard(Rules);

fn at(second: i64) -> i64 {
    START_MS + 1_000 * second
}

/// Each row's type, time, and further fields as JSON without its braces.
fn table(rows: &[(&str, i64, &str)]) -> Option<Table> {
    let line = |(ty, second, fields): &(&str, i64, &str)| {
        format!("{{\"type\":\"{ty}\",\"time\":{},\"truck\":\"T1\",{fields}}}\n", at(*second))
    };
    let lines = Cursor::new(String::from_iter(rows.iter().map(line)));
    let mut reader = ReadingReader::new(lines, &ReadOptions::keyed_by("truck"));
    let (mut readings, mut table) = (Readings::default(), TableWriter::default());
    while reader.read(&mut readings, &mut Vec::new()).unwrap() {
        readings.iter().for_each(|(reading, values)| table.push(reading, values));
    }
    Some(table.take())
}

impl Yard {
    async fn open() -> Self {
        let (platform, _) = installation().await;
        platform.settle(KEY_FIELD, Some("truck"), "").await.unwrap();
        let (changes, follower) = Changes::open(platform.clone());
        tokio::spawn(follower.run());
        let yard = Self(Rules { platform, changes, follows_files: false });
        yard.apply(RULES, 1).await;
        yard
    }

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

    async fn log(&self, kind: event_entry::Kind) {
        let entries = vec![EventEntry { kind: Some(kind), ..Default::default() }];
        publish(&self.0.platform, &self.subject(EVENTS), EventLog { entries }).await;
    }

    async fn store(&self, arrival: i64, batch: EventBatch) {
        let (clock, arrival_ms, grace_ms) = (Clock::Live.into(), at(arrival), Some(5_000));
        self.log(event_entry::Kind::Batch(EventBatch { clock, arrival_ms, grace_ms, ..batch }))
            .await;
    }

    async fn door(&self, arrival: i64, second: i64, open: bool) {
        let events = table(&[("Door", second, &format!("\"open\":{open}"))]);
        self.store(arrival, EventBatch { events, ..EventBatch::default() }).await;
    }

    async fn ask(&self, rule: &str, second: i64) -> AskWhyResponse {
        let (rule, entity, at_ms) = (rule.to_owned(), "T1".to_owned(), Some(at(second)));
        ask(&self.0, AskWhyRequest { rule, entity, at_ms, ..Default::default() }).await.unwrap()
    }

    /// How often a rule had matched, and when last.
    async fn matches(&self, rule: &str, second: i64) -> (u64, Option<i64>) {
        let account = self.ask(rule, second).await.account.unwrap();
        (account.matches, account.last_match_ms)
    }
}

#[tokio::test]
async fn it_names_the_matches_that_were_cancelled_or_came_late() {
    let yard = Yard::open().await;
    yard.door(0, 0, true).await;
    yard.door(30, 30, true).await;
    yard.door(31, 8, false).await;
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
        publish(&yard.0.platform, &yard.subject(MATCHES), MatchLog::of("", None, kind)).await;
    }
    let fates = |listed: Vec<ListedMatch>| {
        let fate = |it: ListedMatch| format!("{} {}", it.r#match.unwrap().id, it.cancelled);
        Vec::from_iter(listed.into_iter().map(fate))
    };
    let answer = yard.ask("left_open", 20).await;
    assert_eq!((answer.account.unwrap().matches, answer.late_events), (0, 1));
    assert_eq!(fates(answer.corrections), ["late false", "void true"]);

    let request = ListMatchesRequest { entity: Some("T1".to_owned()), page: None };
    let listed = crate::matches::list(&yard.0.platform, request).await.unwrap().matches;
    let expected = ["later false", "late false", "void true", "prompt false", "void false"];
    assert_eq!(fates(listed), expected);
}

#[tokio::test]
async fn a_heartbeat_happens_when_it_arrives_by_its_devices_clock() {
    let yard = Yard::open().await;
    // The device's clock is 100 s behind.
    for arrival in [100, 102, 160] {
        yard.door(arrival, 0, false).await;
    }
    assert_eq!(yard.matches("shut", 59).await, (2, Some(at(0))));
    assert_eq!(yard.matches("shut", 60).await, (3, Some(at(60))));

    yard.door(170, 70, false).await;
    yard.store(230, EventBatch { paused_ms: 59_000, ..EventBatch::default() }).await;
    yard.door(231, 70, false).await;
    let upload = table(&[70, 150].map(|second| ("Door", second, "\"open\":false")));
    yard.store(250, EventBatch { events: upload, ..EventBatch::default() }).await;
    assert_eq!(yard.matches("shut", 149).await, (6, Some(at(70))));
}

#[tokio::test]
async fn a_late_event_meets_the_rules_of_its_place() {
    let yard = Yard::open().await;
    yard.door(10, 10, true).await;
    yard.apply(&RULES.replace("from Door(not open)", "from Door(open)"), 2).await;
    yard.door(30, 30, false).await;
    yard.door(31, 5, false).await;
    yard.door(32, 20, true).await;
    assert_eq!(yard.matches("shut", 10).await, (1, Some(at(5))));
    assert_eq!(yard.matches("shut", 30).await, (2, Some(at(20))));
}

#[tokio::test]
async fn a_wrong_date_fires_no_timers() {
    let (yard, long_ago) = (Yard::open().await, -400 * 86_400);
    yard.door(0, long_ago, true).await;
    assert_eq!(yard.matches("left_open", 20).await, (0, None));
    yard.door(1, 1, false).await;
    assert_eq!(yard.matches("left_open", 20).await, (0, None));
}

#[tokio::test]
async fn a_voided_event_is_left_out_unless_it_is_derived_anew() {
    let yard = Yard::open().await;
    let openings = |sensors: &[&str]| {
        let fields = Vec::from_iter(sensors.iter().map(|name| format!("\"sensor\":\"{name}\"")));
        table(&Vec::from_iter(fields.iter().map(|fields| ("Opened", 5, fields.as_str()))))
    };
    let batch = |events| EventBatch { events, ..EventBatch::default() };
    yard.store(5, batch(openings(&["cap", "door"]))).await;
    yard.store(6, EventBatch { voided: openings(&["cap"]), ..EventBatch::default() }).await;
    assert_eq!(yard.matches("opened", 60).await, (1, Some(at(5))));
    yard.store(7, batch(openings(&["cap"]))).await;
    assert_eq!(yard.matches("opened", 60).await, (2, Some(at(5))));
}
