//! Computes corrections: the difference between the transitions of an entity's first (*old*) run
//! and those of its replay with late events (the *new* run).
//!
//! An *episode* is one occurrence of a condition. An *inherited* episode was already open at the
//! saved state from which both runs start.

use std::collections::BTreeMap;
use std::sync::Arc;

use portent_event::Timestamp;

use super::{Conditions, Emit, NEVER};
use crate::transition::{Episode, Kind, Subject, Transition};

/// One episode's transitions in one run. There is at least one.
struct EpisodeHistory<'a, T>(Vec<&'a Transition<T>>);

impl<'a, T> EpisodeHistory<'a, T> {
    /// Groups a run's transitions into episodes, by subject and in order.
    fn by_subject(run: &'a [Transition<T>]) -> BTreeMap<&'a Arc<Subject>, Vec<Self>> {
        let mut all = BTreeMap::<_, Vec<Self>>::new();
        for transition in run {
            let histories = all.entry(&transition.subject).or_default();
            match histories.last_mut().filter(|_| transition.kind != Kind::Raised) {
                Some(history) => history.0.push(transition),
                None => histories.push(Self(vec![transition])),
            }
        }
        all
    }

    /// The episode as it is after its last transition.
    fn outcome(&self) -> &'a Episode<T> {
        &self.0[self.0.len() - 1].episode
    }

    /// Whether the episode was raised before the two runs diverged, and so is in both.
    fn is_inherited(&self) -> bool {
        self.0[0].kind != Kind::Raised
    }

    /// Whether the two episodes overlap in time.
    fn overlaps(&self, other: &Self) -> bool {
        let end = |history: &Self| history.outcome().end.map_or(NEVER, |(time, _)| time);
        self.outcome().raised <= end(other) && other.outcome().raised <= end(self)
    }

    /// Whether the history has a transition with the same kind, time and level as `other`.
    fn has(&self, other: &Transition<T>) -> bool {
        let key = |it: &Transition<T>| (it.kind, it.time, it.episode.level);
        let later = &self.0[self.0.partition_point(|own| own.time < other.time)..];
        later.iter().take_while(|own| own.time == other.time).any(|own| key(own) == key(other))
    }
}

impl<T: Clone + PartialEq> Conditions<T> {
    /// Emits the transitions that correct a receiver which has seen the `old` run, so that it ends
    /// up as if it had seen the `new` run. `self` is the new run's final state. Both runs began
    /// from the same state, and the new one has gone at least as far.
    ///
    /// An old episode continues as the new episode with the same start, or else as the first that
    /// it overlaps. Old episodes with no such partner are cancelled.
    pub fn reconcile(
        &self,
        old: &[Transition<T>],
        new: &[Transition<T>],
        now: Timestamp,
        emit: Emit<T>,
    ) {
        let mut new = EpisodeHistory::by_subject(new);
        for (subject, old) in EpisodeHistory::by_subject(old) {
            let new = new.remove(subject).unwrap_or_default();
            self.reconcile_subject(subject, old, &new, now, emit);
        }
        new.into_values().flatten().flat_map(|history| history.0).cloned().for_each(emit);
    }

    /// Does the work of [`Self::reconcile`] for the episodes of one subject.
    fn reconcile_subject(
        &self,
        subject: &Arc<Subject>,
        old: Vec<EpisodeHistory<T>>,
        new: &[EpisodeHistory<T>],
        now: Timestamp,
        emit: Emit<T>,
    ) {
        let mut unpaired = BTreeMap::from_iter(old.iter().map(|it| (it.outcome().raised, it)));
        let inherited = old.first().filter(|history| history.is_inherited());
        inherited.iter().for_each(|history| _ = unpaired.remove(&history.outcome().raised));
        let mut partners = Vec::from_iter(new.iter().map(|history| match history.is_inherited() {
            true => inherited,
            false => unpaired.remove(&history.outcome().raised),
        }));
        for (history, partner) in new.iter().zip(&mut partners) {
            if partner.is_none() && !history.is_inherited() {
                let found = unpaired.values().copied().find(|old| old.overlaps(history));
                *partner = found.and_then(|old| unpaired.remove(&old.outcome().raised));
            }
        }
        let mut send = |kind, time, episode: &Episode<T>| {
            emit(Transition { subject: subject.clone(), kind, time, episode: episode.clone() })
        };
        unpaired.values().for_each(|history| send(Kind::Cancelled, now, history.outcome()));
        // An inherited episode with no transition in the new run is still open.
        if let Some(reported) = inherited.filter(|_| new.is_empty()).map(EpisodeHistory::outcome)
            && let Some(episode) = self.get(subject).and_then(|condition| condition.episode())
        {
            send(Kind::Corrected { was_raised: reported.raised }, now, episode);
        }
        for (history, partner) in new.iter().zip(partners) {
            match partner {
                Some(old) => amend(old, history, now, &mut send),
                None => history.0.iter().for_each(|it| send(it.kind, it.time, &it.episode)),
            }
        }
    }
}

/// Emits the transitions of `new` that `old` lacks. An episode that has ended in both runs gets a
/// correction, instead of being reopened and ended again.
fn amend<T: Clone + PartialEq>(
    old: &EpisodeHistory<T>,
    new: &EpisodeHistory<T>,
    now: Timestamp,
    send: &mut dyn FnMut(Kind, Timestamp, &Episode<T>),
) {
    let (mut reported, outcome) = (old.outcome().clone(), new.outcome());
    let end = reported.end.filter(|_| outcome.end.is_some());
    let is_new = |it: &&&Transition<T>| match it.kind {
        Kind::Level => !old.has(it),
        Kind::Stale | Kind::Repeated => end.is_none() && !old.has(it),
        Kind::Ended => end.is_none(),
        Kind::Raised | Kind::Corrected { .. } | Kind::Cancelled => false,
    };
    for transition in new.0.iter().filter(is_new) {
        if (reported.raised, reported.end) != (outcome.raised, end) {
            let kind = Kind::Corrected { was_raised: reported.raised };
            send(kind, now, &Episode { raised: outcome.raised, end, ..reported });
        }
        reported = Episode {
            raised: outcome.raised,
            end: end.or(transition.episode.end),
            ..transition.episode.clone()
        };
        send(transition.kind, transition.time, &reported);
    }
    if reported != *outcome {
        send(Kind::Corrected { was_raised: reported.raised }, now, outcome);
    }
}
