//! [`Conditions`]: one entity's alarm conditions under one rule set, with their timers in event
//! time.
//!
//! A *subject* (a rule, key, sensor and quantity) identifies a condition. An *episode* is one
//! period in which a condition is raised, and a *transition* is a change in an episode. The *on
//! delay* is how long a condition must hold to be raised. A rule that alarms on too few events must
//! first wait for its window to *fill*, that is, to run for its whole length without missing
//! events.

mod cadence;
mod condition;
mod groups;
mod reconcile;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use portent_event::{Period, Timestamp};
use serde::{Deserialize, Serialize};

use self::cadence::Cadence;
pub(crate) use self::condition::{Condition, Phase};
use self::condition::{OnChange, TimerContext};
use self::groups::GroupStarts;
use crate::signal::{Basis, Clearance, KeyPattern, Policy, ScopedVerdict, Signal, Verdict};
use crate::transition::{Episode, Reason, Subject, Transition};

/// The most conditions for one entity. Beyond that, the one whose timer is due first is evicted.
const CAPACITY: usize = 50_000;

/// How many conditions [`Conditions::watched_rules`] checks one by one. To bound its cost, it
/// lists the rules of all further conditions unchecked.
const MAX_SCANNED: usize = 32;

/// The due time under which a condition without a timer is queued, so that it sorts last.
const NEVER: Timestamp = Timestamp::from_millis(i64::MAX);

/// A callback that receives each transition.
pub(crate) type Emit<'a, T> = &'a mut dyn FnMut(Transition<T>);

/// One entity's conditions under one rule set. Each condition keeps a detail `T`: the caller's data
/// from its match.
///
/// A timer that is due at the same time as a match or a reading fires first. The exception is the
/// on delay of a condition that readings decide, which lets the reading go first. The transitions
/// are the same whether time [advances](Self::advance) in one step or in many.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conditions<T> {
    /// The usual interval between the entity's events.
    cadence: Cadence,
    /// When the rules' windows began to fill: the entity's first event, or the last outage's end.
    filling_since: Option<Timestamp>,
    /// `None` for an entity with no conditions, which is the usual case.
    active: Option<Box<Active<T>>>,
}

/// The part of [`Conditions`] that is allocated only when needed.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Active<T> {
    conditions: BTreeMap<Arc<Subject>, Box<Condition<T>>>,
    /// The timer queue: one item for each condition, ordered by due time.
    queue: BTreeSet<(Timestamp, Arc<Subject>)>,
    /// When a rule's window began to fill again after the rule was restarted, by rule name.
    restarts: BTreeMap<String, Timestamp>,
    /// For each rule that alarms on too few events, when its groups had their first events.
    groups: BTreeMap<String, GroupStarts>,
}

impl<T> Default for Conditions<T> {
    fn default() -> Self {
        Self { cadence: Cadence::default(), filling_since: None, active: None }
    }
}

impl<T> Default for Active<T> {
    fn default() -> Self {
        let (conditions, queue, restarts, groups) = Default::default();
        Self { conditions, queue, restarts, groups }
    }
}

impl<T> Conditions<T> {
    /// Records an event's time. Call this for each of the entity's events, before the rules run.
    #[inline]
    pub fn note_event(&mut self, time: Timestamp) {
        self.filling_since.get_or_insert(time);
        self.cadence.note(time);
    }

    /// Whether a rule has had an event of the `group by` group whose hash is `series`.
    pub fn knows_group(&self, rule: &str, series: u64) -> bool {
        self.groups_of(rule).is_some_and(|groups| groups.contains(series))
    }

    /// Records the first event of a `group by` group, from which its window begins to fill. Call
    /// this before applying any match of that event.
    pub fn note_group(&mut self, rule: &str, scoped: &ScopedVerdict, time: Timestamp) {
        let groups = &mut self.active.get_or_insert_default().groups;
        groups.entry(rule.to_owned()).or_default().add(scoped, time);
    }

    fn groups_of(&self, rule: &str) -> Option<&GroupStarts> {
        self.active.as_ref()?.groups.get(rule)
    }

