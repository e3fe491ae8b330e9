//! What a rule is given while it runs: the time, the stores, and where its results go.

use portent_event::{Batch, Timestamp, Value};
use portent_plan::{InsertTarget, StreamSelector, Write};

use super::mutation::{StoreEdit, StoreMutation};
use super::output::{Output, Sink};
use crate::expr::{Env, StoreView};

/// Passed to every operator, as `cx`, while one rule handles an event or its timers.
pub(crate) struct RuleContext<'a> {
    pub(crate) now: Timestamp,
    /// The time that the clock is advancing to. It is later than `now` while timers fire on the
    /// way, and no event arrives before it.
    pub(crate) until: Timestamp,
    /// The current event's position, from 1, among its entity's events with the same time. It keeps
    /// the ids of their attempts distinct. 0 unless an entity clock is in use.
    pub(crate) ordinal: u32,
    pub(crate) sink: Sink<'a>,
    /// The events that `insert into` has produced. They are dispatched once every rule has handled
    /// the current event.
    pub(crate) derived: &'a mut Batch,
    /// The sequence number of the record that is being processed.
    pub(crate) record: u64,
    /// Whether the clock is advancing through an outage, when a lack of events proves nothing.
    pub(crate) in_outage: bool,
    /// Read access to the stores. `None` in a program without stores.
    pub(crate) stores: Option<&'a StoreView<'a>>,
    /// Changes to stores, which the scheduler applies when the rule returns.
    pub(crate) mutations: &'a mut Vec<StoreMutation>,
    pub(crate) watched: &'a mut WatchedRules,
}

/// The sorted numbers of the *watched* rules, which give verdicts because one of their alarms is
/// open or pending.
#[derive(Default)]
pub(crate) struct WatchedRules(pub(crate) Vec<usize>);

impl<'a> RuleContext<'a> {
    /// The environment for evaluating expressions on a row of this key.
    #[inline(always)]
    pub(crate) fn env<'e>(&self, key: &'e [Value], row: &'e [Value]) -> Env<'e>
    where
        'a: 'e,
    {
        Env { now: self.now, key, row, stores: self.stores, ..Env::default() }
    }

    /// Runs `work`. If `is_suppressed`, the matches and derived events that it gives are dropped.
    #[inline(always)]
    pub(crate) fn suppress_output_if(
        &mut self,
        is_suppressed: bool,
        work: impl FnOnce(&mut RuleContext),
    ) {
        if !is_suppressed {
            return work(self);
        }
        work(&mut RuleContext {
            sink: &mut |output| {
                if !matches!(output, Output::Match(_) | Output::Firing { .. }) {
                    (self.sink)(output);
                }
            },
            derived: &mut Batch::default(),
            mutations: self.mutations,
            watched: self.watched,
            ..*self
        });
    }

    /// Sends a row of `insert into` to a store, or to other rules as an event.
    pub(crate) fn insert(&mut self, target: &InsertTarget, key: &[Value], row: &[Value]) {
        let InsertTarget { ty, store } = target;
        match store.as_ref().map(|store| StoreEdit::adding(store, key, row)) {
            Some(edit) => self.mutations.push(StoreMutation::Insert(edit, *ty)),
            None => self.derived.push_event(self.now, *ty, row.iter().cloned()),
        }
    }

    /// Requests the change to a store that `write` describes, for one result. `stream` says whether
    /// the result is on the insert or the remove stream.
    #[inline(never)]
    pub(crate) fn write(
        &mut self,
        write: &Write,
        stream: StreamSelector,
        key: &[Value],
        values: &[Value],
    ) {
        let mutation = match write {
            Write::Insert(target, streams) if [stream, StreamSelector::Both].contains(streams) => {
                return self.insert(target, key, values);
            }
            Write::Insert(..) => return,
            Write::Upsert { table, columns, default } => {
                let mut edit = StoreEdit::adding(table, key, default);
                columns.iter().zip(values).for_each(|(at, it)| edit.added[0][*at] = it.clone());
                StoreMutation::Upsert(edit, columns.clone())
            }
            Write::Begin { context, sees_event } => {
                StoreMutation::Begin(StoreEdit::adding(context, key, values), *sees_event)
            }
            Write::End(context) => {
                let id = key[context.key_prefix_len].as_int().map(|id| id as u64);
                let edit = StoreEdit::removing(context, key, Vec::from_iter(id));
                StoreMutation::End(edit, values.to_vec())
            }
        };
        self.mutations.push(mutation);
    }
}

impl WatchedRules {
    /// Whether the rule is watched, and so must give a verdict on its alarm's condition.
    #[inline(always)]
    pub(crate) fn contains(&self, rule: usize) -> bool {
        !self.0.is_empty() && self.0.binary_search(&rule).is_ok()
    }

    pub(crate) fn add(&mut self, rule: usize) {
        if let Err(position) = self.0.binary_search(&rule) {
            self.0.insert(position, rule);
        }
    }
}
