//! The whole life cycle of alarms beside one engine, for a run over a file.

use std::collections::BTreeSet;

use portent_alarm::{Board, Fleet, Kind, Origin, Transition, Update};
use portent_event::{Record, Timestamp, Value};
use portent_plan::{Placement, Program, Site};

use super::rules::AlarmRules;
use crate::context::{Output, Row};
use crate::exec::engine::Engine;

/// How many alarms are remembered.
const CAPACITY: usize = 1_000_000;

type Listener<'a, T> = &'a mut dyn FnMut(Update<T>);

/// Gives the updates that the services would, for an engine with
/// [`Options::verdicts`](crate::Options::verdicts). Each alarm keeps a `T` from its match.
///
/// For each record, [`begin`](Self::begin), [`take`](Self::take) the engine's output, and
/// [`end`](Self::end).
pub struct AlarmRun<T> {
    rules: AlarmRules,
    /// By type, the slot of the key field.
    slots: Vec<Option<usize>>,
    /// By rule.
    owners: Vec<Owner>,
    fleet: Fleet<T>,
    desk: Desk<T>,
    /// The time and the entity of the record at hand.
    now: Timestamp,
    entity: Value,
}

/// Where a rule's rows name their entity.
#[derive(Clone, Copy)]
enum Owner {
    Key(usize),
    Column(usize),
    /// They do not, but the rule is local, so it is that of the event.
    Event,
    Nobody,
}

/// Numbers the alarms from 1.
struct Desk<T> {
    board: Board<T>,
    raised: u64,
    /// The rules whose alarms have all been put in doubt since the last was raised.
    doubted: BTreeSet<String>,
}

impl<T: Clone + Default> AlarmRun<T> {
    /// Without a key field, no alarm is about one entity.
    pub fn new(program: &Program, key_field: Option<&str>) -> Self {
        let is_key = |name: &str| name.rsplit('.').next() == key_field;
        let mut owners = vec![Owner::Nobody; program.rules().len()];
        for group in program.groups(key_field) {
            for (number, _) in group.rules {
                let rule = &program.rules()[number];
                let key = if let Placement::PerKey(key) = &rule.placement { &**key } else { &[] };
                let part = key.iter().position(|name| is_key(name)).map(Owner::Key);
                let column = rule.output.columns.iter().position(|it| is_key(&it.name));
                let other = if group.site == Site::Entity { Owner::Event } else { Owner::Nobody };
                owners[number] = part.or(column.map(Owner::Column)).unwrap_or(other);
            }
        }
        Self {
            rules: AlarmRules::new(program),
            slots: program.schemas().iter().map(|(_, schema)| schema.slot(key_field?)).collect(),
            owners,
            fleet: Fleet::default(),
            desk: Desk {
                board: Board::with_capacity(CAPACITY),
                raised: 0,
                doubted: BTreeSet::new(),
            },
            now: Timestamp::default(),
            entity: Value::Null,
        }
    }

    /// Before the engine gets a record.
    pub fn begin(&mut self, record: Record, engine: &mut Engine) {
        self.rules.watch_fleet(&mut self.fleet, engine);
        self.now = engine.now().map_or(record.time, |now| now.max(record.time));
        let entity = record.event.and_then(|event| event.values.get(self.slots[event.ty.index()]?));
        self.entity = entity.cloned().unwrap_or_default();
        self.fleet.note_event(&name(&self.entity), self.now);
    }

    /// Takes any of the engine's output.
    pub fn take(&mut self, output: Output, detail: impl FnOnce(Row) -> T, listener: Listener<T>) {
        if let Some(doubt) = self.rules.doubt(output) {
            let part =
                if let Owner::Key(part) = self.owners[doubt.source] { Some(part) } else { None };
            let entity = part.and_then(|part| doubt.key.get(part)).map(name);
            doubt.rules.iter().for_each(|rule| self.desk.doubt(rule, entity.as_deref()));
        }
        let entity = |row: Row| match self.owners[row.rule] {
            Owner::Key(part) => name(&row.key[part]),
            Owner::Column(column) => name(&row.values[column]),
            Owner::Event if row.time == self.now => name(&self.entity),
            Owner::Event | Owner::Nobody => String::new(),
        };
        let emit = &mut |entity: &str, news| self.desk.follow(entity, news, listener);
        self.rules.take_in(&mut self.fleet, output, entity, detail, emit);
    }

    /// Runs out the delays that end by a time, which the engine has reached.
    pub fn advance(&mut self, until: Timestamp, listener: Listener<T>) {
        self.fleet.advance(until, &mut |entity, news| self.desk.follow(entity, news, listener));
    }

    /// Once the engine has had the record.
    pub fn end(&mut self, listener: Listener<T>) {
        self.advance(self.now, listener);
    }
}

impl<T: Clone + Default> Desk<T> {
    fn doubt(&mut self, rule: &str, entity: Option<&str>) {
        if entity.is_some() || self.doubted.insert(rule.to_owned()) {
            self.board.doubt("", rule, entity);
        }
    }

    fn follow(&mut self, entity: &str, news: Transition<T>, listener: Listener<T>) {
        if news.kind == Kind::Raised {
            self.raised += 1;
            self.doubted.remove(&news.subject.rule);
        }
        let (id, entity) = (self.raised.to_string(), entity.to_owned());
        self.board.advance(news.time, listener);
        self.board.handle_transition(Origin { id, entity, ..Origin::default() }, news, listener);
    }
}

fn name(entity: &Value) -> String {
    match entity {
        Value::Text(text) => text.as_str().to_owned(),
        Value::Int(number) => number.to_string(),
        Value::Double(number) => number.to_string(),
        _ => String::new(),
    }
}
