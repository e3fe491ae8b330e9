//! Compares what an entity gives when it runs again with what it gave before.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use portent_alarm::Transition;
use portent_event::Timestamp;
use portent_proto::AlarmDetail;
use portent_proto::r#match::v1::{Doubt, Match};
use portent_proto::progress::v1::{AttemptState, Step};
use prost::Message;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::journal::Segment;
use crate::deployment::Deployment;
use crate::finding::{Finding, Forecast, ForecastId};
use crate::lane::Alarms;
use crate::past::Removed;
use crate::results::Results;

/// What a journal keeps of a result.
#[derive(Serialize, Deserialize)]
pub(super) enum Sent {
    Match(SentMatch),
    Transition { rule_set: String, transition: Transition<AlarmDetail> },
    Step(SentStep),
}

#[derive(Serialize, Deserialize)]
pub(super) struct SentMatch {
    id: String,
    version: u64,
    /// As in [`content_of`].
    #[serde(with = "serde_bytes")]
    content: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct SentStep {
    rule: ForecastId,
    of: StepOf,
    time_ms: i64,
    digest: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum StepOf {
    Attempt(u64),
    /// With its subject.
    Firing(u64),
    Tap,
}

/// What makes two matches the same, as a match in protobuf.
fn content_of(row: &Match) -> Vec<u8> {
    let Match { rule_set, rule, entity, fields, time_ms, retraction, .. } = row;
    let (rule_set, rule, entity, fields) =
        (rule_set.clone(), rule.clone(), entity.clone(), fields.clone());
    let (time_ms, retraction) = (*time_ms, *retraction);
    Match { rule_set, rule, entity, fields, time_ms, retraction, ..Match::default() }
        .encode_to_vec()
}

impl SentStep {
    /// `None` for a gauge, which the next one replaces.
    fn of(rule: &Forecast, step: &Step) -> Option<Self> {
        let of = match step.state() {
            AttemptState::Quiet | AttemptState::Holding => return None,
            AttemptState::Firing => StepOf::Firing(step.subject),
            AttemptState::Tapped => StepOf::Tap,
            _ => StepOf::Attempt(step.attempt),
        };
        let digest = xxh3_64(&Step { stamp: None, ..step.clone() }.encode_to_vec()) as u32;
        Some(Self { rule: rule.id, of, time_ms: step.time_ms, digest })
    }
}

impl Sent {
    /// `forecasts` has the digests of the rules' names.
    pub(super) fn is_of(&self, rules: &Removed, forecasts: &BTreeSet<u64>) -> bool {
        match self {
            Self::Match(sent) => {
                Match::decode(&*sent.content).is_ok_and(|row| rules.has(&row.rule_set, &row.rule))
            }
            Self::Transition { rule_set, transition } => {
                rules.has(rule_set, &transition.subject.rule)
            }
            Self::Step(step) => forecasts.contains(&step.rule.name),
        }
    }

    pub(super) fn of(finding: &Finding) -> Option<Self> {
        Some(match finding {
            Finding::Match(row) => Self::Match(SentMatch {
                id: row.id.clone(),
                version: row.rule_set_version,
                content: content_of(row),
            }),
            Finding::Transition { rule_set, transition, .. } => {
                Self::Transition { rule_set: rule_set.clone(), transition: transition.clone() }
            }
            Finding::Step(rule, step) => Self::Step(SentStep::of(rule, step)?),
            Finding::Doubt(_) => return None,
        })
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    doubts: Vec<Doubt>,
    /// The old matches that have not been found again.
    unmatched: Vec<Option<SentMatch>>,
    places: BTreeMap<Vec<u8>, VecDeque<usize>>,
    late_matches: Vec<Match>,
    /// By rule set, the old and the new.
    transitions: BTreeMap<String, [Vec<Transition<AlarmDetail>>; 2]>,
    old_steps: Vec<SentStep>,
    new_steps: Vec<(ForecastId, Option<SentStep>, Step)>,
    /// The entity's latest event before. The predictor has had gauges up to then.
    latest_ms: Option<i64>,
}

impl Ledger {
    pub(super) fn of(segments: &[Segment], latest: Option<Timestamp>) -> postcard::Result<Self> {
        let mut ledger = Self { latest_ms: latest.map(Timestamp::millis), ..Self::default() };
        for segment in segments {
            segment.sent()?.into_iter().for_each(|sent| ledger.add_old(sent));
        }
        Ok(ledger)
    }

    fn add_old(&mut self, sent: Sent) {
        match sent {
            Sent::Match(row) => {
                self.places.entry(row.content.clone()).or_default().push_back(self.unmatched.len());
                self.unmatched.push(Some(row));
            }
            Sent::Transition { rule_set, transition } => {
                self.transitions.entry(rule_set).or_default()[0].push(transition);
            }
            Sent::Step(step) => self.old_steps.push(step),
        }
    }

    /// Says whether a finding is a match that has been sent, and if so gives it that one's id.
    pub(super) fn recognize(&mut self, finding: &mut Finding) -> bool {
        let Finding::Match(row) = finding else { return false };
        let place = self.places.get_mut(&content_of(row)).and_then(VecDeque::pop_front);
        place.and_then(|place| self.unmatched[place].take()).map(|old| row.id = old.id).is_some()
    }

    /// Whether no more of the matches are new than had been sent, which the journal's size bounds.
    pub(super) fn is_mostly_repeats(&self) -> bool {
        self.late_matches.len() <= self.unmatched.len()
    }

    pub(super) fn add(&mut self, finding: Finding) {
        match finding {
            Finding::Match(row) => self.late_matches.push(Match { late: true, ..row }),
            Finding::Transition { rule_set, transition, .. } => {
                self.transitions.entry(rule_set).or_default()[1].push(transition);
            }
            Finding::Step(rule, step) => {
                self.new_steps.push((rule.id, SentStep::of(&rule, &step), step));
            }
            Finding::Doubt(doubt) => self.doubts.push(doubt),
        }
    }

    /// Sends the difference, and returns how many matches that cancels. A suspended rule gives
    /// nothing, which says nothing against what it gave before.
    pub(super) fn settle(
        mut self,
        entity: &str,
        alarms: &Alarms,
        now: Timestamp,
        rules: &Deployment,
        results: &mut Results,
    ) -> u64 {
        self.settle_steps(entity, rules, results);
        self.doubts.into_iter().for_each(|doubt| results.publish(Finding::Doubt(doubt)));
        let restore = |SentMatch { id, version, content }| {
            Some(Match { id, rule_set_version: version, ..Match::decode(&*content).ok()? })
        };
        let void = self.unmatched.into_iter().flatten().filter_map(restore);
        let void = void.filter(|row| !rules.is_suspended(&row.rule_set, &row.rule));
        let cancelled = void.map(|row| results.cancel(row)).count();
        self.late_matches.into_iter().for_each(|row| results.publish(Finding::Match(row)));

        for (rule_set, mut both) in self.transitions {
            for transitions in &mut both {
                transitions.retain(|it| !rules.is_suspended(&rule_set, &it.subject.rule));
            }
            let (own, none) = (rules.position_of(&rule_set), Default::default());
            let conditions = own.and_then(|set| alarms.get(set)).unwrap_or(&none);
            conditions.reconcile(&both[0], &both[1], now, &mut |transition| {
                results.add_transition(&rule_set, entity, transition);
            });
        }
        results.publish_as_late();
        cancelled as u64
    }

    fn settle_steps(&mut self, entity: &str, rules: &Deployment, results: &mut Results) {
        let mut send = |rule, step| {
            let finding = rules.forecast(rule).map(|rule| Finding::Step(rule.clone(), step));
            finding.into_iter().for_each(|finding| results.publish(finding));
        };
        let void = |time_ms, state: AttemptState| Step {
            time_ms,
            entity: entity.to_owned(),
            state: state.into(),
            ..Step::default()
        };
        // Each step counts 1 if it is new, and -1 if it is old.
        let mut balance = BTreeMap::<SentStep, i64>::new();
        self.old_steps.iter().for_each(|old| *balance.entry(*old).or_default() -= 1);
        let new_steps = self.new_steps.iter().filter_map(|(_, sent, _)| *sent);
        new_steps.for_each(|new| *balance.entry(new).or_default() += 1);

        // An attempt's steps build on one another, so all go from the first that differs.
        let (mut differing, mut cancelled) = (BTreeMap::new(), BTreeSet::new());
        for (step, count) in balance.iter().filter(|(_, count)| **count != 0) {
            match step.of {
                StepOf::Attempt(_) => {
                    _ = differing.entry((step.rule, step.of)).or_insert(step.time_ms)
                }
                StepOf::Firing(subject) => (*count..0).for_each(|_| {
                    let void = void(step.time_ms, AttemptState::FiringCancelled);
                    send(step.rule, Step { subject, ..void });
                }),
                StepOf::Tap => {}
            }
        }
        for old in &self.old_steps {
            if let (StepOf::Attempt(attempt), Some(&from_ms)) =
                (old.of, differing.get(&(old.rule, old.of)))
                && old.time_ms >= from_ms
                && cancelled.insert((old.rule, old.of))
            {
                send(old.rule, Step { attempt, ..void(from_ms, AttemptState::Cancelled) });
            }
        }
        for (rule, sent, step) in self.new_steps.drain(..) {
            let is_news = match sent {
                None => Some(step.time_ms) > self.latest_ms,
                Some(SentStep { of: of @ StepOf::Attempt(_), time_ms, .. }) => {
                    differing.get(&(rule, of)).is_some_and(|from_ms| time_ms >= *from_ms)
                }
                Some(sent) => {
                    let count = balance.entry(sent).or_default();
                    *count -= 1;
                    *count >= 0
                }
            };
            if is_news {
                send(rule, step);
            }
        }
    }
}