    /// Whether no condition is pending, raised or recently ended.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.active.as_ref().is_none_or(|active| active.conditions.is_empty())
    }

    /// When the next timer is due. `None` if no timer runs.
    #[inline]
    pub fn next_due(&self) -> Option<Timestamp> {
        self.active.as_ref()?.queue.first().map(|(due, _)| *due).filter(|due| *due != NEVER)
    }

    /// The rules whose verdicts must be passed to [`Self::handle_verdict`]. The list may have extra
    /// rules and duplicates.
    pub fn watched_rules(&self) -> impl Iterator<Item = &str> {
        let first = self.iter().take(MAX_SCANNED).filter(|(_, it)| it.needs_readings());
        let further = self.iter().nth(MAX_SCANNED).map(|(subject, _)| &*subject.rule);
        let further = std::iter::successors(further, |rule| self.rule_after(rule));
        first.map(|(subject, _)| &*subject.rule).chain(further)
    }

    /// Whether any condition is raised.
    pub(crate) fn has_raised(&self) -> bool {
        self.iter().any(|(_, condition)| condition.episode().is_some())
    }

    pub(crate) fn get(&self, subject: &Subject) -> Option<&Condition<T>> {
        self.active.as_ref()?.conditions.get(subject).map(|condition| &**condition)
    }

    fn iter(&self) -> impl Iterator<Item = (&Arc<Subject>, &Condition<T>)> {
        let all = self.active.iter().flat_map(|active| &active.conditions);
        all.map(|(subject, condition)| (subject, &**condition))
    }

    /// A rule's subjects, optionally narrowed to one key and, within that key, to one sensor.
    fn subjects(&self, rule: &str, key: Option<&str>, sensor: Option<&str>) -> Vec<Arc<Subject>> {
        let Some(active) = &self.active else { return Vec::new() };
        let sensor = key.and(sensor);
        let or_empty = |part: Option<&str>| part.unwrap_or_default().to_owned();
        let first =
            Subject { key: or_empty(key), sensor: or_empty(sensor), ..Subject::of_rule(rule) };
        let following = active.conditions.range::<Subject, _>(&first..).map(|(other, _)| other);
        let is_alike = |it: &&Arc<Subject>| {
            it.rule == rule
                && key.is_none_or(|key| key == it.key)
                && sensor.is_none_or(|sensor| sensor == it.sensor)
        };
        following.take_while(is_alike).cloned().collect()
    }

    /// The subjects of a rule that a verdict applies to.
    pub(crate) fn subjects_of(&self, rule: &str, scoped: &ScopedVerdict) -> Vec<Arc<Subject>> {
        let key = if let KeyPattern::Exact(key) = &scoped.key { Some(&**key) } else { None };
        let mut subjects = self.subjects(rule, key, scoped.sensor.as_deref());
        subjects.retain(|subject| scoped.is_about(subject));
        subjects
    }

    /// The first rule after `rule`, in name order, that has a condition.
    fn rule_after(&self, rule: &str) -> Option<&str> {
        let first = Subject::of_rule(format!("{rule}\0"));
        let (next, _) = self.active.as_ref()?.conditions.range::<Subject, _>(&first..).next()?;
        Some(&next.rule)
    }

    fn timer_context(&self, Subject { rule, sensor, .. }: &Subject) -> TimerContext {
        let restart = self.active.as_ref().and_then(|active| active.restarts.get(rule).copied());
        TimerContext {
            interval: self.cadence.usual(),
            is_sensor: !sensor.is_empty(),
            filling_since: self.filling_since.max(restart),
        }
    }

    /// Stores a condition and queues its timer, or drops it if it has no state worth keeping.
    pub(crate) fn insert(&mut self, subject: Arc<Subject>, mut condition: Box<Condition<T>>) {
        if !condition.is_droppable() {
            condition.queued_due = condition.due(self.timer_context(&subject));
            let active = self.active.get_or_insert_default();
            active.queue.insert((condition.queued_due.unwrap_or(NEVER), subject.clone()));
            active.conditions.insert(subject, condition);
        }
        self.active.take_if(|it| {
            it.conditions.is_empty() && it.restarts.is_empty() && it.groups.is_empty()
        });
    }

    pub(crate) fn remove(&mut self, wanted: &Subject) -> Option<(Arc<Subject>, Box<Condition<T>>)> {
        let active = self.active.as_mut()?;
        let (subject, condition) = active.conditions.remove_entry(wanted)?;
        active.queue.remove(&(condition.queued_due.unwrap_or(NEVER), subject.clone()));
        Some((subject, condition))
    }

    /// Records `time` as when the rules' windows began to fill, unless that is already known.
    pub(crate) fn note_window_start(&mut self, time: Timestamp) {
        self.filling_since.get_or_insert(time);
    }

    /// Removes and returns the conditions for which `is_selected` returns true. `is_selected` gets
    /// a condition's subject, and its detail if it is pending or raised.
    pub fn split_off(&mut self, mut is_selected: impl FnMut(&Subject, Option<&T>) -> bool) -> Self {
        let restarts = self.active.iter().flat_map(|active| active.restarts.clone()).collect();
        let groups = self.active.iter().flat_map(|active| active.groups.clone()).collect();
        let active = Some(Box::new(Active { restarts, groups, ..Active::default() }));
        let mut other = Self { cadence: self.cadence, filling_since: self.filling_since, active };
        let leaving = self.iter().filter(|(subject, it)| is_selected(subject, it.detail()));
        for subject in Vec::from_iter(leaving.map(|(subject, _)| subject.clone())) {
            self.remove(&subject).into_iter().for_each(|(of, it)| other.insert(of, it));
        }
        other
    }

    /// Makes the conditions of the rules that `is_split` selects forget which sensors or groups
    /// keep them true. Call this after a repartition, which may have moved those sensors or groups
    /// elsewhere.
    pub fn forget_split_series(&mut self, is_split: impl Fn(&str) -> bool) {
        let all = self.active.iter_mut().flat_map(|active| &mut active.conditions);
        let split = all.filter(|(subject, _)| is_split(&subject.rule));
        split.for_each(|(_, condition)| condition.forget_scattered_series());
    }

    /// Forgets everything about the selected rules, without emitting transitions.
    pub fn forget_rules(&mut self, is_gone: impl Fn(&str) -> bool) {
        let Some(active) = &mut self.active else { return };
        active.conditions.retain(|subject, _| !is_gone(&subject.rule));
        active.queue.retain(|(_, subject)| !is_gone(&subject.rule));
        active.restarts.retain(|rule, _| !is_gone(rule));
        active.groups.retain(|rule, _| !is_gone(rule));
    }

    /// Adds the conditions of `other`. Two with the same subject merge into the earlier episode.
    pub fn merge(&mut self, other: Self) {
        if self.filling_since.is_none() {
            (self.cadence, self.filling_since) = (other.cadence, other.filling_since);
        }
        let Some(mut other) = other.active else { return };
        if !other.restarts.is_empty() {
            self.active.get_or_insert_default().restarts.append(&mut other.restarts);
        }
        for (rule, groups) in other.groups {
            self.active.get_or_insert_default().groups.entry(rule).or_default().merge(groups);
        }
        for (subject, mut condition) in other.conditions {
            if let Some((_, own)) = self.remove(&subject) {
                *condition = own.merged_with(*condition);
            }
            self.insert(subject, condition);
        }
    }
}

