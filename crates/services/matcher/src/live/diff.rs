//! Compares an entity's results in a correction's rerun (the new results) with those that were sent
//! earlier (the old results), and sends the difference.
//!
//! A **step** here is one report to the predictor of a rule's progress towards firing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use portent_event::Timestamp;
use portent_proto::r#match::v1::{Doubt, Match};
use portent_proto::progress::v1::{AttemptState, Step};
use prost::Message;

use super::journal::JournalSegment;
use super::sent::{SentMatch, SentResult, SentStep, StepKind, content_of};
use crate::deployment::Deployment;
use crate::entity_clock::ConditionsBySet;
use crate::results::Results;
use crate::rule_result::{AlarmTransition, ForecastRuleId, RuleResult};

/// The old and the new results of one correction.
#[derive(Default)]
pub(super) struct ResultDiff {
    /// The rerun's notices that a rule has lost state, which are sent without being compared.
    doubts: Vec<Doubt>,
    /// The old matches. Each becomes `None` when the rerun repeats it.
    old_matches: Vec<Option<SentMatch>>,
    /// Indexes into `old_matches`, by the match's content.
    by_content: BTreeMap<Vec<u8>, VecDeque<usize>>,
    /// The rerun's matches that had not been sent before.
    late_matches: Vec<Match>,
    /// By rule set, the alarm transitions as `[sent before, given by the rerun]`.
    transitions: BTreeMap<String, [Vec<AlarmTransition>; 2]>,
    /// The steps that were sent to the predictor before the correction.
    old_steps: Vec<SentStep>,
    /// The rerun's steps, each with its rule and its form in the journal, if it has one.
    new_steps: Vec<(ForecastRuleId, Option<SentStep>, Step)>,
    /// The time of the entity's latest event before the correction. The predictor already has the
    /// margins (how near each comparison is to its threshold) up to then, so they are not resent.
    latest_ms: Option<i64>,
}

impl ResultDiff {
    /// Starts from the results that the journal's `segments` record as sent.
    pub(super) fn of(
        segments: &[JournalSegment],
        latest: Option<Timestamp>,
    ) -> postcard::Result<Self> {
        let mut diff = Self { latest_ms: latest.map(Timestamp::millis), ..Self::default() };
        for segment in segments {
            segment.sent()?.into_iter().for_each(|sent| diff.add_old(sent));
        }
        Ok(diff)
    }

    fn add_old(&mut self, sent: SentResult) {
        match sent {
            SentResult::Match(row) => {
                let indexes = self.by_content.entry(row.content.clone()).or_default();
                indexes.push_back(self.old_matches.len());
                self.old_matches.push(Some(row));
            }
            SentResult::Transition { rule_set, transition } => {
                self.transitions.entry(rule_set).or_default()[0].push(transition);
            }
            SentResult::Step(step) => self.old_steps.push(step),
        }
    }

    /// If `result` repeats an old match, gives it that match's id and returns true.
    pub(super) fn reuse_id_if_repeat(&mut self, result: &mut RuleResult) -> bool {
        let RuleResult::Match(row) = result else { return false };
        let index = self.by_content.get_mut(&content_of(row)).and_then(VecDeque::pop_front);
        index.and_then(|index| self.old_matches[index].take()).map(|old| row.id = old.id).is_some()
    }

    /// Whether the rerun gave no more new matches than there were old ones. If so, the size of the
    /// journal already bounds the output, which need not count against the rules' output budget.
    pub(super) fn is_mostly_repeats(&self) -> bool {
        self.late_matches.len() <= self.old_matches.len()
    }

    /// Adds a result of the rerun.
    pub(super) fn add(&mut self, result: RuleResult) {
        match result {
            RuleResult::Match(row) => self.late_matches.push(Match { late: true, ..row }),
            RuleResult::Transition { rule_set, transition, .. } => {
                self.transitions.entry(rule_set).or_default()[1].push(transition);
            }
            RuleResult::Step(rule, step) => {
                self.new_steps.push((rule.id, SentStep::of(&rule, &step), step));
            }
            RuleResult::Doubt(doubt) => self.doubts.push(doubt),
        }
    }

