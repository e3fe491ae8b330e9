//! Limits the output that rules produce for one input message (a batch of records), since a service
//! holds that output in memory until the message is done.
//!
//! A rule's first few results for each record are free, so no amount of input makes a plain rule
//! exceed its budget. The rest count against the budget within the message, and then remain as a
//! *debt*, which later records pay off.

use std::collections::{BTreeMap, BTreeSet};

use portent_event::Value;
use portent_plan::{self as plan, Budget, Program};

use super::engine::Engine;
use crate::collections::row_bytes;
use crate::context::{Advance, ExceededLimit, Margins, Output, Row, Sink};
use crate::rule::Rule;

/// The approximate memory that a service needs to hold one result, besides the result's values.
const RESULT_BYTES: usize = 512;
/// The approximate bytes that each condition or reading in a result's evidence adds.
const EVIDENCE_ITEM_BYTES: usize = 128;

/// How many bytes a rule may output for each record before its output counts against the budget.
const FREE_BYTES: usize = 4 << 10;
/// How many bytes of a rule's debt each record pays off.
const EARNED_BYTES: usize = 64 << 10;

/// Other rules' output reduces a rule's budget, but never below the budget (or the default budget,
/// if that is smaller) divided by this number.
const MIN_BUDGET_DIVISOR: usize = 64;

/// Enforces `@limit(output_mib)` on the rules of one engine.
pub struct OutputBudget {
    rules: Vec<RuleOutput>,
    /// How many records the engine has processed under this budget.
    records: usize,
    /// The value of `records` when the current message began.
    records_before_message: usize,
    /// The bytes of all rules' output that count against their budgets in the current message.
    bytes: usize,
    /// Whether any rule has a debt.
    has_debts: bool,
    /// The numbers of the rules that are over budget, each with the entity to blame, if any.
    overruns: BTreeSet<(usize, Option<Value>)>,
}

/// One rule's output in the current message, and its debt.
#[derive(Default)]
struct RuleOutput {
    budget_bytes: usize,
    /// Which part of the rule's key names the entity, if any does.
    entity_part: Option<usize>,
    /// The number of the last record for which the rule gave results, and their size in bytes.
    latest: (usize, usize),
    /// The bytes of the rule's output that count against its budget in the current message.
    bytes: usize,
    /// For each entity, the bytes of its output that count in the current message.
    by_entity: BTreeMap<Value, usize>,
    /// The bytes from earlier messages that have yet to be paid off.
    debt: usize,
}

fn size_of_result(Row { values, evidence, .. }: Row) -> usize {
    let items = evidence.map_or(0, |it| it.conditions.len() + it.readings.len());
    RESULT_BYTES + row_bytes(values) + items * EVIDENCE_ITEM_BYTES
}

impl OutputBudget {
    /// Creates the budget for an engine that runs `program`. Call [`Engine::index_entities`] first.
    /// `debt_of` returns a rule's saved debt in bytes, given its name.
    pub fn new(program: &Program, engine: &Engine, debt_of: impl Fn(&str) -> usize) -> Self {
        let output = |(plan, rule): (&plan::Rule, &Rule)| RuleOutput {
            budget_bytes: plan.budget.output_bytes,
            entity_part: rule.keys.owners.key_part(),
            debt: debt_of(&plan.name),
            ..RuleOutput::default()
        };
        let rules = Vec::from_iter(program.rules().iter().zip(&engine.scheduler.rules).map(output));
        let has_debts = rules.iter().any(|output| output.debt > 0);
        let overruns = BTreeSet::new();
        Self { rules, records: 0, records_before_message: 0, bytes: 0, has_debts, overruns }
    }

    /// The rule number and the debt in bytes of each rule that has a debt. This is the only state
    /// that needs saving between messages.
    pub fn debts(&self) -> impl Iterator<Item = (usize, usize)> {
        self.rules.iter().map(|output| output.debt).enumerate().filter(|(_, debt)| *debt > 0)
    }

    /// Calls `work`, which must pass one record to the engine. Results beyond a budget are dropped.
    /// If one entity is to blame, its state is then evicted, and otherwise the rule is suspended.
    #[inline(always)]
    pub fn run(&mut self, engine: &mut Engine, sink: Sink, work: impl FnOnce(&mut Engine, Sink)) {
        self.records += 1;
        work(engine, &mut |output| {
            if self.admit(output) {
                sink(output);
            }
        });
        if !self.overruns.is_empty() {
            self.stop_overruns(engine, sink);
        }
    }

