//! Runs the whole alarm life cycle in-process with one engine, as when rules are run over a file.

use std::collections::BTreeSet;

use portent_alarm::{Board, FleetConditions, Kind, Origin, Transition, Update};
use portent_event::{Record, Timestamp, Value};
use portent_plan::{Placement, Program, Site};

use super::rules::AlarmRules;
use crate::context::{Output, Row};
use crate::exec::engine::Engine;

/// The capacity of the alarm board, which evicts alarms beyond this number.
const MAX_ALARMS: usize = 1_000_000;

/// A callback that receives each update of an alarm.
type Listener<'a, T> = &'a mut dyn FnMut(Update<T>);

/// Produces the same alarm updates as the services would, from the output of one engine. The engine
/// needs [`Options::verdicts`](crate::Options::verdicts). `T` is the caller's data about the match
/// behind an alarm.
///
/// For each record, call [`Self::begin_record`], then [`Self::handle_output`] with each output of
/// the engine, and then [`Self::end_record`].
pub struct AlarmRun<T> {
    rules: AlarmRules,
    /// For each event type, the position of the key field among its fields, if it has that field.
    key_field_slots: Vec<Option<usize>>,
    /// For each rule number, where to find the entity of the rule's output rows.
    entity_locations: Vec<EntityLocation>,
    fleet: FleetConditions<T>,
    alarms: NumberedBoard<T>,
    /// The time of the current record.
    now: Timestamp,
    /// The key field's value in the current record, or null if it has none.
    entity: Value,
}

/// Where to find the entity that a rule's output row belongs to.
#[derive(Clone, Copy)]
enum EntityLocation {
    /// The part of the row's key at this index.
    Key(usize),
    /// The output column at this index.
    Column(usize),
    /// The rows name no entity, but the rule is local, so the entity is the current event's.
    Event,
    /// The rows cannot be attributed to an entity.
    Unknown,
}

/// The board (table) of current alarms, with a counter that numbers new alarms from 1.
struct NumberedBoard<T> {
    board: Board<T>,
    /// How many alarms have been raised, which is also the id of the latest.
    raised: u64,
    /// The rules whose alarms are all already marked as in doubt, so that they need not be marked
    /// again. A rule is removed when it raises a new alarm.
    doubted: BTreeSet<String>,
}

impl<T: Clone + Default> AlarmRun<T> {
    /// Starts with no alarms. Without a `key_field`, no alarm belongs to an entity.
    pub fn new(program: &Program, key_field: Option<&str>) -> Self {
        let is_key = |name: &str| name.rsplit('.').next() == key_field;
        let mut entity_locations = vec![EntityLocation::Unknown; program.rules().len()];
        for group in program.groups(key_field) {
            let other = match group.site {
                Site::Entity => EntityLocation::Event,
                _ => EntityLocation::Unknown,
            };
            for (number, _) in group.rules {
                let rule = &program.rules()[number];
                let key = if let Placement::PerKey(key) = &rule.placement { &**key } else { &[] };
                let part = key.iter().position(|name| is_key(name)).map(EntityLocation::Key);
                let column = rule.output.columns.iter().position(|it| is_key(&it.name));
                entity_locations[number] =
                    part.or(column.map(EntityLocation::Column)).unwrap_or(other);
            }
        }
        let board = Board::with_capacity(MAX_ALARMS);
        Self {
            rules: AlarmRules::new(program),
            key_field_slots: program
                .schemas()
                .iter()
                .map(|(_, schema)| schema.slot(key_field?))
                .collect(),
            entity_locations,
            fleet: FleetConditions::default(),
            alarms: NumberedBoard { board, raised: 0, doubted: BTreeSet::new() },
            now: Timestamp::default(),
            entity: Value::Null,
        }
    }

    /// Notes the next record's time and entity, and sets the watched rules. Call this before the
    /// engine handles the record.
    pub fn begin_record(&mut self, record: Record, engine: &mut Engine) {
        self.rules.watch_fleet(&mut self.fleet, engine);
        self.now = engine.now().map_or(record.time, |now| now.max(record.time));
        let entity = record
            .event
            .and_then(|event| event.values.get(self.key_field_slots[event.ty.index()]?));
        self.entity = entity.cloned().unwrap_or_default();
        self.fleet.note_event(&entity_name(&self.entity), self.now);
    }

    /// Updates the alarms from one engine output. `detail` builds the caller's data for a match.
    pub fn handle_output(
        &mut self,
        output: Output,
        detail: impl FnOnce(Row) -> T,
        listener: Listener<T>,
    ) {
        if let Some(doubt) = self.rules.alarms_in_doubt(output) {
            let entity = match self.entity_locations[doubt.lost_rule] {
                EntityLocation::Key(part) => doubt.key.get(part).map(entity_name),
                _ => None,
            };
            doubt.rules.iter().for_each(|rule| self.alarms.mark_in_doubt(rule, entity.as_deref()));
        }
        let entity = |row: Row| match self.entity_locations[row.rule] {
            EntityLocation::Key(part) => entity_name(&row.key[part]),
            EntityLocation::Column(column) => entity_name(&row.values[column]),
            EntityLocation::Event if row.time == self.now => entity_name(&self.entity),
            EntityLocation::Event | EntityLocation::Unknown => String::new(),
        };
        let emit = &mut |entity: &str, change| self.alarms.apply(entity, change, listener);
        self.rules.handle_fleet_output(&mut self.fleet, output, entity, detail, emit);
    }

    /// Ends the on and off delays that are due by `until`. The engine must have reached that time.
    pub fn advance(&mut self, until: Timestamp, listener: Listener<T>) {
        let emit = &mut |entity: &str, change| self.alarms.apply(entity, change, listener);
        self.fleet.advance(until, emit);
    }

    /// Ends the on and off delays that are now due. Call this after the engine handles the record.
    pub fn end_record(&mut self, listener: Listener<T>) {
        self.advance(self.now, listener);
    }
}

impl<T: Clone + Default> NumberedBoard<T> {
    /// Marks a rule's alarms as in doubt, for one entity or all, so that their end will not count
    /// as clearing.
    fn mark_in_doubt(&mut self, rule: &str, entity: Option<&str>) {
        if entity.is_some() || self.doubted.insert(rule.to_owned()) {
            self.board.mark_in_doubt("", rule, entity);
        }
    }

    /// Applies a transition to the board. An alarm that it raises gets the next number as its id.
    fn apply(&mut self, entity: &str, change: Transition<T>, listener: Listener<T>) {
        if change.kind == Kind::Raised {
            self.raised += 1;
            self.doubted.remove(&change.subject.rule);
        }
        let (id, entity) = (self.raised.to_string(), entity.to_owned());
        self.board.advance(change.time, listener);
        self.board.handle_transition(Origin { id, entity, ..Origin::default() }, change, listener);
    }
}

/// A key field's value as an entity's name. Empty unless it is text or a number.
fn entity_name(entity: &Value) -> String {
    match entity {
        Value::Text(text) => text.as_str().to_owned(),
        Value::Int(number) => number.to_string(),
        Value::Double(number) => number.to_string(),
        _ => String::new(),
    }
}
