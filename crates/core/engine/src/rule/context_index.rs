//! Finds the context partitions that an event may belong to, without trying each of them.
//!
//! An *input* is one stream or pattern step of a rule. A context partition's *slot* is its index in
//! the rule's table of keys.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use portent_event::Value;
use portent_plan::{Expr, Input, Op};

use crate::collections::Key;
use crate::expr::{CompiledExpr, Env, key_of};

/// For each input, an index of the context partitions by the values that its events must equal,
/// such as `context.a.k` in `B(k = context.a.k)`. `None` for an input with no such equality.
pub(crate) struct ContextIndex(Vec<Option<InputIndex>>);

/// One input's index, built from equalities such as `k = context.a.k`.
struct InputIndex {
    /// For each equality, its operand that reads the event, such as `k`.
    of_event: Vec<CompiledExpr>,
    /// For each equality, its operand that reads the context partition, such as `context.a.k`.
    of_partition: Vec<CompiledExpr>,
    /// Maps values of `of_partition` to the slots of the context partitions that have those values.
    slots: HashMap<Key, BTreeSet<usize>>,
}

impl InputIndex {
    fn new(input: &Input) -> Option<Self> {
        let correlates = |(own, other): &(Expr, Expr)| {
            own.reads_only(|op| matches!(op, Op::Field(_)))
                && other.reads_only(|op| matches!(op, Op::Key(_)))
        };
        let (own, other): (Vec<_>, Vec<_>) =
            input.guard.iter().filter_map(|it| it.equality_keys().find(correlates)).unzip();
        (!own.is_empty()).then(|| Self {
            of_event: CompiledExpr::all(&own),
            of_partition: CompiledExpr::all(&other),
            slots: HashMap::new(),
        })
    }
}

impl ContextIndex {
    pub(crate) fn new(inputs: &[Input]) -> Self {
        Self(inputs.iter().map(InputIndex::new).collect())
    }

    /// The slots of the partitions that an event may belong to. `None` if the input has no index.
    pub(crate) fn find(&self, input: usize, row: &[Value]) -> Option<impl Iterator<Item = usize>> {
        let index = self.0[input].as_ref()?;
        let key = key_of(&index.of_event, &Env { row, ..Env::default() });
        Some(index.slots.get(&key).into_iter().flatten().copied())
    }

    pub(crate) fn clear(&mut self) {
        self.0.iter_mut().flatten().for_each(|index| index.slots = HashMap::new());
    }

    /// Adds a context partition to the indexes if `is_live`, or else removes it.
    pub(crate) fn set(&mut self, slot: usize, key: &[Value], is_live: bool) {
        for InputIndex { of_partition, slots, .. } in self.0.iter_mut().flatten() {
            let key = key_of(of_partition, &Env { key, ..Env::default() });
            let same = slots.entry(key.clone()).or_default();
            if is_live {
                same.insert(slot);
            } else if same.remove(&slot) && same.is_empty() {
                slots.remove(&key);
            }
        }
    }
}
