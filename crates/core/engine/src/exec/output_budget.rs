//! Bounds the results that rules give for one message, which a service holds in memory until the
//! message is done.
//!
//! A rule's first few results for each record are free, so no amount of input makes a plain rule
//! exceed its budget. The rest count against the budget within the message, and then remain as a
//! debt, which later records pay off.

use std::collections::{BTreeMap, BTreeSet};

use portent_event::Value;
use portent_plan::{self as plan, Budget, Program};

use super::engine::Engine;
use crate::collections::row_bytes;
use crate::context::{Advance, ExceededLimit, Margins, Output, Row, Sink};
use crate::rule::Rule;

/// The approximate bytes that a result takes in a service, besides its values.
const RESULT_BYTES: usize = 512;
/// The approximate bytes that each condition or reading in a result's evidence adds.
const EVIDENCE_ITEM_BYTES: usize = 128;

/// How much a rule may output for each record without its counting against the budget.
const FREE_BYTES: usize = 4 << 10;
/// How much of a rule's debt each record pays off.
const EARNED_BYTES: usize = 64 << 10;

/// However much other rules have given, a rule keeps at least its budget divided by this.
const MIN_BUDGET_DIVISOR: usize = 64;

/// Holds the rules of one engine to `@limit(output_mib)`.
pub struct OutputBudget {
    rules: Vec<RuleOutput>,
    /// The number of records so far, and their number when the current message began.
    records: usize,
    records_before_message: usize,
    /// The bytes counted in the current message, for all rules.
    bytes: usize,
    has_debts: bool,
    /// The rules whose results are being dropped, each with the entity if only one is affected.
    overruns: BTreeSet<(usize, Option<Value>)>,
}

/// One rule's output in the current message, and its debt.
#[derive(Default)]
struct RuleOutput {
    budget_bytes: usize,
    /// Which part of the rule's key names the entity, if any does.
    entity_part: Option<usize>,
    /// The last record for which the rule gave results, and the size of those results.
    latest: (usize, usize),
    /// The bytes counted in the current message.
    bytes: usize,
    by_entity: BTreeMap<Value, usize>,
    debt: usize,
}

fn size_of_result(Row { values, evidence, .. }: Row) -> usize {
    let items = evidence.map_or(0, |it| it.conditions.len() + it.readings.len());
    RESULT_BYTES + row_bytes(values) + items * EVIDENCE_ITEM_BYTES
}

impl OutputBudget {
    /// A budget for an engine of this program, whose [entities are
    /// indexed](Engine::index_entities). `debt_of` gives a rule's saved debt, by its name.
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

    /// The number and the debt of each rule in debt. Only the debts last from one message to the
    /// next.
    pub fn debts(&self) -> impl Iterator<Item = (usize, usize)> {
        self.rules.iter().map(|output| output.debt).enumerate().filter(|(_, debt)| *debt > 0)
    }

    /// Calls `work`, which must give the engine one record. Results beyond a budget are dropped.
    /// Their entity is then evicted, or if they are not one entity's, their rule is suspended.
    #[inline(always)]
    pub fn run(&mut self, engine: &mut Engine, sink: Sink, work: impl FnOnce(&mut Engine, Sink)) {
        self.records += 1;
        work(engine, &mut |output| {
            if self.admits(output) {
                sink(output);
            }
        });
        if !self.overruns.is_empty() {
            self.stop_overruns(engine, sink);
        }
    }

    /// Counts an output against its rule's budget. Returns false if it must be dropped.
    #[inline]
    fn admits(&mut self, output: Output) -> bool {
        let (row, bytes) = match output {
            Output::Advance(Advance { row, event, .. }) => (row, row_bytes(event)),
            Output::Match(row)
            | Output::Retraction(row)
            | Output::Tap(row)
            | Output::Firing { row, .. }
            | Output::Margins(Margins { row, .. }) => (row, 0),
            // An outcome ends an attempt whose advance has been counted.
            _ => return true,
        };
        let bytes = bytes + size_of_result(row);
        let (record, given) = &mut self.rules[row.rule].latest;
        let is_same_record = std::mem::replace(record, self.records) == self.records;
        *given = bytes + if is_same_record { *given } else { 0 };
        *given <= FREE_BYTES || self.count(row, bytes)
    }

    /// Counts a result, and returns false if it must be dropped. An entity may use half of its
    /// rule's budget. Other rules' output also takes from that budget, so many rules together give
    /// about twice as much as one.
    #[cold]
    fn count(&mut self, row: Row, bytes: usize) -> bool {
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

    /// Refunds all that an entity has given in this message. `entity` has each value that may stand
    /// for it in a key.
    pub fn refund_entity(&mut self, entity: &[Value]) {
        for output in self.rules.iter_mut().filter(|output| output.bytes > 0) {
            let own: usize = entity.iter().filter_map(|it| output.by_entity.remove(it)).sum();
            let own = own.min(output.bytes);
            (output.bytes, self.bytes) = (output.bytes - own, self.bytes - own);
        }
    }

    /// Ends a message. Each rule's debt falls by `earned_bytes`, besides what the records have paid
    /// off.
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