impl<T: Clone> Conditions<T> {
    /// A `Raised` transition for each episode that is still open.
    pub fn open_episodes(&self) -> impl Iterator<Item = Transition<T>> {
        self.iter().filter_map(|(subject, condition)| {
            let (subject, episode) = (subject.clone(), condition.episode()?.clone());
            Some(Transition { subject, kind: crate::Kind::Raised, time: episode.raised, episode })
        })
    }

    /// Fires the timers that are due by `until`.
    #[inline]
    pub fn advance(&mut self, until: Timestamp, emit: Emit<T>) {
        while let Some(due) = self.next_due().filter(|due| *due <= until)
            && let Some(subject) = self.next_subject()
        {
            let context = self.timer_context(&subject);
            self.edit(&subject, emit, |condition, report| condition.time_out(due, context, report));
        }
    }

    /// Applies a match of a rule that raises or clears alarms, and fires the timers due by `time`.
    /// If the entity then has too many conditions, evicts one.
    pub fn handle_match(
        &mut self,
        rule: &str,
        signal: Signal,
        time: Timestamp,
        detail: impl FnOnce() -> T,
        emit: Emit<T>,
    ) {
        let Signal { verdict, key, sensor, quantity, level, policy, clears } = signal;
        self.apply_clearances(&clears, time, emit);
        let subject = Subject { rule: rule.to_owned(), key, sensor, quantity };
        match verdict {
            Some(Verdict::Abnormal) => {
                let fresh = |of| (Arc::new(of), Box::new(Condition::new(policy, time)));
                let (subject, mut condition) =
                    self.remove(&subject).unwrap_or_else(|| fresh(subject));
                condition.policy = policy;
                if let Basis::Lack { window, .. } = policy.basis {
                    let newest = self.groups_of(rule).and_then(|it| it.newest_of(&subject));
                    condition.await_group(newest, window);
                }
                self.edit_and_insert(subject, condition, emit, |condition, report| {
                    condition.apply_abnormal_match((time, level), detail, report)
                });
            }
            Some(other) => self.edit(&subject, emit, |it, _| it.apply_other_match(other, time)),
            None => {}
        }
        self.advance(time, emit);
        if self.active.as_ref().is_some_and(|active| active.conditions.len() > CAPACITY)
            && let Some(victim) = self.next_subject()
        {
            self.discard(&victim, Reason::Evicted, time, emit);
        }
    }