    /// Counts an output against its rule's budget. Returns false if it must be dropped.
    #[inline]
    fn admit(&mut self, output: Output) -> bool {
        let (row, bytes) = match output {
            Output::Advance(Advance { row, event, .. }) => (row, row_bytes(event)),
            Output::Match(row)
            | Output::Retraction(row)
            | Output::Tap(row)
            | Output::Firing { row, .. }
            | Output::Margins(Margins { row, .. }) => (row, 0),
            // Other output is not counted. An `Output::Outcome`, for example, only ends an attempt,
            // whose progress (`Output::Advance`) has already been counted.
            _ => return true,
        };
        let bytes = bytes + size_of_result(row);
        let (record, given) = &mut self.rules[row.rule].latest;
        let is_same_record = std::mem::replace(record, self.records) == self.records;
        *given = bytes + if is_same_record { *given } else { 0 };
        *given <= FREE_BYTES || self.charge(row, bytes)
    }

    /// Adds a result's `bytes` to the totals, and returns false if the result must be dropped. One
    /// entity may use half of its rule's budget. Half of the other rules' output also counts
    /// against that budget, so many rules together can output about twice as much as one.
    #[cold]
    fn charge(&mut self, row: Row, bytes: usize) -> bool {
        let output = &mut self.rules[row.rule];
        if let Some(entity) = output.entity_part.and_then(|part| row.key.get(part)) {
            let own = output.by_entity.entry(entity.clone()).or_default();
            if *own >= output.budget_bytes / 2 {
                self.overruns.insert((row.rule, Some(entity.clone())));
                return false;
            }
            *own += bytes;
        }
        let left = output.budget_bytes.saturating_sub((self.bytes - output.bytes) / 2);
        let least = output.budget_bytes.min(Budget::default().output_bytes) / MIN_BUDGET_DIVISOR;
        if output.bytes >= left.max(least) {
            self.overruns.insert((row.rule, None));
            return false;
        }
        (output.bytes, self.bytes) = (output.bytes + bytes, self.bytes + bytes);
        true
    }

    /// For each budget that was exceeded, evicts the entity to blame, or else suspends the rule.
    #[cold]
    fn stop_overruns(&mut self, engine: &mut Engine, sink: Sink) {
        for (rule, entity) in std::mem::take(&mut self.overruns) {
            let exceeded = ExceededLimit::Output { mebibytes: self.rules[rule].budget_bytes >> 20 };
            engine.between_records(rule, sink, |rule, cx| match entity {
                Some(entity) => rule.limits.evict_offender(&mut rule.keys, entity, exceeded, cx),
                None => rule.limits.suspend(&mut rule.keys, exceeded, cx),
            });
        }
    }

    /// Stops counting an entity's output in the current message against the budgets, as after a
    /// correction that has mostly repeated earlier results. `entity` lists each value that can
    /// represent the entity in a key.
    pub fn refund_entity(&mut self, entity: &[Value]) {
        for output in self.rules.iter_mut().filter(|output| output.bytes > 0) {
            let own: usize = entity.iter().filter_map(|it| output.by_entity.remove(it)).sum();
            let own = own.min(output.bytes);
            (output.bytes, self.bytes) = (output.bytes - own, self.bytes - own);
        }
    }

    /// Ends a message: adds each rule's counted output to its debt, and then reduces the debt by a
    /// fixed amount per record plus `earned_bytes`, an extra credit that the caller grants (for
    /// elapsed time, say). A debt that still exceeds the budget gets an entity evicted or the rule
    /// suspended.
    pub fn end_message(&mut self, earned_bytes: usize, engine: &mut Engine, sink: Sink) {
        let records =
            self.records - std::mem::replace(&mut self.records_before_message, self.records);
        if std::mem::take(&mut self.bytes) == 0 && !self.has_debts {
            return;
        }
        let earned_bytes = earned_bytes.saturating_add(records * EARNED_BYTES);
        for (rule, output) in self.rules.iter_mut().enumerate() {
            let bytes = std::mem::take(&mut output.bytes);
            let by_entity = std::mem::take(&mut output.by_entity);
            output.debt = (output.debt + bytes).saturating_sub(earned_bytes);
            if output.debt > output.budget_bytes {
                let culprit = by_entity.into_iter().find(|(_, own)| *own > bytes / 2);
                self.overruns.insert((rule, culprit.map(|(entity, _)| entity)));
                output.debt = output.budget_bytes / 2;
            }
        }
        self.has_debts = self.rules.iter().any(|output| output.debt > 0);
        self.stop_overruns(engine, sink);
    }
}
