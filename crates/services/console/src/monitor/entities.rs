//! The view of the entities: when each last sent an event, and its latest position.

use std::collections::{BTreeMap, HashMap};

use portent_catalog::Catalog;
use portent_event::{Readings, Shape, Text, Value};
use portent_formats::to_double;
use portent_proto::console::v1::{Entity, Position};
use portent_proto::event::v1::{EventBatch, EventLog, event_entry};
use portent_proto::state::v1::Cursor;
use portent_proto::text_of;
use portent_runtime::streams::EVENTS;
use portent_runtime::{Entry, Platform};
use prost::Message;
use tonic::Result;

use super::view::{SharedView, View};
use crate::status::{from_bus, last_sequence};

const MAX_ENTITIES: usize = 100_000;

/// If more messages than this are unread, the view skips to the end of the stream of events.
const MAX_LAG_MESSAGES: u64 = 5_000;

#[derive(Default)]
pub(super) struct EntitiesView {
    by_name: HashMap<Text, EntityState>,
    /// The sequence number of the last new message read from the stream of events. Clients get it
    /// as their cursor, to ask for later changes.
    pub(super) sequence: u64,
    /// Whether entities have been dropped to stay within [`MAX_ENTITIES`].
    has_evicted: bool,
}

struct EntityState {
    /// The stream's sequence number when this entity last changed. A client with a lower cursor has
    /// not seen the change.
    changed: u64,
    time_ms: i64,
    /// The latest position, with the time of the event that gave it.
    position: Option<(i64, Position)>,
}

/// Clears `events`, and fills it with the events in one message.
fn read_events(entry: Entry, events: &mut Readings) {
    events.clear();
    batches_in(entry).for_each(|batch| _ = batch.events.unwrap_or_default().read_into(events));
}

/// Decodes the event batches in one message. Skips the catalog's reports of silent entities, since
/// those are not signs of life. A malformed message gives no batches; the matcher has stored it as
/// a dead letter.
pub(super) fn batches_in(entry: Entry) -> impl Iterator<Item = EventBatch> {
    let entries = EventLog::decode(entry.payload).unwrap_or_default().entries;
    entries.into_iter().filter_map(|entry| match entry.kind? {
        event_entry::Kind::Batch(batch) if !batch.is_roll_call => Some(batch),
        _ => None,
    })
}

pub(super) fn attributes(catalog: &Catalog, entity: &str) -> BTreeMap<String, String> {
    catalog.attributes_of(entity).map(|(name, value)| (name.to_owned(), text_of(value))).collect()
}

/// An event's latitude and longitude. `None` unless it has both, in range.
fn position(shape: &Shape, values: &[Value]) -> Option<Position> {
    let degrees = |names: &[&str], limit: f64| {
        let is_named = |field: &String| names.iter().any(|name| field.eq_ignore_ascii_case(name));
        let value = &values[shape.fields.iter().position(is_named)?];
        to_double(value, shape).filter(|degrees| degrees.abs() <= limit)
    };
    Some(Position {
        latitude: degrees(&["latitude", "lat"], 90.0)?,
        longitude: degrees(&["longitude", "lon", "lng"], 180.0)?,
    })
}

impl EntitiesView {
    /// The entities that have changed after `cursor`. A cursor of 0 gives all entities with their
    /// attributes, including those that are in the catalog but have sent nothing.
    pub(super) fn since(&self, cursor: u64, catalog: &Catalog) -> Vec<Entity> {
        let changed = self.by_name.iter().filter(|(_, state)| state.changed > cursor);
        let mut entities = Vec::from_iter(changed.map(|(name, state)| Entity {
            name: name.as_str().to_owned(),
            heard_ms: Some(state.time_ms),
            position: state.position.map(|(_, position)| position),
            ..Entity::default()
        }));
        if cursor == 0 {
            let unseen =
                catalog.in_service().filter(|it| !self.by_name.contains_key(&(*it).into()));
            let unseen = unseen.map(|name| Entity { name: name.to_owned(), ..Entity::default() });
            entities.extend(unseen.take(MAX_ENTITIES - entities.len()));
            for entity in &mut entities {
                entity.attributes = attributes(catalog, &entity.name);
            }
        }
        entities
    }