    /// Sends the difference, and returns the number of cancelled matches. A suspended rule gives no
    /// results in the rerun, so its old results are not cancelled.
    pub(super) fn send(
        mut self,
        entity: &str,
        alarms: &ConditionsBySet,
        now: Timestamp,
        rules: &Deployment,
        results: &mut Results,
    ) -> u64 {
        self.send_steps(entity, rules, results);
        self.doubts.into_iter().for_each(|doubt| results.publish(RuleResult::Doubt(doubt)));
        let restore = |SentMatch { id, version, content }| {
            Some(Match { id, rule_set_version: version, ..Match::decode(&*content).ok()? })
        };
        let cancellation = self.old_matches.into_iter().flatten().filter_map(restore);
        let cancellation = cancellation.filter(|row| !rules.is_suspended(&row.rule_set, &row.rule));
        let cancelled = cancellation.map(|row| results.cancel(row)).count();
        self.late_matches.into_iter().for_each(|row| results.publish(RuleResult::Match(row)));

        for (rule_set, mut both) in self.transitions {
            for transitions in &mut both {
                transitions.retain(|it| !rules.is_suspended(&rule_set, &it.subject.rule));
            }
            let own = rules.position_of(&rule_set);
            let none = Default::default();
            let conditions = own.and_then(|set| alarms.get(set)).unwrap_or(&none);
            conditions.reconcile(&both[0], &both[1], now, &mut |transition| {
                results.add_transition(&rule_set, entity, transition);
            });
        }
        results.publish_as_late();
        cancelled as u64
    }

    /// Tells the predictor which steps of progress the rerun has cancelled, and which are new.
    fn send_steps(&mut self, entity: &str, rules: &Deployment, results: &mut Results) {
        let mut send = |rule, step| {
            let result = rules.forecast_rule(rule).map(|rule| RuleResult::Step(rule.clone(), step));
            result.into_iter().for_each(|result| results.publish(result));
        };
        let cancellation = |time_ms, state: AttemptState| {
            let entity = entity.to_owned();
            Step { time_ms, entity, state: state.into(), ..Step::default() }
        };
        // For each distinct step: how often the rerun gave it, minus how often it was sent before.
        let mut balance = BTreeMap::<SentStep, i64>::new();
        self.old_steps.iter().for_each(|old| *balance.entry(*old).or_default() -= 1);
        let new_steps = self.new_steps.iter().filter_map(|(_, sent, _)| *sent);
        new_steps.for_each(|new| *balance.entry(new).or_default() += 1);

        // An attempt's steps build on one another, so replace all of them from the first step that
        // differs between the two runs.
        let (mut differing, mut cancelled) = (BTreeMap::new(), BTreeSet::new());
        for (step, count) in balance.iter().filter(|(_, count)| **count != 0) {
            match step.kind {
                StepKind::Attempt(_) => {
                    _ = differing.entry((step.rule, step.kind)).or_insert(step.time_ms)
                }
                StepKind::Firing(subject) => (*count..0).for_each(|_| {
                    let cancellation = cancellation(step.time_ms, AttemptState::FiringCancelled);
                    send(step.rule, Step { subject, ..cancellation });
                }),
                StepKind::Tap => {}
            }
        }
        for old in &self.old_steps {
            if let (StepKind::Attempt(attempt), Some(&from_ms)) =
                (old.kind, differing.get(&(old.rule, old.kind)))
                && old.time_ms >= from_ms
                && cancelled.insert((old.rule, old.kind))
            {
                send(old.rule, Step { attempt, ..cancellation(from_ms, AttemptState::Cancelled) });
            }
        }
        for (rule, sent, step) in self.new_steps.drain(..) {
            let is_new = match sent {
                None => Some(step.time_ms) > self.latest_ms,
                Some(SentStep { kind: kind @ StepKind::Attempt(_), time_ms, .. }) => {
                    differing.get(&(rule, kind)).is_some_and(|from_ms| time_ms >= *from_ms)
                }
                Some(sent) => {
                    let count = balance.entry(sent).or_default();
                    *count -= 1;
                    *count >= 0
                }
            };
            if is_new {
                send(rule, step);
            }
        }
    }
}