    /// Ends the conditions that a match clears. A latched one ends after its off delay.
    pub(crate) fn apply_clearances(
        &mut self,
        clears: &[Clearance],
        time: Timestamp,
        emit: Emit<T>,
    ) {
        self.advance(time, emit);
        for Clearance { rule, key, sensor } in clears {
            for subject in self.subjects(rule, Some(key), sensor.as_deref()) {
                self.edit(&subject, emit, |it, report| it.apply_clearing_match(time, report));
            }
        }
        self.advance(time, emit);
    }

    /// Applies a reading's verdict on a rule's condition. Call this after the reading's matches.
    pub fn handle_verdict(
        &mut self,
        rule: &str,
        scoped: &ScopedVerdict,
        time: Timestamp,
        emit: Emit<T>,
    ) {
        self.advance(time, emit);
        for subject in self.subjects_of(rule, scoped) {
            self.edit(&subject, emit, |it, report| it.apply_verdict(scoped, time, report));
        }
        self.advance(time, emit);
    }

    /// Ends the rule's conditions for the key and sensor in `scope`, because the rule's state for
    /// them has been evicted.
    pub fn handle_eviction(
        &mut self,
        rule: &str,
        scope: &ScopedVerdict,
        time: Timestamp,
        emit: Emit<T>,
    ) {
        self.advance(time, emit);
        // If the rule alarms on too few events, restart the wait for this group's window to fill.
        if self.groups_of(rule).is_some() {
            self.note_group(rule, scope, time);
        }
        for subject in self.subjects_of(rule, scope) {
            self.edit(&subject, emit, |it, report| it.end(Reason::Evicted, time, report));
        }
    }

    /// Postpones every timer by `length`, so that an outage of that length does not count towards
    /// any delay.
    pub fn cross_outage(&mut self, length: Period) {
        self.cadence.shift(length);
        self.edit_all(&mut |_| {}, |condition, _| condition.postpone(length));
    }

    /// Records that an outage lasted until `end`, from when every rule's window must fill again.
    pub fn note_outage(&mut self, end: Timestamp) {
        self.filling_since = self.filling_since.max(Some(end));
        self.edit_all(&mut |_| {}, |_, _| {});
    }

    /// Records that a rule lost its state at `time`, from when its window must fill again.
    pub fn restart_rule(&mut self, rule: &str, time: Timestamp) {
        let active = self.active.get_or_insert_default();
        active.restarts.insert(rule.to_owned(), time);
        active.groups.remove(rule);
        self.subjects(rule, None, None).iter().for_each(|it| self.edit(it, &mut |_| {}, |_, _| {}));
    }

