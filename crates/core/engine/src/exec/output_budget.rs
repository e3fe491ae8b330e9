//! Bounds the results that rules give for one message, as a service holds them all until it is done.
//!
//! A rule's first few results for each record are free, so no amount of input makes a plain rule
//! exceed its budget. The rest count within the message, and stay as a debt until they are earned.

use std::collections::{BTreeMap, BTreeSet};

use portent_event::Value;
use portent_plan::{Budget, Program};

use super::engine::Engine;
use crate::collections::row_bytes;
use crate::context::{Advance, ExceededLimit, Margins, Output, Row};

/// About what a result takes in a service besides its values, and what evidence adds for each item.
const RESULT_BYTES: usize = 512;
const EVIDENCE_ITEM_BYTES: usize = 128;

/// For each record: what counts for nothing, and what a rule earns.
const FREE_BYTES: usize = 4 << 10;
const EARNED_BYTES: usize = 64 << 10;

/// However much other rules have given, one has at least one part in this many of its budget.
const LEAST_PART: usize = 64;

/// Holds the rules of one engine to `@limit(output_mib)`.
pub struct OutputBudget {
    accounts: Vec<RuleOutput>,
    /// Counts the records, and says how many there had been before this message.
    records: usize,
    settled_records: usize,
    /// What counts in this message, of all rules.
    bytes: usize,
    has_debts: bool,
    /// The rules whose results are being dropped, each with the entity if it is only one's.
    overruns: BTreeSet<(usize, Option<Value>)>,
}

#[derive(Default)]
struct RuleOutput {
    budget_bytes: usize,
    entity_part: Option<usize>,
    /// The last record that it gave results for, and their size.
    latest: (usize, usize),
    /// What counts in this message.
    bytes: usize,
    by_entity: BTreeMap<Value, usize>,
    debt: usize,
}

impl RuleOutput {
    fn excess(&self) -> ExceededLimit {
        ExceededLimit::Output { mebibytes: self.budget_bytes >> 20 }
    }
}

fn size_of_result(Row { values, evidence, .. }: Row) -> usize {
    let items = evidence.map_or(0, |it| it.conditions.len() + it.readings.len());
    RESULT_BYTES + row_bytes(values) + items * EVIDENCE_ITEM_BYTES
}

impl OutputBudget {
    /// For an engine of this program, which knows its entities already. `debt_of` is given a rule's name.
    pub fn new(program: &Program, engine: &Engine, debt_of: impl Fn(&str) -> usize) -> Self {
        let accounts = Vec::from_iter(program.rules().iter().zip(&engine.scheduler.rules).map(
            |(plan, rule)| {
                let (budget_bytes, entity_part) =
                    (plan.budget.output_bytes, rule.keys.owners.key_part());
                RuleOutput {
                    budget_bytes,
                    entity_part,
                    debt: debt_of(&plan.name),
                    ..RuleOutput::default()
                }
            },
        ));
        let has_debts = accounts.iter().any(|account| account.debt > 0);
        let (records, settled_records, bytes, overruns) = Default::default();
        Self { accounts, records, settled_records, bytes, has_debts, overruns }
    }

    /// Each rule that has one, with its debt. That is all that lasts from one message to the next.
    pub fn debts(&self) -> impl Iterator<Item = (usize, usize)> {
        self.accounts.iter().map(|account| account.debt).enumerate().filter(|(_, debt)| *debt > 0)
    }

    /// Does `work`, which gives the engine one record. Results beyond a budget are dropped, and then
    /// their entity starts afresh, or if they are not one entity's, their rule is suspended.
    #[inline(always)]
    pub fn run(
        &mut self,
        engine: &mut Engine,
        sink: &mut dyn FnMut(Output),
        work: impl FnOnce(&mut Engine, &mut dyn FnMut(Output)),
    ) {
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
        let (bytes, (record, given)) =
            (bytes + size_of_result(row), &mut self.accounts[row.rule].latest);
        *given = bytes
            + if std::mem::replace(record, self.records) == self.records { *given } else { 0 };
        *given <= FREE_BYTES || self.count(row, bytes)
    }

    /// An entity may have half of its rule's budget. What other rules give takes from that budget
    /// too, so that many of them give about twice as much as one.
    #[cold]
    fn count(&mut self, row: Row, bytes: usize) -> bool {
        let account = &mut self.accounts[row.rule];
        if let Some(entity) = account.entity_part.and_then(|part| row.key.get(part)) {
            let own = account.by_entity.entry(entity.clone()).or_default();
            if *own >= account.budget_bytes / 2 {
                self.overruns.insert((row.rule, Some(entity.clone())));
                return false;
            }
            *own += bytes;
        }
        let left = account.budget_bytes.saturating_sub((self.bytes - account.bytes) / 2);
        let least = account.budget_bytes.min(Budget::default().output_bytes) / LEAST_PART;
        if account.bytes >= left.max(least) {
            self.overruns.insert((row.rule, None));
            return false;
        }
        (account.bytes, self.bytes) = (account.bytes + bytes, self.bytes + bytes);
        true
    }

    #[cold]
    fn stop_overruns(&mut self, engine: &mut Engine, sink: &mut dyn FnMut(Output)) {
        for (rule, entity) in std::mem::take(&mut self.overruns) {
            let excess = self.accounts[rule].excess();
            engine.between_records(rule, sink, |rule, cx| match entity {
                Some(entity) => rule.limits.expel(&mut rule.keys, entity, excess, cx),
                None => rule.limits.suspend(&mut rule.keys, excess, cx),
            });
        }
    }

    /// Counts nothing of what an entity, which has one of these values, has given in this message.
    pub fn excuse(&mut self, entity: &[Value]) {
        for account in self.accounts.iter_mut().filter(|account| account.bytes > 0) {
            let own: usize = entity.iter().filter_map(|it| account.by_entity.remove(it)).sum();
            let own = own.min(account.bytes);
            (account.bytes, self.bytes) = (account.bytes - own, self.bytes - own);
        }
    }

    /// Ends a message, with which each rule has earned so much besides what its records earn.
    pub fn end_message(
        &mut self,
        earned_bytes: usize,
        engine: &mut Engine,
        sink: &mut dyn FnMut(Output),
    ) {
        let records = self.records - std::mem::replace(&mut self.settled_records, self.records);
        if std::mem::take(&mut self.bytes) == 0 && !self.has_debts {
            return;
        }
        let earned_bytes = earned_bytes.saturating_add(records * EARNED_BYTES);
        for (rule, account) in self.accounts.iter_mut().enumerate() {
            let (bytes, by_entity) =
                (std::mem::take(&mut account.bytes), std::mem::take(&mut account.by_entity));
            account.debt = (account.debt + bytes).saturating_sub(earned_bytes);
            if account.debt > account.budget_bytes {
                let culprit = by_entity.into_iter().find(|(_, own)| *own > bytes / 2);
                self.overruns.insert((rule, culprit.map(|(entity, _)| entity)));
                account.debt = account.budget_bytes / 2;
            }
        }
        self.has_debts = self.accounts.iter().any(|account| account.debt > 0);
        self.stop_overruns(engine, sink);
    }
}
