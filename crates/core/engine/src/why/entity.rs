//! Decides which events, keys and rows belong to the entity that a why query is about.

use portent_event::{Event, Schema, Value};
use portent_plan::{Expr, MatchSpec, Placement, Program, Rule};

use super::query::WhyRequest;
use crate::context::EvidenceReading;

/// The entity that a why query is about, and how to recognise it in events and keys.
pub(super) struct TargetEntity {
    /// The entity's name as text, and as each number or boolean that it parses as. Empty if the
    /// query is about all events.
    spellings: Vec<Value>,
    /// Whether the rule is local, so that the query runs it on this entity's events alone.
    pub(super) is_local: bool,
    /// The fields that may name the entity.
    fields: Vec<String>,
    /// For each event type, the slots of the `fields` that it has.
    slots: Vec<Vec<usize>>,
}

impl TargetEntity {
    /// Resolves the entity of a request. `None` if the request names an entity, but the rule has no
    /// field that could identify it.
    pub(super) fn new(
        request: &WhyRequest,
        program: &Program,
        rule: &Rule,
        is_local: bool,
    ) -> Option<Self> {
        let mut fields = Vec::from_iter(request.key_field.clone());
        let is_local = is_local && !fields.is_empty() && request.entity.is_some();
        if !is_local {
            let is_stream = matches!(rule.matching, MatchSpec::Stream);
            let grouped = rule.windowing.group_by.iter().chain(&rule.windowing.windows.group_by);
            let grouped = grouped.filter_map(Expr::as_field).filter(|_| is_stream);
            for input in &rule.inputs {
                let slots = input.key.iter().flatten().copied().chain(grouped.clone());
                let own = &program.schemas()[input.ty].fields;
                fields.extend(slots.filter_map(|slot| Some(own.get(slot)?.name.clone())));
            }
            if let Placement::PerKey(keys) = &rule.placement {
                fields.extend(keys.iter().cloned());
            }
        }
        let spell = |name: &String| {
            let others = [
                name.parse().ok().map(Value::Int),
                name.parse().ok().map(Value::Double),
                name.parse().ok().map(Value::Bool),
            ];
            others.into_iter().flatten().chain([Value::from(name.as_str())])
        };
        let spellings = Vec::from_iter(request.entity.iter().flat_map(spell));
        let slots_in = |schema: &Schema| fields.iter().filter_map(|it| schema.slot(it)).collect();
        let slots = program.schemas().iter().map(|(_, schema)| slots_in(schema)).collect();
        let is_findable = spellings.is_empty() || !fields.is_empty();
        is_findable.then_some(Self { spellings, is_local, fields, slots })
    }

    /// Whether any of the values is a spelling of the entity's name.
    fn is_among<'v>(&self, mut values: impl Iterator<Item = &'v Value>) -> bool {
        values.any(|value| self.spellings.contains(value))
    }

    /// Whether an event concerns the entity. An event with no field that names an entity concerns
    /// every entity.
    pub(super) fn may_own(&self, event: Event) -> bool {
        let slots = &self.slots[event.ty.index()];
        self.spellings.is_empty()
            || slots.is_empty()
            || self.is_among(slots.iter().map(|slot| &event.values[*slot]))
    }

    /// Whether the rule's state under `key` belongs to this entity.
    pub(super) fn owns_key(&self, key: &[Value]) -> bool {
        self.is_local || self.spellings.is_empty() || self.is_among(key.iter())
    }

    /// Whether a part of the rule's state, given by its key and the readings in it, belongs to this
    /// entity or is shared by all entities.
    pub(super) fn owns(&self, key: &[Value], readings: &[EvidenceReading]) -> bool {
        let values = readings.iter().flat_map(|reading| &reading.values);
        let names = values.filter(|(field, _)| self.fields.contains(field));
        let mut names = names.map(|(_, value)| value).peekable();
        self.owns_key(key) || (key.is_empty() && names.peek().is_none()) || self.is_among(names)
    }
}