    /// Moves every stored time, to correct a clock that was wrong.
    pub fn shift(&mut self, by: Period, emit: Emit<T>) {
        self.cadence.shift(by);
        let restarts = self.active.iter_mut().flat_map(|active| active.restarts.values_mut());
        restarts.chain(&mut self.filling_since).for_each(|time| *time = *time + by);
        let groups = self.active.iter_mut().flat_map(|active| active.groups.values_mut());
        groups.for_each(|groups| groups.shift(by));
        self.edit_all(emit, |condition, report| condition.shift(by, report));
    }

    /// After a rule edit, ends the conditions of the rules for which `policy_of` returns `None`, as
    /// they no longer raise alarms. The others get their new [`Basis`] now, and the rest of their
    /// new policy with their next abnormal match.
    pub fn keep_rules(
        &mut self,
        policy_of: impl Fn(&str) -> Option<Policy>,
        time: Timestamp,
        emit: Emit<T>,
    ) {
        self.advance(time, emit);
        for subject in self.all_subjects() {
            match policy_of(&subject.rule) {
                None => self.discard(&subject, Reason::RuleRemoved, time, emit),
                Some(Policy { basis, .. }) => {
                    self.edit(&subject, emit, |condition, _| condition.policy.basis = basis)
                }
            }
        }
        self.forget_rules(|rule| policy_of(rule).is_none());
    }

    /// Ends every episode, and forgets every condition.
    pub fn end_all(&mut self, reason: Reason, time: Timestamp, emit: Emit<T>) {
        self.all_subjects().iter().for_each(|subject| self.discard(subject, reason, time, emit));
    }

    /// Makes latched conditions (which last until a match clears them) end by themselves once
    /// matches have stopped for the default off delay. This is for when the clearing match may
    /// never come.
    pub(crate) fn unlatch(&mut self) {
        self.edit_all(&mut |_| {}, |Condition { policy, false_since, .. }, _| {
            if policy.latches && false_since.is_none() {
                (policy.latches, policy.off_delay) = (false, None);
            }
        });
    }

    /// The subject whose timer is due first. Subjects without a timer come last.
    fn next_subject(&self) -> Option<Arc<Subject>> {
        self.active.as_ref()?.queue.first().map(|(_, subject)| subject.clone())
    }

    fn all_subjects(&self) -> Vec<Arc<Subject>> {
        self.iter().map(|(subject, _)| subject.clone()).collect()
    }

    /// Ends a condition, and drops it at once instead of remembering it to detect chattering.
    fn discard(&mut self, subject: &Subject, reason: Reason, time: Timestamp, emit: Emit<T>) {
        self.edit(subject, emit, |condition, report| {
            condition.end(reason, time, report);
            condition.previous = None;
        });
    }

    /// Calls [`Self::edit`] on every condition.
    fn edit_all(&mut self, emit: Emit<T>, work: impl Fn(&mut Condition<T>, OnChange<T>)) {
        self.all_subjects().iter().for_each(|subject| self.edit(subject, emit, &work));
    }

    /// Runs `work` on a subject's condition, if it has one, and updates its timer.
    fn edit(
        &mut self,
        wanted: &Subject,
        emit: Emit<T>,
        work: impl FnOnce(&mut Condition<T>, OnChange<T>),
    ) {
        if let Some((subject, condition)) = self.remove(wanted) {
            self.edit_and_insert(subject, condition, emit, work);
        }
    }

    /// Runs `work` on a condition that is not stored yet, and emits its transitions. Then stores
    /// the condition, unless it has nothing left to remember.
    fn edit_and_insert(
        &mut self,
        subject: Arc<Subject>,
        mut condition: Box<Condition<T>>,
        emit: Emit<T>,
        work: impl FnOnce(&mut Condition<T>, OnChange<T>),
    ) {
        work(&mut condition, &mut |kind, time, episode: &Episode<T>| {
            emit(Transition { subject: subject.clone(), kind, time, episode: episode.clone() })
        });
        self.insert(subject, condition);
    }
}
