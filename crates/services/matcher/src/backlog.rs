//! Holds the events that came too late for their entities' clocks, until they can be sorted.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use opentelemetry::metrics::Counter;
use portent_event::{Reading, Readings, Text, Value};
use portent_proto::state::v1 as state;
use portent_proto::{MalformedTable, TableWriter};
use portent_runtime::telemetry;

use crate::live_clock::LiveClock;

/// A backlog is over once none of it has come for this long.
const PAUSE_MS: i64 = 5_000;

/// One that goes on is cut at this age or this size.
const LONGEST_MS: i64 = 5 * 60_000;
const MAX_EVENTS: usize = 100_000;

/// Above this many in a partition, the largest backlogs are cut.
const MAX_EVENTS_IN_ALL: usize = 500_000;

static HELD: LazyLock<Counter<u64>> = LazyLock::new(|| {
    telemetry::counter(
        "portent.backlog_events",
        "Events that came too late for their entity's clock",
    )
});

#[derive(Default)]
pub(crate) struct Backlogs(BTreeMap<Text, Backlog>);

struct Backlog {
    events: Readings,
    /// The uptimes when the first and the last came.
    first_ms: i64,
    last_ms: i64,
}

impl Backlogs {
    pub(crate) fn restore(saved: Vec<state::Backlog>) -> Result<Self, MalformedTable> {
        let restore = |state::Backlog { entity, events: table, first_ms, last_ms }| {
            let mut events = Readings::default();
            table.unwrap_or_default().read_into(&mut events)?;
            Ok((entity.as_str().into(), Backlog { events, first_ms, last_ms }))
        };
        saved.into_iter().map(restore).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn save(&self) -> Vec<state::Backlog> {
        let save = |(entity, Backlog { events, first_ms, last_ms }): (&Text, &Backlog)| {
            let mut table = TableWriter::default();
            events.iter().for_each(|(event, values)| table.push(event, values));
            let (entity, events) = (entity.to_string(), Some(table.finish()));
            state::Backlog { entity, events, first_ms: *first_ms, last_ms: *last_ms }
        };
        self.0.iter().map(save).collect()
    }

    pub(crate) fn hold(&mut self, event: Reading, values: &[Value], live: &LiveClock) {
        HELD.add(1, &[]);
        let now_ms = live.uptime_ms();
        let new = || Backlog { events: Readings::default(), first_ms: now_ms, last_ms: now_ms };
        let backlog = self.0.entry(event.entity.clone()).or_insert_with(new);
        backlog.events.push(event, values.iter().cloned());
        backlog.last_ms = now_ms;
    }

    /// Takes out those that have paused or reached a limit, each with its entity.
    pub(crate) fn release(&mut self, live: &LiveClock) -> Vec<(Text, Readings)> {
        let sizes = || self.0.values().map(|backlog| backlog.events.len());
        let is_crowded = sizes().sum::<usize>() > MAX_EVENTS_IN_ALL;
        let most = sizes().max().filter(|_| is_crowded).map_or(MAX_EVENTS, |most| most / 2);
        let now_ms = live.uptime_ms();
        let is_over = |_: &Text, backlog: &mut Backlog| {
            now_ms - backlog.last_ms >= PAUSE_MS
                || now_ms - backlog.first_ms >= LONGEST_MS
                || backlog.events.len() >= most.min(MAX_EVENTS)
        };
        self.0.extract_if(.., is_over).map(|(entity, backlog)| (entity, backlog.events)).collect()
    }
}