    /// Whether there are too many entities for a listing to have them all.
    pub(super) fn is_truncated(&self, catalog: &Catalog) -> bool {
        self.has_evicted || catalog.entity_count() > MAX_ENTITIES
    }

    /// Updates the entities from events, which may come in any order, and marks them as changed at
    /// the sequence `changed`.
    fn apply(&mut self, events: &Readings, changed: u64) {
        for (event, values) in events.iter() {
            if self.by_name.len() >= MAX_ENTITIES && !self.by_name.contains_key(&event.entity) {
                self.evict_oldest();
            }
            let time_ms = event.time.millis();
            let state = self.by_name.entry(event.entity.clone());
            let state = state.or_insert(EntityState { changed, time_ms, position: None });
            (state.changed, state.time_ms) = (changed, state.time_ms.max(time_ms));
            if state.position.is_none_or(|(known_ms, _)| known_ms <= time_ms)
                && let Some(position) = event.shape.as_ref().and_then(|it| position(it, values))
            {
                state.position = Some((time_ms, position));
            }
        }
    }

    /// Drops the sixteenth of the entities whose latest events are oldest.
    fn evict_oldest(&mut self) {
        let mut ages = Vec::from_iter(self.by_name.iter().map(|(it, state)| (state.time_ms, it)));
        let (oldest, ..) = ages.select_nth_unstable_by_key(MAX_ENTITIES / 16, |(time, _)| *time);
        for name in Vec::from_iter(oldest.iter().map(|(_, name)| (*name).clone())) {
            self.by_name.remove(&name);
        }
        self.has_evicted = true;
    }
}

impl View for EntitiesView {
    /// Reads old and new events concurrently, so that a long history does not delay new events.
    async fn follow(platform: &Platform, shared: &SharedView<Self>) -> Result<()> {
        let end = last_sequence(platform, &EVENTS.all()).await?;
        shared.view().sequence = end;
        tokio::try_join!(read_history(platform, shared, end), read_live(platform, shared, end))?;
        Ok(())
    }
}

/// Applies the stored events up to the sequence number `end`, and marks the view as loaded.
async fn read_history(
    platform: &Platform,
    shared: &SharedView<EntitiesView>,
    end: u64,
) -> Result<()> {
    let mut reader = platform.read(&EVENTS.all(), Cursor::default());
    let mut events = Readings::default();
    while reader.cursor().sequence < end {
        read_events(reader.next().await.map_err(from_bus)?, &mut events);
        // A client asks for the entities that changed after its cursor, which may already equal the
        // view's sequence number. Use a higher number, so that the client still gets the entities
        // found in these old events.
        let unseen = shared.view().sequence + 1;
        shared.view().apply(&events, unseen);
        tokio::task::yield_now().await;
    }
    shared.set_loaded();
    Ok(())
}

/// Applies the events after the sequence number `end` as they arrive.
async fn read_live(platform: &Platform, shared: &SharedView<EntitiesView>, end: u64) -> Result<()> {
    let after = |sequence| platform.read(&EVENTS.all(), Cursor { sequence, ..Cursor::default() });
    let mut reader = after(end);
    let mut events = Readings::default();
    loop {
        let entry = reader.next().await.map_err(from_bus)?;
        let (sequence, pending) = (entry.sequence, entry.pending);
        read_events(entry, &mut events);
        shared.view().apply(&events, sequence);
        shared.view().sequence = sequence;
        if pending > MAX_LAG_MESSAGES {
            reader = after(sequence + pending);
        }
        tokio::task::yield_now().await;
    }
}
